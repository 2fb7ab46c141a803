"""Scores over episodes, with their uncertainty."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tdlearn import pages
from tdlearn.errors import SettingError
from tdlearn.training.intervals import mean_interval, rounded

UNIQUE = -1
"""The digest of an episode that is not taken for a repeat of any other."""

_ARRAYS = ("returns", "lengths", "cut_short", "seeds", "digests")
_USUAL_SHARE = 0.75


class Difference(NamedTuple):
    """The mean of paired differences in return, and its 95% interval."""

    mean: float
    interval: tuple[float, float]

    def __repr__(self) -> str:
        return "{} (95% interval {} to {})".format(*rounded(self.mean, *self.interval))


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Raw whole-episode results. Each array has an entry for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    final_infos: list[dict[str, Any]]
    cut_short: np.ndarray
    """True where the cap on an episode's steps ended it, and not the environment."""
    seeds: np.ndarray
    sampled: bool = False
    """Whether actions were drawn from the policy, and not greedy."""
    digests: np.ndarray | None = None
    """Equal for episodes that took the same course."""
    training_returns: tuple[float, float] | None = None
    """The lowest and highest return of the policy's later training, where that is known."""

    def __repr__(self) -> str:
        count, (mean, low, high) = len(self.returns), rounded(self.mean, *self.interval)
        if count == 1:
            text = f"{mean} over 1 episode"
        elif self.interval[0] == self.interval[1] or low == high:
            text = (
                f"{mean} over {count:,} episodes (the same in each; a rarer outcome would not show)"
            )
        else:
            text = f"{mean} over {count:,} episodes (95% interval {low} to {high})"
        if self.independent_episodes < count:
            text += f", of which only {self.independent_episodes:,} are different"
        if self.cut_short.any():
            text += f", {self.cut_short.sum()} cut short at {self.lengths.max():,} steps"
        return text + (", sampling its actions" if self.sampled else "")

    @property
    def mean(self) -> float:
        """The score: the mean of the returns."""
        return float(self.returns.mean())

    @cached_property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for the mean, which allows for skew, rare extremes and repeated episodes.

        One episode gives an unbounded one.
        """
        return mean_interval(self.returns, *self.extremes, self.independent_episodes)

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest and highest return that these episodes or the policy's training have seen."""
        seen = np.append(self.returns, self.training_returns or ())
        return float(seen.min()), float(seen.max())

    @cached_property
    def independent_episodes(self) -> int:
        """How many episodes there are, if those that repeat one another count as one.

        Repeats are put down to chance, and all count, if most episodes are different. So too if
        one course is by far the usual one, which makes the others rare events.
        """
        if self.digests is None or len(self.digests) != len(self.returns):
            return len(self.returns)
        repeats = np.unique(self.digests[self.digests != UNIQUE], return_counts=True)[1]
        count = len(self.returns)
        different = int(count - (repeats - 1).sum())
        is_chance = 2 * different > count or repeats.max() > _USUAL_SHARE * count
        return count if is_chance else different

    def difference(self, other: "Evaluation") -> Difference:
        """This score minus `other`, paired by episode, which cancels the luck that they share."""
        if not np.array_equal(self.seeds, other.seeds):
            raise SettingError(
                "These evaluations played different episodes, so they cannot be paired. "
                "Give td.evaluate the same `episodes` and `seed` for both."
            )
        gaps = self.returns - other.returns
        (our_fall, our_rise), (their_fall, their_rise) = self._unseen(), other._unseen()
        lowest, highest = (
            gaps.min() - max(our_fall, their_rise),
            gaps.max() + max(our_rise, their_fall),
        )
        count = max(self.independent_episodes, other.independent_episodes)
        return Difference(float(gaps.mean()), mean_interval(gaps, lowest, highest, count))

    def _unseen(self) -> tuple[float, float]:
        """How far training's returns reached below and above these episodes'."""
        lowest, highest = self.extremes
        return self.returns.min() - lowest, highest - self.returns.max()

    def to_data(self) -> dict[str, Any]:
        """As JSON data. Of `final_infos`, only numbers, text and arrays of them are kept."""
        arrays = {n: array.tolist() for n in _ARRAYS if (array := getattr(self, n)) is not None}
        infos = [
            {str(k): plain for k, v in info.items() if (plain := _plain(v)) is not None}
            for info in self.final_infos
        ]
        others = {"sampled": self.sampled, "training_returns": self.training_returns}
        return arrays | others | {"final_infos": infos}

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Evaluation":
        arrays: dict[str, Any] = {name: np.array(data[name]) for name in _ARRAYS if name in data}
        return Evaluation(**data | arrays)

    def _repr_html_(self) -> str:
        return pages.element("p", f"Score {self}")

    @staticmethod
    def joined(parts: list["Evaluation"]) -> "Evaluation":
        """The episodes of several evaluations of one policy, in order."""
        each = {name: [getattr(part, name) for part in parts] for name in _ARRAYS}
        arrays: dict[str, Any] = {
            name: None if any(x is None for x in found) else np.concatenate(found)
            for name, found in each.items()
        }
        infos = [info for part in parts for info in part.final_infos]
        return replace(parts[0], final_infos=infos, **arrays)


def _plain(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError):
        return None
