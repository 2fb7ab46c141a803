"""Grid worlds. A state is (row, column), counted from the top left."""

import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from tdlearn import checks
from tdlearn.errors import ModelError
from tdlearn.models.draft import Grid, from_outcomes
from tdlearn.models.mdp import MDP

Cell: TypeAlias = tuple[int, int]
_MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


def grid(
    text: str,
    *,
    step_reward: float = -1.0,
    rewards: Mapping[str, float] | None = None,
    terminal: str = "G",
    cliff: str = "C",
    slip: float = 0.0,
    discount: float = 1.0,
) -> MDP:
    """A grid drawn as text, a character for each cell: . floor, # wall, S start, G goal, C cliff.

    A move pays `step_reward`, or `rewards[character]` for entering such a cell. Characters in
    `terminal` end the episode. Those in `cliff` pay -100 unless told, and lead back to S. With
    probability `slip` a move goes sideways. Walls and edges leave the walker in place.
    """
    lines = [
        line.rstrip() for line in textwrap.dedent(text).strip("\n").splitlines() if line.strip()
    ]
    pay = dict.fromkeys(cliff, -100.0) | dict(rewards or {})
    drawn = {(r, c): mark for r, line in enumerate(lines) for c, mark in enumerate(line)}
    known = {".", "#", "S", *terminal, *pay}
    if len({len(line) for line in lines}) != 1:
        raise ModelError(f"A grid's rows must be equally long, not {[len(x) for x in lines]}.")
    if odd := [(cell, mark) for cell, mark in drawn.items() if mark not in known]:
        raise ModelError(
            f"The grid has {odd[0][1]!r} at {odd[0][0]}, but its characters are {sorted(known)}. "
            "Give it a meaning in `rewards`, `terminal` or `cliff`."
        )
    starts = [cell for cell, mark in drawn.items() if mark == "S"]
    if len(starts) != 1 and set(cliff) & set(drawn.values()):
        raise ModelError("A grid with a cliff needs exactly one S to lead back to.")

    def enter(cell: Cell, aim: Cell) -> tuple[Cell, float]:
        mark = drawn.get(aim, "#")
        reached = cell if mark == "#" else starts[0] if mark in cliff else aim
        return reached, pay.get(mark, step_reward)

    cells = [cell for cell, mark in drawn.items() if mark != "#" and mark not in cliff]
    ends = {cell for cell in cells if drawn[cell] in terminal}
    shape = len(lines), len(lines[0])
    return _world(shape, cells, enter, discount, ends, starts, checks.fraction("slip", slip))


def gridworld_4x4() -> MDP:
    """Two terminal corners, and -1 for each move (Sutton and Barto, example 4.1)."""
    return grid("G...\n....\n....\n...G")


def gridworld_5x5() -> MDP:
    """Two cells teleport and pay, and hitting the edge costs 1 (Sutton and Barto, example 3.5)."""
    cells = [(row, column) for row in range(5) for column in range(5)]
    jumps = {(0, 1): ((4, 1), 10.0), (0, 3): ((2, 3), 5.0)}

    def enter(cell: Cell, aim: Cell) -> tuple[Cell, float]:
        return jumps.get(cell, (aim, 0.0) if aim in cells else (cell, -1.0))

    return _world((5, 5), cells, enter, discount=0.9)


def cliff_walking() -> MDP:
    """The shortest path runs along a cliff that costs 100 (Sutton and Barto, example 6.6)."""
    return grid("............\n" * 3 + "SCCCCCCCCCCG")


def dyna_maze() -> MDP:
    """A maze that pays 1 at its goal, 14 steps away (Sutton and Barto, example 8.1)."""
    maze = """
        .......#G
        ..#....#.
        S.#....#.
        ..#......
        .....#...
        .........
    """
    return grid(maze, step_reward=0.0, rewards={"G": 1.0}, discount=0.95)


def _world(
    shape: tuple[int, int],
    cells: list[Cell],
    enter: Callable[[Cell, Cell], tuple[Cell, float]],
    discount: float,
    ends: Collection[Cell] = (),
    starts: Iterable[Cell] = (),
    slip: float = 0.0,
) -> MDP:
    """`enter(cell, aim)` tells where a move from `cell` towards `aim` ends, and what it pays."""
    numbers = {cell: number for number, cell in enumerate(cells)}
    moves = [
        enter((row, column), (row + down, column + right))
        for row, column in cells
        for down, right in _MOVES.values()
    ]
    reached = np.array([numbers[cell] for cell, _ in moves], np.int64)
    paid = np.array([reward for _, reward in moves], np.float64)
    turns = {turn: p for turn, p in {0: 1 - slip, 1: slip / 2, -1: slip / 2}.items() if p > 0}
    state, action, turn = (axis.ravel() for axis in np.indices((len(cells), 4, len(turns))))
    move = 4 * state + (action + np.array(list(turns))[turn]) % 4
    columns = state, action, reached[move], np.array(list(turns.values()))[turn], paid[move]

    draft = from_outcomes(cells, list(_MOVES), columns, [numbers[cell] for cell in ends])
    if first := [numbers[cell] for cell in starts]:
        draft.start = np.bincount(first, minlength=len(cells)) / len(first)
    draft.grid = Grid(np.full(shape, -1), "↑→↓←")
    draft.grid.cells[tuple(np.transpose(cells))] = np.arange(len(cells))
    return MDP.from_draft(draft, discount)
