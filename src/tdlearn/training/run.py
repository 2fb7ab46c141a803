"""The result of training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tdlearn.policies.base import Policy
from tdlearn.training.history import History
from tdlearn.training.scores import Evaluation


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run or, in a callback, the run so far."""

    policy: Policy
    """The snapshot that scored best (the latest among equals), or else the last one."""
    last_policy: Policy
    evaluation: Evaluation | None
    """`policy` on fresh episodes. None until the run ends, and if nothing is evaluated."""
    history: History
    steps: int
    updates: int
    seconds: float
    stop_reason: str | None
    """"steps", "stop_at", "max_seconds" or "callback"; None while the run goes on."""
    runner: str
    """One of "compiled", "host" and "numba"."""
    out: Path | None
    make_model: Callable[[], Any] | None = None

    @cached_property
    def model(self) -> Any:
        """The `td.MDP` that the agent learned, or None if it learns none."""
        return None if self.make_model is None else self.make_model()

    @property
    def score(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.mean

    def __repr__(self) -> str:
        return (
            f"Run(score={self.score}, steps={self.steps:_}, updates={self.updates:_}, "
            f"seconds={self.seconds:.1f}, stop_reason={self.stop_reason!r})"
        )
