"""What every policy can do."""

import abc
import copy
import json
import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space, spaces

from tdlearn import checks
from tdlearn.archive import POLICY
from tdlearn.arrays import Array
from tdlearn.errors import SettingError, SpaceError
from tdlearn.policies.functions import drawn_from
from tdlearn.spaces.description import describe
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.task import Task

PLAY = ("best_sampled", "samples", "training_returns")
"""The attributes in which a run leaves what it found out about playing a policy."""


class Policy(abc.ABC):
    """Turns raw observations into actions that the environment accepts."""

    kind: ClassVar[str]
    """Names the class in a policy file."""
    stochastic = False
    """Whether sampling follows a policy that was learned, and not just exploring noise."""
    best_sampled = False
    """Whether its run found it to score better sampled than greedy."""
    samples = False
    """Whether acting, scoring and exporting draw its actions, unless they are told otherwise."""
    training_returns: tuple[float, float] | None = None
    """The lowest and highest return of its later training, which intervals make room for."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.labels: Labels | None = None
        """The names of states and actions, if the policy is for a `td.MDP`."""
        self.prefers_labels = True
        """Whether a number that could be either is a state's label, and not its index."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.observation_space} -> {self.action_space})"

    @property
    def observation_space(self) -> Space[Any]:
        return self.task.observations.space

    @property
    def action_space(self) -> Space[Any]:
        return self.task.actions.space

    @property
    def origin(self) -> np.ndarray | None:
        """What is subtracted from an observation's numbers before they become float32."""
        return self.task.observations.origin

    @property
    def inputs(self) -> int:
        """How many numbers one observation becomes."""
        return math.prod(self.task.observations.input_shape)

    def act(
        self,
        observation: Any,
        mask: Any = None,
        rng: np.random.Generator | None = None,
        *,
        sample: bool | None = None,
    ) -> Any:
        """The action to take, chosen in the way that the policy's run scored it.

        Args:
            observation: As the environment gives it. For a `td.MDP`, a state's label.
            mask: True for each allowed action, if the policy was trained with masks.
            rng: A NumPy generator to draw the action with.
            sample: True draws the action from `probabilities`, and False takes the best one. Left
                out, it is drawn if `rng` is given or the policy `samples`.

        Returns:
            An action that the environment accepts. For a state's label, an action's label.
        """
        chosen = self.choose(*self._read_one(observation, mask), self.generator(rng, sample))
        return self.as_answer(self.task.actions.each(chosen)[0], observation)

    def start(self) -> Any:
        """What acts in one episode. Only a policy with `memory` needs this."""
        return self

    def by_index(self) -> Self:
        """The same policy, for states and actions by their indices, as `mdp.to_env()` has them."""
        indexed = copy.copy(self)
        indexed.prefers_labels = False
        return indexed

    def act_batch(
        self,
        observations: Any,
        masks: Any = None,
        rng: np.random.Generator | None = None,
        *,
        sample: bool | None = None,
    ) -> Any:
        """Like `act`, for a list of observations or a batch as vector environments give it."""
        rng = self.generator(rng, sample)
        if self.labels and len(observations) and self._is_label(observations[0]):
            states = self.labels.states.indices(observations, "state")
            return self.labels.actions.column(self.choose(*self.read(states, masks), rng))
        space = self.observation_space
        rows_of_tuples = isinstance(space, spaces.Tuple) and isinstance(observations, np.ndarray)
        if isinstance(observations, list) or rows_of_tuples:
            observations = self.task.observations.stack(observations)
        return self.choose(*self.read(observations, masks), rng)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """The chance of each action when sampling, or of each option of each branch in turn."""
        if not self.task.actions.count:
            raise SpaceError(
                f"{self.action_space} has no actions to list. Sample with act(rng=...)."
            )
        return self.distribution(*self._read_one(observation, mask))[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `td.load` reads."""
        POLICY.write(Path(path), *self.to_data())

    def to_onnx(self, path: str | os.PathLike[str], *, sample: bool | None = None) -> None:
        """Write an ONNX model that acts as `act_batch` does.

        Args:
            path: The file to write.
            sample: Whether the model draws its actions. Left out, it does if the policy `samples`.
        """
        from tdlearn.policies.exporting import to_onnx

        to_onnx(self, Path(path), is_sampled(self, sample))

    def to_data(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the arrays of the policy's file."""
        settings, tensors = self.contents()
        header = {name: getattr(self, name) for name in PLAY}
        if self.labels:
            header["prefers_labels"] = self.prefers_labels
            tensors["labels"] = self.labels.to_bytes()
        if self.origin is not None:
            tensors["origin"] = self.origin
        return header | self.description() | settings, tensors

    def identity_parts(self) -> Any:
        """All that decides how it acts."""
        header, tensors = self.to_data()
        return json.dumps(header, sort_keys=True), sorted(tensors.items())

    def description(self) -> dict[str, Any]:
        """The entries of a file's header that say what kind of policy it is, and for what task."""
        observations = self.task.observations
        return {
            "kind": self.kind,
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "channels": observations.channels,
            "clips": observations.clips,
            "squashes": observations.squashes,
            "masked": self.task.masked,
        }

    def encode(self, observations: Any) -> tuple[Any, int]:
        """A raw batch in the form that this policy works on, and its length."""
        observation = self.task.observations.pack(observations)
        if fault := self.task.observations.fault(observation):
            raise SpaceError(f"Cannot act: {fault[1]}.")
        return observation, len(observation.vector)

    @abc.abstractmethod
    def greedy(self, observation: Any, mask: Array | None) -> Array:
        """The best allowed action for each of a batch, in the agents' form."""

    def sampled(self, observation: Any, mask: Array | None, rng: np.random.Generator) -> Array:
        """Like `greedy`, but drawn."""
        actions = self.task.actions
        options = drawn_from(actions.grouped(self.distribution(observation, mask), 0), rng)
        return options[:, 0] if actions.is_discrete else options

    def with_noise(self, observation: Any, mask: Array | None, noise: Array) -> Array:
        """Like `sampled`, from a Gumbel number for each option and a normal one for each real."""
        raise SettingError(
            f"A {type(self).__name__} samples only to explore, and that cannot be exported. "
            "Export it with sample=False."
        )

    @abc.abstractmethod
    def distribution(self, observation: Any, mask: Array | None) -> np.ndarray:
        """Action probabilities for each of a batch."""

    @abc.abstractmethod
    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON settings and the arrays that `save` writes."""

    def choose(self, observation: Any, mask: Array | None, rng: np.random.Generator | None) -> Any:
        """The environment's actions for a batch that has been `read`."""
        if rng is None:
            return self.task.actions.to_env(np.asarray(self.greedy(observation, mask)))
        return self.task.actions.to_env(np.asarray(self.sampled(observation, mask, rng)))

    def generator(self, rng: Any, sample: bool | None) -> np.random.Generator | None:
        """What a call with these arguments draws its action with, or None if it is greedy."""
        if rng is None:
            return self._own_generator if is_sampled(self, sample) else None
        if not isinstance(rng, np.random.Generator):
            raise SettingError(f"rng must be like np.random.default_rng(0), but it is {rng!r}.")
        return rng if sample is None or is_sampled(self, sample) else None

    def as_observation(self, given: Any) -> Any:
        """What the user gave as the environment would show it: for a state's label, its index."""
        if self.labels and self._is_label(given):
            return self.labels.states.index(given, "state")
        return given

    def as_action(self, given: Any, observation: Any) -> Any:
        """An action as the environment takes it. Beside a state's label, it is a label too."""
        if self.labels and self._is_label(observation):
            return self.labels.actions.index(given, "action")
        return given

    def as_answer(self, action: Any, observation: Any) -> Any:
        """The reverse of `as_action`."""
        return (
            self.labels.actions[action] if self.labels and self._is_label(observation) else action
        )

    @cached_property
    def _own_generator(self) -> np.random.Generator:
        # Not seeded, or a program that starts afresh for each action would always draw the same.
        return np.random.default_rng()

    def _is_label(self, observation: Any) -> bool:
        """A state may be given by label or by index, wherever the two cannot be confused."""
        assert self.labels
        in_numpy = isinstance(observation, np.integer | np.ndarray) and observation.ndim == 0
        is_integer = type(observation) is int or (in_numpy and observation.dtype.kind in "iu")
        return not is_integer or (self.prefers_labels and self.labels.states.numeric)

    def _read_one(self, observation: Any, mask: Any) -> tuple[Any, Array | None]:
        masks = None if mask is None else [mask]
        return self.read(self.task.observations.stack([self.as_observation(observation)]), masks)

    def read(self, observations: Any, given_masks: Any) -> tuple[Any, Array | None]:
        """A raw batch and its masks, checked, in the form that `greedy` and `distribution` take."""
        observation, count = self.encode(observations)
        masks = self.task.masks(observations, given_masks)
        if masks is None:
            if self.task.masked:
                raise SpaceError(
                    "This policy was trained with action masks, so it needs one to act. Pass "
                    'mask=info["action_mask"] or mask=env.action_masks().'
                )
        elif len(masks) != count:
            raise SpaceError(f"Got {len(masks)} masks for {count} observations.")
        elif not self.task.actions.can_act(masks).all():
            raise SpaceError("Cannot act: the action mask allows no action.")
        return observation, masks


def is_sampled(policy: Any, sample: bool | None) -> bool:
    """Whether to draw a policy's actions: as `sample` says, or else as its run scored it."""
    if sample is None:
        return isinstance(policy, Policy) and policy.samples
    return checks.flag("sample", sample)
