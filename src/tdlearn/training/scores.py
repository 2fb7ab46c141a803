"""Scores over episodes, with their uncertainty."""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tdlearn import pages
from tdlearn.errors import SettingError

_ARRAYS = ("returns", "lengths", "cut_short", "seeds")


class Difference(NamedTuple):
    """The mean of paired differences in return, and its 95% interval."""

    mean: float
    interval: tuple[float, float]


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

    def __repr__(self) -> str:
        count, (low, high) = len(self.returns), self.interval
        text = f"{self.mean:.6g} over {count} episode{'s' * (count != 1)}"
        if count > 1:
            text += f" (95% interval {low:.6g} to {high:.6g})"
        if self.cut_short.any():
            text += f", {self.cut_short.sum()} cut short at {self.lengths.max():,} steps"
        return text + ", sampling its actions" * self.sampled

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval for the mean. One episode gives an unbounded one."""
        return mean_interval(self.returns)

    def difference(self, other: "Evaluation") -> Difference:
        """This score minus `other`, paired by episode, which cancels the luck that they share."""
        if not np.array_equal(self.seeds, other.seeds):
            raise SettingError(
                "These evaluations played different episodes, so they cannot be paired. "
                "Give td.evaluate the same `episodes` and `seed` for both."
            )
        gaps = self.returns - other.returns
        return Difference(float(gaps.mean()), mean_interval(gaps))

    def to_data(self) -> dict[str, Any]:
        """As JSON data. Of `final_infos`, only numbers, text and arrays of them are kept."""
        arrays = {name: getattr(self, name).tolist() for name in _ARRAYS}
        infos = [
            {str(k): plain for k, v in info.items() if (plain := _plain(v)) is not None}
            for info in self.final_infos
        ]
        return arrays | {"final_infos": infos, "sampled": self.sampled}

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Evaluation":
        arrays: dict[str, Any] = {name: np.array(data[name]) for name in _ARRAYS}
        return Evaluation(**data | arrays)

    def _repr_html_(self) -> str:
        return pages.element("p", f"Score {self}")

    @staticmethod
    def joined(parts: list["Evaluation"]) -> "Evaluation":
        return Evaluation(
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            [info for part in parts for info in part.final_infos],
            np.concatenate([part.cut_short for part in parts]),
            np.concatenate([part.seeds for part in parts]),
            parts[0].sampled,
        )


def _plain(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError):
        return None


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    from scipy.special import stdtrit

    if len(values) < 2:
        return -math.inf, math.inf
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)
