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
from tdlearn.spaces.description import layout
from tdlearn.spaces.masks import MASK_KEY, holds_mask

Chooser: TypeAlias = Callable[[Seen, int], Sequence[Any]]
"""Gives the actions for a batch of that many observations."""


def chooser(policy: Any, source: Source, rng: np.random.Generator | None = None) -> Chooser:
    """How a policy or a plain function acts in an environment. It samples if given `rng`."""
    if not isinstance(policy, Policy):
        return _function_chooser(policy, source, sample=rng is not None)
    model = source.model
    if model is None and _acts_by_label(policy, source):
        return _label_chooser(policy, source)
    if model is None or policy.labels in (None, model.labels):
        check_fit(policy.observation_space, policy.action_space, source)
        return lambda seen, _: policy.task.actions.each(policy.choose(*policy.read(*seen), rng))

    # Another version of the model may number the same states and actions differently.
    from tdlearn.solvers.choices import choices

    table = choices(model, policy, sample=rng is not None)
    if rng is None:
        return lambda seen, _: table[seen.observations].tolist()
    return lambda seen, _: drawn_from(table[seen.observations], rng).tolist()


def _acts_by_label(policy: Policy, source: Source) -> bool:
    """Whether a solution's labels are the environment's own observations, as in a log."""
    if not (policy.labels and policy.prefers_labels):
        return False
    numbered = all(names.labels == range(len(names)) for names in policy.labels)
    same_space = layout(policy.observation_space) == layout(source.observation_space)
    return not same_space or (policy.labels.states.numeric and not numbered)


def _label_chooser(policy: Policy, source: Source) -> Chooser:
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

    def act(observation: Any, mask: Any) -> int:
        values = [x for leaf in parts(space) for x in np.ravel(leaf.of(observation)).tolist()]
        label = values[0] if len(values) == 1 else tuple(values)
        as_text = states.find(str(label))  # Labels that came from a file.
        state = states.index(label, "state of the policy") if as_text is None else as_text
        masks = None if mask is None else [np.asarray(mask)[numbers - source.action_space.start]]  # type: ignore[attr-defined]
        return int(numbers[policy.greedy(*policy.read(np.array([state]), masks))[0]])

    return lambda seen, _: [act(*one) for one in seen.each(space)]


def check_fit(observation_space: Space[Any], action_space: Space[Any], source: Source) -> None:
    for what, ours, theirs in (
        ("observation", observation_space, source.observation_space),
        ("action", action_space, source.action_space),
    ):
        if layout(ours) != layout(theirs):
            raise SpaceError(
                f"The policy's {what} space is {ours}, but {source.label} has {theirs}. "
                "Use an environment like the one that the policy is trained on."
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

    return lambda seen, _: [act(*one) for one in seen.each(space)]


def _booleans(mask: Any) -> np.ndarray | None:
    return None if mask is None else np.array(mask, bool)
