"""A model as a data frame."""

from typing import Any

import pandas as pd


def outcome_table(mdp: Any) -> pd.DataFrame:
    (states, actions), (rows, entry_rewards, mean_rewards) = mdp.labels, mdp.outcomes[:3]
    possible = rows.probabilities > 0
    pairs = rows.row_of_entries()[possible]
    rewards = mean_rewards.ravel()[pairs] if entry_rewards is None else entry_rewards[possible]
    return pd.DataFrame(
        {
            "state": states.column(pairs // len(actions)),
            "action": actions.column(pairs % len(actions)),
            "next_state": states.column(rows.next_states[possible]),
            "probability": rows.probabilities[possible],
            **({"cost": 0.0 - rewards} if mdp.in_costs else {"reward": rewards}),
        }
    )
