"""What training asks of a runner."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.episodes import Episodes
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.spaces.log import Log
from tdlearn.spaces.task import Task


class Stretch(NamedTuple):
    """What happened in some consecutive blocks. Each array has an entry for each block."""

    steps: np.ndarray
    """Environment steps so far, at the block's end."""
    episodes: Episodes
    metrics: dict[str, np.ndarray]
    """The number of "updates", and means over them."""


class HeadStart(NamedTuple):
    """What the user already has."""

    policy: Any = None
    log: Log | None = None

    def origin(self, task: Task, first_observations: Callable[[], Any]) -> np.ndarray | None:
        """The origin of observations: the policy's, or else from the first that the agent sees."""
        if self.policy is not None:
            return self.policy.origin
        batch = first_observations() if self.log is None else self.log.observations
        return None if batch is None else task.observations.origin_in(batch)


NO_HEAD_START = HeadStart()


def check_kind(agent: Any, policy: Policy, own: type) -> None:
    if not isinstance(policy, own):
        raise SettingError(
            f"start_from is a {type(policy).__name__}, but {type(agent).__name__} learns a "
            f"{own.__name__}. Start from a policy of the same kind of agent."
        )


class Runner(Protocol):
    name: str
    block_steps: int
    """The most steps that a block takes."""

    @property
    def steps(self) -> int: ...

    @property
    def state_bytes(self) -> int: ...

    @property
    def policy(self) -> Policy:
        """A snapshot that later learning leaves alone. After a fault, the last sound one."""

    def advance(self, blocks: int) -> Stretch: ...

    def set_discount(self, discount: float) -> None:
        """Learn with another discount from the next block on."""

    def leftover(self) -> Stretch | None:
        """The blocks that `advance` had completed when it raised."""

    def saved(self) -> Saved | None:
        """All that `load` needs to go on. None if a fault has spoiled the state."""

    def load(self, saved: Saved) -> None: ...
