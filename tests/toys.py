"""Tiny environments with known answers. A `Toy` is written once and runs on either runner."""

import copy
from dataclasses import dataclass

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import tdlearn as td

END = -1
RUNNERS = ["compiled", "host"]


@dataclass(frozen=True)
class Toy:
    """Starts in state 0. Action a in state s pays `rewards[s][a]` and leads to `moves[s][a]`."""

    moves: list
    rewards: list
    limit: int | None = None
    masks: list | None = None
    first_state: int = 0
    first_action: int = 0
    jackpot: float = 1.0
    """Rewards are paid with this probability, and are larger by as much."""
    continuous: bool = False
    """Whether the actions are equal parts of a Box from 10 to 40."""

    def index(self, action, xp):
        if not self.continuous:
            return action - self.first_action
        count = len(self.moves[0])
        return xp.minimum((action[0] - 10) * count // 30, count - 1).astype(np.int32)

    @property
    def action_space(self):
        if self.continuous:
            return spaces.Box(10, 40, (1,))
        return spaces.Discrete(len(self.moves[0]), start=self.first_action)

    @property
    def observation_space(self):
        states = spaces.Discrete(len(self.moves), start=self.first_state)
        if self.masks is None:
            return states
        return spaces.Dict(state=states, action_mask=spaces.MultiBinary(len(self.moves[0])))

    def observe(self, state, xp=np):
        if self.masks is None:
            return state + self.first_state
        mask = xp.asarray(self.masks, np.int8)[state]
        return {"state": state + self.first_state, "action_mask": mask}

    def outcome(self, state, action, luck, xp):
        index = self.index(action, xp)
        reached = xp.asarray(self.moves)[state, index]
        reward = xp.asarray(self.rewards)[state, index] * (luck < self.jackpot) / self.jackpot
        return xp.maximum(reached, 0), reward, reached == END

    def on(self, runner):
        return JaxToy(self) if runner == "compiled" else lambda: GymToy(self)


class GymToy(gym.Env):
    def __init__(self, toy):
        self.toy = toy
        self.observation_space, self.action_space = toy.observation_space, toy.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.age = 0
        return self.toy.observe(0), {}

    def step(self, action):
        toy = self.toy
        assert self.action_space.contains(action)
        assert toy.masks is None or toy.masks[self.state][action - toy.first_action]
        self.state, reward, over = toy.outcome(self.state, action, self.np_random.random(), np)
        self.age += 1
        return toy.observe(self.state), reward, over, self.age == toy.limit, {}


class JaxToy(td.JaxEnv):
    def __init__(self, toy):
        self.toy, self.max_episode_steps = toy, toy.limit
        self.observation_space, self.action_space = toy.observation_space, toy.action_space

    def reset(self, key):
        return 0, self.toy.observe(0, jnp)

    def step(self, state, action, key):
        state, reward, over = self.toy.outcome(state, action, jax.random.uniform(key), jnp)
        return state, self.toy.observe(state, jnp), reward, over, False


FOREVER = Toy(moves=[[0, 0]], rewards=[[1.0, 1.0]], limit=5)
# Action 1 walks on towards a reward of 10; action 0 takes 1 and stops.
CHAIN = Toy(moves=[[END, 1], [END, 2], [END, END]], rewards=[[1, 0], [1, 0], [1, 10.0]])


class Counter(gym.Env):
    """Observes its own step count, pays 1 a step, and is truncated after `length` steps.

    It reuses one array for all its observations, as simulators often do.
    """

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.count, self.closed = length, np.zeros(1, np.float32), False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count[0] += 1
        return self.count, 1.0, False, self.count[0] == self.length, {"count": int(self.count[0])}

    def close(self):
        self.closed = True


def vector(makers, mode, wrapped=False):
    """A wrapped vector environment cannot be reset in part, so it really takes filler steps."""

    def copying(make):
        # Gymnasium's same-step mode loses a last observation that the reset overwrites.
        return lambda: gym.wrappers.TransformObservation(make(), copy.deepcopy, None)

    env = gym.vector.SyncVectorEnv([copying(make) for make in makers], autoreset_mode=mode)
    return gym.vector.VectorWrapper(env) if wrapped else env


VECTOR_FORMS = [(mode, wrapped) for mode in gym.vector.AutoresetMode for wrapped in (False, True)]


class Table(eqx.Module):
    """A network that is a row of outputs for each one-hot input, all 0 at first."""

    values: jax.Array

    def __init__(self, input_shape, outputs, key):
        self.values = jnp.zeros((*input_shape, outputs))

    def __call__(self, one_hot):
        return one_hot @ self.values


class Bandit(td.JaxEnv):
    """One step, which pays `reward(action, xp)`. `mask` is nested in the observation."""

    def __init__(self, action_space, reward, mask=None, mask_space=None):
        self.action_space, self.reward, self.mask = action_space, reward, mask
        self.observation_space = spaces.Discrete(1)
        if mask is not None:
            self.observation_space = spaces.Dict(state=spaces.Discrete(1), action_mask=mask_space)
        self.seen = 0 if mask is None else {"state": 0, "action_mask": mask}

    def reset(self, key):
        return 0, self.seen

    def step(self, state, action, key):
        return state, self.seen, self.reward(action, jnp), True, False

    def on(self, runner):
        return self if runner == "compiled" else lambda: GymBandit(self)


class GymBandit(gym.Env):
    def __init__(self, bandit):
        self.bandit = bandit
        self.observation_space, self.action_space = bandit.observation_space, bandit.action_space

    def reset(self, *, seed=None, options=None):
        return self.bandit.seen, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.bandit.seen, float(self.bandit.reward(action, np)), True, False, {}


class Simple(gym.Env):
    """Subclasses say what is seen and what an action pays. It terminates after `length` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space, length = spaces.Discrete(2), 1

    def see(self):
        return np.array([float(self.time)])

    def pay(self, action):
        return float(action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.see(), {}

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        return self.see(), reward, self.time == self.length, False, {}


class Gamble(td.JaxEnv):
    """Action 0 pays 0. Action 1 pays 1, less 3,000 once in 1,000, which is -2 on average."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, state, action, key):
        reward = action * (1 - 3000.0 * (jax.random.uniform(key) < 0.001))
        return state, jnp.zeros(1), reward, True, False


def small_dqn(**settings):
    small = {"hidden": [32], "batch_size": 32, "update_every": 2, "warmup": 64, "replay_size": 4096}
    if "network" in settings:
        del small["hidden"]
    return td.DQN(**small | {"target_every": 64, "block_steps": 64, "discount": 0.9} | settings)


def train(agent, env, steps=512, **options):
    return td.train(agent, env, steps=steps, **{"evaluations": 0, "progress": False} | options)


def arrays(policy):
    return np.concatenate([np.ravel(tensor) for _, tensor in sorted(policy.contents()[1].items())])
