"""The policy gradient from whole-episode returns (Williams, 1992)."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from tdlearn import rules
from tdlearn.agents.policy_gradient import (
    Batch,
    GradientState,
    PolicyGradient,
    Rollout,
    reported,
    using,
)
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag
from tdlearn.networks.statistics import inverse
from tdlearn.policies.layers import Weights
from tdlearn.schedules import Linear
from tdlearn.spaces.task import Task


class Unfinished(NamedTuple):
    """For each environment, what is still owed to the steps of its current episode."""

    trace: Weights
    """The gradient that each further unit of return adds for them."""
    advance: Array
    """The critic's guess at that return, which they have been credited with so far."""
    weight: Array
    """γᵗ for the episode's next step."""


class REINFORCE(PolicyGradient):
    """θ ← θ + α γᵗ (G_t - b(s_t)) ∇log π(a_t | s_t), with G_t the return to the episode's end.

    An episode may span any number of blocks. Its early steps are first credited with the critic's
    guess at the rest, and each later block replaces part of that guess with real rewards. So the
    guesses cancel, and the parts add up to the whole-episode gradient.
    """

    default_steps: ClassVar[int] = 500_000
    default_rollout_steps: ClassVar[int] = 1024
    longest_open_horizon: ClassVar[int] = 100  # Whole returns are too noisy to look further.

    learning_rate: Real = Linear(5e-3, 0.0)
    baseline: bool = setting(True, flag, "subtract a learned state value from each return")
    discount_steps: bool = setting(True, flag, "weigh step t by γᵗ, as the true gradient does")

    def start(self, task: Task, key: Array) -> GradientState:
        state, count = super().start(task, key), task.num_envs
        trainable = eqx.filter(state.model.weights, eqx.is_inexact_array)
        trace = jax.tree.map(
            lambda weight: jnp.zeros((count, *weight.shape), weight.dtype), trainable
        )
        return state._replace(own=Unfinished(trace, jnp.zeros(count), jnp.ones(count)))

    def cut(self, state: GradientState, which: Array) -> GradientState:
        trace = jax.tree.map(lambda z: jnp.where(which, 0, z.T).T, state.own.trace)
        return state._replace(
            own=state.own._replace(trace=trace, weight=jnp.where(which, 1, state.own.weight))
        )

    def improve(
        self, state: GradientState, rollout: Rollout, noise: Any, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        model, owed, block = state.model, state.own, rollout.block
        batch, per_unit = self.batch(model, rollout), inverse(model.value_unit)
        next_weight, step_weights = jax.lax.scan(self._age, owed.weight, (block.ended, block.valid))
        credit = step_weights * (batch.advantage if self.baseline else rollout.returns * per_unit)
        gradient, measures = eqx.filter_grad(
            lambda weights: self.loss(using(model, weights), batch, lambda log: credit * log),
            has_aux=True,
        )(model.weights)
        surprise = (rollout.returns[0] - owed.advance) * per_unit / block.reward.size
        gradient = jax.tree.map(
            lambda g, z: g - jnp.tensordot(surprise, z, 1), gradient, owed.trace
        )
        weights, optimizer = self.descent().follow(gradient, model.weights, state.optimizer)

        # What a unit of return after the block is worth to each step in it.
        carried = jnp.where(block.ended, 0, self.discount)
        reach = rules.backwards(jnp.zeros_like(carried).at[-1].set(carried[-1]), carried)

        def eligible(weights: Weights, steps: Batch, step_weight: Array, reach: Array) -> Array:
            policy, outputs = using(model, weights)(steps.features, steps.mask)
            each = step_weight * policy.log_probability(steps.action)
            return (reach * steps.valid * (each + 2 * self.value_weight * outputs[..., 0])).sum()

        fresh = jax.vmap(eqx.filter_grad(eligible), (None, 1, 1, 1))(
            model.weights, batch, step_weights, reach
        )
        trace = jax.tree.map(lambda new, old: new + (old.T * reach[0]).T, fresh, owed.trace)
        owed = Unfinished(trace, rollout.next_values[-1], next_weight)
        state = state._replace(model=using(model, weights), optimizer=optimizer, own=owed)
        return state, reported(measures, updates=1)

    def _age(self, weight: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        ended, valid = step
        later = jnp.where(valid & self.discount_steps, self.discount * weight, weight)
        return jnp.where(ended, 1, later), weight
