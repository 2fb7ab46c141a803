"""`tdlearn check`, `watch`, `report` and `export`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tdlearn.cli import common


def check(
    env: common.Env,
    env_settings: common.EnvSettings = None,
    episodes: Annotated[int | None, Option(help="Random episodes to play; 20 if left out.")] = None,
    max_seconds: Annotated[float | None, Option(help="Stop playing after this long.")] = None,
    seed: Annotated[int | None, Option(help="Decides which episodes are played.")] = None,
    max_episode_steps: common.MaxEpisodeSteps = None,
    as_json: common.Json = False,
) -> None:
    """Look for what would spoil learning in an environment. Exits with 2 on finding any."""
    from tdlearn.experiments.checkup import check

    options = common.given(
        episodes=episodes, max_seconds=max_seconds, seed=seed, max_episode_steps=max_episode_steps
    )
    with common.stdout_to_stderr():
        found = check(common.environment(env, env_settings), **options)
    if as_json:
        common.print_json(dataclasses.asdict(found))
    else:
        print(found)
    raise typer.Exit(2 if found.problems else 0)


def watch(
    policy: common.PolicyName,
    env: common.Env,
    out: Annotated[Path | None, Option(help="A .gif or .mp4 file; a window if left out.")] = None,
    episodes: Annotated[int | None, Option(help="How many to play; 1 if left out.")] = None,
    seed: Annotated[int | None, Option(help="Decides which episodes are played.")] = None,
    sample: common.Sample = None,
    env_settings: common.EnvSettings = None,
    max_episode_steps: common.MaxEpisodeSteps = None,
    as_json: common.Json = False,
) -> None:
    """Show a policy at play."""
    from tdlearn.experiments.watching import watch

    options = common.given(episodes=episodes, seed=seed, max_episode_steps=max_episode_steps)
    with common.stdout_to_stderr():
        result = watch(
            common.policy(policy),
            common.environment(env, env_settings),
            out=out,
            sample=sample,
            **options,
        )
    if as_json:
        common.print_json(common.score_fields(result) | {"out": out and str(out)})
    else:
        print(f"Score: {result}" + (f"\nFilm: {out}" if out else ""))


def report(
    folders: Annotated[list[Path], Argument(help="Run folders, or folders of them.")],
    out: Annotated[
        Path | None, Option(help="The page; report.html in a lone folder, or here.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Write one HTML page with the curves, settings and scores of some runs."""
    from tdlearn.experiments.reporting import report

    # A comparison's folder has a report.html of its own.
    name = "runs.html" if (folders[0] / "scores.csv").exists() else "report.html"
    page = report(*folders, out=out or (folders[0] if len(folders) == 1 else Path()) / name)
    common.announce("Report", page, as_json)


def export(
    policy: Annotated[Path, Argument(help="A policy file or a run folder.")],
    out: Annotated[Path, Argument(metavar="FILE.onnx", help="The model to write.")],
    sample: common.Sample = None,
    by_index: Annotated[
        bool, Option("--by-index", help="Take a model's states, and give its actions, as indices.")
    ] = False,
    as_json: common.Json = False,
) -> None:
    """Write a policy as an ONNX model, from raw observations to final actions."""
    from tdlearn import checks
    from tdlearn.policies.loading import load

    if out.suffix.lower() != ".onnx":
        checks.refuse("The file to write", str(out), "named like policy.onnx")
    loaded = load(policy)
    (loaded.by_index() if by_index else loaded).to_onnx(out, sample=sample)
    common.announce("Model", out, as_json)
