"""An actor whose reals pass through tanh, beside critics of actions: DDPG, TD3 and SAC."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tdlearn.arrays import Array, clip, namespace
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.distributions import Distribution, host_noise
from tdlearn.policies.layers import Network, Weights, beside
from tdlearn.policies.stored import Stored, flattened
from tdlearn.spaces.actions import Actions, allowed_only
from tdlearn.spaces.observations import Observation, Observations, Scaling
from tdlearn.spaces.task import Task

_LEAST_LOG_STD, _MOST_LOG_STD = -6.0, 2.0


@dataclass(frozen=True)
class SquashedActor:
    """The actor gives a logit for each option, a mean for each real, and perhaps its spread.

    A critic takes the reals as inputs. It has an output for each option, or one if there are
    none; with several branches, an action's value is the mean of its options'. As many outputs
    again may follow, with the logarithm of each one's spread.
    """

    observations: Observations
    actions: Actions
    actor: Network
    critic: Network
    weights: Weights
    """"actor", and "critics" by number."""
    scaling: Scaling | None
    reward_unit: Array

    @property
    def is_stochastic(self) -> bool:
        return self.actor.outputs == self.actions.count + 2 * self.actions.reals

    @property
    def has_spreads(self) -> bool:
        return self.critic.outputs > (self.actions.count or 1)

    def features(self, observation: Observation) -> Observation:
        return self.observations.features(observation, self.scaling)

    def act(self, observation: Observation, mask: Array | None, noise: Array | None) -> Array:
        """A stochastic actor adds its noise before tanh, and a deterministic one after."""
        scores, count = self.scores(self.features(observation)), self.actions.count
        xp, end = namespace(scores), count + self.actions.reals
        logits, reals = scores[..., :count], scores[..., count:end]
        if noise is None:
            reals = xp.tanh(reals)
        elif self.is_stochastic:
            logits = logits + noise[..., :count]
            reals = xp.tanh(reals + xp.exp(_log_std(scores[..., end:])) * noise[..., count:])
        else:
            reals = clip(xp.tanh(reals) + noise, -1, 1)
        return self.actions.choose(xp.concatenate([logits, reals], axis=-1), mask)

    def scores(self, features: Observation) -> Array:
        return self.actor(self.weights["actor"], features)

    def unsquashed(self, features: Observation, mask: Array | None) -> Distribution:
        """A stochastic actor's distribution, before tanh."""
        scores, end = self.scores(features), self.actions.count + self.actions.reals
        return Distribution.of(self.actions, scores[..., :end], _log_std(scores[..., end:]), mask)

    def each_critic(self, features: Observation, reals: Array) -> list[Array]:
        """Values in `reward_unit`, (..., branches, options), where no branch counts as one."""
        return [parts[0] for parts in self.values_and_spreads(features, reals)]

    def values_and_spreads(self, features: Observation, reals: Array) -> list[list[Array]]:
        """For each critic, its values and then any log spreads, shaped alike."""
        inputs = beside(features, reals) if self.actions.reals else features
        outputs = [self.critic(weights, inputs) for weights in self.weights["critics"].values()]
        width = self.actions.count or 1
        starts = range(0, self.critic.outputs, width)
        return [[self._grouped(x[..., at : at + width]) for at in starts] for x in outputs]

    def _grouped(self, outputs: Array) -> Array:
        return self.actions.grouped(outputs, 0) if self.actions.branches else outputs[..., None]


def _log_std(raw: Array) -> Array:
    """Within bounds, and smoothly so: a clipped spread would get no gradient to come back by."""
    middle = (_MOST_LOG_STD + _LEAST_LOG_STD) / 2
    half = (_MOST_LOG_STD - _LEAST_LOG_STD) / 2
    return middle + half * namespace(raw).tanh(raw / half + math.atanh(-middle / half))


class SquashedPolicy(Policy):
    """Sampled, it follows SAC's own distribution, or adds DDPG's and TD3's exploring noise."""

    kind = "squashed-actor"

    def __init__(self, task: Task, model: SquashedActor, noise_scale: float = 1.0) -> None:
        super().__init__(task)
        self.model, self.noise_scale = model, noise_scale
        self.stochastic = model.is_stochastic

    def value(self, observation: Any, action: Any = None, mask: Any = None) -> float:
        """The critics' mean value of an action, or of the greedy one, in reward units."""
        actions, (packed, masks) = self.task.actions, self._read_one(observation, mask)
        if action is None:
            taken = self.greedy(packed, masks)
        else:
            taken = actions.from_env([self.as_action(action, observation)])
        options, reals = actions.split(np.asarray(taken))
        values = self._values(packed, reals)[0]
        return float(values[range(len(values)), options[0] if actions.branches else 0].mean())

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each option's value in reward units, with the entropy term of the steps after it."""
        if self.task.actions.reals:
            raise SettingError(
                "Continuous actions cannot be listed. Use policy.value(observation, action)."
            )
        packed, masks = self._read_one(observation, mask)
        return allowed_only(self.task.actions.ungrouped(self._values(packed, None)), masks)[0]

    def greedy(self, observation: Observation, mask: Array | None) -> Array:
        return self.model.act(observation, mask, None)

    def sampled(self, observation: Any, mask: Array | None, rng: np.random.Generator) -> Array:
        noise = host_noise(self.task.actions, len(observation.vector), rng)
        return self.with_noise(observation, mask, noise)

    def with_noise(self, observation: Any, mask: Array | None, noise: Array) -> Array:
        return self.model.act(observation, mask, np.float32(self.noise_scale) * noise)

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        policy = self.model.unsquashed(self.model.features(observation), mask)
        chances = np.asarray(policy.chances, float)
        return self.task.actions.ungrouped(chances / chances.sum(axis=-1, keepdims=True))

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        model = self.model
        settings = {
            "actor": model.actor.describe(),
            "critic": model.critic.describe(),
            "critics": len(model.weights["critics"]),
            "spreads": model.has_spreads,
            "stochastic": model.is_stochastic,
            "noise_scale": self.noise_scale,
        }
        return settings, flattened(
            **model.weights, observation=model.scaling, reward_unit=model.reward_unit
        )

    @classmethod
    def from_contents(cls, task: Task, stored: Stored) -> Self:
        actions, header = task.actions, stored.header
        scores = actions.count + actions.reals * (1 + bool(header["stochastic"]))
        actor, actor_weights = stored.network("actor", scores)
        critics, outputs = {}, (actions.count or 1) * (1 + bool(header["spreads"]))
        for number in map(str, range(max(1, header["critics"]))):
            critic, critics[number] = stored.network(
                "critic", outputs, actions.reals, f"critics.{number}"
            )
        weights = {"actor": actor_weights, "critics": critics}
        scales = stored.scaling(), stored.number("reward_unit")
        model = SquashedActor(task.observations, actions, actor, critic, weights, *scales)
        return cls(task, model, float(header["noise_scale"]))

    def _values(self, observation: Observation, reals: Array) -> np.ndarray:
        each = self.model.each_critic(self.model.features(observation), reals)
        return np.mean(each, axis=0) * self.model.reward_unit
