"""Options and output that commands share."""

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
EnvSettings = Annotated[
    list[str] | None,
    typer.Option("--env-set", metavar="NAME=VALUE", help="An argument for the environment."),
]
MaxEpisodeSteps = Annotated[int | None, typer.Option(help="Cut episodes after this many steps.")]
Workers = Annotated[int | None, typer.Option(help="Processes that step the environment.")]
Env = Annotated[str, typer.Argument(help="A Gymnasium id, or file.py:name.")]
PolicyName = Annotated[
    str, typer.Argument(help="A policy file, a run folder, or file.py:function for your own rule.")
]
Sample = Annotated[
    bool | None,
    typer.Option("--sample/--greedy", help="Draw actions, or not. Left out, as the run scored it."),
]
Steps = Annotated[float | None, typer.Option(metavar="N", help="Environment steps in a run.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An agent setting; see `tdlearn list AGENT`."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
Progress = Annotated[bool, typer.Option(help="Show progress on standard error.")]


def environment(name: str, settings: list[str] | None) -> Any:
    from tdlearn.spelling import parse_assignment
    from tdlearn.training.config import find_env

    table = {"env_settings": dict(map(parse_assignment, settings))} if settings else {}
    return find_env({"env": name} | table, "env")


def policy(name: str) -> Any:
    from tdlearn.environments import naming
    from tdlearn.policies.loading import load

    return naming.find_in_file(name) if naming.is_file_reference(name) else load(name)


def folder_name(*names: Any) -> str:
    return re.sub(r"[^\w.-]+", "-", "-".join(str(name).rpartition(":")[2] for name in names))


def announce(what: str, path: Path, as_json: bool) -> None:
    print(json.dumps({"out": str(path)}) if as_json else f"{what}: {path}")


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave. The others keep the defaults of the Python call."""
    return {name: value for name, value in options.items() if value is not None}


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what an environment prints, from C or a worker too, out of the result."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def score_fields(evaluation: Any) -> dict[str, Any]:
    if evaluation is None:
        return dict.fromkeys(["score", "interval", "episodes", "cut_short", "sampled"])
    return {
        "score": evaluation.mean,
        "interval": list(map(finite, evaluation.interval)),
        "episodes": len(evaluation.returns),
        "cut_short": int(evaluation.cut_short.sum()),
        "sampled": evaluation.sampled,
    }
