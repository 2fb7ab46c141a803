"""Connecting a policy, or a plain function, to an environment's observations and actions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from tdlearn.environments.pool import Seen
from tdlearn.environments.source import Source
from tdlearn.errors import SettingError, SpaceError
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import accepts_mask, drawn_from
from tdlearn.spaces.cells import parts
from tdlearn.spaces.description import mismatch
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.masks import MASK_KEY, holds_mask

Chooser: TypeAlias = Callable[[Seen, int, np.random.Generator], Sequence[Any]]
"""Gives the actions for a batch of that many observations. It may draw from the generator."""


def chooser(policy: Any, source: Source, sample: bool = False) -> Chooser:
    """How a policy or a plain function acts in an environment: greedily, unless `sample`."""
    if not isinstance(policy, Policy):
        return _function_chooser(policy, source, sample)
    model = source.model
    if model is None and _acts_by_label(policy, source):
        return _label_chooser(policy, source, sample)
    if model is None or policy.labels in (None, model.labels):
        check_fit(policy.observation_space, policy.action_space, source, policy.task.masked)
        each, read = policy.task.actions.each, policy.read
        return lambda seen, _, rng: each(policy.choose(*read(*seen), rng if sample else None))

    # Another version of the model may number the same states and actions differently.
    from tdlearn.solvers.choices import choices

    table = choices(model, policy, sample)
    if sample:
        return lambda seen, _, rng: drawn_from(table[seen.observations], rng).tolist()
    return lambda seen, *_: table[seen.observations].tolist()


def _acts_by_label(policy: Policy, source: Source) -> bool:
    """Whether a policy's labels are the environment's own observations, as in a log."""
    if not (policy.labels and policy.prefers_labels):
        return False
    if mismatch(policy.observation_space, source.observation_space):
        return True
    states, actions = policy.labels
    if states.are_indices:
        return actions.numeric and not actions.are_indices
    return states.numeric


def _label_chooser(policy: Policy, source: Source, sample: bool) -> Chooser:
    assert policy.labels
    (states, actions), space = policy.labels, source.observation_space
    try:
        numbers = np.array([int(label) for label in actions.as_list])
        if not all(map(source.action_space.contains, numbers.tolist())):
            raise ValueError
    except (TypeError, ValueError):
        raise SpaceError(
            f"The policy's actions {actions.as_list[:5]} are not those of {source.label}, which "
            f"has {source.action_space}. Pass a function that translates between them."
        ) from None

    def act(observation: Any, mask: Any, rng: np.random.Generator) -> int:
        values = [x for leaf in parts(space) for x in np.ravel(leaf.of(observation)).tolist()]
        label = values[0] if len(values) == 1 else tuple(values)
        as_text = states.find(str(label))  # Labels that came from a file.
        state = states.index(label, "state of the policy") if as_text is None else as_text
        masks = None if mask is None else [np.asarray(mask)[numbers - source.action_space.start]]  # type: ignore[attr-defined]
        read = policy.read(np.array([state]), masks)
        return int(numbers[policy.choose(*read, rng if sample else None)[0]])

    return lambda seen, _, rng: [act(*one, rng) for one in seen.each(space)]


def check_fit(
    observation_space: Space[Any],
    action_space: Space[Any],
    source: Source,
    masked: bool = False,
    ordered: bool = False,
) -> None:
    """Refuse an environment whose spaces are not a policy's.

    With `ordered`, keys must come in the same order. With `masked` those of the actions must, since
    a flat mask follows that order.
    """
    for what, ours, theirs, in_order in (
        ("observation", observation_space, source.observation_space, ordered),
        ("action", action_space, source.action_space, ordered or masked),
    ):
        if fault := mismatch(ours, theirs, in_order):
            raise SpaceError(
                f"The policy's {what} space is {ours}, but {source.label} has {theirs}: {fault}. "
                "Give both environments the same spaces. To score a policy on other spaces all "
                "the same, pass td.evaluate a function, such as policy.act."
            )


def check_labels(labels: Labels | None, source: Source) -> None:
    """Refuse a model that numbers its states or actions otherwise than the policy's did."""
    if labels and source.labels and labels != source.labels:
        raise SpaceError(
            f"The policy has other states or actions than {source.label}, or another order. "
            "State the model with its labels in the order that the policy was trained with."
        )


def _function_chooser(function: Any, source: Source, sample: bool) -> Chooser:
    if not callable(function):
        raise SettingError(
            f"{function!r} is not a policy. Pass run.policy, td.load(path) or a function of the "
            "observation."
        )
    if sample:
        raise SettingError("sample=True needs a tdlearn policy. A function does its own sampling.")
    space, wants_mask = source.observation_space, accepts_mask(function)
    labels = source.model.labels if source.is_model else None
    is_discrete = isinstance(source.action_space, spaces.Discrete)

    def act(observation: Any, mask: Any) -> Any:
        keywords = {}
        if wants_mask:
            mask = observation[MASK_KEY] if mask is None and holds_mask(space) else mask
            nested = mask is None or isinstance(mask, dict | tuple)
            keywords["mask"] = mask if nested and not is_discrete else _booleans(mask)
        if labels is None:
            return function(observation, **keywords)
        return labels.actions.index(function(labels.states[observation], **keywords), "action")

    return lambda seen, *_: [act(*one) for one in seen.each(space)]


def _booleans(mask: Any) -> np.ndarray | None:
    return None if mask is None else np.array(mask, bool)
