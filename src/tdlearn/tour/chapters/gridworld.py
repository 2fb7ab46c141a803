"""Values and the optimal policy in a 4×4 gridworld

Every move costs 1, until one of two corners is reached. The model is known, so nothing is learned
and no seed is needed: the Bellman equations are solved exactly. The known values of walking at
random are those of Sutton and Barto's example 4.1. The best that can be done from a cell is minus
its distance to the nearer corner.
"""

import numpy as np

import tdlearn as td
from tdlearn.tour import Chapter

BOOK = [[0, -14, -20, -22], [-14, -18, -20, -20], [-20, -20, -18, -14], [-22, -20, -14, 0]]
ARROWS = np.array(list("↑→↓←"))


def run(seeds: int = 0) -> Chapter:
    world = td.problems.gridworld_4x4()
    at_random = td.policy_values(world, np.full((16, 4), 0.25)).reshape(4, 4)
    solution = td.solve(world)
    optimal = solution.values.reshape(4, 4)
    earned = td.policy_values(world, solution.policy).reshape(4, 4)

    rows, columns = np.indices((4, 4))
    distances = np.minimum(rows + columns, 6 - rows - columns)
    is_best = np.isclose(solution.q_values, solution.values[:, None]) & ~world.terminal[:, None]
    arrows = np.reshape(["".join(ARROWS[moves]) for moves in is_best], (4, 4))

    chapter = Chapter(__doc__)
    chapter.grid("Values of walking at random", at_random, at_random.round().astype(int))
    chapter.grid("Optimal values", optimal, optimal.round().astype(int))
    chapter.grid("Every optimal move", optimal, arrows)
    chapter.equals("Value of a far corner, at random", at_random[0, 3], known=-22)
    chapter.equals("Largest gap to the book's random values", abs(at_random - BOOK).max(), known=0)
    chapter.equals("Largest gap of optimal values to −distance", abs(optimal + distances).max(), 0)
    chapter.equals("Most that the policy loses, in any cell", (-distances - earned).max(), known=0)
    return chapter
