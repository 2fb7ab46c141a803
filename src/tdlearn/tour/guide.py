"""`td.take_tour`: running the chapters, and writing their page."""

import os
import sys
import time
from collections import Counter
from pathlib import Path

from tdlearn import __version__, checks, pages
from tdlearn.environments.naming import find_in_file
from tdlearn.errors import FileError, SettingError, suggestion
from tdlearn.files import write_atomically
from tdlearn.tour.chapter import Chapter

_NAMES = "gridworld random-walk cliff binned-cartpole dqn-parts baseline replayed-gradients dyna"
SCRIPTS = {
    name: Path(__file__).with_name("chapters") / f"{name.replace('-', '_')}.py"
    for name in _NAMES.split()
}


def take_tour(
    *chapters: str | os.PathLike[str],
    out: str | os.PathLike[str] = "tour.html",
    seeds: int | None = None,
    progress: bool = True,
) -> list[Chapter]:
    """Run some chapters, or all, and write one page.

    Args:
        chapters: Names, or scripts of your own with a `run(seeds)` that gives a `Chapter`.
        out: The page. It is written again after each chapter, so an interrupted tour leaves one.
        seeds: For every chapter. Left out, each has its own number.
    """
    scripts = [_script(str(name)) for name in chapters or SCRIPTS]
    options = {} if seeds is None else {"seeds": checks.whole(2, 10_000)("seeds", seeds)}
    runs, page = [find_in_file(f"{script}:run") for script in scripts], page_path(out)
    done, sections, began = [], [], time.perf_counter()
    for number, (script, run) in enumerate(zip(scripts, runs, strict=True), start=1):
        if progress:
            print(f"Chapter {number} of {len(runs)}: {script.stem}", file=sys.stderr, flush=True)
        if not isinstance(chapter := run(**options), Chapter):
            checks.refuse(f"What run() in {script} returns", chapter, "a tdlearn.tour.Chapter")
        done.append(chapter)
        source = pages.folded(f"The script, {script.name}", script.read_text("utf-8"))
        sections.append(chapter._repr_html_() + source)
        preface = _preface(done, time.perf_counter() - began)
        write_atomically(page, pages.page("A tour of reinforcement learning", preface + sections))
        if progress:
            print(f"{chapter}\n", file=sys.stderr, flush=True)
    return done


def page_path(out: str | os.PathLike[str]) -> Path:
    """`out`, or the page in it if it is not named like one."""
    path = Path(out).expanduser()
    return path if path.suffix.lower() in (".html", ".htm") else path / "tour.html"


def copy_scripts(folder: Path) -> None:
    if taken := [script.name for script in SCRIPTS.values() if (folder / script.name).exists()]:
        raise FileError(
            f"{folder} already has {taken[0]}, which may hold your work. Choose another."
        )
    for script in SCRIPTS.values():
        write_atomically(folder / script.name, script.read_bytes())


def _script(name: str) -> Path:
    key = name.lower().replace("_", "-")
    if name.endswith(".py") or key in SCRIPTS:
        return SCRIPTS.get(key, Path(name))
    raise SettingError(
        f"There is no chapter {name!r}.{suggestion(key, SCRIPTS)} "
        f"Give one of {', '.join(SCRIPTS)}, or a .py file."
    )


def _preface(chapters: list[Chapter], seconds: float) -> list[str]:
    verdicts = Counter(result.verdict for chapter in chapters for result in chapter.results)
    paragraphs = [
        f"tdlearn {__version__} worked out all of this page in {seconds:,.0f} seconds. Verdicts: "
        f"{', '.join(f'{count} × {verdict}' for verdict, count in verdicts.most_common())}.",
        "Figures and curves are means over seeds, with 95% intervals. A verdict follows from its "
        "interval alone, so about one in twenty may be down to luck.",
        "To change a chapter, get the scripts with “tdlearn tour --copy chapters”, edit one, and "
        "run it with “tdlearn tour chapters/cliff.py”.",
    ]
    return [pages.element("p", paragraph) for paragraph in paragraphs]
