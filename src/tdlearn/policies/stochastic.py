"""A policy network beside a value network, as the policy-gradient agents learn them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tdlearn.arrays import Array, clip, namespace
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.distributions import Distribution, host_noise
from tdlearn.policies.layers import Network, Weights
from tdlearn.policies.stored import Stored, flattened
from tdlearn.spaces.actions import Actions, allowed_only
from tdlearn.spaces.observations import Observation, Observations, Scaling
from tdlearn.spaces.task import Task

_LOG_STD_RANGE = np.float32(-10), np.float32(10)


@dataclass(frozen=True)
class ActorCritic:
    """The critic has one output, V(s), or one for each action, Q(s, ·)."""

    observations: Observations
    actions: Actions
    actor: Network
    critic: Network | None
    """None where the two share one network, whose last outputs are then the critic's."""
    weights: Weights
    """"actor", "critic" and "log_std"."""
    scaling: Scaling | None
    value_mean: Array
    value_unit: Array
    """A value is `value_mean + value_unit * output`."""

    def features(self, observation: Observation) -> Observation:
        return self.observations.features(observation, self.scaling)

    def act(self, observation: Observation, mask: Array | None, noise: Array | None) -> Array:
        """A draw, for noise as `Distribution.sample` takes it. With none, the likeliest action."""
        actions = self.actions
        scores = self.actor(self.weights["actor"], self.features(observation))
        if self.critic is None:
            scores = scores[..., : actions.count + actions.reals]
        if noise is None:
            return actions.choose(scores, mask)
        if actions.reals:
            xp = namespace(noise)
            ones = np.ones((1, actions.count), np.float32)
            noise = noise * xp.concatenate([ones, xp.exp(self._log_std())], axis=-1)
        return actions.choose(scores + noise, mask)

    def __call__(self, features: Observation, mask: Array | None) -> tuple[Distribution, Array]:
        """The policy, and the critic's outputs."""
        scores = self.actor(self.weights["actor"], features)
        size = self.actions.count + self.actions.reals
        if self.critic is None:
            scores, outputs = scores[..., :size], scores[..., size:]
        else:
            outputs = self.critic(self.weights["critic"], features)
        return Distribution.of(self.actions, scores, self._log_std(), mask), outputs

    def state_values(self, observation: Observation, mask: Array | None) -> Array:
        """V(s) in the environment's reward units."""
        policy, outputs = self(self.features(observation), mask)
        return self.in_rewards(state_value(policy, outputs))

    def in_rewards(self, outputs: Array) -> Array:
        return self.value_mean + self.value_unit * outputs

    def _log_std(self) -> Array:
        return clip(self.weights["log_std"], *_LOG_STD_RANGE)


def state_value(policy: Distribution, outputs: Array) -> Array:
    """V, which is Σ π Q for a critic of action values."""
    if outputs.shape[-1] == 1:
        return outputs[..., 0]
    return (policy.chances[..., 0, :] * outputs).sum(axis=-1)


def implied_advantages(policy: Distribution, temperature: Array) -> Array:
    """Q - V, as an entropy-regularised policy implies it for each option: α (log π + H)."""
    entropies = -(policy.chances * policy.log_chances).sum(axis=-1, keepdims=True)
    return temperature * (policy.log_chances + entropies)


class StochasticPolicy(Policy):
    """Greedy, it takes the likeliest action. Sampled, it is the policy that was learned."""

    kind = "actor-critic"
    stochastic = True

    def __init__(self, task: Task, model: ActorCritic, temperature: float | None = None) -> None:
        super().__init__(task)
        self.model, self.temperature = model, temperature

    def value(self, observation: Any, mask: Any = None) -> float:
        """The critic's estimate of the discounted return that the sampling policy will earn."""
        return float(self.model.state_values(*self._read_one(observation, mask))[0])

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each action's value in reward units, from ACER's critic or read off PGQL's policy."""
        model, (packed, masks) = self.model, self._read_one(observation, mask)
        policy, outputs = model(model.features(packed), masks)
        if self.temperature is not None:
            outputs = outputs + model.actions.ungrouped(
                implied_advantages(policy, self.temperature)
            )
        elif outputs.shape[-1] != model.actions.count or not model.actions.is_discrete:
            raise SettingError(
                "This policy's critic values states, not actions. Use policy.value(observation)."
            )
        return allowed_only(np.asarray(model.in_rewards(outputs)), masks)[0]

    def greedy(self, observation: Observation, mask: Array | None) -> Array:
        return self.model.act(observation, mask, None)

    def sampled(self, observation: Any, mask: Array | None, rng: np.random.Generator) -> Array:
        noise = host_noise(self.task.actions, len(observation.vector), rng)
        return self.with_noise(observation, mask, noise)

    def with_noise(self, observation: Any, mask: Array | None, noise: Array) -> Array:
        return self.model.act(observation, mask, noise)

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        chances = np.asarray(self.model(self.model.features(observation), mask)[0].chances, float)
        return self.task.actions.ungrouped(chances / chances.sum(axis=-1, keepdims=True))

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        model = self.model
        scores = model.actions.count + model.actions.reals
        settings = {
            "actor": model.actor.describe(),
            "critic": model.critic and model.critic.describe(),
            "critic_outputs": model.critic.outputs
            if model.critic
            else model.actor.outputs - scores,
            "temperature": self.temperature,
        }
        scales = {"value_mean": model.value_mean, "value_unit": model.value_unit}
        return settings, flattened(**model.weights, observation=model.scaling, **scales)

    @classmethod
    def from_contents(cls, task: Task, stored: Stored) -> Self:
        actions, values = task.actions, stored.header["critic_outputs"]
        shared = stored.header["critic"] is None
        actor, actor_weights = stored.network(
            "actor", actions.count + actions.reals + shared * values
        )
        critic, critic_weights = (None, {}) if shared else stored.network("critic", values)
        log_std = stored.tensors["log_std"].reshape(1, actions.reals)
        weights = {"actor": actor_weights, "critic": critic_weights, "log_std": log_std}
        scales = stored.scaling(), stored.number("value_mean"), stored.number("value_unit")
        model = ActorCritic(task.observations, actions, actor, critic, weights, *scales)
        return cls(task, model, stored.header["temperature"])
