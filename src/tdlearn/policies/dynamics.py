"""A learned model of an environment: an ensemble that predicts what an action leads to."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from tdlearn.arrays import Array
from tdlearn.policies.layers import Network, Weights, beside
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observation, Scaling
from tdlearn.spaces.task import Task

_LOG_VARIANCE_RANGE = -10.0, 0.5


class Outcome(NamedTuple):
    """A distribution over what follows. The first axis of each array is the ensemble's members."""

    mean: Array
    log_variance: Array
    """Like `mean`, of the change in each number and then of the reward, over their spread."""
    label_logits: Array
    """For each value of each discrete part of the observation."""
    termination_logit: Array
    mask_logits: Array


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["weights", "scaling", "change_mean", "change_unit"],
    meta_fields=["task", "network"],
)
@dataclass(frozen=True)
class Dynamics:
    task: Task
    network: Network
    weights: Weights
    """Those of all members, stacked."""
    scaling: Scaling | None
    change_mean: Array
    change_unit: Array

    @staticmethod
    def output_sizes(task: Task) -> list[int]:
        numbers = task.observations.number_count
        labels = task.observations.feature_count - numbers
        return [numbers + 1, numbers + 1, labels, 1, task.masked * task.actions.count]

    @property
    def members(self) -> int:
        return len(jax.tree.leaves(self.weights)[0])

    @property
    def labels(self) -> Actions | None:
        """The discrete parts of an observation, as the branches of a choice."""
        counts = self.task.observations.label_counts
        return Actions(spaces.MultiDiscrete(counts)) if len(counts) else None

    def __call__(self, vector: Array, action: Array) -> Outcome:
        """For observations and actions whose first axis is the members."""
        features = self.task.observations.features(Observation(vector, ()), self.scaling)
        outputs = jax.vmap(self.network)(
            self.weights, beside(features, self.task.actions.features(action))
        )
        mean, raw, labels, ends, masks = jax.lax.split(
            outputs, self.output_sizes(self.task), outputs.ndim - 1
        )
        low, high = _LOG_VARIANCE_RANGE
        log_variance = low + (high - low) * jax.nn.sigmoid(raw + 2)
        return Outcome(mean, log_variance, labels, ends[..., 0], masks)

    def changes(self, scaled: Array) -> Array:
        return self.change_mean + self.change_unit * scaled

    def step(self, vector: Array, action: Array, normal: Array, gumbel: Array) -> tuple[Any, ...]:
        """A draw of the next observation, the mean reward, the chance of ending, and the mask."""
        outcome, numbers = self(vector, action), self.task.observations.number_count
        changes = self.changes(outcome.mean)
        spreads = self.change_unit * jnp.exp(outcome.log_variance / 2)
        after = vector[..., :numbers] + changes[..., :-1] + spreads[..., :-1] * normal
        if labels := self.labels:
            after = jnp.concatenate([after, labels.choose(outcome.label_logits + gumbel, None)], -1)
        mask = outcome.mask_logits > 0 if self.task.masked else None
        return after, changes[..., -1], jax.nn.sigmoid(outcome.termination_logit), mask
