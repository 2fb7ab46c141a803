"""Copies of a slow environment, stepped in worker processes."""

import contextlib
import signal
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
from loky.backend import get_context

from tdlearn.environments import parcels
from tdlearn.environments.pool import Copies
from tdlearn.errors import EnvError

_SECONDS_TO_EXIT = 5


class Workers(Copies):
    """Like `Copies`, with environment i living in process i % workers."""

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        size: int,
        observation_space: gym.Space[Any],
        limit: int | None,
        workers: int,
        given: Any,
    ) -> None:
        """`given` is the environment as the user passed it, in case that is an id."""
        super().__init__(make, size, observation_space, limit)
        try:
            recipe = parcels.pack((make, size, observation_space, limit), [given])
        except Exception as error:
            raise EnvError(
                f"The environment cannot be sent to worker processes: {error}. Open files and "
                "connections inside the function that makes it, or use workers=1."
            ) from error
        # JAX does not survive a fork, and loky's fresh processes need no __main__ guard.
        context = get_context("loky")
        self._pipes, self._processes = [], []
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, recipe))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def reset_each(self, seeds: Sequence[int]) -> list[tuple[Any, Any]]:
        return self._ask("reset_each", seeds, range(len(seeds)), lambda _: ())

    def step_each(self, actions: Any, playing: Sequence[int] | None) -> list[tuple[Any, ...]]:
        if playing is None:
            return self._ask("step_each", actions, range(self.size), lambda _: (None,))
        return self._ask("step_each", actions, playing, lambda local: (local,))

    def save_each(self, places: Sequence[None]) -> list[Any]:
        try:
            return self._ask("save_each", places, range(self.size), lambda _: ())
        except EnvError:
            return [None]  # The agent is worth saving also when a worker has died.

    def restore_each(self, saved: Sequence[Any]) -> list[tuple[Any, Any]]:
        return self._ask("restore_each", saved, range(self.size), lambda _: ())

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(_SECONDS_TO_EXIT)
            process.terminate()

    def _ask(
        self,
        method: str,
        values: Sequence[Any],
        indices: Sequence[int],
        further_arguments: Callable[[list[int]], tuple[Any, ...]],
    ) -> list[Any]:
        """Give each worker its share of `values`, and return their answers in the same order."""
        count = len(self._pipes)
        shares = [[at for at, i in enumerate(indices) if i % count == w] for w in range(count)]
        busy = [(pipe, share) for pipe, share in zip(self._pipes, shares, strict=True) if share]
        try:
            for pipe, share in busy:
                local = [indices[at] // count for at in share]
                pipe.send((method, [values[at] for at in share], *further_arguments(local)))
            replies = [pipe.recv_bytes() for pipe, _ in busy]
        except (EOFError, OSError) as error:
            raise EnvError(
                "A worker process died while it ran the environment, which may have crashed or "
                "run out of memory. Use workers=1 to see the fault in this process."
            ) from error
        results: list[Any] = [None] * len(values)
        for (_, share), reply in zip(busy, replies, strict=True):
            answers = cloudpickle.loads(reply)
            if isinstance(answers, Exception):
                raise answers
            for at, answer in zip(share, answers, strict=True):
                results[at] = answer
        return results


def _serve(pipe: Any, recipe: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    with contextlib.ExitStack() as made, contextlib.suppress(EOFError, ConnectionError):
        copies = None
        while True:
            method, *arguments = pipe.recv()
            try:
                if copies is None:
                    make, *rest = parcels.unpack(recipe)
                    copies = Copies(_closed_with(made, make), *rest)
                reply = cloudpickle.dumps(getattr(copies, method)(*arguments))
            except Exception as error:
                reply = _portable(error)
            pipe.send_bytes(reply)


def _closed_with(stack: contextlib.ExitStack, make: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: stack.enter_context(make())


def _portable(error: Exception) -> bytes:
    report = f"In a worker process:\n{traceback.format_exc()}"
    error.add_note(report)
    try:
        reply = cloudpickle.dumps(error)
        cloudpickle.loads(reply)
    except Exception:
        return cloudpickle.dumps(EnvError(report))
    return reply
