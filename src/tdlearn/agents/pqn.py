"""Q(λ) from many environments, with no replay and no target network (Gallici et al., 2025)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from tdlearn import rules
from tdlearn.agents.neural import adopted, exploring_bonuses
from tdlearn.agents.rollouts import RolloutAgent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, scheduled, whole
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.layers import Weights
from tdlearn.policies.q_policy import QFunction, QPolicy
from tdlearn.schedules import Linear
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task
from tdlearn.updates import in_pieces, run_epochs, shuffled


class PQNState(NamedTuple):
    q: QFunction
    optimizer: Any
    moments: Moments


class PQN(RolloutAgent):
    """Fits action values to λ-returns. Layer normalisation keeps that stable."""

    default_steps: ClassVar[int] = 500_000
    default_rollout_steps: ClassVar[int] = 512
    layer_norm: ClassVar[bool] = True

    learning_rate: Real = Linear(5e-4, 0.0)
    hidden: tuple[int, ...] = (128, 128)
    optimizer: Any = "radam"
    max_grad_norm: Real = 10.0
    epsilon: Real = setting(
        Linear(1.0, 0.02, fraction=0.1), scheduled(fraction), "the chance of a random action"
    )
    trace_decay: Real = setting(0.65, scheduled(fraction), "λ")
    epochs: int = setting(2, whole(1, 1000), "passes over each rollout")
    batch_size: int = setting(64, whole(1), "transitions in an update")

    def start(self, task: Task, key: Array) -> PQNState:
        network = self.architecture(task.observations, task.actions.count)
        moments = self.first_moments(task)
        weights = first_weights(network, key)
        scales = (self.scaling(moments), self.reward_unit(moments))
        q = QFunction(task.observations, task.actions, network, False, None, weights, *scales)
        return PQNState(q, self.descent().start(weights), moments)

    def draw(self, task: Task, key: Array) -> tuple[Array, Array]:
        keys, length = jax.random.split(key), self.block_length(task.num_envs)
        bonuses = exploring_bonuses(keys[0], (length, task.num_envs), task.actions, self.epsilon)
        return bonuses, shuffled(keys[1], length * task.num_envs, self.batch_size, self.epochs)

    def actor(self, state: PQNState) -> QFunction:
        return state.q

    def act(
        self, actor: QFunction, observation: Observation, mask: Array, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        return actor.actions.choose(actor.preferences(observation) + noise, mask), carry

    def policy(self, task: Task, actor: QFunction) -> QPolicy:
        return QPolicy(task, actor, self.epsilon)

    def adopt(self, task: Task, state: PQNState, policy: Any) -> PQNState:
        weights = adopted(state.q.weights, policy.q.weights, (state.q.network, policy.q.network))
        moments = self.moments_behind(task, policy.q.scaling, policy.q.reward_unit)
        scales = {"scaling": self.scaling(moments), "reward_unit": self.reward_unit(moments)}
        return PQNState(
            dataclasses.replace(state.q, weights=weights, **scales), state.optimizer, moments
        )

    def targets(self, q: QFunction, block: Block) -> Array:
        """G = r + γ (1 - terminated) [M + λ (1 - ended) (G' - M)], with M = max Q(s', ·)."""
        grouped, mask = q.actions.grouped, block.next_mask
        values = grouped(in_pieces(q.values, block.next_observation), -jnp.inf)
        best = rules.q_target(
            jnp.zeros(()), jnp.ones(()), values, None if mask is None else grouped(mask, False)
        )
        traced = jnp.where(block.ended, 0, self.trace_decay).at[-1].set(0)
        discount = jnp.where(block.terminated, 0, self.discount)
        own = block.reward + discount * (1 - traced) * best.mean(axis=-1)
        return rules.backwards(own, discount * traced)

    def learn(
        self, task: Task, state: PQNState, block: Block, noise: Array, due: dict[str, Array]
    ) -> tuple[PQNState, dict[str, Array]]:
        moments, descent = self.moments_after(state.moments, block), self.descent()
        unit = self.reward_unit(moments)
        q = dataclasses.replace(state.q, scaling=self.scaling(moments), reward_unit=unit)
        goals = self.targets(q, block) * inverse(unit)

        def update(carry: tuple[Weights, Any], batch: Any) -> tuple[Any, Array]:
            features, action, goal, valid = batch

            def loss(weights: Weights) -> tuple[Array, Array]:
                outputs = q.actions.grouped(q.network(weights, features), 0)
                taken = rules.chosen(outputs, q.actions.split(action)[0])
                return ((valid[:, None] * rules.squared(taken, goal[:, None])).mean(),) * 2

            *carry, mean_loss = descent.step(loss, *carry)  # type: ignore[assignment]
            return tuple(carry), mean_loss

        data = q.features(block.observation), block.action, goals, block.valid
        (weights, optimizer), loss = run_epochs(update, (q.weights, state.optimizer), data, noise)
        state = PQNState(dataclasses.replace(q, weights=weights), optimizer, moments)
        return state, {"updates": jnp.int32(len(noise)), "loss": loss}
