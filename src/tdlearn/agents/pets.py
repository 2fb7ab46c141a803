"""Probabilistic ensembles with trajectory sampling (Chua et al., 2018)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import Space

from tdlearn import rules
from tdlearn.agents.neural import MOST_SAMPLES, adopted
from tdlearn.agents.replaying import ReplayingAgent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, scheduled, whole
from tdlearn.errors import SettingError, SpaceError
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.dynamics import Dynamics
from tdlearn.policies.layers import Weights
from tdlearn.policies.planner import PlanningPolicy, Search
from tdlearn.replay import MAX_SIZE, Replay
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task


class PETSState(NamedTuple):
    model: Dynamics
    optimizer: Any
    replay: Replay
    """Each step has a weight for each member: its share in that member's resample."""
    moments: Moments
    changes: Moments


class PETS(ReplayingAgent):
    """Learns dynamics, reward and termination, and plans each action through them."""

    default_steps: ClassVar[int] = 5000
    default_num_envs: ClassVar[int] = 1

    learning_rate: Real = 2e-3
    activation: str = "silu"
    batch_size: int = 64
    replay_size: int = setting(100_000, whole(1, MAX_SIZE), "transitions kept")
    warmup: int = 200
    update_every: float = 0.25
    block_steps: int = 50
    epsilon: Real = setting(0.02, scheduled(fraction), "the chance of a random action")
    members: int = setting(4, whole(1, 64), "networks in the ensemble")
    horizon: int = setting(20, whole(1, 1000), "steps in a plan")
    candidates: int = setting(128, whole(2, 100_000), "plans tried in each iteration")
    elites: int = setting(12, whole(1), "the best plans, which the next ones are drawn around")
    iterations: int = setting(4, whole(1, 100), "rounds of search for each action")
    particles: int = setting(1, whole(1, 1000), "simulations of a plan through each member")

    def __post_init__(self) -> None:
        super().__post_init__()
        simulated = self.horizon * self.candidates * self.iterations * self.members * self.particles
        if simulated > MOST_SAMPLES:
            raise SettingError(
                f"Each action would simulate {simulated:,} steps, and "
                f"the limit is {MOST_SAMPLES:,}. "
                "Lower horizon, candidates, iterations, members or particles."
            )
        if self.elites > self.candidates:
            raise SettingError(
                f"elites is {self.elites}, but there are only {self.candidates} candidates."
            )

    def task(self, observation_space: Space[Any], action_space: Space[Any]) -> Task:
        task = super().task(observation_space, action_space)
        if task.observations.image_shapes:
            raise SpaceError(
                "PETS predicts observations, and cannot predict the "
                f"pictures in {observation_space}. "
                "Use an agent that can take them: td.PPO, td.SAC, or td.DQN for discrete actions."
            )
        return task

    def reals_at(self, steps: np.ndarray) -> dict[str, Array]:
        reals = super().reals_at(steps)
        # The block in which the warm-up ends is the first to be learned from.
        return reals | {"epsilon": np.where(steps <= self.warmup, 1.0, reals["epsilon"])}

    def start(self, task: Task, key: Array) -> PETSState:
        inputs = task.actions.count + task.actions.reals
        network = self.architecture(task.observations, sum(Dynamics.output_sizes(task)), inputs)
        weights = jax.vmap(lambda key: first_weights(network, key))(
            jax.random.split(key, self.members)
        )
        moments = self.first_moments(task)
        shares = jnp.zeros((1, task.num_envs, self.members))
        model = Dynamics(
            _shape_of(task), network, weights, self.scaling(moments), moments.mean, moments.spread
        )
        replay = Replay.empty(
            task, self.replay_size, self.block_length(task.num_envs), extra=shares
        )
        return PETSState(model, self.descent().start(weights), replay, moments, moments)

    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        keys, shape = jax.random.split(key, 3), (self.block_length(task.num_envs), task.num_envs)
        slots = jax.vmap(lambda key: self.draw_slots(task, key), out_axes=1)(
            jax.random.split(keys[1], self.members)
        )
        # A smooth resample, which leaves no rare step wholly out of any member.
        shares = jax.random.exponential(keys[2], (*shape, self.members))
        return jax.random.bits(keys[0], (*shape, 2), jnp.uint32), (slots, shares)

    def actor(self, state: PETSState) -> Dynamics:
        return state.model

    def acts_in_numpy(self, task: Task) -> bool:
        return False

    def act(
        self, actor: Dynamics, observation: Observation, mask: Array, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        actions = actor.task.actions

        def act_once(given: tuple[Array, Any, Array]) -> Array:
            vector, mask, words = given
            key, luck = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"))
            uniform = jax.random.uniform(luck, (1 + actions.count + actions.reals,))
            return jax.lax.cond(
                uniform[0] < self.epsilon,
                lambda: actions.choose(2 * uniform[1:] - 1, mask),
                lambda: self._search().action(actor, self.discount, vector, mask, key),
            )

        return jax.lax.map(act_once, (observation.vector, mask, noise)), carry

    def policy(self, task: Task, actor: Dynamics) -> PlanningPolicy:
        return PlanningPolicy(task, actor, self._search(), self.discount)

    def adopt(self, task: Task, state: PETSState, policy: Any) -> PETSState:
        old = policy.model
        weights = adopted(state.model.weights, old.weights, (state.model.network, old.network))
        moments = self.moments_behind(task, old.scaling, 0.0)
        changes = Moments(moments.rows, old.change_mean, old.change_unit)
        model = dataclasses.replace(
            old, task=state.model.task, network=state.model.network, weights=weights
        )
        return state._replace(model=model, moments=moments, changes=changes)

    def remember(self, task: Task, state: PETSState, block: Block, shares: Any = None) -> PETSState:
        moments = self.moments_after(state.moments, block)
        changes = state.changes.including(_changes(task, block), block.valid)
        scales = {"change_mean": changes.mean, "change_unit": changes.spread}
        model = dataclasses.replace(state.model, scaling=self.scaling(moments), **scales)
        shares = jnp.ones((*block.reward.shape, self.members)) if shares is None else shares
        return PETSState(model, state.optimizer, state.replay.add(block, shares), moments, changes)

    def learn(
        self, task: Task, state: PETSState, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[PETSState, dict[str, Array]]:
        state, descent = self.remember(task, state, block, noise[1]), self.descent()
        updates = jnp.minimum(due["updates"], len(noise[0]))

        def update(index: Array, carry: Any) -> Any:
            steps, shares = state.replay.at(state.replay.slots(noise[0][index]))
            weight = steps.valid * rules.chosen(shares, jnp.arange(self.members)[:, None])

            def loss(weights: Weights) -> tuple[Array, Array]:
                return (
                    (
                        weight * surprise(dataclasses.replace(state.model, weights=weights), steps)
                    ).mean(),
                ) * 2

            weights, optimizer, mean_loss = descent.step(loss, *carry[:2])
            return weights, optimizer, carry[2] + mean_loss / updates

        carry = state.model.weights, state.optimizer, jnp.float32(0)
        weights, optimizer, loss = jax.lax.fori_loop(0, updates, update, carry)
        model = dataclasses.replace(state.model, weights=weights)
        return state._replace(model=model, optimizer=optimizer), {"updates": updates, "loss": loss}

    def _search(self) -> Search:
        return Search(self.horizon, self.candidates, self.elites, self.iterations, self.particles)


def surprise(model: Dynamics, steps: Block) -> Array:
    """The negative log-likelihood of each step, (member, sample), up to a constant."""
    outcome = model(steps.observation.vector, steps.action)
    numbers = len(model.change_mean) - 1
    scaled = (_changes(model.task, steps) - model.change_mean) * inverse(model.change_unit)
    errors = (outcome.mean - scaled) ** 2 * jnp.exp(-outcome.log_variance) + outcome.log_variance
    # Weighing by σ keeps the easy parts from crowding out the hard ones (Seitzer et al., 2022).
    total = 0.5 * (errors * jax.lax.stop_gradient(jnp.exp(outcome.log_variance / 2))).sum(axis=-1)
    total += optax.sigmoid_binary_cross_entropy(outcome.termination_logit, steps.terminated)
    if labels := model.labels:
        log_chances = jax.nn.log_softmax(labels.grouped(outcome.label_logits, -1e9))
        total -= rules.chosen(log_chances, steps.next_observation.vector[..., numbers:]).sum(
            axis=-1
        )
    if steps.next_mask is not None:
        total += optax.sigmoid_binary_cross_entropy(outcome.mask_logits, steps.next_mask).sum(
            axis=-1
        )
    return total


def _changes(task: Task, steps: Block) -> Array:
    """The change in each number of the observation, and then the reward."""
    moved = (steps.next_observation.vector - steps.observation.vector)[
        ..., : task.observations.number_count
    ]
    return jnp.concatenate([moved, steps.reward[..., None]], axis=-1)


def _shape_of(task: Task) -> Task:
    return Task(task.observations, task.actions, task.masked)
