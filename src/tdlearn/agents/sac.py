"""Soft actor-critic (Haarnoja et al., 2018), also for discrete actions (Christodoulou, 2019)."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.lax import stop_gradient

from tdlearn import rules
from tdlearn.agents.critic_guided import CriticGuided, GuidedState, lowest, using
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, not_negative, number, optional, scheduled
from tdlearn.policies.layers import Weights
from tdlearn.policies.squashed import SquashedActor, SquashedPolicy
from tdlearn.replay import Sample
from tdlearn.schedules import Linear
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task

_FIRST_TEMPERATURE = 0.05


class SAC(CriticGuided):
    """Maximises reward plus α times entropy. Options are summed over, and reals are sampled."""

    stochastic: ClassVar[bool] = True

    entropy_weight: Real = setting(
        None, optional(scheduled(not_negative)), "α, in twice the RMS reward; none: tuned"
    )
    target_entropy: Real = setting(-1.0, scheduled(number), "what α aims at, for each real")
    target_entropy_share: Real = setting(
        Linear(0.5, 0.05), scheduled(fraction), "what α aims at, as a share of log(allowed options)"
    )

    def first_tuned(self) -> Weights:
        return {"log_temperature": jnp.float32(math.log(_FIRST_TEMPERATURE))}

    def policy(self, task: Task, actor: SquashedActor) -> SquashedPolicy:
        return SquashedPolicy(task, actor)

    def learn(
        self, task: Task, state: GuidedState, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[GuidedState, dict[str, Array]]:
        state, metrics = super().learn(task, state, block, noise, due)
        return state, metrics | {"temperature": self._temperature(state.learning.actor)}

    def future(
        self, model: SquashedActor, tuned: Weights, target: Weights, sample: Sample, noise: Array
    ) -> Array:
        model = using(model, {"critics": target["critics"]})
        features = model.features(sample.next_observation)
        value, entropy = value_and_entropy(model, features, sample.next_mask, noise)
        if self.entropy_weight is None:
            # Only the surplus counts, which averages 0. The entropy itself would pay an agent to go
            # on, or to stop, and α would rise with the very gaps between actions that it widens.
            entropy -= self._wanted_entropy(model.actions, sample.next_mask)
        return value + self._temperature(tuned) * entropy

    def actor_loss(
        self, model: SquashedActor, tuned: Weights, features: Observation, mask: Array, noise: Array
    ) -> Array:
        value, entropy = value_and_entropy(model, features, mask, noise)
        loss = -value - stop_gradient(self._temperature(tuned)) * entropy
        if self.entropy_weight is not None:
            return loss
        surplus = stop_gradient(entropy) - self._wanted_entropy(model.actions, mask)
        return loss + tuned["log_temperature"] * surplus

    def _temperature(self, tuned: Weights) -> Array:
        if self.entropy_weight is None:
            return jnp.exp(tuned["log_temperature"])
        return jnp.float32(self.entropy_weight)

    def _wanted_entropy(self, actions: Actions, mask: Array | None) -> Array:
        # Only allowed options count, or α would chase an entropy that cannot be had.
        allowed = jnp.ones(actions.count) if mask is None else mask
        most = jnp.log(jnp.maximum(actions.grouped(allowed, 0).sum(axis=-1), 1)).sum(axis=-1)
        return self.target_entropy * actions.reals + self.target_entropy_share * most


def value_and_entropy(
    model: SquashedActor, features: Observation, mask: Array | None, noise: Array
) -> tuple[Array, Array]:
    """The policy's value to the lowest critic, and its entropy, for one draw of the reals."""
    policy = model.unsquashed(features, mask)
    drawn = policy.mean + jnp.exp(policy.log_std) * noise
    log_density = (
        -0.5 * (noise**2 + math.log(math.tau)) - policy.log_std - rules.tanh_log_slope(drawn)
    )
    values, of_reals = lowest(model.each_critic(features, jnp.tanh(drawn))), -log_density.sum(-1)
    if not model.actions.branches:
        return values[..., 0, 0], of_reals
    of_options = dataclasses.replace(policy, log_std=policy.log_std[..., :0]).entropy()
    return (policy.chances * values).sum(axis=-1).mean(axis=-1), of_options + of_reals
