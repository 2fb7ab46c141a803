"""Exact solving: against the fastest method of each peer, and at scale."""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers
from models import MODELS, random
from scipy import sparse

import tdlearn as td

METHODS = [
    (library, method) for library in ("quantecon", "mdpsolver") for method in ("mpi", "pi", "vi")
]
LONGEST = 10.0


def seconds(library, method, path, limit):
    """The time that one method takes, or infinity if it passes `limit` or fails."""
    command = [*peers.command(library), path, method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as timer:
        timer.stdout.readline()
        try:
            timer.wait(limit + 3)  # The process also has to repeat and to exit.
        except subprocess.TimeoutExpired:
            timer.kill()
        printed = timer.stdout.read().split()
    return float(printed[-1]) if printed else np.inf


def save(path, transitions, rewards, discount):
    parts = {name: getattr(transitions, name) for name in ("data", "indices", "indptr")}
    np.savez(path, rewards=rewards, discount=discount, **parts)


def against_peers(make, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        save(path, *make())
        trial = {}
        for contender in METHODS:
            trial[contender] = seconds(*contender, path, min([LONGEST, *trial.values()]))
        if not np.isfinite(best := min(trial.values())):
            sys.exit(f"No peer finished {make.__name__} within {LONGEST} s")
        contenders = [("tdlearn-exact", "auto"), *(c for c in METHODS if trial[c] <= 1.5 * best)]
        turns = [{c: seconds(*c, path, 2 * LONGEST) for c in contenders} for _ in range(rounds)]
    ours, *theirs = ((statistics.median(turn[c] for turn in turns), *c) for c in contenders)
    fastest, library, method = min(theirs)
    times = f"tdlearn {ours[0]:.3f} s, {library} {method} {fastest:.3f} s"
    return f"{fastest / ours[0]:.1f}x (target 2x); {times}"


def large(rounds):
    """In a fresh process, whose peak memory includes the caller's own copy of the model."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        save(path, *random(states=1_000_000, actions=4))
        return subprocess.check_output([sys.executable, __file__, path], text=True).strip()


def building(rounds):
    def outcomes(state, action):
        for step in range(1, 6):
            yield 0.2, (state * (action + 1) + step) % size, float(step)

    td.MDP.from_table(td.problems.random_walk().to_table(), discount=1, terminal=[0, 6])
    results = []
    for size in (5_000, 50_000):
        start = time.perf_counter()
        mdp = td.MDP.from_function(outcomes, start_state=0, actions=range(4), discount=0.9)
        explored = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            mdp.to_table().to_csv(Path(folder, "model.csv"), index=False)
            start = time.perf_counter()
            td.MDP.from_table(Path(folder, "model.csv"), discount=0.9)
            read = time.perf_counter() - start
        results.append(
            f"{20 * size:,} transitions: from_function {explored:.2f} s, CSV {read:.2f} s"
        )
    return "; ".join(results)


ROWS = {f"solve-{name}": partial(against_peers, make) for name, make in MODELS.items()}
ROWS |= {"solve-large": large, "model-building": building}

if __name__ == "__main__":
    model = np.load(sys.argv[1])
    matrix = sparse.csr_array((model["data"], model["indices"], model["indptr"]))
    start = time.perf_counter()
    solution = td.solve(td.MDP(matrix, model["rewards"], float(model["discount"])))
    seconds_taken = time.perf_counter() - start
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(
        f"{matrix.nnz:,} transitions in {seconds_taken:.2f} s, with "
        f"{peak / 1e9:.2f} GB at the peak (limit 2 GB)"
    )
