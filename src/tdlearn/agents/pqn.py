"""Q(λ) from many environments, with no replay and no target network (Gallici et al., 2025)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from tdlearn import rules
from tdlearn.agents.action_values import adopted_q, new_q
from tdlearn.agents.exploring import exploring_bonuses
from tdlearn.agents.rollouts import RolloutAgent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, scheduled, whole
from tdlearn.epochs import in_pieces, run_epochs, shuffled
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.layers import Weights
from tdlearn.policies.q_policy import QFunction, QPolicy
from tdlearn.schedules import Linear
from tdlearn.spaces.task import Block, Task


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

    def passes(self) -> int:
        return self.epochs

    def start(self, task: Task, key: Array) -> PQNState:
        q = new_q(task, self.architecture(task.observations, task.actions.count), key)
        moments = self.first_moments(task)
        return PQNState(self.rescaled(q, moments), self.descent().start(q.weights), moments)

    def draw(self, task: Task, key: Array) -> tuple[Array, Array]:
        keys, length = jax.random.split(key), self.block_length(task.num_envs)
        bonuses = exploring_bonuses(keys[0], (length, task.num_envs), task.actions, self.epsilon)
        return bonuses, shuffled(keys[1], length * task.num_envs, self.batch_size, self.epochs)

    def actor(self, state: PQNState) -> QFunction:
        return state.q

    def policy(self, task: Task, actor: QFunction) -> QPolicy:
        return QPolicy(task, actor, self.epsilon)

    def adopt(self, task: Task, state: PQNState, policy: Any) -> PQNState:
        q, moments = adopted_q(self, task, state.q, policy)
        return PQNState(self.rescaled(q, moments), state.optimizer, moments)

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
        q = self.rescaled(state.q, moments)
        goals = self.targets(q, block) * inverse(q.reward_unit)

        def update(carry: tuple[Weights, Any], batch: Any) -> tuple[Any, Array]:
            features, action, goal, valid = batch

            def loss(weights: Weights) -> tuple[Array, Array]:
                outputs = q.actions.grouped(q.network(weights, features), 0)
                taken = rules.chosen(outputs, q.actions.split(action)[0])
                return ((valid[:, None] * rules.squared(taken, goal[:, None])).mean(),) * 2

            weights, optimizer, mean_loss = descent.step(loss, *carry)
            return (weights, optimizer), mean_loss

        data = q.features(block.observation), block.action, goals, block.valid
        (weights, optimizer), loss = run_epochs(update, (q.weights, state.optimizer), data, noise)
        state = PQNState(dataclasses.replace(q, weights=weights), optimizer, moments)
        return state, {"updates": jnp.int32(len(noise)), "loss": loss}
