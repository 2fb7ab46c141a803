"""Policy gradient combined with Q-learning (O'Donoghue et al., 2016)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from tdlearn.agents.policy_gradient import (
    GradientState,
    PolicyGradient,
    Rollout,
    reported,
    saturation,
)
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, optional, positive, scheduled, whole
from tdlearn.networks.statistics import inverse
from tdlearn.policies.stochastic import ActorCritic, StochasticPolicy, implied_advantages
from tdlearn.replay import MAX_SIZE, Replay, Sample
from tdlearn.schedules import Linear
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task


class PGQL(PolicyGradient):
    """Reads Q(s, a) = α (log π(a | s) + H(s)) + V(s) off an actor-critic.

    For an error δ = goal - Q(s, a), the policy moves by δ ∇log π and the critic by δ ∇V. On a
    fresh rollout the goal is the return; on replay it is Q-learning's.
    """

    default_steps: ClassVar[int] = 300_000

    learning_rate: Real = Linear(2e-3, 0.0)
    entropy_weight: Real = setting(0.01, scheduled(positive), "α, in spreads of the return")
    q_weight: Real = setting(0.5, scheduled(fraction), "η, the share of Q-learning")
    replay_size: int | None = setting(
        100_000, optional(whole(1, MAX_SIZE)), "transitions kept; none: no Q-learning"
    )
    replay_ratio: int = setting(4, whole(0, 1000), "Q-learning updates for each fresh one")
    batch_size: int = setting(128, whole(1, 10**6), "transitions in a Q-learning update")
    warmup: int = setting(1000, whole(0), "steps before replay starts")

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        return {"replays": self._replays * (after >= self.warmup)}

    def start(self, task: Task, key: Array) -> GradientState:
        replay = Replay.empty(task, self.replay_size or 1, self.block_length(task.num_envs))
        return super().start(task, key)._replace(own=replay)

    def draw_to_learn(self, task: Task, key: Array) -> Array:
        return jax.random.bits(key, (self._replays, self.batch_size), jnp.uint32)

    def policy(self, task: Task, actor: ActorCritic) -> StochasticPolicy:
        return StochasticPolicy(task, actor, temperature=self.entropy_weight)

    def remember(self, task: Task, state: GradientState, block: Block) -> GradientState:
        return state._replace(own=state.own.add(block))

    def improve(
        self, state: GradientState, rollout: Rollout, noise: Array, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        replay, batch = state.own.add(rollout.block), self.batch(state.model, rollout)
        share = jnp.where(due["replays"] > 0, 1 - self.q_weight, 1)
        fresh = batch.features, batch.mask, batch.action, batch.goal, share * batch.valid
        state, measures = self.descend(
            state._replace(own=()), lambda model: self.error_loss(model, *fresh)
        )

        def update(index: Array, state: GradientState) -> GradientState:
            sample = replay.sample(replay.slots(noise[index]), 1, self.discount)
            features = state.model.features(sample.observation)
            goal = self.q_goal(state.model, sample)
            replayed = features, sample.mask, sample.action, goal, self.q_weight * sample.weight
            return self.descend(state, lambda model: self.error_loss(model, *replayed))[0]

        if self._replays:
            state = jax.lax.fori_loop(0, due["replays"], update, state)
        return state._replace(own=replay), reported(measures, 1 + due["replays"])

    def q_goal(self, model: ActorCritic, sample: Sample) -> Array:
        """r + γ max Q(s', ·), as the critic would output it."""
        policy, outputs = model(model.features(sample.next_observation), sample.next_mask)
        best = implied_advantages(policy, self.entropy_weight).max(axis=-1).sum(axis=-1)
        target = sample.reward + sample.discount * model.in_rewards(outputs[..., 0] + best)
        return (target - model.value_mean) * inverse(model.value_unit)

    def error_loss(
        self,
        model: ActorCritic,
        features: Observation,
        mask: Array,
        action: Array,
        goal: Array,
        weight: Array,
    ) -> tuple[Array, dict[str, Array]]:
        policy, outputs = model(features, mask)
        value = outputs[..., 0]
        log_probability = policy.log_probability(action)
        entropy = policy.entropy()
        error = stop_gradient(goal - value - self.entropy_weight * (log_probability + entropy))
        each = -error * (log_probability + 2 * self.value_weight * value) + saturation(policy)
        return (weight * each).mean(), {"value_loss": error**2, "entropy": entropy}

    @property
    def _replays(self) -> int:
        return 0 if self.replay_size is None else self.replay_ratio
