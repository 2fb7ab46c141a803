"""`tdlearn train` and `tdlearn resume`."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tdlearn.cli import common
from tdlearn.errors import FileError, SettingError


def train(
    agent: Annotated[
        str | None, Argument(help="One from `tdlearn list`, or file.py:Class.")
    ] = None,
    env: Annotated[str | None, Argument(help="A Gymnasium id, or file.py:name.")] = None,
    steps: common.Steps = None,
    seed: Annotated[int | None, Option(help="The one seed for all that is random.")] = None,
    seeds: Annotated[int | None, Option(help="Train this many seeds, from --seed on.")] = None,
    settings: common.Settings = None,
    env_settings: common.EnvSettings = None,
    config: Annotated[Path | None, Option(help="A TOML file, which options override.")] = None,
    stop_at: Annotated[float | None, Option(help="Stop once the score reaches this.")] = None,
    max_seconds: Annotated[float | None, Option(help="Stop after this long.")] = None,
    out: Annotated[
        Path | None, Option(help="The run folder; a new one in runs/ if left out.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Start or go on with the run in --out.")
    ] = False,
    checkpoint_every: Annotated[
        float | None, Option(metavar="N", help="Steps between checkpoints.")
    ] = None,
    start_from: Annotated[Path | None, Option(help="A policy whose weights are the first.")] = None,
    log: Annotated[Path | None, Option(help="Logged transitions to learn from as well.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write TensorBoard logs.")] = False,
    num_envs: Annotated[int | None, Option(help="Environments to step together.")] = None,
    workers: common.Workers = None,
    max_episode_steps: common.MaxEpisodeSteps = None,
    evaluations: Annotated[int | None, Option(help="How often to score the policy.")] = None,
    eval_episodes: Annotated[int | None, Option(help="Episodes for each score.")] = None,
    eval_env: Annotated[str | None, Option(help="Another environment to score on.")] = None,
    scheduler: common.Scheduler = None,
    progress: common.Progress = True,
    as_json: common.Json = False,
) -> None:
    """Train an agent, and save its policy, config and metrics."""
    from tdlearn.spelling import parse_assignment
    from tdlearn.training import config as configs

    wanted = {} if config is None else configs.read(config)
    wanted |= common.given(
        agent=agent,
        env=env,
        steps=steps,
        seed=seed,
        stop_at=stop_at,
        max_seconds=max_seconds,
        out=out,
        num_envs=num_envs,
        workers=workers,
        max_episode_steps=max_episode_steps,
        evaluations=evaluations,
        eval_episodes=eval_episodes,
        eval_env=eval_env,
        checkpoint_every=checkpoint_every,
        start_from=start_from,
        log=log,
        tensorboard=tensorboard or None,
    )
    for table, assignments in (("settings", settings), ("env_settings", env_settings)):
        if assignments:
            wanted[table] = wanted.get(table, {}) | dict(map(parse_assignment, assignments))

    if resume and "out" not in wanted:
        raise SettingError("--resume needs --out, the folder of the run to start or go on with.")
    keywords: dict[str, Any] = {"resume": resume, "progress": progress}
    if scheduler or seeds is not None:
        keywords |= {"seeds": 1 if seeds is None else seeds, "executor": scheduler}
    _run(wanted, keywords, as_json)


def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run, or of its seeds.")],
    steps: Annotated[
        float | None, Option(metavar="N", help="Extend the run to this many steps.")
    ] = None,
    max_seconds: Annotated[float | None, Option(help="Stop after this long.")] = None,
    force: Annotated[
        bool, Option("--force", help="Go on even if the environment's data has changed.")
    ] = False,
    workers: common.Workers = None,
    progress: common.Progress = True,
    as_json: common.Json = False,
) -> None:
    """Go on with a run from its checkpoint, or extend a finished one."""
    from tdlearn.experiments.many import SEEDS_FILE
    from tdlearn.training import config as configs
    from tdlearn.training.folder import CONFIG_FILE

    is_one_run = (folder / CONFIG_FILE).exists()
    found = [folder / CONFIG_FILE] if is_one_run else sorted(folder.glob(f"seed-*/{CONFIG_FILE}"))
    if not found:
        raise FileError(f"There is no run in {folder}: it has no {CONFIG_FILE}.")
    wanted = configs.read_to_resume(found[0]) | {"out": folder, "max_seconds": "none"}
    wanted |= common.given(steps=steps, max_seconds=max_seconds, workers=workers)
    many = {} if is_one_run else {"seeds": configs.read_toml(folder / SEEDS_FILE).get("seeds")}
    _run(wanted, many | {"resume": "force" if force else True, "progress": progress}, as_json)


def _run(wanted: dict[str, Any], keywords: dict[str, Any], as_json: bool) -> None:
    import tdlearn
    from tdlearn.training.config import train_arguments

    with common.stdout_to_stderr():
        arguments = train_arguments(wanted)
        with _folder(arguments.pop("out", None), wanted) as folder:
            try:
                call: Any = tdlearn.train_many if "seeds" in keywords else tdlearn.train
                result = call(**arguments, **keywords, out=folder)
            except (KeyboardInterrupt, SystemExit) as interrupt:
                print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
                raise
    (_show_many if "seeds" in keywords else _show_one)(result, folder, as_json)


def _show_one(run: Any, folder: Path, as_json: bool) -> None:
    fields = _fields(run, folder)
    if as_json:
        common.print_json(fields)
        return
    early = "" if run.stop_reason == "steps" else f", stopped by {run.stop_reason}"
    print(
        f"Trained for {run.steps:,} steps and {run.updates:,} updates in {run.seconds:.1f} s{early}"
    )
    print(f"Score: {run.evaluation or 'not evaluated'}")
    if run.policy.samples:
        print("This policy does better sampled than greedy, so it draws its actions at random.")
    print(f"Policy: {fields['policy']}")


def _show_many(runs: list[Any], folder: Path, as_json: bool) -> None:
    import numpy as np

    from tdlearn.experiments.statistics import ENOUGH_SEEDS, Estimate

    each = [{"seed": run.options.seed} | _fields(run, folder / run.out.name) for run in runs]
    iqm = (
        None
        if runs[0].score is None
        else Estimate.of_scores(np.array([[run.score] for run in runs]))
    )
    if as_json:
        totals = {
            name: sum(fields[name] for fields in each) for name in ("steps", "updates", "seconds")
        }
        scores = {"score": iqm and iqm.value, "interval": iqm and list(map(common.finite, iqm[1:]))}
        common.print_json(totals | scores | {"out": str(folder), "runs": each})
        return
    for run in runs:
        print(f"Seed {run.options.seed}: {run.evaluation or 'not evaluated'}")
    if iqm:
        print(
            f"Interquartile mean: {iqm}"
            + ", from too few seeds to trust" * (len(runs) < ENOUGH_SEEDS)
        )
    print(f"Runs: {folder}")


def _fields(run: Any, folder: Path) -> dict[str, Any]:
    from tdlearn.policies.loading import POLICY_FILE

    figures = {
        name: getattr(run, name)
        for name in ("steps", "updates", "seconds", "stop_reason", "runner")
    }
    return (
        figures
        | common.score_fields(run.evaluation)
        | {"out": str(folder), "policy": str(folder / POLICY_FILE)}
    )


@contextlib.contextmanager
def _folder(out: Any, wanted: dict[str, Any]) -> Iterator[Path]:
    """`out`, or else the first free folder like runs/dqn-CartPole-v1-1, removed if left empty."""
    if out is not None:
        yield Path(str(out))
        return
    stem = common.folder_name(wanted["agent"], wanted["env"])
    for number in itertools.count(1):
        folder = Path("runs", f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise FileError(f"Cannot make {folder}: {error.strerror}. Give --out.") from error
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()
