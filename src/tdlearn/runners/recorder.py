"""Fills a block on the host, one step at a time, refusing what cannot be learned from."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tdlearn.arrays import Array
from tdlearn.checkpoints import Saved
from tdlearn.errors import LARGEST_REWARD, NO_ALLOWED_ACTION, SpaceError, bad_reward, fault_at
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task


class Recorder:
    """Collects transitions for `block`. A refused one leaves no trace."""

    def __init__(self, task: Task, block: Block) -> None:
        self.block = block
        self.time = 0
        """The row of the block that the next transition goes in."""
        self._taken = 0
        self._task, self._observations = task, task.observations
        self._all_valid = [True] * task.num_envs
        self._before: list[Observation] = []
        self._after: list[Observation] = []
        self._actions: list[Array] = []
        self._numbers: list[Any] = []
        self.last: Observation = task.observations.blank(task.num_envs)
        """Where the latest step led."""
        self._reached: tuple[Any, Observation] | None = None

    def centre(self, task: Task) -> None:
        """Read observations with the origin of `task`."""
        self._task, self._observations = task, task.observations

    def begin(self, observations: Any, masks: Any) -> tuple[Observation, Array | None]:
        """Record what the next action answers, and return it as the agent takes it."""
        # Usually this is where the last step led, which has been read already.
        reached, self._reached = self._reached, None
        known = reached is not None and reached[0] is observations
        self._observation = reached[1] if reached and known else self._read(observations, 0)
        if self.block.mask is None:
            if masks is not None:
                self._refuse_late_masks()
            return self._observation, None
        mask = self.block.mask[self.time] = self._read_masks(observations, masks, None)
        if not (can_act := self._task.actions.can_act(mask)).all():
            raise fault_at(int(can_act.argmin()), self._taken, NO_ALLOWED_ACTION)
        return self._observation, mask

    def begin_without_acting(self, observations: Any, keep_mask: bool) -> None:
        """Record an observation for which the action was chosen elsewhere."""
        self._observation = self._read(observations, 0)
        if self.block.mask is not None and not keep_mask:
            own = self._task.masks(observations)
            self.block.mask[self.time] = True if own is None else own

    def finish(
        self,
        actions: Array,
        rewards: Sequence[float],
        next_observations: Any,
        terminated: Sequence[bool],
        truncated: Sequence[bool],
        next_masks: Any,
        valid: Sequence[bool] | None,
    ) -> None:
        """Record the rest of the transition."""
        after = self._read(next_observations, 1)
        if not math.hypot(*rewards) <= LARGEST_REWARD:
            env = int(np.argmax(np.abs(rewards)))
            raise fault_at(env, self._taken + 1, bad_reward(rewards[env]))
        if self.block.next_mask is not None:
            masks = self._read_masks(next_observations, next_masks, terminated)
            self.block.next_mask[self.time] = masks
        elif next_masks is not None:
            self._refuse_late_masks()
        # Lists, as writing each step into arrays costs more than converting them once.
        self._before.append(self._observation)
        self._after.append(after)
        self.last = after
        self._actions.append(actions)
        self._numbers += (
            *rewards,
            *terminated,
            *truncated,
            *(self._all_valid if valid is None else valid),
        )
        self.time, self._taken = self.time + 1, self._taken + 1
        ended = any(terminated) or any(truncated)
        self._reached = None if ended else (next_observations, after)

    def seal(self) -> None:
        """Write the collected transitions into `block`, and start on the next."""
        self._write()
        self._before, self._after, self._actions, self._numbers, self.time = [], [], [], [], 0

    def cut(self, which: np.ndarray) -> None:
        """Mark the latest transitions of `which` environments as truncated."""
        for env in np.flatnonzero(which):
            self._numbers[env - 2 * self._task.num_envs] = True

    def so_far(self) -> Block:
        """The transitions of the block that is not yet complete."""
        if self.time:
            self._write()
        return jax.tree.map(lambda part: part[: self.time], self.block)

    def saved(self) -> Saved:
        rows = jax.tree.leaves(self.so_far())
        return {"rows": rows, "last": jax.tree.leaves(self.last), "taken": self._taken}

    def load(self, saved: Saved) -> None:
        block, self._taken = self.block, saved["taken"]
        self.time = saved["rows"][0].shape[0]
        self.last = Observation(saved["last"][0], tuple(saved["last"][1:]))
        for part, rows in zip(jax.tree.leaves(block), saved["rows"], strict=True):
            part[: self.time] = rows
        steps = [jax.tree.map(lambda part, t=t: part[t].copy(), block) for t in range(self.time)]
        self._before = [s.observation for s in steps]
        self._after = [s.next_observation for s in steps]
        self._actions, self._reached = [step.action for step in steps], None
        self._numbers = [x for s in steps for x in (*s.reward, *s.terminated, *s.ended, *s.valid)]

    def _write(self) -> None:
        block, rows = self.block, slice(self.time)
        _write(block.observation, self._before)
        _write(block.next_observation, self._after)
        numbers = np.array(self._numbers, np.float32).reshape(self.time, 4, -1).swapaxes(0, 1)
        block.reward[rows], block.terminated[rows], truncated, block.valid[rows] = numbers
        block.ended[rows] = np.logical_or(block.terminated[rows], truncated)
        block.action[rows] = np.concatenate(self._actions).reshape(block.action[rows].shape)

    def _read(self, observations: Any, steps_ahead: int) -> Observation:
        observation = self._observations.pack(observations)
        if len(observation.vector) != self._task.num_envs:
            raise SpaceError(
                f"Got {len(observation.vector)} observations for num_envs={self._task.num_envs}."
            )
        if fault := self._observations.fault(observation):
            raise fault_at(fault[0], self._taken + steps_ahead, fault[1])
        return observation

    def _read_masks(
        self, observations: Any, masks: Any, terminated: Sequence[bool] | None
    ) -> Array:
        """After a termination no action follows, so that mask may be missing."""
        task = self._task
        if masks is None and not task.mask_in_observation:
            masks = [None] * task.num_envs
        if isinstance(masks, list | tuple) and any(mask is None for mask in masks):
            for env, mask in enumerate(masks):
                if mask is None and (terminated is None or not terminated[env]):
                    step = self._taken + (terminated is not None)
                    raise fault_at(env, step, "there is no action mask, though there was before")
            masks = [np.ones(task.actions.count, bool) if mask is None else mask for mask in masks]
        return task.masks(observations, masks)

    def _refuse_late_masks(self) -> None:
        raise SpaceError(
            f"An action mask first appeared after {self._taken:,} steps. Give one with every "
            "observation, the first from reset() included."
        )


def _write(into: Observation, steps: Sequence[Observation]) -> None:
    vectors = into.vector[: len(steps)]
    vectors[:] = np.concatenate([step.vector for step in steps]).reshape(vectors.shape)
    for part, images in enumerate(into.images):
        np.stack([step.images[part] for step in steps], out=images[: len(steps)])
