"""The arguments of `td.train` that a config records."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from tdlearn.checks import number, optional, positive, whole

_CHECKS = {
    "steps": whole(1, 10**14),
    "seed": whole(0, 2**63 - 1),
    "num_envs": optional(whole(1, 2**20)),
    "workers": whole(1, 1024),
    "max_episode_steps": optional(whole(1)),
    "evaluations": whole(0, 10_000),
    "eval_episodes": optional(whole(1, 10**7)),
    "stop_at": optional(number),
    "max_seconds": optional(positive),
}


@dataclass(frozen=True)
class Options:
    steps: int
    seed: int
    num_envs: int | None
    workers: int
    max_episode_steps: int | None
    evaluations: int
    eval_episodes: int | None
    stop_at: float | None
    max_seconds: float | None

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


OPTION_NAMES = tuple(_CHECKS)
