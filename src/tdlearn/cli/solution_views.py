"""A solution as text for a terminal, as CSV, and as JSON data."""

import csv
import io
import math
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from tdlearn.files import inert
from tdlearn.models.draft import Grid
from tdlearn.solvers.solution import Solution

_MOST_ROWS, _WIDEST_GRID = 60, 20


def as_text(solution: Solution, whole_table_in: Path | None) -> str:
    mdp, bound = solution.mdp, solution.error_bound
    kind = "cost" if mdp.in_costs else "value"
    columns = {name: column[:_MOST_ROWS].tolist() for name, column in solution.columns().items()}
    rows = [["state", "action", kind, "margin"]] + [
        [_printable(state), "(terminal)" if ends else _printable(action), *map(_number, numbers)]
        for ends, state, action, *numbers in zip(mdp.terminal, *columns.values(), strict=False)
    ]
    lines = _aligned(rows, left=2)
    if (hidden := len(mdp.terminal) - _MOST_ROWS) > 0:
        where = f"in {whole_table_in}" if whole_table_in else "with --out FILE.csv"
        lines.append(f"... and {hidden:,} more states, {where}")
    if mdp.grid is not None and max(mdp.grid.cells.shape) <= _WIDEST_GRID:
        lines += ["", *_picture(solution, mdp.grid)]

    steps = "" if solution.horizon is None else f", the first of {solution.horizon:,} steps"
    proof = "exact for a policy that no action improves" if bound is None else f"within {bound:.2g}"
    states, actions = mdp.allowed.shape
    lines += [
        "",
        f"{states:,} states, {actions:,} actions, discount {mdp.discount:.10g}{steps}",
        f"Expected {kind} from the start: {_number(solution.start_value)} ({proof})",
    ]
    return "\n".join(lines)


def as_csv(solution: Solution) -> str:
    """Labels are quoted, and none can be taken for a formula."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for time in range(solution.horizon or 1):
        columns = (solution.at(time) if solution.horizon else solution).columns()
        when = [time] if solution.horizon else []
        if time == 0:
            text.write(",".join(["time"] * len(when) + list(columns)) + "\n")
        table.writerows(
            [*when, _inert(state), _inert(action), value, "" if math.isnan(margin) else margin]
            for state, action, value, margin in zip(
                *(c.tolist() for c in columns.values()), strict=True
            )
        )
    return text.getvalue()


def as_lists(solution: Solution) -> dict[str, list[Any]]:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(part) for part in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if value is None or isinstance(value, str | int) else str(value)

    return {f"{name}s": list(map(plain, c.tolist())) for name, c in solution.columns().items()}


def _picture(solution: Solution, grid: Grid) -> list[str]:
    mdp = solution.mdp
    size = max(float(abs(solution.values).max()), 1e-9)
    decimals = min(max(2 - math.floor(math.log10(size)), 0), 6)

    def cell(state: int) -> str:
        if state < 0:
            return "███"
        mark = "●" if mdp.terminal[state] else grid.arrows[solution.policy.best[state]]
        return f"{solution.values[state]:z.{decimals}f} {mark}"

    return _aligned([[cell(state) for state in row] for row in grid.cells], left=0)


def _aligned(rows: list[list[str]], left: int) -> list[str]:
    """Columns two spaces apart. The first `left` are flush left, and the others flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, text: str) -> str:
        padding = " " * (widths[place] - cell_len(text))
        return text + padding if place < left else padding + text

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def _number(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.3e}" if 1e-9 < abs(value) < 1e-3 else f"{value:z,.4f}"


def _printable(label: Any) -> str:
    """Control characters in a label must not reach the terminal."""
    return str(label) if str(label).isprintable() else repr(label)


def _inert(label: Any) -> str:
    return inert("" if label is None else str(label))
