"""The agents, and their names on the command line."""

import importlib
from typing import Any

from tdlearn.errors import SettingError, suggestion

# Name: (module, class, summary). Strings, so that looking an agent up imports no other.
AGENTS = {
    "dqn": ("dqn", "DQN", "Deep Q-network, for Discrete actions"),
    "monte-carlo": ("tabular", "MonteCarlo", "A table, from the returns of whole episodes"),
    "q-learning": ("tabular", "QLearning", "A table of the optimal policy's values"),
    "sarsa": ("tabular", "SARSA", "A table of the exploring policy's values"),
    "expected-sarsa": ("tabular", "ExpectedSARSA", "SARSA with less noise"),
    "double-q-learning": ("tabular", "DoubleQLearning", "Q-learning without upward bias"),
    "dyna-q": ("tabular", "DynaQ", "Q-learning that also plans in a learned model"),
    "prioritized-sweeping": ("tabular", "PrioritizedSweeping", "Plans where it matters most"),
}


def agent_class(name: str) -> Any:
    key = str(name).lower().replace("_", "-")
    if key not in AGENTS:
        raise SettingError(
            f"There is no agent {name!r}.{suggestion(key, AGENTS)} "
            f"The agents are: {', '.join(AGENTS)}."
        )
    module, attribute, _ = AGENTS[key]
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def agent_name(agent: object) -> str | None:
    """The command-line name of a built-in agent, or None for a user's class."""
    where = (type(agent).__module__, type(agent).__name__)
    return next(
        (name for name, row in AGENTS.items() if (f"{__name__}.{row[0]}", row[1]) == where), None
    )
