"""Time tdlearn and its peers side by side, and print the ratios: run.py [ROW]..."""

import argparse
import json
import statistics
import subprocess
import sys
import tomllib
from functools import partial

import commands
import devices
import exact
import features
import peers
import scaling
import shipping
import tables

WORKLOADS = tomllib.loads((peers.HERE / "workloads.toml").read_text())


def measure(command, *arguments):
    """The number that a timer prints last."""
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[1]} failed:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def compare(work, rounds):
    timers = {library: peers.command(library) for library in ["tdlearn", *work.get("peers", [])]}
    # Libraries take turns, so that a noisy spell on the machine falls on all of them.
    turns = [
        {name: measure(command, json.dumps(work), str(seed)) for name, command in timers.items()}
        for seed in range(rounds)
    ]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in timers}
    listed = "steps/s: " + ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    if "peers" not in work:
        return listed
    ratio = rates["tdlearn"] / max(rates[peer] for peer in work["peers"])
    return f"{ratio:.2f}x (target {work['target']}x); {listed}"


def main():
    rows = {name: partial(compare, work) for name, work in WORKLOADS.items()}
    rows |= commands.ROWS | features.ROWS | scaling.ROWS | shipping.ROWS | exact.ROWS | tables.ROWS
    every = rows | devices.ROWS  # Those run only when named, as they take long on a CPU.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(every)}")
    parser.add_argument("--rounds", type=int, default=3, help="take the median of this many")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(every):
        parser.error(f"there is no row {unknown.pop()}")
    for row in arguments.rows or rows:
        print(f"{row:22}{every[row](arguments.rounds)}", flush=True)


if __name__ == "__main__":
    main()
