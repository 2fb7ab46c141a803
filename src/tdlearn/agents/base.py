"""The interface between an agent and whatever runs it."""

import abc
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from tdlearn.agents.fit import actions_for
from tdlearn.agents.settings import Settings
from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.spaces.observations import Observation, Observations
from tdlearn.spaces.task import Block, Task


class Agent(Settings, abc.ABC):
    """Frozen settings, plus pure functions over an explicit state.

    A run is a sequence of blocks. In each, the agent acts with a frozen actor, then learns:

        acting_noise, learning_noise = agent.draw(task, key)
        actor = agent.actor(state)
        for noise in acting_noise:
            action, carry = agent.act(actor, observation, mask, noise, carry)
        state, metrics = agent.learn(task, state, block, learning_noise, due)

    `start`, `draw`, `act` and `learn` are compiled. In them, each setting that is a float or a
    schedule is a traced scalar with its current value, so changing one compiles nothing.
    Declare settings as annotated class attributes; the class becomes a frozen dataclass.
    """

    default_steps: ClassVar[int] = 100_000
    default_num_envs: ClassVar[int] = 4
    policy_class: ClassVar[Any] = None
    """A `Policy` subclass of your own, so that `td.load` and resuming can rebuild it."""

    @property
    def centres_observations(self) -> bool:
        """Whether the agent ignores the offset of each number, so that runners may remove it."""
        return False

    def task(self, observation_space: Space[Any], action_space: Space[Any]) -> Task:
        """How to encode these spaces. Raises `SpaceError` if the agent cannot use them."""
        return Task(Observations(observation_space), actions_for(self, action_space))

    @abc.abstractmethod
    def block_length(self, num_envs: int) -> int:
        """How many steps each environment takes in a block."""

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        """Whole numbers for `learn`, for blocks that take the step count from `before` to `after`.

        This runs in NumPy, where step counts cannot overflow.
        """
        return {}

    @abc.abstractmethod
    def start(self, task: Task, key: Array) -> Any:
        """The first state: any pytree of arrays."""

    @abc.abstractmethod
    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        """A block's random numbers: one array (time, environment, ...) to act, and any to learn."""

    @abc.abstractmethod
    def actor(self, state: Any) -> Any:
        """The part of the state that acting and the policy need."""

    def first_carry(self, task: Task) -> Any:
        """What `act` remembers for one environment when an episode starts: a pytree of arrays."""
        return ()

    @abc.abstractmethod
    def act(
        self, actor: Any, observation: Observation, mask: Array | None, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        """An action for each environment, and the next carry."""

    def acts_in_numpy(self, task: Task) -> bool:
        """Whether `act` also works on NumPy arrays, and is quicker so than as a compiled call."""
        return False

    @abc.abstractmethod
    def learn(
        self, task: Task, state: Any, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[Any, dict[str, Array]]:
        """The next state, and metrics: "updates" made, and any means over those updates."""

    @abc.abstractmethod
    def policy(self, task: Task, actor: Any) -> Policy:
        """The policy for an actor whose arrays are NumPy's."""

    def remember(self, task: Task, state: Any, block: Block) -> Any:
        """The state with a block stored, but not yet learned from. It serves `train(log=...)`."""
        raise SettingError(
            f"{type(self).__name__} cannot learn from a log, as it must know the policy behind its "
            "steps or keeps no replay. Use td.DQN, td.SAC, td.TD3, td.PETS, td.PGQL or a table."
        )

    def adopt(self, task: Task, state: Any, policy: Policy) -> Any:
        """The first state with a policy's weights. It serves `train(start_from=...)`."""
        raise SettingError(
            f"{type(self).__name__} cannot start from a policy. Leave start_from out."
        )

    def cut(self, state: Any, which: Array) -> Any:
        """The state once `which` environments' episodes are truncated after the last block."""
        return state


def check_agent(agent: Any) -> None:
    if isinstance(agent, Agent):
        return
    is_class = isinstance(agent, type) and issubclass(agent, Agent)
    hint = f"Build one, as in {agent.__name__}()." if is_class else "Pass one such as td.DQN()."
    raise SettingError(f"{agent!r} is not an agent. {hint}")
