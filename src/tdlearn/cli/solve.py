"""`tdlearn solve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tdlearn.cli import common
from tdlearn.errors import FileError, SettingError


def solve(
    model: Annotated[
        str,
        Argument(help="A table, file.py:name, a Gymnasium id, or a problem from `tdlearn list`."),
    ],
    discount: Annotated[float | None, Option(help="Left out: the model's own, or 0.99.")] = None,
    out: Annotated[Path | None, Option(help="Write every state's row to this CSV file.")] = None,
    policy: Annotated[Path | None, Option(help="Save the policy to this file.")] = None,
    terminal: Annotated[
        list[str] | None, Option(metavar="STATE", help="A table's terminal state.")
    ] = None,
    start_state: Annotated[str | None, Option(help="Where a table's episodes start.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", "--env-set", metavar="NAME=VALUE", help="An argument for the model."),
    ] = None,
    method: Annotated[str, Option(help="auto, value-iteration, policy-iteration or mpi.")] = "auto",
    tolerance: Annotated[float | None, Option(help="The largest error allowed.")] = None,
    horizon: Annotated[int | None, Option(help="Plan for exactly this many steps.")] = None,
    as_json: common.Json = False,
) -> None:
    """Solve a finite model exactly."""
    from tdlearn.cli import solution_views as views
    from tdlearn.cli.models import find_model
    from tdlearn.files import write_atomically
    from tdlearn.solvers.solve import solve

    for target in filter(None, (out, policy)):
        if target.resolve() == Path(model).resolve():
            raise FileError(f"Writing {target} would replace the model. Choose another file.")
    if out is not None and out.suffix.lower() != ".csv":
        raise SettingError(f"--out writes CSV, so give it a name such as {out.stem}.csv.")
    with common.stdout_to_stderr():
        for_table = common.given(terminal=terminal or None, start_state=start_state)
        mdp = find_model(model, discount, settings or [], for_table)
        solution = solve(mdp, method, tolerance, horizon, progress=True)
    if out is not None:
        write_atomically(out, views.as_csv(solution).encode())
    if policy is not None:
        solution.policy.save(policy)

    if as_json:
        fields: dict[str, Any] = {name: getattr(solution, name) for name in _REPORTED}
        common.print_json(fields | {"discount": mdp.discount} | views.as_lists(solution))
    else:
        print(views.as_text(solution, whole_table_in=out))


_REPORTED = ("start_value", "error_bound", "iterations", "horizon")
