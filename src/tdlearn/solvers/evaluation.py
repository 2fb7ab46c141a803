"""The exact worth of any policy in a finite model."""

from typing import Any

import numpy as np
from scipy import sparse

from tdlearn.errors import ModelError
from tdlearn.models.mdp import MDP
from tdlearn.models.outcomes import Rows
from tdlearn.policies.base import is_sampled
from tdlearn.solvers.bellman import Chain, chain_of
from tdlearn.solvers.choices import choices
from tdlearn.solvers.graphs import Graph
from tdlearn.solvers.linear import Evaluator
from tdlearn.solvers.solution import in_model_units
from tdlearn.solvers.solve import check_model, solve


def policy_values(mdp: MDP, policy: Any, sample: bool | None = None) -> np.ndarray:
    """The value of each state (S,) under a policy, which is matched to the model by label.

    `policy` is a tdlearn policy (played as in its `act`), a function or dict from state label to
    action label, action indices (S,) or probabilities (S, A). At discount 1, a policy that may go
    on gaining or losing for ever has an infinite value.
    """
    return in_model_units(mdp, _values(mdp, policy, sample))


def policy_q_values(mdp: MDP, policy: Any, sample: bool | None = None) -> np.ndarray:
    """The value (S, A) of taking each action once, and following `policy` afterwards."""
    values = _values(mdp, policy, sample)
    future = (mdp.transitions @ values).reshape(mdp.allowed.shape)
    q = mdp.outcomes.mean_rewards + mdp.discount * future
    q[mdp.terminal] = 0.0
    return in_model_units(mdp, q)


def suboptimality(mdp: MDP, policy: Any, sample: bool | None = None) -> float:
    """The value that a policy loses against the optimum, from the model's start."""
    check_model(mdp)
    return value_lost(mdp, optimal_start_value(mdp), policy, sample)


def optimal_start_value(mdp: MDP) -> float:
    """Evaluated exactly, so that an optimal policy loses 0 and not a solver's tolerance."""
    return _from_start(mdp, _values(mdp, solve(mdp).policy, sample=False))


def value_lost(mdp: MDP, optimum: float, policy: Any, sample: bool | None = None) -> float:
    return max(0.0, optimum - _from_start(mdp, _values(mdp, policy, sample)))


def _from_start(mdp: MDP, values: np.ndarray) -> float:
    possible = mdp.start > 0
    return float(mdp.start[possible] @ values[possible])


def _values(mdp: MDP, policy: Any, sample: bool | None) -> np.ndarray:
    check_model(mdp)
    chosen = choices(mdp, policy, is_sampled(policy, sample))
    chain = (
        _mixture(mdp, chosen)
        if chosen.ndim == 2
        else chain_of(mdp.outcomes, chosen.astype(np.uint32))
    )
    return Evaluator(mdp.discount).values(chain) if mdp.discount < 1 else _totals(mdp, chain)


def _mixture(mdp: MDP, chances: np.ndarray) -> Chain:
    states, pairs = len(chances), np.flatnonzero(chances)
    entries = chances.flat[pairs], (pairs // chances.shape[1], pairs)
    weights = sparse.csr_array(entries, (states, chances.size))
    return Chain(Rows.of(weights @ mdp.outcomes.rows.matrix(states)), weights @ mdp.rewards.ravel())


def _totals(mdp: MDP, chain: Chain) -> np.ndarray:
    """Undiscounted values, for a chain that need not end."""
    count = len(chain.rewards)
    graph, live = Graph(chain.rows, count), ~mdp.terminal[:, None]
    endless, groups = graph.endless(live)
    trapped = endless[:, 0]
    if not trapped.any():
        return Evaluator(1.0).values(chain)

    # The reward for one round trip from any one state of a closed class has the sign of its gain.
    anchors = np.flatnonzero(trapped)[np.unique(groups[trapped], return_index=True)[1]]
    cut, matrix = np.isin(np.arange(count), anchors), chain.rows.matrix(count)
    rows = Rows.of(sparse.diags_array(1.0 * ~cut).tocsr() @ matrix)
    values = Evaluator(1.0).values(Chain(rows, chain.rewards * ~cut))
    trips = (chain.rewards + matrix @ values)[anchors]
    sizes = np.bincount(groups, abs(chain.rewards) * trapped)[groups[anchors]]
    signs = np.where(abs(trips) > 1e-9 * sizes, np.sign(trips), 0.0)

    def reaches(which: np.ndarray) -> np.ndarray:
        return graph.distances(live, np.isin(np.arange(count), anchors[which])) >= 0

    gains, loses = reaches(signs > 0), reaches(signs < 0)
    if (unclear := (gains & loses) | reaches((signs == 0) & (sizes > 0))).any():
        raise ModelError(
            "At discount 1, state "
            f"{mdp.labels.states[int(unclear.argmax())]!r} has no definite value "
            "under this policy: endless gains and losses cancel. Use a discount below 1."
        )
    return np.select([gains, loses], [np.inf, -np.inf], values)
