"""`td.report`: run folders as one page."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tdlearn import pages
from tdlearn.errors import FileError, SettingError
from tdlearn.files import write_atomically
from tdlearn.training import config, plots
from tdlearn.training.folder import CONFIG_FILE, read_history, read_result
from tdlearn.training.history import History
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation

_MOST_RUNS = 200
_ABOUT_SCORES = (
    "Each is of the run's chosen policy, on episodes that played no part in choosing it."
)


def report(
    *runs: str | os.PathLike[str] | Run, out: str | os.PathLike[str] = "report.html"
) -> Path:
    """Write one self-contained page for some runs, run folders, or folders of run folders."""
    folders = list(dict.fromkeys(folder for run in runs for folder in _folders(run)))
    if not 0 < len(folders) <= _MOST_RUNS:
        raise SettingError(
            f"A report takes from 1 to {_MOST_RUNS} runs, not "
            f"{len(folders)}. For more, use td.compare."
        )
    shared = Path(os.path.commonpath([folder.parent for folder in folders]))
    names = [folder.relative_to(shared).as_posix() for folder in folders]
    histories = dict(zip(names, map(read_history, folders), strict=True))
    settings = [_flat(config.read(folder / CONFIG_FILE)) for folder in folders]

    scores = list(map(_score_row, names, folders, settings, histories.values()))
    header = ["run", "agent", "environment", "score", "steps", "updates", "seconds", "stopped by"]
    pieces = [
        pages.element("h2", "Scores"),
        pages.element("p", _ABOUT_SCORES),
        pages.table(header, scores),
        pages.element("h2", "Curves"),
        plots.svg(plots.history_figure(histories)),
        *_settings_tables(names, settings),
    ]
    title = names[0] if len(names) == 1 else f"{len(names)} runs"
    write_atomically(Path(out), pages.page(title, pieces))
    return Path(out)


def _score_row(name: str, folder: Path, settings: dict[str, str], history: History) -> list[Any]:
    result, rows = read_result(folder), len(history["step"])
    totals = [history[column][-1] if rows else 0 for column in ("step", "updates", "seconds")]
    score = result and result["evaluation"] and Evaluation.from_data(result["evaluation"])
    score = score or ("not evaluated" if result else "not recorded")
    reason = result and result["stop_reason"]
    return [name, settings.get("agent"), settings.get("env"), score, *totals, reason]


def _settings_tables(names: list[str], settings: list[dict[str, str]]) -> Iterator[str]:
    keys = dict.fromkeys(key for given in settings for key in given)
    rows = [[key, *(given.get(key) for given in settings)] for key in keys]
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        yield pages.element("h2", "Settings that differ")
        yield pages.table(["setting", *names], differing)
    yield pages.element("h2", "Shared settings" if differing else "Settings")
    yield pages.table(["setting", "value"], [row[:2] for row in rows if row not in differing])


def _folders(run: Any) -> list[Path]:
    if isinstance(run, Run) and run.out is None:
        raise SettingError(
            "This run has no folder to report from. Train with out=, or use run.plot()."
        )
    path = Path(run.out if isinstance(run, Run) else run).absolute()  # type: ignore[arg-type]
    found = (
        [path]
        if (path / CONFIG_FILE).is_file()
        else sorted(p.parent for p in path.rglob(CONFIG_FILE))
    )
    if not found:
        raise FileError(f"There is no run in {path}: no {CONFIG_FILE} is in it or below it.")
    return found


def _flat(settings: dict[str, Any]) -> dict[str, str]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if key.endswith("settings"):
            flat |= {
                key.removesuffix("settings").replace("_", " ") + name: one
                for name, one in value.items()
            }
        elif key != "format_version":
            flat[key] = value
    return {
        key: str(value.get("python_object", value) if isinstance(value, dict) else value)
        for key, value in flat.items()
    }
