from .agents.base import Agent as Agent
from .agents.dqn import DQN as DQN
from .environments.jax_env import JaxEnv as JaxEnv
from .environments.naming import env as env
from .errors import DivergenceError as DivergenceError
from .errors import EnvError as EnvError
from .errors import Error as Error
from .errors import FileError as FileError
from .errors import SettingError as SettingError
from .errors import SpaceError as SpaceError
from .policies.base import Policy as Policy
from .policies.loading import load as load
from .runners.learner import Learner as Learner
from .schedules import Linear as Linear
from .spaces.task import Block as Block
from .spaces.task import Task as Task
from .training.evaluation import evaluate as evaluate
from .training.history import History as History
from .training.run import Run as Run
from .training.scores import Evaluation as Evaluation
from .training.train import train as train

__version__: str
