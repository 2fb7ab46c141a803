"""Rules that learn a model by counting outcomes, and plan with it between real steps."""

from typing import Any, NamedTuple

import numpy as np

from tdlearn.tabular.control import q_learning
from tdlearn.tabular.core import NO_ACTION, Rates, Step, Table, best_value, compiled, uniform
from tdlearn.tabular.heap import Heap, pop, push

OUTCOME = np.dtype(
    [
        ("count", "f8"),
        ("reward", "f8"),  # The mean.
        ("pair", "i8"),
        ("reached", "i8"),
        ("sibling", "i4"),  # The next outcome of the same pair, or 0.
        ("same_target", "i4"),  # The next outcome that leads to the same state, or 0.
        ("terminated", "?"),
    ],
    align=True,
)


class Tally(NamedTuple):
    """Every distinct outcome seen, from entry 1, linked by pair and by the state reached."""

    outcomes: np.ndarray
    first_of_pair: np.ndarray
    first_into: np.ndarray
    tries: np.ndarray
    tried_pairs: np.ndarray
    sizes: np.ndarray
    """How many outcomes and tried pairs there are, and how many planning updates were made."""


def blank_tally(table: Table) -> Tally:
    states, pairs = len(table.q), table.q.size
    links = np.zeros(pairs, np.int32), np.zeros(states, np.int32)
    return Tally(
        np.zeros(1, OUTCOME),
        *links,
        np.zeros(pairs),
        np.zeros(pairs, np.int64),
        np.zeros(3, np.int64),
    )


def with_room(rule: Any, steps: int) -> Any:
    """The rule with space for whatever `steps` more steps can add to its tally, if it has one."""
    tally = getattr(rule, "tally", None)
    if tally is None:
        return rule
    needed = 1 + min(tally.sizes[0] + steps, 2 * len(tally.tries) * len(tally.first_into))
    if needed <= len(tally.outcomes):
        return rule
    outcomes, used = np.zeros(2 * needed, OUTCOME), 1 + tally.sizes[0]
    outcomes[:used] = tally.outcomes[:used]
    return rule._replace(tally=tally._replace(outcomes=outcomes))


@compiled
def count(tally: Tally, pair: int, step: Step) -> None:
    """Termination is an outcome to count. Truncation is not."""
    outcomes, entry = tally.outcomes, tally.first_of_pair[pair]
    if entry == 0:
        tally.tried_pairs[tally.sizes[1]] = pair
        tally.sizes[1] += 1
    while entry and not (
        outcomes[entry].reached == step.reached and outcomes[entry].terminated == step.terminated
    ):
        entry = outcomes[entry].sibling
    if entry == 0:
        entry = tally.sizes[0] = tally.sizes[0] + 1
        new = outcomes[entry]
        new.pair, new.reached, new.terminated = pair, step.reached, step.terminated
        new.sibling, tally.first_of_pair[pair] = tally.first_of_pair[pair], entry
        if not step.terminated:
            new.same_target, tally.first_into[step.reached] = tally.first_into[step.reached], entry
    seen = outcomes[entry]
    seen.count += 1
    seen.reward += (step.reward - seen.reward) / seen.count
    tally.tries[pair] += 1


class DynaQ(NamedTuple):
    """Q-learning on each real step, then on steps drawn from the counts (Sutton, 1990)."""

    tally: Tally
    planning_steps: int

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        tally, actions = self.tally, table.q.shape[1]
        q_learning(table, rates, step)
        count(tally, step.state * actions + step.action, step)
        for _ in range(self.planning_steps):
            pair = tally.tried_pairs[int(uniform(table.random) * tally.sizes[1])]
            outcome = tally.outcomes[tally.first_of_pair[pair]]
            left = uniform(table.random) * tally.tries[pair] - outcome.count
            while left >= 0 and outcome.sibling:
                outcome = tally.outcomes[outcome.sibling]
                left -= outcome.count
            ends = outcome.terminated
            q_learning(
                table,
                rates,
                Step(
                    0, pair // actions, pair % actions, outcome.reward, outcome.reached, ends, ends
                ),
            )
        tally.sizes[2] += self.planning_steps
        return NO_ACTION


class PrioritizedSweeping(NamedTuple):
    """Expected backups in the learned model, largest change first (Moore and Atkeson, 1993)."""

    tally: Tally
    planning_steps: int
    threshold: float
    queue: Heap
    values: np.ndarray
    """max Q(s, ·), as the targets last saw it."""
    targets: np.ndarray
    """What a backup would give each pair. Keeping these current makes rescoring cost one step."""

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        actions, pair = table.q.shape[1], step.state * table.q.shape[1] + step.action
        count(self.tally, pair, step)
        table.visits[step.state, step.action] += 1
        self.targets[pair] = _expected_target(self, rates, pair)
        _queue_if_stale(self, table, pair)
        for _ in range(self.planning_steps):
            if self.queue.items[0] == 0:
                break
            pair = pop(self.queue)
            state, action = divmod(pair, actions)
            target = self.targets[pair] = _expected_target(self, rates, pair)
            size = rates.learning_rate if rates.learning_rate >= 0 else 1.0
            table.q[state, action] += size * (target - table.q[state, action])
            self.tally.sizes[2] += 1
            _queue_if_stale(self, table, pair)
            _tell_predecessors(self, table, rates, state)
        return NO_ACTION


@compiled
def _expected_target(rule: PrioritizedSweeping, rates: Rates, pair: int) -> float:
    total, entry = 0.0, rule.tally.first_of_pair[pair]
    while entry:
        outcome = rule.tally.outcomes[entry]
        future = 0.0 if outcome.terminated else rates.discount * rule.values[outcome.reached]
        total, entry = total + outcome.count * (outcome.reward + future), outcome.sibling
    return total / rule.tally.tries[pair]


@compiled
def _tell_predecessors(rule: PrioritizedSweeping, table: Table, rates: Rates, state: int) -> None:
    value = best_value(table.q, table.allowed, state)
    change, entry = rates.discount * (value - rule.values[state]), rule.tally.first_into[state]
    rule.values[state] = value
    while entry and change != 0:
        outcome = rule.tally.outcomes[entry]
        rule.targets[outcome.pair] += change * outcome.count / rule.tally.tries[outcome.pair]
        _queue_if_stale(rule, table, outcome.pair)
        entry = outcome.same_target


@compiled
def _queue_if_stale(rule: PrioritizedSweeping, table: Table, pair: int) -> None:
    priority = abs(rule.targets[pair] - table.q.flat[pair])
    if priority > rule.threshold * abs(rule.targets[pair]):
        push(rule.queue, pair, priority)
