"""Planning at decision time, for models too large to enumerate."""

import functools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tdlearn import checks
from tdlearn.errors import ModelError, SettingError
from tdlearn.models.mdp import MDP

_NEGLIGIBLE, _LONGEST = 0.01, 100


class _Node:
    """A state at some depth. Each action has one child for each next state that it has led to."""

    __slots__ = ("actions", "children", "counts", "highest", "lowest", "means", "visits")

    def __init__(self, actions: Sequence[Any]) -> None:
        self.actions, self.visits = actions, 0
        self.counts, self.means = [0] * len(actions), [0.0] * len(actions)
        self.children: dict[tuple[int, Hashable], _Node] = {}
        self.lowest, self.highest = math.inf, -math.inf

    def select(self, exploration: float) -> int:
        """Untried actions first, then argmax Q + C √(ln N / n), with C in units of the returns."""
        if self.visits < len(self.actions):
            return self.visits
        width = exploration * (self.highest - self.lowest or 1.0) * math.sqrt(math.log(self.visits))
        scores = [
            mean + width / math.sqrt(n) for mean, n in zip(self.means, self.counts, strict=True)
        ]
        return scores.index(max(scores))

    def record(self, choice: int, value: float) -> None:
        self.visits += 1
        self.counts[choice] += 1
        self.means[choice] += (value - self.means[choice]) / self.counts[choice]
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)


class UCT:
    """A policy that searches ahead from each state that it is given (Kocsis and Szepesvári, 2006).

    Args:
        model: A `td.MDP`, or `outcomes(state, action)` as for `td.MDP.from_function`. It may yield
            one sampled outcome with probability 1, in place of all of them.
        actions: For a function: `actions(state)` lists what is allowed, and none means terminal.
        discount: Left out, an `MDP`'s own.
        simulations: Paths tried for each decision.
        depth: Steps in a path. Left out, until the discount reaches 0.01, and at most 100.
        exploration: C, as a multiple of the range of returns seen from a state.
        value: Estimates a state's return. Without it, a path is finished at random.
        seed: The same state and seed give the same action.
    """

    def __init__(
        self,
        model: MDP | Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
        *,
        actions: Callable[[Any], Iterable[Any] | None] | None = None,
        discount: float | None = None,
        simulations: int = 1000,
        depth: int | None = None,
        exploration: float = 1.0,
        value: Callable[[Any], float] | None = None,
        seed: int = 0,
    ) -> None:
        self._sign = -1.0 if isinstance(model, MDP) and model.in_costs else 1.0
        if isinstance(model, MDP):
            if actions is not None:
                raise SettingError("A td.MDP knows its own actions, so leave `actions` out.")
            discount = model.discount if discount is None else discount
            model, actions = _functions_of(model)
        self._outcomes = checks.function("model", model)
        self._actions = checks.function("actions", actions)
        self.discount = checks.fraction("discount", discount)
        self.simulations = checks.whole(1)("simulations", simulations)
        faded = (steps for steps in range(1, _LONGEST) if self.discount**steps <= _NEGLIGIBLE)
        self.depth = checks.whole(1)("depth", next(faded, _LONGEST) if depth is None else depth)
        self.exploration = checks.not_negative("exploration", exploration)
        self._value = checks.optional(checks.function)("value", value)
        self._seed = checks.whole(0)("seed", seed)

    def act(self, state: Any) -> Any:
        """The action that the search tried most."""
        root = self._search(state)
        return root.actions[
            max(range(len(root.actions)), key=lambda i: (root.counts[i], root.means[i]))
        ]

    __call__ = act

    def q_values(self, state: Any) -> dict[Any, float]:
        """The mean return of each action that the search tried, in costs if the model is."""
        root = self._search(state)
        tried = zip(root.actions, root.means, root.counts, strict=True)
        return {action: self._sign * mean for action, mean, count in tried if count}

    def _search(self, start: Any) -> _Node:
        rng = random.Random(self._seed)
        root = self._node(start, rng)
        if not root.actions:
            raise ModelError(f"The state {start!r} is terminal, so there is no action to choose.")
        for _ in range(self.simulations):
            node, state, is_new = root, start, False
            path: list[tuple[_Node, int, float]] = []
            while node.actions and len(path) < self.depth and not is_new:
                choice = node.select(self.exploration)
                state, reward = self._sample(state, node.actions[choice], rng)
                path.append((node, choice, reward))
                if is_new := (choice, state) not in node.children:
                    node.children[choice, state] = self._node(state, rng)
                node = node.children[choice, state]
            total = self._finish(state, self.depth - len(path), rng) if node.actions else 0.0
            for node, choice, reward in reversed(path):
                total = reward + self.discount * total
                node.record(choice, total)
        return root

    def _node(self, state: Any, rng: random.Random) -> _Node:
        actions = self._allowed(state)
        rng.shuffle(actions)
        return _Node(actions)

    def _allowed(self, state: Any) -> list[Any]:
        listed = self._actions(state)
        return [] if listed is None else list(listed)

    def _finish(self, state: Any, steps: int, rng: random.Random) -> float:
        if self._value is not None:
            return self._sign * self._value(state)
        total, weight = 0.0, 1.0
        for _ in range(steps):
            if not (actions := self._allowed(state)):
                break
            state, reward = self._sample(state, rng.choice(actions), rng)
            total, weight = total + weight * reward, weight * self.discount
        return total

    def _sample(self, state: Any, action: Any, rng: random.Random) -> tuple[Any, float]:
        target, total, drawn = rng.random(), 0.0, None
        for probability, reached, reward in self._outcomes(state, action):
            if probability > 0 and total <= target:
                drawn = reached, reward
            total += probability if probability >= 0 else math.nan
        if drawn is None or not abs(total - 1) < 1e-5 or not math.isfinite(drawn[1]):
            raise ModelError(
                f"For state {state!r}, action {action!r}, the probabilities must sum to 1 and the "
                "rewards be finite, but the outcomes are "
                f"{list(self._outcomes(state, action))[:10]}."
            )
        return drawn


def _functions_of(mdp: MDP) -> tuple[Any, Any]:
    (states, actions), rows = mdp.labels, mdp.outcomes.rows

    @functools.lru_cache(maxsize=100_000)
    def outcomes(state: Any, action: Any) -> list[tuple[float, Any, float]]:
        pair = states.index(state, "state") * len(actions) + actions.index(action, "action")
        entries = slice(rows.starts[pair], rows.starts[pair + 1])
        reached = [states[index] for index in rows.next_states[entries].tolist()]
        # The mean reward has the same expectation as a drawn one, and less noise.
        reward = float(mdp.outcomes.mean_rewards.flat[pair])
        return [
            (p, s, reward)
            for p, s in zip(rows.probabilities[entries].tolist(), reached, strict=True)
        ]

    @functools.lru_cache(maxsize=100_000)
    def allowed(state: Any) -> list[Any]:
        return [actions[i] for i in mdp.allowed[states.index(state, "state")].nonzero()[0].tolist()]

    return outcomes, allowed
