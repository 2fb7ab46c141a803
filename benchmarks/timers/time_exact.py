"""Seconds from arrays to an answer within 1e-6: time_exact.py LIBRARY MODEL.npz METHOD.

Prints "ready" as the timing starts. Compilation is left out, and so is mdpsolver's slow loading.
"""

import sys
import time

import numpy as np
from scipy.sparse import csr_matrix

TOLERANCE = 1e-6
library, model, method = sys.argv[1], np.load(sys.argv[2]), sys.argv[3]
rewards, discount = model["rewards"], float(model["discount"])
states, actions = rewards.shape
data, indices, indptr = model["data"], model["indices"], model["indptr"]
transitions = csr_matrix((data, indices, indptr), shape=(states * actions, states))

if library == "tdlearn":
    import tdlearn as td

    def solve():
        td.solve(td.MDP(transitions, rewards, discount), method, TOLERANCE)

    solve()
elif library == "quantecon":
    from quantecon.markov import DiscreteDP

    pairs = np.repeat(np.arange(states), actions), np.tile(np.arange(actions), states)

    def solve(method=method, max_iter=10**6):
        problem = DiscreteDP(rewards.ravel(), transitions, discount, *pairs)
        problem.solve(method, epsilon=2 * TOLERANCE, max_iter=max_iter)  # Within epsilon / 2.

    solve("mpi", max_iter=2)
else:
    import mdpsolver

    def nested(flat):
        rows = [row.tolist() for row in np.split(flat, indptr[1:-1])]
        return [rows[state * actions : (state + 1) * actions] for state in range(states)]

    solver = mdpsolver.model()
    solver.mdp(
        discount, rewards.tolist(), tranMatProbs=nested(data), tranMatColumns=nested(indices)
    )

    def solve():
        solver.solve(algorithm=method, tolerance=TOLERANCE)


print("ready", flush=True)
times = []
# Quick solves are repeated, since a first touch of fresh memory can outweigh them in a virtual
# machine. mdpsolver is not, as it may start from its last answer.
while len(times) < (1 if library == "mdpsolver" else 5) and sum(times) < 1.5:
    start = time.perf_counter()
    solve()
    times.append(time.perf_counter() - start)
print(np.median(times))
