"""What all the built-in network agents share: networks, optimisers and units."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from gymnasium import Space

from tdlearn import checks
from tdlearn.agents.base import Agent
from tdlearn.agents.fit import actions_for
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import (
    flag,
    fraction,
    not_negative,
    one_of,
    optional,
    positive,
    scheduled,
    whole,
)
from tdlearn.errors import SettingError
from tdlearn.networks.architectures import UserNetwork
from tdlearn.networks.optimizers import Descent, check_optimizer
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.layers import ACTIVATIONS, Layers, Network, Weights, convolved_size
from tdlearn.policies.stored import flattened
from tdlearn.replay import Replay
from tdlearn.schedules import Linear
from tdlearn.spaces.observations import Observation, Observations, Scaling
from tdlearn.spaces.task import Block, Task

_REWARDS_PER_UNIT = 2.0  # Much larger, and Adam's noise swamps the gaps between actions.
_NUMPY_PRODUCTS = 4_000_000  # Above this many a step, a compiled call repays its overhead.
ADOPTED_ROWS = 10_000
MOST_SAMPLES = 50_000_000


class NeuralAgent(Agent):
    """Every count is in environment steps, summed over all environments."""

    layer_norm: ClassVar[bool] = False

    discount: Real = setting(
        None, optional(fraction), "γ; none: an MDP's own, or from the episodes"
    )
    learning_rate: Real = setting(1e-3, scheduled(not_negative), "the optimiser's step size")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "the widths of the dense layers")
    activation: str = setting("relu", one_of(ACTIVATIONS), "relu, tanh or silu")
    convolutions: Any = setting(
        None, optional(checks.convolutions), "(channels, kernel, stride) of each; none: by size"
    )
    pad_pictures: bool = setting(True, flag, "add zeros so that convolutions reach every pixel")
    channels: str | None = setting(
        None, optional(one_of(["first", "last"])), "a picture's colour axis; none: its shorter end"
    )
    network: Any = setting(
        None, optional(checks.function), "f(input_shape, outputs, key) -> module"
    )
    optimizer: Any = setting(
        "adam", optional(check_optimizer), "adam, radam, rmsprop, centered-rmsprop or an Optax one"
    )
    optimizer_epsilon: Real = setting(1e-8, positive, "keeps a named optimiser from dividing by 0")
    max_grad_norm: Real = setting(None, optional(positive), "clip the gradient to this length")
    memory: int | None = setting(
        None, optional(whole(1, 1000)), "see this many of the last observations and actions"
    )
    normalize_observations: bool = setting(True, flag, "scale numbers by running statistics")
    normalize_rewards: bool = setting(True, flag, "learn in units that fit the rewards")

    def __post_init__(self) -> None:
        super().__post_init__()
        replaced = {
            "optimizer": ["learning_rate", "optimizer_epsilon"] * self._has_own_optimizer,
            "network": ["hidden", "activation", "convolutions"] * (self.network is not None),
        }
        for own, names in replaced.items():
            for name in names:
                if self.is_given(name):
                    raise SettingError(
                        f"{name} has no effect with your own {own}. Set it there, and leave it out."
                    )

    @property
    def centres_observations(self) -> bool:
        return self.normalize_observations

    def schedules(self) -> dict[str, Linear]:
        idle = "learning_rate" if self._has_own_optimizer else None
        return {name: line for name, line in super().schedules().items() if name != idle}

    def task(self, observation_space: Space[Any], action_space: Space[Any]) -> Task:
        observations = Observations(observation_space, self.channels)
        for shape in observations.image_shapes:
            if self.convolutions and not convolved_size(shape, self.convolutions):
                raise SettingError(
                    f"A picture of {shape[1]} × {shape[2]} is too small for the convolutions "
                    f"{self.convolutions}. Set convolutions=None to have them fit it."
                )
        return Task(observations, actions_for(self, action_space))

    def architecture(
        self, observations: Observations, outputs: int, extra_inputs: int = 0, **options: Any
    ) -> Network:
        """A network from observations, and `extra_inputs` further numbers, to `outputs`."""
        if self.network is not None:
            flat = (math.prod(observations.input_shape) + extra_inputs,)
            shape = flat if extra_inputs else observations.input_shape
            return UserNetwork(self.network, shape, outputs, observations.one_hot)
        return Layers.of(
            observations,
            extra_inputs,
            self.convolutions,
            hidden=self.hidden,
            outputs=outputs,
            activation=self.activation,
            layer_norm=self.layer_norm,
            padded=self.pad_pictures,
            **options,
        )

    def act(
        self, actor: Any, observation: Observation, mask: Array, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        return actor.act(observation, mask, noise), carry

    def acts_in_numpy(self, task: Task) -> bool:
        network = self.architecture(task.observations, task.actions.count + task.actions.reals)
        if not isinstance(network, Layers) or any(network.convolutions):
            return False
        weights = sum(map(math.prod, network.shapes().values()))
        if network.one_hot.is_sparse:
            weights -= sum(network.one_hot.counts) * (*network.hidden, network.outputs)[0]
        return weights * task.num_envs <= _NUMPY_PRODUCTS

    def cut(self, state: Any, which: Array) -> Any:
        def is_replay(part: Any) -> bool:
            return isinstance(part, Replay)

        return jax.tree.map(
            lambda part: part.cut(which) if is_replay(part) else part, state, is_leaf=is_replay
        )

    def descent(self) -> Descent:
        return Descent(
            self.optimizer, self.learning_rate, self.optimizer_epsilon, self.max_grad_norm
        )

    # Moments have a column for each number in an observation, and then one for the reward.

    def first_moments(self, task: Task) -> Moments:
        return Moments.empty(task.observations.number_count + 1)

    def moments_after(self, moments: Moments, block: Block) -> Moments:
        numbers = block.observation.vector[..., : len(moments.mean) - 1]
        return moments.including(
            jnp.concatenate([numbers, block.reward[..., None]], -1), block.valid
        )

    def moments_behind(self, task: Task, scaling: Scaling | None, reward_unit: Array) -> Moments:
        """Moments that give a policy's own scaling, and that new steps change only slowly."""
        if (scaling is not None) != self.normalize_observations:
            raise SettingError(
                f"To start from this policy, set normalize_observations={scaling is not None}."
            )
        mean, gain = scaling or jnp.zeros((2, 1, task.observations.number_count))
        spreads = jnp.append(inverse(gain), reward_unit / _REWARDS_PER_UNIT)
        return Moments(jnp.float32(ADOPTED_ROWS), jnp.append(mean, 0), spreads)

    def scaling(self, moments: Moments) -> Scaling | None:
        scaling = jax.tree.map(lambda columns: columns[:, :-1], moments.scaling())
        return scaling if self.normalize_observations else None

    def reward_unit(self, moments: Moments) -> Array:
        unit = _REWARDS_PER_UNIT * moments.root_mean_square()[-1]
        return unit if self.normalize_rewards else jnp.float32(1)

    def rescaled(self, model: Any, moments: Moments) -> Any:
        """A model with a `scaling` and a `reward_unit`, in the units of these moments."""
        return dataclasses.replace(
            model, scaling=self.scaling(moments), reward_unit=self.reward_unit(moments)
        )

    @property
    def _has_own_optimizer(self) -> bool:
        return not isinstance(self.optimizer, str | None)


def adopted(ours: Weights, theirs: Weights, layers: tuple[Any, Any]) -> Weights:
    """Our weights with a policy's in their place. `layers` is each one's main network."""
    mine, given = flattened(**ours), flattened(**theirs)
    wanted, found = (network.describe() for network in layers)
    if wanted != found or any(
        name not in mine or mine[name].shape != x.shape for name, x in given.items()
    ):
        raise SettingError(
            f"start_from has the network {found} with {layers[1].outputs} outputs, but this agent "
            f"has {wanted} with {layers[0].outputs}. Give the agent the settings that trained it."
        )

    def pick(path: Any, own: Array) -> Array:
        return jnp.asarray(given.get(jax.tree_util.keystr(path, simple=True, separator="."), own))

    return jax.tree.map_with_path(pick, ours)


def check_burst(samples: float, fix: str) -> None:
    if samples > MOST_SAMPLES:
        raise SettingError(
            f"A block would work through {samples:,.0f} transitions, and the limit is "
            f"{MOST_SAMPLES:,}. {fix}"
        )
