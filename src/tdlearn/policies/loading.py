"""Reading any kind of policy back from its file."""

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tdlearn import migrations
from tdlearn.archive import POLICY
from tdlearn.errors import FileError, SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.policies.stored import Stored
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.description import rebuild
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.spaces.window import Window

POLICY_FILE = "policy.safetensors"
# Kind: (module, class). Each is imported when it is needed, since the planner imports JAX.
_KINDS = {
    "q-network": ("q_policy", "QPolicy"),
    "table": ("table_policy", "TablePolicy"),
    "actor-critic": ("stochastic", "StochasticPolicy"),
    "squashed-actor": ("squashed", "SquashedPolicy"),
    "planner": ("planner", "PlanningPolicy"),
}


def load(path: str | os.PathLike[str], agent: Any = None) -> Policy:
    """Load a policy from its file or its run folder. No code from the file is run.

    `agent` is needed only if the policy uses your own network or policy class.
    """
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"td.load takes the path of a policy file, not {path!r}.")
    path = Path(path)
    if path.is_dir():
        path /= POLICY_FILE
    header, tensors = POLICY.read(path)
    policy = restored(migrations.policy_header(header), tensors, agent, path)
    if policy.best_sampled and not policy.samples:
        warnings.warn(
            f"{path} acts greedily, but its run scored it sampling its actions. Pass sample=True "
            "or --sample, or set policy.samples = True and save it again.",
            stacklevel=2,
        )
    return policy


def restored(
    header: dict[str, Any], tensors: dict[str, np.ndarray], agent: Any, path: Path
) -> Policy:
    """The policy that `Policy.to_data` described. `path` is where that was read from."""
    try:
        kind = _class_of(header["kind"], agent, path)
        space = rebuild(header["observation_space"])
        observations = Observations(
            space, header["channels"], header["clips"], header["squashes"], tensors.get("origin")
        )
        task = Task(observations, Actions(rebuild(header["action_space"])), header["masked"])
        policy: Policy = kind.from_contents(task, Stored(header, tensors, observations, agent))
        if memory := header.get("memory"):
            seen = rebuild(memory["observation_space"])
            policy = MemoryPolicy(policy, Window(seen, task.actions.space, memory["length"]))
        policy.best_sampled, policy.samples = header["best_sampled"], header["samples"]
        policy.training_returns = header["training_returns"] and tuple(header["training_returns"])
        if "labels" in tensors:
            policy.labels = Labels.from_bytes(tensors["labels"])
            policy.prefers_labels = header["prefers_labels"]
        return policy
    except SettingError:
        raise
    except (LookupError, StopIteration, TypeError, ValueError) as error:
        raise POLICY.damaged(path, error) from error


def _class_of(kind: str, agent: Any, path: Path) -> Any:
    own = getattr(agent, "policy_class", None)
    if own is not None and own.kind == kind:
        return own
    if kind not in _KINDS:
        raise FileError(
            f"{path} holds a {kind!r} policy, which this tdlearn does not know. Upgrade tdlearn to "
            "load it or, if the class is your own, make it the policy_class of the agent you pass."
        )
    module, name = _KINDS[kind]
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)
