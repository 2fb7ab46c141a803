"""What the agents that learn from replayed transitions share: when they update, and on what."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.agents.neural import NeuralAgent, check_burst
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag, fraction, optional, positive, scheduled, whole
from tdlearn.errors import SettingError
from tdlearn.replay import MAX_SIZE, Replay
from tdlearn.schedules import Linear
from tdlearn.spaces.task import Task


class ReplayingAgent(NeuralAgent):
    """Takes a block of steps, and then makes their share of updates."""

    batch_size: int = setting(128, whole(1), "transitions in an update")
    replay_size: int | None = setting(
        100_000, optional(whole(1, MAX_SIZE)), "transitions kept; none: use each once, in order"
    )
    warmup: int = setting(1000, whole(0), "random steps before the first update")
    update_every: float = setting(4.0, positive, "steps for each update", shapes=True)
    block_steps: int = setting(96, whole(1), "steps taken between two bursts of updates")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_burst(
            self.block_steps / self.update_every * self.batch_size,
            "Lower batch_size or block_steps, or raise update_every.",
        )

    def block_length(self, num_envs: int) -> int:
        return -(-self.block_steps // num_envs)

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        def updates_by(steps: np.ndarray) -> np.ndarray:
            return np.floor(np.maximum(steps - self.warmup, 0) / self.update_every)

        return {"updates": updates_by(after) - updates_by(before)}

    def draw_slots(self, task: Task, key: Array) -> Array:
        """uint32 (update, sample), for the most updates that a block can have."""
        steps = self.block_length(task.num_envs) * task.num_envs
        updates = math.ceil(steps / self.update_every)
        if self.replay_size is None:
            fresh = np.arange(updates)[:, None] * steps // updates + np.arange(-(-steps // updates))
            return jnp.asarray(fresh, jnp.uint32)
        return jax.random.bits(key, (updates, self.batch_size), jnp.uint32)


class BootstrappingAgent(ReplayingAgent):
    """Moves values towards replayed rewards plus later values: DQN, DDPG, TD3 and SAC."""

    n_step: int = setting(1, whole(1, 1000), "rewards summed before bootstrapping")
    prioritized: bool = setting(False, flag, "replay transitions with large errors more often")
    priority_exponent: Real = setting(0.6, scheduled(fraction), "ω; 0 is uniform replay")
    priority_correction: Real = setting(
        Linear(0.4, 1.0), scheduled(fraction), "β; 1 removes the bias"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prioritized and self.replay_size is None:
            raise SettingError("prioritized needs a replay, but replay_size is None. Set one.")

    def schedules(self) -> dict[str, Linear]:
        idle = None if self.prioritized else "priority_correction"
        return {name: line for name, line in super().schedules().items() if name != idle}

    def first_replay(self, task: Task) -> Replay:
        length = self.block_length(task.num_envs)
        return Replay.empty(task, self.replay_size or 1, length, self.prioritized)
