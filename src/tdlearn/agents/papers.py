"""DQN with the settings of three papers. Counts are agent steps, each of four Atari frames."""

import dataclasses
from typing import Any, ClassVar, Self

from tdlearn.agents.dqn import DQN
from tdlearn.agents.settings import Real
from tdlearn.policies.layers import NATURE_CONVOLUTIONS
from tdlearn.schedules import Linear


class Nature2015(DQN):
    """Mnih et al. (2015), Human-level control through deep reinforcement learning."""

    default_steps: ClassVar[int] = 50_000_000
    default_num_envs: ClassVar[int] = 1

    discount: Real = 0.99
    convolutions: Any = NATURE_CONVOLUTIONS
    hidden: tuple[int, ...] = (512,)
    optimizer: Any = "centered-rmsprop"
    learning_rate: Real = 2.5e-4
    optimizer_epsilon: Real = 0.01 / 32**2  # The paper sums the loss over its batch.
    loss: Any = "huber"
    batch_size: int = 32
    replay_size: int | None = 1_000_000
    warmup: int = 50_000
    block_steps: int = 16
    epsilon: Real = Linear(1.0, 0.1, 1_000_000)
    target_every: int | None = 10_000
    double: bool = False
    dueling: bool = False
    normalize_rewards: bool = False

    def resolved(self, steps: int, discount: float | None = None) -> Self:
        resolved = super().resolved(steps, discount)
        if resolved.is_given("epsilon"):
            return resolved
        # ε starts to fall when learning starts.
        delayed = dataclasses.replace(self.epsilon, delay=self.warmup)
        return resolved.with_defaults({"epsilon": delayed})


class Nips2013(Nature2015):
    """Mnih et al. (2013), Playing Atari with deep reinforcement learning."""

    default_steps: ClassVar[int] = 10_000_000

    convolutions: Any = ((16, 8, 4), (32, 4, 2))
    hidden: tuple[int, ...] = (256,)
    optimizer: Any = "rmsprop"
    loss: Any = "squared"
    warmup: int = 32
    update_every: float = 1.0
    target_every: int | None = None


class Rainbow(Nature2015):
    """Hessel et al. (2018), Rainbow: combining improvements in deep reinforcement learning."""

    optimizer: Any = "adam"
    learning_rate: Real = 6.25e-5
    optimizer_epsilon: Real = 1.5e-4
    max_grad_norm: Real = 10.0
    warmup: int = 20_000
    epsilon: Real = Linear(1.0, 0.01, 62_500)  # The paper's, for when noisy layers are off.
    target_every: int | None = 8000
    double: bool = True
    dueling: bool = True
    separate_streams: bool = True
    noisy: bool = True
    n_step: int = 3
    prioritized: bool = True
    priority_exponent: Real = 0.5
    value_distribution: str | None = "categorical"
    value_range: Any = (-10.0, 10.0)
