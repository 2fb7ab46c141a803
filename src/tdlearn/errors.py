"""The errors that tdlearn raises for faults in what it was given."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """A fault in what the user gave. The message names the cause and the fix."""


class SettingError(Error, ValueError):
    """A setting or argument is unknown, or its value cannot be used."""


class SpaceError(Error, ValueError):
    """A space cannot be handled, or a value does not fit its space."""


class EnvError(Error):
    """An environment cannot be found, or it broke Gymnasium's contract."""


class ModelError(Error, ValueError):
    """A finite model is not well formed, or has no finite answer."""


class FileError(Error):
    """A file or folder is missing, damaged or in the way."""


class DivergenceError(Error):
    """Learning produced weights that are not finite."""


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `given`, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(given.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


LARGEST_REWARD = 3.4e38  # About the largest float32.
NO_ALLOWED_ACTION = "the action mask allows no action, though the episode has not ended"


def bad_reward(value: float) -> str:
    return f"the reward is {value}, but it must be a finite float32"


def fault_at(env: int, step: int, problem: str) -> EnvError:
    """`step` counts that environment's own steps, with 0 for its first reset."""
    problem = problem[0].lower() + problem[1:].rstrip(".")
    return EnvError(
        f"In environment {env} at its step {step:,}, {problem}. Nothing learned from this was "
        "kept. Fix the environment, or end the episode before it gets there."
    )
