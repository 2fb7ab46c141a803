"""Many seeds of one compiled run as a single program, spread over all devices."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tdlearn.runners.block_loop import BlockLoop
from tdlearn.runners.compiled import CompiledRunner, Played
from tdlearn.runners.program import Moment, compiler_options, free_on_device


class Lockstep:
    """Takes over the states of runners that differ only in their seed and stand at one step."""

    def __init__(self, runners: Sequence[CompiledRunner]) -> None:
        devices = tuple(jax.local_devices()[: len(runners)])
        # Each device gets as many seeds, so a few may be run twice.
        places = [
            runners[i % len(runners)]
            for i in range(-(-len(runners) // len(devices)) * len(devices))
        ]
        self._call, sharding = _compiled(runners[0].loop, devices)

        def stacked(*parts: Any) -> Any:
            return jax.device_put(jax.numpy.stack(parts), sharding)

        self._standing = jax.tree.map(stacked, *(runner.standing() for runner in places))
        self._seeds = stacked(*(runner.seeds for runner in places))
        self._places = places
        for index, runner in enumerate(runners):
            runner.standing = partial(self._standing_of, index)

    def advance(self, leader: CompiledRunner, blocks: int) -> list[Played]:
        """What each runner is to `take`. `leader` is any that has taken all so far."""
        # Each seed has its own discount.
        reals = np.stack([runner.moments(blocks).reals for runner in self._places])
        moments = leader.moments(blocks)._replace(reals=reals)
        self._standing, played = leader.play(
            self._call, self._standing, self._seeds, moments, blocks
        )
        leaves, structure = jax.tree.flatten(jax.device_get(played))
        return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]

    def _standing_of(self, index: int) -> Any:
        return jax.tree.map(lambda part: part[index], self._standing)


def room_for(state_bytes: int) -> int:
    """How many seeds fit at once. Stacking states takes room for each twice, and work more."""
    return max(1, free_on_device() // (4 * state_bytes))


@lru_cache
def _compiled(loop: BlockLoop, devices: tuple[Any, ...]) -> tuple[Any, NamedSharding]:
    mesh = Mesh(np.array(devices), "seeds")
    each = PartitionSpec("seeds")
    shared = PartitionSpec()
    run = jax.shard_map(
        jax.vmap(loop.run_blocks, (0, 0, 0, Moment(0, None), None, None)),
        mesh=mesh,
        in_specs=(each, each, each, Moment(each, shared), shared, shared),
        out_specs=each,
        check_vma=False,
    )
    options = compiler_options(loop.program.task)
    return jax.jit(run, donate_argnums=(0, 1), compiler_options=options), NamedSharding(mesh, each)
