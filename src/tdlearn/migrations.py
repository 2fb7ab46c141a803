"""Brings what earlier releases stored up to today's formats. No other module knows an old one.

| Release | Policy | Config | Checkpoint |
| --- | --- | --- | --- |
| 0.1 | 1 | 1 | |
| 0.2 | 2 | 2 | 1 |
| 0.3 | 3 | 2 | 1 |
| 0.4 | 4 | 3 | 2 |
"""

from collections.abc import Container
from typing import Any

import numpy as np

POLICY_VERSION, CONFIG_VERSION, CHECKPOINT_VERSION = 4, 3, 2

_NETWORK_ROLES = ("network", "actor", "critic")
# What a run that is too old to record one of these settings was made with.
_UNRECORDED_SETTINGS = {"spread_weighting": False, "pad_pictures": False}
# Settings whose defaults have changed since config version 2 and checkpoint version 1 began.
_CHANGED_DEFAULTS = (
    *_UNRECORDED_SETTINGS,
    "activation",
    "discount",
    "entropy_weight",
    "max_grad_norm",
    "normalize_advantages",
    "target_entropy_share",
    "threshold",
)


def policy_header(header: dict[str, Any]) -> dict[str, Any]:
    """The header of a policy file in today's format, for a policy that acts just as it did."""
    if header["format_version"] >= 4:
        return header
    header = {"clips": False, "best_sampled": False, "atoms": None, "spreads": False} | header
    for role in _NETWORK_ROLES:
        if isinstance(header.get(role), dict) and header[role].get("type") == "mlp":
            header[role] = {"padded": False} | header[role]
    return header | {"squashes": False, "samples": False, "training_returns": None}


def run_settings(recorded: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """A stored run's settings, with any among `names` that it is too old to record."""
    unrecorded = {name: value for name, value in _UNRECORDED_SETTINGS.items() if name in names}
    return unrecorded | recorded


def changed_defaults(started_before_0_4: bool) -> tuple[str, ...]:
    """The settings for which a stored run keeps its own value, unless it is given another."""
    return _CHANGED_DEFAULTS if started_before_0_4 else ()


def first_config_version(config: dict[str, Any]) -> int:
    """The version of the config that a run was started with. Resuming rewrites the config."""
    return int(config.get("first_format_version", config.get("format_version", 1)))


def has_older_fingerprint(result: dict[str, Any]) -> bool:
    """Whether a run's result.json is from before 0.4, so that only its config can identify it."""
    return "fingerprint" in result


def checkpoint_contents(contents: dict[str, Any], version: int) -> dict[str, Any]:
    """What a checkpoint of a run or of a `Learner` holds, in today's format."""
    if version >= 2:
        return contents
    _upgrade_parts(contents)
    if "learner" in contents:
        return contents | {"horizon": None, "started_before_0_4": True}
    selector = contents["selector"] and _selector(contents["selector"], contents["loop"][1])
    return contents | {"selector": selector, "horizon": None, "tails": None, "problem": None}


def _selector(old: dict[str, Any], last_scored_at: int) -> dict[str, Any]:
    """Version 1's best snapshot becomes the nominee, from some time before the last turn."""
    (used, longest), best = old["spent"], old["best"]
    return {
        "spent": [used // 2, used, longest],  # Turns now get half the share that they did.
        "nominee": best and [policy_header({"format_version": 3} | best[0]), best[1]],
        "nominee_score": old["score"],
        "nominee_steps": last_scored_at - 1,
        "cap": np.inf,
    }


def _upgrade_parts(part: Any) -> None:
    """Change, in place and at any depth, the parts whose layout changed in version 2."""
    if not isinstance(part, dict):
        return
    for name in list(part):
        stem = name.removesuffix("variance")
        if name.endswith(".variance") and f"{stem}rows" in part:  # Running moments.
            part[f"{stem}spread"] = np.sqrt(np.asarray(part.pop(name)))
        else:
            _upgrade_parts(part[name])
        if name.endswith("returns.rows"):  # A policy gradient's state.
            part[name.removesuffix("returns.rows") + "extreme"] = np.zeros((), np.float32)
    if "recorder" in part:  # A network learner, which did not centre observations.
        part["origin"] = None
    if "early" in part:  # The episodes that ended in a block that the checkpoint cut in two.
        part["early"] = _episode_totals(part["early"])
    if "lanes" in part:  # The same, for a table.
        part["counts"][3] = _episode_totals(part["counts"][3])


def _episode_totals(old: Any) -> np.ndarray:
    """Version 1 has only the count, and the sums of the returns and of the lengths."""
    count, returns, lengths = map(float, old)
    extremes = [returns / count] * 2 if count else [np.inf, -np.inf]
    return np.array([count, returns, lengths, 0, 0, *extremes])
