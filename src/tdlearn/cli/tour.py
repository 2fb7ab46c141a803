"""`tdlearn tour`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tdlearn.cli import common


def tour(
    chapters: Annotated[
        list[str] | None,
        Argument(help="Names such as cliff, or your own .py files; all by default."),
    ] = None,
    out: Annotated[Path, Option(help="The page, or a folder for it.")] = Path("tour.html"),
    seeds: Annotated[int | None, Option(help="Seeds for every chapter; fewer is quicker.")] = None,
    copy: Annotated[
        Path | None, Option(metavar="DIR", help="Run nothing, and copy the scripts here to edit.")
    ] = None,
    progress: common.Progress = True,
    as_json: common.Json = False,
) -> None:
    """Reproduce the classic results, on one illustrated page. It takes about four minutes."""
    from tdlearn.tour.guide import copy_scripts, page_path, take_tour

    if copy is not None:
        copy_scripts(copy)
        common.announce("Scripts", copy, as_json)
        return
    with common.stdout_to_stderr():
        done = take_tour(*chapters or (), out=out, seeds=seeds, progress=progress)
    if not as_json:
        print(f"Tour: {page_path(out)}")
        return
    results = [
        {"chapter": chapter.title, **result._asdict()}
        | {"measured": list(map(common.finite, result.measured))}
        for chapter in done
        for result in chapter.results
    ]
    common.print_json({"out": str(page_path(out)), "results": results})
