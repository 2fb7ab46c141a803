"""What any kind of policy does in each state of a finite model."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tdlearn.errors import ModelError, SpaceError
from tdlearn.models.from_arrays import numbers
from tdlearn.models.mdp import MDP
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import accepts_mask
from tdlearn.spaces.labels import Labels, Names

_INPUTS_AT_ONCE = 2**22
_REPEATS = 32  # Calls that test whether a function is random.


def choices(mdp: MDP, policy: Any, sample: bool) -> np.ndarray:
    """Action indices (S,) or probabilities (S, A), checked. Terminal states do not count."""
    live = np.flatnonzero(~mdp.terminal)
    if isinstance(policy, Policy):
        chosen = _of_policy(mdp, policy, live, sample)
    elif callable(policy) or isinstance(policy, dict):
        chosen = _of_rule(mdp, policy, live)
    else:
        chosen = _of_array(mdp, policy, live)

    if chosen.ndim == 1:
        forbidden = np.column_stack([np.arange(len(live)), chosen])[~mdp.allowed[live, chosen]]
    else:
        forbidden = np.argwhere((chosen > 0) & ~mdp.allowed[live])
    if len(forbidden):
        pair = mdp.labels.pair(live[forbidden[0, 0]], forbidden[0, 1])
        raise ModelError(f"The policy takes {pair}, which the model does not allow.")
    everywhere = np.zeros((len(mdp.terminal), *chosen.shape[1:]), chosen.dtype)
    everywhere[live] = chosen
    return everywhere


def _of_policy(mdp: MDP, policy: Policy, live: np.ndarray, sample: bool) -> np.ndarray:
    own = policy.labels or _labels_of_spaces(mdp, policy)
    states = own.states.positions(mdp.labels.states, live, "state of the policy")
    # For each of the policy's actions, the model's number for it, or -1.
    actions = mdp.labels.actions.positions(own.actions, np.arange(len(own.actions)))
    known = mdp.allowed if mdp.masks is None or not policy.task.masked else mdp.masks
    masks = known[live][:, actions] & (actions >= 0)

    observations, parts = policy.task.observations, []
    step = max(1, _INPUTS_AT_ONCE // policy.inputs)
    for start in range(0, len(live), step):
        rows = slice(start, start + step)
        packed, mask = policy.read(states[rows] + observations.space.start, masks[rows])  # type: ignore[attr-defined]
        parts.append(policy.distribution(packed, mask) if sample else policy.greedy(packed, mask))
    chosen = np.concatenate(parts)
    if not sample:
        return actions[chosen]
    chances = np.zeros((len(live), len(mdp.actions)))
    chances[:, actions[actions >= 0]] = chosen[:, actions >= 0]
    return chances


def _labels_of_spaces(mdp: MDP, policy: Policy) -> Labels:
    """A policy that was trained without labels knows states and actions by their numbers."""
    states, actions = mdp.labels
    seen, taken = policy.observation_space, policy.action_space
    if isinstance(seen, spaces.Discrete) and isinstance(taken, spaces.Discrete):
        own = [Names(range(space.start, space.start + space.n)) for space in (seen, taken)]
        if seen.start == taken.start == 0 and (seen.n, taken.n) == mdp.allowed.shape:
            return mdp.labels
        if all(states[i] in own[0].labels for i in np.flatnonzero(~mdp.terminal).tolist()):
            return Labels(*own)
    raise SpaceError(
        f"The policy maps {seen} to {taken}, but the model has {len(states):,} states and "
        f"{len(actions):,} actions. To connect them, pass a function from a state's label to an "
        "action's label."
    )


def _of_rule(mdp: MDP, rule: Any, live: np.ndarray) -> np.ndarray:
    states, actions = mdp.labels
    if isinstance(rule, dict):
        if missing := [states[state] for state in live if states[state] not in rule]:
            raise ModelError(f"The policy has no action for state {missing[0]!r}.")
        rule = rule.get
    masks, wants_mask = mdp.allowed if mdp.masks is None else mdp.masks, accepts_mask(rule)

    def ask(state: int) -> int:
        action = rule(states[state], mask=masks[state]) if wants_mask else rule(states[state])
        return actions.index(action, "action")

    chosen = np.array([ask(state) for state in live.tolist()])
    for row in np.linspace(0, len(live) - 1, _REPEATS).astype(int):
        if ask(int(live[row])) != chosen[row]:
            raise ModelError(
                f"The function gave two different actions in state {states[live[row]]!r}, so its "
                "exact value cannot be read off. Pass its (S, A) probabilities instead."
            )
    return chosen


def _of_array(mdp: MDP, policy: Any, live: np.ndarray) -> np.ndarray:
    array, shape = numbers("policy", policy), mdp.allowed.shape
    if array.shape not in (shape, shape[:1]):
        raise ModelError(
            f"The policy has shape {array.shape}, but it must be {shape[:1]} action indices or "
            f"{shape} probabilities. A tdlearn policy, a function or a dict of labels will do too."
        )
    array = array[live].astype(np.float64)
    if array.ndim == 1:
        sound, wanted = np.isin(array, np.arange(shape[1])), f"an action index below {shape[1]}"
    else:
        sound = (array >= 0).all(axis=1) & (abs(array.sum(axis=1) - 1) <= 1e-5)
        wanted = "probabilities that sum to 1"
    if not sound.all():
        row = sound.argmin()
        raise ModelError(
            f"In state {mdp.labels.states[live[row]]!r} the policy has {array[row]}, not {wanted}."
        )
    return array.astype(np.int64) if array.ndim == 1 else array / array.sum(axis=1, keepdims=True)
