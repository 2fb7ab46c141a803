"""What the policy-gradient agents share: acting, advantages, and the scale of values."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn import rules
from tdlearn.agents.exploring import action_noise
from tdlearn.agents.neural import ADOPTED_ROWS, adopted
from tdlearn.agents.rollouts import RolloutAgent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import not_negative, positive, scheduled
from tdlearn.epochs import in_pieces
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.distributions import Distribution
from tdlearn.policies.layers import Layers, Weights
from tdlearn.policies.stochastic import ActorCritic, StochasticPolicy, state_value
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task

_RETURNS_REMEMBERED, _EXTREMES_REMEMBERED = 20_000, 10
_LEAST_SHARE = 1e-3  # Of the probability that a uniform policy gives an option.
_BEYOND_WEIGHT, _SATURATION_WEIGHT = 0.01, 1e-4
_WIDEST_LOG_STD = -0.5  # About the spread of uniform actions.


class GradientState(NamedTuple):
    model: ActorCritic
    optimizer: Any
    moments: Moments
    returns: Moments
    """Of recent returns. They set the critic's units."""
    extreme: Array
    """The furthest that any return has been from their mean."""
    own: Any
    """Whatever else one kind of agent keeps."""


class Rollout(NamedTuple):
    """A block, and what the model that played it makes of it. Values are in reward units."""

    block: Block
    features: Observation
    policy: Distribution
    values: Array
    next_values: Array
    returns: Array
    """λ-returns."""


class Batch(NamedTuple):
    """Steps to learn from. `goal` is what the critic should output."""

    features: Observation
    mask: Array | None
    action: Array
    log_probability: Array
    advantage: Array
    goal: Array
    valid: Array


class PolicyGradient(RolloutAgent):
    """Samples from a policy network, and improves it with the help of a critic."""

    max_grad_norm: Real = 10.0  # A tighter clip would cut the gradient of a rare disaster.
    entropy_weight: Real = setting(0.01, scheduled(not_negative), "the bonus for a varied policy")
    value_weight: Real = setting(0.5, scheduled(not_negative), "what the critic's loss counts for")
    initial_std: Real = setting(
        0.6, positive, "the first spread of continuous actions, in half-widths of their range"
    )

    @abc.abstractmethod
    def improve(
        self, state: GradientState, rollout: Rollout, noise: Any, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        """Change the weights, the optimiser and `own`, and give the metrics."""

    def return_decay(self) -> Array:
        """λ."""
        return 1.0

    def critic_outputs(self, task: Task) -> int:
        return 1

    def draw_to_learn(self, task: Task, key: Array) -> Any:
        return ()

    def start(self, task: Task, key: Array) -> GradientState:
        observations, actions, keys = task.observations, task.actions, jax.random.split(key)
        scores, values = actions.count + actions.reals, self.critic_outputs(task)
        shared = bool(observations.image_shapes)  # Convolutions cost too much to have twice.
        actor = self.architecture(observations, scores + shared * values)
        critic = None if shared else self.architecture(observations, values)
        weights = {
            "actor": first_weights(actor, keys[0]),
            "critic": first_weights(critic, keys[1]) if critic else {},
            "log_std": jnp.full((1, actions.reals), jnp.log(self.initial_std), jnp.float32),
        }
        moments, returns = self.first_moments(task), Moments.empty(1)
        scales = self.scaling(moments), *self._value_scale(returns)
        model = ActorCritic(observations, actions, actor, critic, weights, *scales)
        return GradientState(
            model, self.descent().start(weights), moments, returns, jnp.float32(0), ()
        )

    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        keys, shape = jax.random.split(key), (self.block_length(task.num_envs), task.num_envs)
        return action_noise(keys[0], shape, task.actions), self.draw_to_learn(task, keys[1])

    def actor(self, state: GradientState) -> ActorCritic:
        return state.model

    def policy(self, task: Task, actor: ActorCritic) -> StochasticPolicy:
        return StochasticPolicy(task, actor)

    def adopt(self, task: Task, state: GradientState, policy: Any) -> GradientState:
        old = policy.model
        weights = adopted(state.model.weights, old.weights, (state.model.actor, old.actor))
        moments = self.moments_behind(task, old.scaling, 0.0)
        returns = Moments(jnp.float32(ADOPTED_ROWS), old.value_mean[None], old.value_unit[None])
        mean, unit = self._value_scale(returns)
        scales = {"scaling": self.scaling(moments), "value_mean": mean, "value_unit": unit}
        model = dataclasses.replace(state.model, weights=weights, **scales)
        return state._replace(model=model, moments=moments, returns=returns)

    def learn(
        self, task: Task, state: GradientState, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        rollout = self._rollout(state.model, block)
        returns, extreme = _returns_after(state, rollout)
        model = _in_new_units(state.model, *self._value_scale(returns))
        state, metrics = self.improve(
            state._replace(model=model, returns=returns, extreme=extreme), rollout, noise, due
        )
        # Only now, so that learning sees the very policy that acted.
        moments = self.moments_after(state.moments, block)
        model = dataclasses.replace(state.model, scaling=self.scaling(moments))
        return state._replace(model=model, moments=moments), metrics

    def batch(self, model: ActorCritic, rollout: Rollout) -> Batch:
        """A whole rollout, with advantages in the critic's units."""
        block, per_unit = rollout.block, inverse(model.value_unit)
        return Batch(
            rollout.features,
            block.mask,
            block.action,
            rollout.policy.log_probability(block.action),
            (rollout.returns - rollout.values) * per_unit,
            (rollout.returns - model.value_mean) * per_unit,
            block.valid,
        )

    def loss(
        self, model: ActorCritic, batch: Batch, objective: Callable[[Array], Array]
    ) -> tuple[Array, dict[str, Array]]:
        """-objective(log π - log π_old) + c_v (G - V)² - bonus, and its parts for the metrics."""
        policy, outputs = model(batch.features, batch.mask)
        log_ratio = policy.log_probability(batch.action) - batch.log_probability
        entropy, value_loss = policy.entropy(), (outputs[..., 0] - batch.goal) ** 2
        each = self.value_weight * value_loss - objective(log_ratio) - self.bonus(policy)
        measures = {
            "loss": each,
            "value_loss": value_loss,
            "entropy": entropy,
            "log_ratio": log_ratio,
        }
        return (each * batch.valid).mean(), measures

    def bonus(self, policy: Distribution) -> Array:
        """c_H H, less a penalty for means and spreads that outgrow the actions' bounds.

        Clipped actions are all worth the same, so nothing else would bring them back.
        """
        beyond = jnp.maximum(abs(policy.mean) - 1, 0) ** 2 * _BEYOND_WEIGHT
        too_wide = 2 * self.entropy_weight * jnp.maximum(policy.log_std - _WIDEST_LOG_STD, 0)
        penalty = (policy.actions.bounded * (beyond + too_wide)).sum(axis=-1)
        return self.entropy_weight * policy.entropy() - penalty - saturation(policy)

    def descend(
        self, state: GradientState, loss: Callable[[ActorCritic], tuple[Array, Any]]
    ) -> tuple[GradientState, Any]:
        """One step down a loss of the model. Also gives the second thing that `loss` returned."""
        weights, optimizer, aside = self.descent().step(
            lambda weights: loss(using(state.model, weights)), state.model.weights, state.optimizer
        )
        return state._replace(model=using(state.model, weights), optimizer=optimizer), aside

    def _rollout(self, model: ActorCritic, block: Block) -> Rollout:
        features = model.features(block.observation)
        policy, outputs = in_pieces(model, features, block.mask)
        values = model.in_rewards(state_value(policy, outputs))
        next_values = in_pieces(model.state_values, block.next_observation, block.next_mask)
        advantages = rules.generalized_advantages(
            block.reward,
            values,
            next_values,
            block.terminated,
            block.ended,
            self.discount,
            self.return_decay(),
        )
        return Rollout(block, features, policy, values, next_values, values + advantages)

    def _value_scale(self, returns: Moments) -> tuple[Array, Array]:
        if not self.normalize_rewards:
            return jnp.float32(0), jnp.float32(1)
        return returns.mean[0], returns.spread[0]


def _returns_after(state: GradientState, rollout: Rollout) -> tuple[Moments, Array]:
    """The moments of recent returns with a rollout's, and the most extreme return so far.

    A return that lies k spreads out can come at most once in k². A unit that forgot it any sooner
    would shrink until the next one, and so scale each away while it magnified the steps between.
    """
    steps_apart = (state.extreme * inverse(state.returns.spread[0])) ** 2
    remembered = jnp.maximum(_RETURNS_REMEMBERED, _EXTREMES_REMEMBERED * steps_apart)
    returns = state.returns.including(rollout.returns, rollout.block.valid, remembered)
    deviations = jnp.where(rollout.block.valid, abs(rollout.returns - returns.mean[0]), 0)
    return returns, jnp.maximum(state.extreme, deviations.max())


def _in_new_units(model: ActorCritic, mean: Array, unit: Array) -> ActorCritic:
    """The model in other units. If they are larger, its critic's last layer keeps the values.

    Otherwise a larger unit would raise the values, which raise the returns that set the unit (van
    Hasselt et al., 2016). Doing so for a smaller one would magnify the noise of the lower layers.
    """
    role = "actor" if model.critic is None else "critic"
    network, weights = model.critic or model.actor, model.weights
    if isinstance(network, Layers):  # The last layer of a user's network is not known.
        scores = model.actions.count + model.actions.reals if model.critic is None else 0
        is_kept = (
            (np.arange(network.outputs) >= scores)
            & (model.value_unit > 0)
            & (model.value_unit < unit)
        )
        gain = jnp.where(is_kept, model.value_unit * inverse(unit), 1)
        shift = jnp.where(is_kept, (model.value_mean - mean) * inverse(unit), 0)
        head = {
            "head.weight": weights[role]["head.weight"] * gain[:, None],
            "head.bias": weights[role]["head.bias"] * gain + shift,
        }
        weights = weights | {role: weights[role] | head}
    return dataclasses.replace(model, weights=weights, value_mean=mean, value_unit=unit)


def saturation(policy: Distribution) -> Array:
    """A penalty for allowed options that have become all but impossible.

    A softmax that has reached certainty has no gradient, so later news could not bring them back.
    """
    floor = math.log(_LEAST_SHARE / max(policy.actions.sizes, default=1))
    below = jnp.where(policy.allowed, jnp.maximum(floor - policy.log_chances, 0), 0)
    return _SATURATION_WEIGHT * below.sum(axis=(-2, -1))


def centred(batch: Batch) -> Batch:
    """The batch with its mean advantage taken away, which is a baseline like any other.

    A critic that lags would otherwise make every action that was tried look good, or bad.
    """
    if batch.advantage.size == 1:
        return batch
    mean = (batch.advantage * batch.valid).sum() / jnp.maximum(batch.valid.sum(), 1)
    return batch._replace(advantage=batch.advantage - mean)


def using(model: ActorCritic, weights: Weights) -> ActorCritic:
    return dataclasses.replace(model, weights=weights)


def reported(measures: dict[str, Array], updates: int | Array) -> dict[str, Array]:
    means = {name: each.mean() for name, each in measures.items() if name != "log_ratio"}
    return {"updates": jnp.int32(updates)} | means
