"""The one distribution over actions: a categorical for each branch, and a normal for each real."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tdlearn.arrays import Array, log_softmax, namespace
from tdlearn.spaces.actions import Actions

_NEVER = np.float32(-1e9)  # Finite, so that 0 · log 0 and its gradient come out as 0.
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Distribution:
    """The parts of an action are independent, so logarithms and entropies add."""

    actions: Actions
    log_chances: Array
    """(..., branches, options)."""
    mean: Array
    log_std: Array
    """Like `mean`, (..., reals)."""

    @classmethod
    def of(cls, actions: Actions, scores: Array, log_std: Array, mask: Array | None) -> Self:
        """`scores` holds a logit for each option, and then the means."""
        xp = namespace(scores)
        logits, mean = scores[..., : actions.count], scores[..., actions.count :]
        logits = logits if mask is None else xp.where(mask, logits, _NEVER)
        log_chances = log_softmax(actions.grouped(logits, _NEVER))
        return cls(actions, log_chances, mean, xp.broadcast_to(log_std, mean.shape))

    @property
    def chances(self) -> Array:
        return namespace(self.mean).exp(self.log_chances)

    @property
    def allowed(self) -> Array:
        """Like `log_chances`: whether each option exists, and passes the mask."""
        return self.log_chances > _NEVER / 2

    def sample(self, noise: Array) -> Array:
        """`noise` has a Gumbel number for each option, and then a normal one for each real."""
        xp, count = namespace(self.mean), self.actions.count
        logits = self.actions.ungrouped(self.log_chances) + noise[..., :count]
        reals = self.mean + xp.exp(self.log_std) * noise[..., count:]
        return self.actions.choose(xp.concatenate([logits, reals], axis=-1), None)

    def log_probability(self, action: Array) -> Array:
        xp, (options, reals) = namespace(self.mean), self.actions.split(action)
        taken = options[..., None] == np.arange(self.log_chances.shape[-1])
        deviations = (reals - self.mean) * xp.exp(-self.log_std)
        of_reals = -0.5 * deviations**2 - self.log_std - _LOG_ROOT_TAU
        return xp.where(taken, self.log_chances, 0).sum(axis=(-2, -1)) + of_reals.sum(axis=-1)

    def entropy(self) -> Array:
        of_options = -(self.chances * self.log_chances).sum(axis=(-2, -1))
        return of_options + (self.log_std + _LOG_ROOT_TAU + 0.5).sum(axis=-1)

    def divergence_to(self, other: "Distribution") -> Array:
        """KL(self ‖ other)."""
        xp = namespace(self.mean)
        of_options = (self.chances * (self.log_chances - other.log_chances)).sum(axis=(-2, -1))
        spread = xp.exp(2 * self.log_std) + (self.mean - other.mean) ** 2
        of_reals = other.log_std - self.log_std + 0.5 * (spread * xp.exp(-2 * other.log_std) - 1)
        return of_options + of_reals.sum(axis=-1)


def host_noise(actions: Actions, count: int, rng: np.random.Generator) -> np.ndarray:
    """The noise for `count` actions, drawn in NumPy."""
    parts = rng.gumbel(size=(count, actions.count)), rng.normal(size=(count, actions.reals))
    return np.concatenate(parts, axis=1, dtype=np.float32)
