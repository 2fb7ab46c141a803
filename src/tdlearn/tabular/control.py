"""One-step control rules. With d = 1 after a termination, but not after a time limit:

    Q(s, a) += α [r + γ (1 - d) B - Q(s, a)]

They differ only in B. Each `learn` gives the action that it has committed to take next, if any.
"""

from typing import NamedTuple

import numpy as np

from tdlearn.tabular.core import (
    NO_ACTION,
    Rates,
    Step,
    Table,
    at_least,
    best_value,
    compiled,
    epsilon_greedy,
    expected_value,
    move,
    uniform,
)


@compiled
def back_up(q: np.ndarray, visits: np.ndarray, rates: Rates, step: Step, future: float) -> None:
    target = step.reward + (0.0 if step.terminated else rates.discount * future)
    move(q, visits, rates, step.state, step.action, target, rates.horizon)


@compiled
def q_learning(table: Table, rates: Rates, step: Step) -> None:
    back_up(table.q, table.visits, rates, step, best_value(table.q, table.allowed, step.reached))


class QLearning(NamedTuple):
    """B = max Q(s', ·) (Watkins, 1989)."""

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        q_learning(table, rates, step)
        return NO_ACTION


class Sarsa(NamedTuple):
    """B = Q(s', a') for the action a' that is taken next (Rummery and Niranjan, 1994)."""

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        action = NO_ACTION if step.terminated else epsilon_greedy(table, rates, step.reached)
        future = 0.0 if action == NO_ACTION else table.q[step.reached, action]
        back_up(table.q, table.visits, rates, step, future)
        return action


class ExpectedSarsa(NamedTuple):
    """B = Σ π(a'|s') Q(s', a') (van Seijen et al., 2009)."""

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        back_up(table.q, table.visits, rates, step, expected_value(table, rates, step.reached))
        return NO_ACTION


class DoubleQLearning(NamedTuple):
    """B = Q₂(s', argmax Q₁(s', ·)) for Q₁, or the reverse, on a coin flip (van Hasselt, 2010).

    The table that is acted on holds the mean of the two.
    """

    q: np.ndarray
    visits: np.ndarray
    """Both (2, S, A)."""

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        side = int(uniform(table.random) < 0.5)
        own, other = self.q[side], self.q[1 - side]
        action = at_least(table, own, step.reached, best_value(own, table.allowed, step.reached))
        future = 0.0 if action == NO_ACTION else other[step.reached, action]
        back_up(own, self.visits[side], rates, step, future)
        pair = step.state, step.action
        table.q[pair] = (own[pair] + other[pair]) / 2
        table.visits[pair] += 1
        return NO_ACTION
