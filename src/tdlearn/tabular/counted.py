"""The model that a planning agent has counted, which becomes a `td.MDP` when it is asked for."""

from typing import Any, NamedTuple, Self

import numpy as np

from tdlearn.models import estimating
from tdlearn.models.mdp import MDP
from tdlearn.tabular.planning import OUTCOME


class CountedModel(NamedTuple):
    outcomes: np.ndarray
    """A record for each distinct outcome that was seen."""
    policy: Any
    """The agent's table, whose rows and actions are the model's."""
    discount: float

    def __call__(self) -> MDP:
        seen, policy = self.outcomes, self.policy
        actions = policy.task.actions
        if policy.labels:
            state_names, action_names = (part.labels for part in policy.labels)
        else:
            state_names = policy.cells.labels()
            action_names = range(actions.start, actions.start + actions.count)
        state, action = np.divmod(seen["pair"], actions.count)
        rewards = -seen["reward"] if policy.in_costs else seen["reward"]
        counts = estimating.Counts(
            state, action, seen["reached"], rewards, seen["terminated"], seen["count"]
        )
        draft = estimating.draft(
            state_names, action_names, counts.without_loose(policy.cells.count)
        )
        draft.in_costs = policy.in_costs
        return MDP.from_draft(draft, self.discount)

    def saved(self) -> dict[str, Any]:
        return {"outcomes": self.outcomes.view(np.uint8), "discount": self.discount}

    @classmethod
    def restored(cls, saved: dict[str, Any], policy: Any) -> Self:
        return cls(saved["outcomes"].view(OUTCOME), policy, saved["discount"])
