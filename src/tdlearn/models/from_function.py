"""Models stated as a step function."""

import itertools
from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tdlearn.errors import ModelError
from tdlearn.models.draft import Draft, from_outcomes

MAX_STATES = 2_000_000
_OUTCOMES_A_STATE = 25  # The limit on transitions is this many times the limit on states.
_MOST_A_PAIR = 1_000_000


def draft(
    outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
    start_state: Hashable,
    actions: Callable[[Any], Iterable[Any] | None],
    max_states: int,
) -> Draft:
    """Explore breadth first. States are numbered in the order in which they are met."""
    states, state_numbers = [start_state], {_hashed(start_state, "The start state"): 0}
    action_numbers: dict[Any, int] = {}
    pair_states, pair_actions, pair_ends, terminal = (array("q") for _ in range(4))
    next_states, probabilities, rewards = array("i"), array("d"), array("d")
    most_outcomes = _OUTCOMES_A_STATE * max(max_states, MAX_STATES)

    for number, state in enumerate(states):
        listed = actions(state)
        options = [] if listed is None else [_hashed(action, "The action") for action in listed]
        if not options:
            terminal.append(number)
        for action in dict.fromkeys(options):
            given = outcomes(state, action)
            if not isinstance(given, Iterable):
                raise _bad_outcome(state, action, given)
            for outcome in itertools.islice(given, _MOST_A_PAIR):
                try:
                    probability, reached, reward = outcome
                    if probability == 0:
                        continue
                    next_states.append(state_numbers.setdefault(reached, len(states)))
                    probabilities.append(probability)
                    rewards.append(reward)
                except (TypeError, ValueError) as error:
                    raise _bad_outcome(state, action, outcome) from error
                if len(state_numbers) > len(states):
                    states.append(reached)
            if len(next_states) == (pair_ends[-1] if pair_ends else 0):
                raise _bad_outcome(state, action, "nothing with a probability above 0")
            pair_states.append(number)
            pair_actions.append(action_numbers.setdefault(action, len(action_numbers)))
            pair_ends.append(len(next_states))
            if len(states) > max_states or len(next_states) > most_outcomes:
                raise ModelError(
                    f"Exploring stopped at the limit of {max_states:,} states or {most_outcomes:,} "
                    f"transitions, having reached the state {states[-1]!r}. Bound or round what "
                    "grows in it, or raise max_states if the model really is this large."
                )

    lengths = np.diff(pair_ends, prepend=0).astype(np.int64)
    pairs = np.repeat(pair_states, lengths), np.repeat(pair_actions, lengths)
    columns = (*pairs, next_states, probabilities, rewards)
    return from_outcomes(states, list(action_numbers), columns, np.array(terminal, int), 0)


def _hashed(label: Any, what: str) -> Any:
    try:
        hash(label)
    except TypeError:
        raise ModelError(f"{what} {label!r} is not hashable. Use a tuple in its place.") from None
    return label


def _bad_outcome(state: Any, action: Any, outcome: Any) -> ModelError:
    return ModelError(
        f"For state {state!r}, action {action!r}, outcomes gave {outcome!r}. It must yield "
        "(probability, next_state, reward), with two numbers and a hashable state such as a tuple."
    )
