"""The `Learner` of an agent with a network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.runners import trees
from tdlearn.runners.base import NO_HEAD_START, HeadStart
from tdlearn.runners.engine import Engine
from tdlearn.runners.episodes import BlockEpisodes
from tdlearn.runners.learner import Learner, Transition
from tdlearn.runners.program import Program, restarted
from tdlearn.runners.recorder import Recorder
from tdlearn.spaces.stacking import guessed_new_planes, measured_new_planes
from tdlearn.spaces.task import Block

_NOTHING = object()


class NetworkLearner(Learner):
    """Learns whenever a block of steps is complete."""

    _recorder: Recorder
    _carry: Any
    _chosen: np.ndarray
    _carries: bool
    # What was last acted on, as a batch and alone. It has been read, so it may change in place.
    _acted_on: Any
    _acted_on_one: Any

    def __init__(
        self,
        *arguments: Any,
        masked: bool = False,
        head_start: HeadStart = NO_HEAD_START,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.steps = self.updates = 0
        self._head_start, self._restored = head_start, False
        self.metrics: dict[str, Any] = {}
        """What the agent reported of the latest block."""
        task = self._task
        self._needs_origin = self.agent.centres_observations and not any(head_start)
        if self.agent.centres_observations:
            self._task = task.centred_at(head_start.origin(task, lambda: None))
        self._episodes = BlockEpisodes(task.num_envs)
        self._start(masked or task.mask_in_observation)

    @property
    def policy(self) -> Policy:
        return self._program.policy(self.agent, self._engine.actor, self.steps, self._task)

    @property
    def state_bytes(self) -> int:
        """The memory that the replay, the networks and the optimiser take."""
        return self._engine.state_bytes

    @property
    def block(self) -> Block:
        """The block that was just learned from. The next step starts to overwrite it."""
        return self._recorder.block

    @property
    def unfinished_block(self) -> Block:
        """The steps since then."""
        return self._recorder.so_far()

    @property
    def time(self) -> int:
        """How many steps of the current block each environment has taken."""
        return self._recorder.time

    @property
    def sound(self) -> bool:
        return bool(self._engine.sound)

    def saved(self) -> Saved:
        return {
            "task": [self._task.masked, self._task.new_planes],
            "origin": self._task.observations.origin,
            "engine": self._engine.saved(),
            "recorder": self._recorder.saved(),
            "carry": trees.saved(self._carry),
            "counts": [self.steps, self.updates],
            "episodes": self.horizon and self._episodes.saved(self.unfinished_block),
        }

    def load(self, saved: Saved) -> None:
        masked, planes = saved["task"]
        self._task = dataclasses.replace(self._task, new_planes=planes and tuple(planes))
        self._task = self._task.centred_at(saved["origin"])
        self._head_start = NO_HEAD_START
        self._start(masked)
        self._engine.load(saved["engine"])
        self._recorder.load(saved["recorder"])
        self._carry = self._next_carry = jax.device_get(trees.restored(self._carry, saved["carry"]))
        self.steps, self.updates = saved["counts"]
        if self.horizon:
            self._episodes.load(saved["episodes"], self.time, episodes_go_on=True)
        self._restored = self.steps > 0
        self._needs_origin &= not self._restored

    def set_discount(self, discount: float) -> None:
        super().set_discount(discount)
        self._engine.set_agent(self.agent)

    def cut(self, which: np.ndarray) -> None:
        """Take the episodes of `which` environments for truncated at their latest step."""
        self._restored = False
        if which.any():
            (self._recorder if self.time else self._engine).cut(which)
            self._carry = self._next_carry = restarted(which, self._first_carries, self._carry, np)

    def act(self, observation: Any, mask: Any = None) -> Any:
        batch = self._task.observations.stack([observation])
        action = self._task.actions.each(self.act_batch(batch, None if mask is None else [mask]))[0]
        self._acted_on_one = observation
        return action

    def record(self, step: Transition) -> None:
        stack, acted = self._task.observations.stack, step.observation is self._acted_on_one
        self.observe_batch(
            self._acted_on if acted else stack([step.observation]),
            [step.action],
            [step.reward],
            stack([step.next_observation]),
            terminated=[step.terminated],
            truncated=[step.truncated],
            next_masks=None if step.next_mask is None else [step.next_mask],
        )

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """An action for each environment, for a batch as vector environments give it."""
        if masks is not None and not self._task.masked and self.steps == 0:
            self._start(masked=True)
        if self._restored or self._needs_origin:
            self._meet(observations)
        recorder = self._recorder
        observation, mask = recorder.begin(observations, masks)
        engine = self._engine
        self._chosen, self._next_carry = engine.act(
            engine.actor, observation, mask, engine.noise[recorder.time], self._carry
        )
        self._acted_on, self._acted_on_one = observations, _NOTHING
        return self._task.actions.to_env(self._chosen)

    def observe_batch(
        self,
        observations: Any,
        actions: Any,
        rewards: Sequence[float],
        next_observations: Any,
        *,
        terminated: Sequence[bool],
        truncated: Sequence[bool],
        next_masks: Any = None,
        valid: Sequence[bool] | None = None,
    ) -> None:
        """Record a transition for each environment. `valid` is false for filler steps.

        None for `actions` stands for those that `act_batch` has just given.
        """
        acted = self._acted_on is not _NOTHING
        if self.steps == 0 and next_masks is not None and not (self._task.masked or acted):
            self._start(masked=True)
        if self._restored or (self._needs_origin and observations is not self._acted_on):
            self._meet(observations)
        recorder, count = self._recorder, self._task.num_envs
        chosen = self._chosen if actions is None and acted else self._as_chosen(actions, acted)
        if not len(chosen) == len(rewards) == len(terminated) == len(truncated) == count:
            raise SettingError(f"Give {count} each of actions, rewards, terminated and truncated.")
        if observations is not self._acted_on:
            recorder.begin_without_acting(observations, keep_mask=acted)
        recorder.finish(
            chosen, rewards, next_observations, terminated, truncated, next_masks, valid
        )
        self._needs_origin = False  # Only now, since a refused transition must leave no trace.
        if self._carries:
            # A filler step only resets, so the episode starts after it.
            starting = np.logical_or(terminated, truncated)
            starting |= False if valid is None else np.logical_not(valid)
            self._next_carry = restarted(starting, self._first_carries, self._next_carry, np)
        self._carry = self._next_carry
        self._acted_on = self._acted_on_one = _NOTHING
        self.steps += count if valid is None else int(np.count_nonzero(valid))
        if recorder.time == self._program.block_length:
            self._learn()

    def _meet(self, observations: Any) -> None:
        """Take the origin from the very first observations, or go on from a checkpoint's last."""
        if self._needs_origin:
            self._task = self._task.centred_at(self._task.observations.origin_in(observations))
            self._recorder.centre(self._task)
            return
        now = jax.tree.leaves(self._task.observations.pack(observations))
        pairs = zip(now, jax.tree.leaves(self._recorder.last), strict=True)
        moved = [(new != old).any(axis=tuple(range(1, new.ndim))) for new, old in pairs]
        self.cut(np.any(moved, axis=0))

    def _as_chosen(self, actions: Any, acted: bool) -> np.ndarray:
        """Where the action is ours, learning needs it as it was drawn, before any clipping."""
        codec = self._task.actions
        taken = codec.from_env(actions)
        if not (acted and codec.reals and taken.shape == self._chosen.shape):
            return taken
        return np.where(taken == codec.from_env(codec.to_env(self._chosen)), self._chosen, taken)

    def _start(self, masked: bool) -> None:
        self._task = dataclasses.replace(self._task, masked=masked)
        # The origin is applied on the host, so runs that differ in it share their compiled code.
        program = self._program = Program.of(self.agent, self._task.centred_at(None))
        self._engine: Any = None  # Frees any earlier replay first.
        self._engine = Engine(self.agent, program, self._seed, self._head_start, self._task)
        self._recorder = Recorder(self._task, self._engine.block)
        self._first_carries = jax.device_get(program.first_carries())
        self._carry = self._next_carry = self._first_carries
        self._carries = bool(jax.tree.leaves(self._carry))
        self._acted_on = self._acted_on_one = _NOTHING

    def _learn(self) -> None:
        self._recorder.seal()
        if self._task.observations.image_shapes and self._task.new_planes is None:
            self._fit_to_frames()
        self.metrics = self._engine.learn(self.steps)
        self.updates += self.metrics["updates"]
        if self.horizon:
            self._episodes.add(self.block)
            self._note_episodes(self._episodes.take())

    def _fit_to_frames(self) -> None:
        """The first block shows which pictures are stacks, and so what room a replay needs."""
        block, recorder, carry = self.block, self._recorder, self._carry
        ends = block.observation.images, block.next_observation.images
        found = measured_new_planes(*([x[block.valid] for x in images] for images in ends))
        self._task = dataclasses.replace(self._task, new_planes=found)
        if found != guessed_new_planes(self._task.observations.image_shapes):
            self._start(self._task.masked)
            jax.tree.map(np.copyto, self.block, block)
            recorder.block = self.block
            self._recorder, self._carry, self._next_carry = recorder, carry, carry
