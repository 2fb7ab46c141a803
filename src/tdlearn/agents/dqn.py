"""Deep Q-learning (Mnih et al., 2015)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from tdlearn import rules
from tdlearn.agents.base import Agent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import (
    flag,
    fraction,
    function,
    not_negative,
    one_of,
    optional,
    positive,
    scheduled,
    whole,
    widths,
)
from tdlearn.errors import SettingError, SpaceError
from tdlearn.networks.architectures import UserNetwork, first_weights
from tdlearn.networks.optimizers import Descent, check_optimizer
from tdlearn.networks.statistics import Moments
from tdlearn.policies.functions import Mlp, Network, QFunction, Weights, allowed_only
from tdlearn.policies.q_policy import QPolicy
from tdlearn.replay import MAX_SIZE, Replay, Sample, run_updates
from tdlearn.schedules import Linear
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observation, Observations
from tdlearn.spaces.task import Block, Task

_REWARDS_PER_UNIT = 2.0  # Much larger, and Adam's noise swamps the gaps between actions.
_MOST_SAMPLES = 50_000_000
_NUMPY_PRODUCTS = 4_000_000  # Above this many a step, a compiled call repays its overhead.


class DQNState(NamedTuple):
    online: QFunction
    target: QFunction | None
    optimizer: Any
    replay: Replay
    moments: Moments
    """Of the numbers in an observation, then of the reward."""


class _Descending(NamedTuple):
    """What passes from one update to the next."""

    weights: Weights
    optimizer: Any
    losses: Array
    errors: Array


class DQN(Agent):
    """Learns action values with a network, from replayed experience.

    Every count is in environment steps, summed over all environments.
    """

    default_steps: ClassVar[int] = 100_000

    discount: Real = setting(None, optional(fraction), "γ; left out, an MDP's own or 0.99")
    learning_rate: Real = setting(Linear(1e-3, 1e-4), scheduled(not_negative), "Adam's step size")
    epsilon: Real = setting(
        Linear(1.0, 0.05, fraction=0.2), scheduled(fraction), "the chance of a random action"
    )
    hidden: tuple[int, ...] = setting((128, 128), widths, "the widths of the hidden layers")
    batch_size: int = setting(128, whole(1), "transitions in an update")
    replay_size: int | None = setting(
        100_000, optional(whole(1, MAX_SIZE)), "transitions kept; none: use each once, in order"
    )
    warmup: int = setting(1000, whole(0), "random steps before the first update")
    update_every: float = setting(4.0, positive, "steps for each update", shapes=True)
    target_every: int | None = setting(
        256, optional(whole(1)), "steps between target copies; none: no target network"
    )
    double: bool = setting(True, flag, "the online network picks the action that the target values")
    dueling: bool = setting(True, flag, "split Q into a state value and advantages")
    prioritized: bool = setting(False, flag, "replay transitions with large errors more often")
    priority_exponent: Real = setting(0.6, scheduled(fraction), "ω; 0 is uniform replay")
    priority_correction: Real = setting(
        Linear(0.4, 1.0), scheduled(fraction), "β; 1 removes the bias"
    )
    n_step: int = setting(1, whole(1, 1000), "rewards summed before bootstrapping")
    loss: Any = setting(
        "squared", one_of(rules.LOSSES, or_function=True), "squared, huber or f(prediction, target)"
    )
    max_grad_norm: Real = setting(None, optional(positive), "clip the gradient to this length")
    normalize_observations: bool = setting(True, flag, "scale numbers by running statistics")
    normalize_rewards: bool = setting(True, flag, "learn in units of the typical reward")
    block_steps: int = setting(96, whole(1), "steps taken between two bursts of updates")
    channels: str | None = setting(
        None, optional(one_of(["first", "last"])), "a picture's colour axis; none: its shorter end"
    )
    network: Any = setting(None, optional(function), "f(input_shape, outputs, key) -> module")
    optimizer: Any = setting(
        None, optional(check_optimizer), "an Optax optimiser, in place of Adam"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (samples := self.block_steps / self.update_every * self.batch_size) > _MOST_SAMPLES:
            raise SettingError(
                f"A block would replay {samples:,.0f} transitions, and the limit is "
                f"{_MOST_SAMPLES:,}. Lower batch_size or block_steps, or raise update_every."
            )
        if self.prioritized and self.replay_size is None:
            raise SettingError("prioritized needs a replay, but replay_size is None. Set one.")
        for own, replaced in (("optimizer", "learning_rate"), ("network", "hidden")):
            given = getattr(self, replaced) != getattr(type(self), replaced)
            if given and getattr(self, own) is not None:
                raise SettingError(
                    f"{replaced} has no effect with your own {own}. Set it there, and leave it out."
                )

    def schedules(self) -> dict[str, Linear]:
        idle = {
            "learning_rate": self.optimizer is not None,
            "priority_correction": not self.prioritized,
        }
        return {name: line for name, line in super().schedules().items() if not idle.get(name)}

    def task(self, observation_space: Space[Any], action_space: Space[Any]) -> Task:
        if not isinstance(action_space, spaces.Discrete):
            raise SpaceError(
                f"DQN needs a Discrete action space, but this one is {action_space}. Wrap the "
                "environment to offer a list of actions, as gymnasium.wrappers.DiscretizeAction "
                "does for a Box."
            )
        return Task(Observations(observation_space, self.channels), Actions.of(action_space))

    def architecture(self, input_shape: tuple[int, ...], outputs: int) -> Network:
        if self.network is None:
            return Mlp(math.prod(input_shape), self.hidden, outputs)
        return UserNetwork(self.network, input_shape, outputs)

    # When things happen

    def block_length(self, num_envs: int) -> int:
        return -(-self.block_steps // num_envs)

    def reals_at(self, steps: np.ndarray) -> dict[str, Array]:
        reals = super().reals_at(steps)
        return reals | {"epsilon": np.where(steps < self.warmup, 1.0, reals["epsilon"])}

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        def updates_by(steps: np.ndarray) -> np.ndarray:
            return np.floor(np.maximum(steps - self.warmup, 0) / self.update_every)

        period = self.target_every or 1
        return {
            "updates": updates_by(after) - updates_by(before),
            "copy_target": after // period > before // period,
        }

    # Acting

    def start(self, task: Task, key: Array) -> DQNState:
        network = self._network(task)
        weights = first_weights(network, key)
        moments = Moments.empty(task.observations.number_count + 1)
        online = QFunction(task.observations, network, self.dueling, weights, None, 1.0)
        online = self._rescaled(online, moments)
        length = self.block_length(task.num_envs)
        replay = Replay.empty(task, self.replay_size or 1, length, self.prioritized)
        target = None if self.target_every is None else online
        return DQNState(online, target, self._descent().start(weights), replay, moments)

    def draw(self, task: Task, key: Array) -> tuple[Array, Array]:
        acting_key, replay_key = jax.random.split(key)
        length = self.block_length(task.num_envs)
        uniform = jax.random.uniform(
            acting_key, (length, task.num_envs, 1 + task.actions.count), jnp.float32
        )
        # On exploring steps, a random bonus for each action that drowns out its value.
        bonuses = jnp.where(uniform[..., :1] < self.epsilon, 1e30 * (1 - uniform[..., 1:]), 0)

        steps = length * task.num_envs
        updates = math.ceil(steps / self.update_every)
        if self.replay_size is None:
            fresh = np.arange(updates)[:, None] * steps // updates + np.arange(-(-steps // updates))
            return bonuses, jnp.asarray(fresh, jnp.uint32)
        return bonuses, jax.random.bits(replay_key, (updates, self.batch_size), jnp.uint32)

    def actor(self, state: DQNState) -> QFunction:
        return state.online

    def act(
        self, actor: QFunction, observation: Observation, mask: Array, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        return allowed_only(actor.preferences(observation) + noise, mask).argmax(-1), carry

    def acts_in_numpy(self, task: Task) -> bool:
        weights = sum(map(math.prod, self._network(task).shapes().values()))
        return self.network is None and weights * task.num_envs <= _NUMPY_PRODUCTS

    def policy(self, task: Task, actor: QFunction) -> QPolicy:
        return QPolicy(task, actor, self.epsilon)

    # Learning

    def targets(self, online: QFunction, target: QFunction, sample: Sample) -> Array:
        """What Q(s, a) is moved towards, in the environment's reward units."""
        after = sample.next_observation
        selector = online.preferences(after) if self.double and target is not online else None
        return rules.q_target(
            sample.reward, sample.discount, target.values(after), sample.next_mask, selector
        )

    def learn(
        self, task: Task, state: DQNState, block: Block, noise: Array, due: dict[str, Array]
    ) -> tuple[DQNState, dict[str, Array]]:
        replay = state.replay.add(block)
        numbers = block.observation.vector[..., : task.observations.number_count]
        columns = jnp.concatenate([numbers, block.reward[..., None]], axis=-1)
        moments = state.moments.including(jnp.concatenate(columns), block.valid.ravel())
        online, target = self._rescaled(state.online, moments), state.target
        per_unit = jnp.where(online.reward_unit > 0, 1 / online.reward_unit, 0)
        descent, error_loss = self._descent(), rules.LOSSES.get(self.loss, self.loss)

        def using(weights: Weights) -> QFunction:
            return dataclasses.replace(online, weights=weights)

        def goals(weights: Weights, sample: Sample) -> Array:
            current = using(weights)
            return self.targets(current, target or current, sample) * per_unit

        def prepare(carry: _Descending, slots: Array) -> Any:
            sample = replay.sample(slots, self.n_step, self.discount, self.priority_correction)
            # A target network stands still, so its goals can be worked out ahead, in bulk.
            ahead = sample if target is None else goals(carry.weights, sample)
            return online.features(sample.observation), sample.action, sample.weight, ahead

        def update(index: Array, carry: _Descending, batch: Any) -> _Descending:
            features, action, weight, ahead = batch
            goal = goals(carry.weights, ahead) if target is None else ahead

            def loss(weights: Weights) -> tuple[Array, Any]:
                prediction = rules.chosen(using(weights).scaled_values(features), action)
                each = weight * error_loss(prediction, goal)
                return each.mean(), (each, abs(goal - prediction))

            weights, optimizer, (each, error) = descent.step(loss, carry.weights, carry.optimizer)
            errors = carry.errors.at[index].set(error) if self.prioritized else None
            return _Descending(weights, optimizer, carry.losses + each, errors)

        slots, updates = replay.slots(noise), jnp.minimum(due["updates"], len(noise))
        unused = jnp.full(slots.shape, -1, jnp.float32) if self.prioritized else None
        carry = _Descending(
            online.weights, state.optimizer, jnp.zeros(slots.shape[1], jnp.float32), unused
        )
        weights, optimizer, losses, errors = run_updates(prepare, update, carry, slots, updates)
        if self.prioritized:
            replay = replay.reprioritized(slots, errors, self.priority_exponent)
        online = using(weights)
        if target is not None:
            target = jax.tree.map(
                lambda *pair: jnp.where(due["copy_target"], *pair), online, target
            )
        metrics = {"updates": updates, "loss": losses.mean() / jnp.maximum(updates, 1)}
        return DQNState(online, target, optimizer, replay, moments), metrics

    def _network(self, task: Task) -> Network:
        return self.architecture(task.observations.input_shape, task.actions.count + self.dueling)

    def _descent(self) -> Descent:
        return Descent(self.optimizer, self.learning_rate, self.max_grad_norm)

    def _rescaled(self, q: QFunction, moments: Moments) -> QFunction:
        scaling = jax.tree.map(lambda columns: columns[None, :-1], moments.scaling())
        unit = _REWARDS_PER_UNIT * moments.root_mean_square()[-1]
        return dataclasses.replace(
            q,
            scaling=scaling if self.normalize_observations else None,
            reward_unit=unit if self.normalize_rewards else jnp.float32(1),
        )
