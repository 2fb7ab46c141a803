"""Running many trainings at once: in threads, in processes, as one program, or on an executor."""

import concurrent.futures as futures
import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from tdlearn import checks, interrupts
from tdlearn.environments.source import Source
from tdlearn.errors import Error
from tdlearn.experiments.jobs import Failure, Job, Outcome, packed, run_job, run_packed
from tdlearn.extras import needed

_POLL_SECONDS = 0.2
_IDLE_SECONDS = 120  # Processes wait this long for more work, with their compiled code.
_PROCESS_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Loky replaces a process that has grown by this much, and its own 300 MB is less than JAX.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}


def run_jobs(jobs: Sequence[Job], executor: Any) -> Iterator[tuple[int, Outcome]]:
    """Each job's place and outcome, as they finish. A failure does not stop the others."""
    if not jobs:
        return
    if executor is not None:
        with _connected(executor) as remote:
            yield from _gathered(
                {remote.submit(run_packed, packed(job)): i for i, job in enumerate(jobs)}
            )
        return
    groups: dict[Any, list[int]] = {}
    for index, job in enumerate(jobs):
        groups.setdefault((id(job.agent), id(job.env)), []).append(index)
    compiled = [places for places in groups.values() if _is_compiled(jobs[places[0]])]
    if compiled and _has_accelerators():
        from tdlearn.experiments.together import run_together

        for places in compiled:
            yield from zip(places, run_together([jobs[i] for i in places]), strict=True)
    elif compiled:
        # Compiled code releases the interpreter, and threads share what is compiled.
        yield from _in_threads({i: jobs[i] for places in compiled for i in places})
    yield from _in_processes(
        {i: jobs[i] for places in groups.values() if places not in compiled for i in places}
    )


def _is_compiled(job: Job) -> bool:
    if job.agent.is_tabular:
        return False
    with Source(job.env) as source:
        return source.jax_env() is not None


def _has_accelerators() -> bool:
    import jax

    return jax.default_backend() != "cpu" or jax.local_device_count() > 1


def _in_threads(jobs: dict[int, Job]) -> Iterator[tuple[int, Outcome]]:
    with interrupts.deferred(), futures.ThreadPoolExecutor(loky.cpu_count()) as threads:
        yield from _gathered({threads.submit(run_job, job): index for index, job in jobs.items()})


def _in_processes(jobs: dict[int, Job]) -> Iterator[tuple[int, Outcome]]:
    """One job at a time goes to each process, so that a crash takes only its own job along."""
    if len(jobs) == 1:
        with interrupts.deferred():
            yield from [(index, run_job(job)) for index, job in jobs.items()]
        return
    each = max((job.keywords["workers"] for job in jobs.values()), default=1)
    waiting, running = list(jobs)[::-1], {}

    def give(lane: int) -> None:
        index, (executor, process) = waiting.pop(), _lane(lane)
        running[executor.submit(run_packed, packed(jobs[index]), Path.cwd())] = index, lane, process

    with interrupts.deferred():
        try:
            for lane in range(min(max(1, loky.cpu_count() // each), len(jobs))):
                give(lane)
            while running:
                interrupts.check()
                for done in futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                    index, lane, _ = running.pop(done)
                    outcome = _outcome(done)
                    if waiting:
                        give(lane)
                    yield index, outcome
        finally:
            for *_, process in running.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGTERM)  # Each saves its run, and then stops.
            futures.wait(running)


_LANES: dict[int, Any] = {}


def _lane(number: int) -> tuple[Any, int]:
    """An executor of one living process, and that process's id."""
    with contextlib.suppress(KeyError, loky.BrokenProcessPool):
        return _LANES[number], _LANES[number].submit(os.getpid).result()
    executor = loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=_PROCESS_ENVIRONMENT)
    _LANES[number] = executor
    return executor, executor.submit(os.getpid).result()


def _gathered(places: dict[Any, int]) -> Iterator[tuple[int, Outcome]]:
    try:
        for future in futures.as_completed(places):
            yield places[future], _outcome(future)
    finally:
        for future in places:
            future.cancel()


def _outcome(future: Any) -> Outcome:
    try:
        result = future.result()
    except Exception as error:  # The process died, or the cluster gave up.
        return Failure.of(error)
    return cloudpickle.loads(result) if isinstance(result, bytes) else result


@contextlib.contextmanager
def _connected(executor: Any) -> Iterator[Any]:
    if isinstance(executor, str):
        client = needed("distributed", "cluster", "A scheduler").Client
        try:
            connected = client(executor, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(
                f"No Dask scheduler answers at {executor}: {error}. "
                "Start one with `dask scheduler`."
            ) from error
        with connected:
            yield connected.get_executor(pure=False)
    elif hasattr(executor, "get_executor"):
        yield executor.get_executor(pure=False)
    elif hasattr(executor, "submit"):
        yield executor
    else:
        checks.refuse(
            "executor",
            executor,
            "a Dask client, its scheduler's address or a concurrent.futures executor",
        )
