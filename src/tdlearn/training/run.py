"""The result of training."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tdlearn import pages
from tdlearn.policies.base import Policy
from tdlearn.training.history import History
from tdlearn.training.intervals import rounded
from tdlearn.training.options import Options
from tdlearn.training.scores import Evaluation


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run or, in a callback, the run so far."""

    policy: Policy
    """The last snapshot, unless an earlier one clearly beat it on fresh episodes at the end."""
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
    agent: Any
    """With its schedules in absolute steps, and the discount that it reached."""
    options: Options
    make_model: Any = None
    """Builds `model` when it is called."""

    @cached_property
    def model(self) -> Any:
        """The `td.MDP` that the agent learned, or None if it learns none."""
        return None if self.make_model is None else self.make_model()

    @property
    def score(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.mean

    def summary(self) -> dict[str, Any]:
        """The run's figures as JSON data, as its folder's result.json holds them."""
        names = ("score", "steps", "updates", "seconds", "stop_reason", "runner")
        return {name: getattr(self, name) for name in names} | {
            "evaluation": self.evaluation and self.evaluation.to_data()
        }

    def plot(self, *columns: str) -> Any:
        """A Matplotlib figure of the returns and losses, or of these columns of the history."""
        from tdlearn.training.plots import history_figure

        return history_figure({type(self.agent).__name__: self.history}, columns)

    def __repr__(self) -> str:
        score = self.evaluation and rounded(self.evaluation.mean, *self.evaluation.interval)[0]
        return (
            f"Run(score={score}, steps={self.steps:_}, updates={self.updates:_}, "
            f"seconds={self.seconds:.1f}, stop_reason={self.stop_reason!r})"
        )

    def _repr_html_(self) -> str:
        figures = self.summary() | {"score": self.evaluation, "folder": self.out}
        rows = [
            (name, value)
            for name, value in figures.items()
            if name != "evaluation" and value is not None
        ]
        return pages.table([type(self.agent).__name__, ""], rows)
