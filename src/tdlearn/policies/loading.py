"""Reading any kind of policy back from its file."""

import os
from pathlib import Path
from typing import Any

from tdlearn.errors import FileError, SettingError
from tdlearn.policies import file
from tdlearn.policies.base import Policy
from tdlearn.policies.q_policy import QPolicy
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.description import rebuild
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task

POLICY_FILE = "policy.safetensors"
_KINDS: dict[str, Any] = {kind.kind: kind for kind in (QPolicy, TablePolicy)}


def load(path: str | os.PathLike[str], agent: Any = None) -> Policy:
    """Load a policy from its file or its run folder. No code from the file is run.

    `agent` is needed only if the policy uses your own network.
    """
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"td.load takes the path of a policy file, not {path!r}.")
    path = Path(path)
    if path.is_dir():
        path /= POLICY_FILE
    header, tensors = file.read(path)
    try:
        if header["kind"] not in _KINDS:
            raise FileError(
                f"{path} holds a {header['kind']!r} policy, which this tdlearn does not know. "
                "Upgrade tdlearn to load it."
            )
        observations = Observations(rebuild(header["observation_space"]), header["channels"])
        task = Task(observations, Actions.of(rebuild(header["action_space"])), header["masked"])
        policy: Policy = _KINDS[header["kind"]].from_contents(task, header, tensors, agent)
        if "labels" in tensors:
            policy.labels = Labels.from_bytes(tensors["labels"])
            policy.prefers_labels = header["prefers_labels"]
        return policy
    except SettingError:
        raise
    except (KeyError, StopIteration, TypeError, ValueError) as error:
        raise file.damaged(path, error) from error
