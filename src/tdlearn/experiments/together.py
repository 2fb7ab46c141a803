"""Driving the seeds of one compiled run in step, so that a device runs them as one program."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tdlearn import interrupts
from tdlearn.experiments.jobs import Failure, Job, Outcome
from tdlearn.runners.lockstep import Lockstep, room_for
from tdlearn.training.launch import launched
from tdlearn.training.supervisor import Supervisor

_SECONDS_FOR_A_SEED = 0.003  # Ten times what the host spends on each seed after a stretch.


def run_together(jobs: Sequence[Job]) -> list[Outcome]:
    """The jobs differ only in their seeds and folders. As many go at once as memory allows."""
    outcomes: dict[int, Outcome] = {}
    waiting = list(enumerate(jobs))[::-1]
    with interrupts.deferred():
        while waiting:
            with contextlib.ExitStack() as stack:
                by_step: dict[int, dict[int, Supervisor]] = {}
                room = len(waiting)
                while waiting and sum(map(len, by_step.values())) < room:
                    index, job = waiting.pop()
                    try:
                        run = stack.enter_context(launched(*job))
                    except Exception as error:
                        outcomes[index] = Failure.of(error)
                        continue
                    room = room if by_step else room_for(run.runner.state_bytes)
                    by_step.setdefault(run.runner.steps, {})[index] = run
                for runs in by_step.values():  # Resumed runs may stand at different steps.
                    outcomes |= _drive(runs)
    return [outcomes[index] for index in range(len(jobs))]


def _drive(runs: dict[int, Any]) -> dict[int, Outcome]:
    outcomes = {index: run.finished for index, run in runs.items() if run.finished}
    going = {index: run for index, run in runs.items() if not run.finished}
    if not going:
        return outcomes
    places, lockstep = list(going), Lockstep([run.runner for run in going.values()])
    for run in going.values():
        run.stretch_seconds += _SECONDS_FOR_A_SEED * len(going)

    def for_each(act: Callable[[int, Any], Any]) -> None:
        for index, run in list(going.items()):
            try:
                if result := act(index, run):
                    outcomes[index] = result
            except Exception as error:
                run.save_after(error)
                outcomes[index] = Failure.of(error)
            if index in outcomes:
                del going[index]

    def advance() -> None:
        blocks = min(run.blocks_wanted() for run in going.values())
        leader = next(iter(going.values())).runner
        played = dict(zip(places, lockstep.advance(leader, blocks), strict=False))
        for_each(lambda index, run: run.take(run.runner.take(played[index])))

    try:
        for_each(_attend)
        while going:
            advance()  # All take their blocks before any may be interrupted, so each can be saved.
            for_each(_attend)
    except BaseException as error:
        for run in going.values():
            run.save_after(error)
        raise
    return outcomes


def _attend(_: int, run: Supervisor) -> Any:
    reason = run.attend() if run.runner.steps else None
    return reason and run.finish(reason)
