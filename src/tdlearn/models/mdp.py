"""`td.MDP`."""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from tdlearn import checks
from tdlearn.environments.model_env import ModelEnv
from tdlearn.errors import ModelError
from tdlearn.models import from_arrays, from_function
from tdlearn.models.draft import Draft, reachable
from tdlearn.models.outcomes import checked

_HORIZONS_AN_EPISODE, _EPISODE_STEPS = 5, (100, 1000)


class MDP:
    """A finite Markov decision process. It is checked when built, and never changes.

    Args:
        transitions: Dense (S, A, S), or SciPy sparse (S·A, S) with row s·A + a.
        rewards: (S, A), or shaped like `transitions`.
        discount: From 0 to 1.
        terminal: Booleans (S,). A terminal state is worth 0, and its rows are ignored.
        allowed: Booleans (S, A). The rows of the other pairs are ignored.
        start: A distribution (S,). Left out, it is uniform over the states that are not terminal.
        costs: In place of `rewards`, to minimise and to read values as costs.
        states: Labels in index order, like `actions`. Left out, they are the indices.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any = None,
        discount: float = 0.99,
        terminal: Any = None,
        allowed: Any = None,
        start: Any = None,
        *,
        costs: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        **unknown: Any,
    ) -> None:
        checks.known_names("td.MDP", unknown, _ARGUMENTS)
        given = transitions, rewards, costs, terminal, allowed, start, states, actions
        self._adopt(from_arrays.draft(*given), discount)

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
        *,
        start_state: Hashable,
        actions: Callable[[Any], Iterable[Any] | None] | Iterable[Any],
        discount: float,
        costs: bool = False,
        max_states: int = from_function.MAX_STATES,
    ) -> Self:
        """Explore from `start_state`. States and actions are any hashable values.

        `outcomes(state, action)` yields (probability, next_state, reward), or costs if `costs`.
        `actions(state)` lists what is allowed, and none means terminal; a list serves all states.
        """
        checks.function("outcomes", outcomes)
        checks.fraction("discount", discount)
        if not callable(actions):
            if not isinstance(actions, Iterable):
                checks.refuse("actions", actions, "a function of the state, or a list")
            everywhere = list(actions)
            actions = lambda _: everywhere  # noqa: E731
        limit = checks.whole(1, 2**31 - 2)("max_states", max_states)
        draft = from_function.draft(outcomes, start_state, actions, limit)
        draft.in_costs = checks.flag("costs", costs)
        return cls.from_draft(draft, discount)

    @classmethod
    def from_table(
        cls,
        source: Any,
        *,
        discount: float,
        terminal: Iterable[Hashable] = (),
        start_state: Hashable = None,
    ) -> Self:
        """Read a CSV, Excel or Parquet file, or a data frame, with a row for each outcome.

        The columns are state, action, next_state, probability, and reward or cost. A state with no
        rows must be listed in `terminal`, so that a typing slip cannot become a free exit.
        """
        from tdlearn.models.from_tables import table_draft

        return cls.from_draft(table_draft(source, terminal, start_state), discount)

    @classmethod
    def from_log(
        cls,
        source: Any,
        *,
        discount: float,
        start_state: Hashable = None,
        unexplored: str = "refuse",
    ) -> Self:
        """Estimate a model from the columns state, action, reward, next_state and terminated.

        An action is allowed only where the log tried it. If a state is entered but never left,
        `unexplored` may "refuse", "drop" the steps into it, or make it "terminal".
        """
        from tdlearn.models.from_tables import log_draft

        checks.one_of(["refuse", "drop", "terminal"])("unexplored", unexplored)
        return cls.from_draft(log_draft(source, start_state, unexplored), discount)

    @classmethod
    def from_env(cls, env: Any, *, discount: float) -> Self:
        """The model that a Gymnasium environment publishes, without its time limit."""
        from tdlearn.environments.source import Source
        from tdlearn.models import from_gymnasium

        with Source(env) as source:
            if isinstance(source.first, ModelEnv):
                return source.model.with_discount(discount)
            return cls.from_draft(from_gymnasium.draft(source.first, source.label), discount)

    @classmethod
    def from_draft(cls, draft: Draft, discount: float) -> Self:
        mdp = cls.__new__(cls)
        mdp._adopt(draft, discount)
        return mdp

    def _adopt(self, draft: Draft, discount: float) -> None:
        self._discount = checks.fraction("discount", discount)
        self.labels, self.in_costs, self.grid = draft.labels, draft.in_costs, draft.grid
        self.terminal = draft.terminal
        self.allowed = draft.allowed & ~draft.terminal[:, None]
        if self.terminal.all():
            raise ModelError("Every state is terminal, so there is nothing to decide.")
        if (stuck := ~_any_in_row(self.allowed) & ~self.terminal).any():
            raise ModelError(
                f"State {self.labels.states[int(stuck.argmax())]!r} allows no action. "
                "Allow one, or declare the state terminal."
            )
        self.outcomes = checked(draft, self.allowed)
        self.start = self._checked_start(draft.start)
        self._own_masks = draft.masks
        for array in (self.terminal, self.allowed, self.start):
            array.flags.writeable = False

    def __repr__(self) -> str:
        states, actions = self.allowed.shape
        return f"MDP({states:,} states, {actions:,} actions, discount {self.discount:.10g})"

    @property
    def discount(self) -> float:
        return self._discount

    @property
    def states(self) -> list[Any]:
        """The labels, in index order."""
        return self.labels.states.as_list

    @property
    def actions(self) -> list[Any]:
        return self.labels.actions.as_list

    @property
    def rewards(self) -> np.ndarray:
        """The mean reward of each pair (S, A): minus its cost, and 0 where it is not allowed."""
        return np.where(self.allowed, self.outcomes.mean_rewards, 0.0)

    @property
    def transitions(self) -> Any:
        """A sparse (S·A, S) matrix, whose rows are empty for pairs that are not allowed."""
        matrix = self.outcomes.rows.matrix(len(self.terminal)).copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def masks(self) -> np.ndarray | None:
        """The action masks that an agent is shown, or None if it is shown none."""
        if self._own_masks is not None:
            return self._own_masks
        return None if self.allowed[~self.terminal].all() else self.allowed

    @cached_property
    def cumulative_start(self) -> np.ndarray:
        """For drawing where an episode starts, which cannot be a terminal state."""
        return (self.start * ~self.terminal).cumsum()

    @cached_property
    def _can_always_end(self) -> bool:
        if not self.terminal.any():
            return False
        rows = self.outcomes.rows
        possible = rows.probabilities > 0
        sources = rows.row_of_entries()[possible] // self.allowed.shape[1]
        return bool(reachable(self.terminal, rows.next_states[possible], sources).all())

    @property
    def episode_steps(self) -> int | None:
        """Where episodes are cut, if some state cannot end one: after about 5 / (1 - γ) steps."""
        if self._can_always_end:
            return None
        steps = _HORIZONS_AN_EPISODE / (1 - self.discount) if self.discount < 1 else math.inf
        return round(min(max(steps, _EPISODE_STEPS[0]), _EPISODE_STEPS[1]))

    def identity_parts(self) -> Any:
        """All that makes it this model."""
        names = [part.labels for part in self.labels]
        return self.outcomes[:3], self.terminal, self.start, self.masks, self.discount, names

    def with_discount(self, discount: float) -> Self:
        """The same model under another discount."""
        changed = type(self).__new__(type(self))
        vars(changed).update(vars(self), _discount=checks.fraction("discount", discount))
        return changed

    def to_env(self, max_episode_steps: int | None = None) -> Any:
        """A Gymnasium environment whose observations and actions are indices into the labels."""
        limit = checks.optional(checks.whole(1))("max_episode_steps", max_episode_steps)
        return ModelEnv(self, limit or self.episode_steps)

    def to_table(self) -> Any:
        """A pandas data frame with a row for each outcome, which `from_table` reads back."""
        from tdlearn.models.to_table import outcome_table

        return outcome_table(self)

    def _checked_start(self, start: np.ndarray | None) -> np.ndarray:
        if start is None:
            return ~self.terminal / np.count_nonzero(~self.terminal)
        if not (start >= 0).all():
            state = int((~(start >= 0)).argmax())
            raise ModelError(
                f"start gives state {self.labels.states[state]!r} the probability {start[state]}."
            )
        if not abs(start.sum() - 1) <= 1e-5:
            raise ModelError(f"start must be a distribution, but it sums to {start.sum():.8g}.")
        if not start[~self.terminal].any():
            raise ModelError("Episodes would start only in terminal states. Choose another start.")
        return start / start.sum()


_ARGUMENTS = ["rewards", "costs", "discount", "terminal", "allowed", "start", "states", "actions"]


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    # NumPy's any() is slow along a short last axis.
    return np.einsum("sa->s", flags)
