"""Acting by planning through a learned model. Unlike other policies, this one needs JAX."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.dynamics import Dynamics, Outcome
from tdlearn.policies.stored import Stored, flattened
from tdlearn.spaces import nesting
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Task

_FIRST_SPREAD = 0.8
_FIRST_SMOOTHNESS = 0.85  # One step's noise is so correlated with the next's, and later less.
_INERTIA = 0.1


@dataclass(frozen=True)
class Search:
    """The cross-entropy method, over sequences of numbers from -1 to 1."""

    horizon: int
    candidates: int
    elites: int
    iterations: int
    particles: int
    """Simulations of each candidate through each member of the ensemble."""

    def best(self, returns: Callable[[Array], Array], size: int, key: Array) -> Array:
        """A good plan (horizon, size). `returns` scores plans (horizon, candidate, size)."""
        lags = abs(np.subtract.outer(*[np.arange(self.horizon)] * 2))
        correlations = (_FIRST_SMOOTHNESS * 0.5 ** np.arange(self.iterations))[
            :, None, None
        ] ** lags
        smoothing = np.linalg.cholesky(correlations).astype(np.float32)
        noise = jax.random.normal(key, (self.iterations, self.horizon, self.candidates, size))
        noise = jnp.einsum("ist,itcn->iscn", smoothing, noise).at[:, :, 0].set(0)

        def refine(guess: tuple[Array, Array], noise: Array) -> tuple[Any, Array]:
            mean, variance = guess
            plans = jnp.clip(mean + jnp.sqrt(variance) * noise, -1, 1)
            scores = returns(plans)
            elite = plans[
                :, jax.lax.top_k(jnp.where(jnp.isfinite(scores), scores, -jnp.inf), self.elites)[1]
            ]
            fitted = elite.mean(axis=1, keepdims=True), elite.var(axis=1, keepdims=True)
            return jax.tree.map(
                lambda old, new: new + _INERTIA * (old - new), guess, fitted
            ), elite[:, 0]

        zeros = jnp.zeros((self.horizon, 1, size), jnp.float32)
        return jax.lax.scan(refine, (zeros, zeros + _FIRST_SPREAD**2), noise)[1][-1]

    def action(
        self, model: Dynamics, discount: Array, vector: Array, mask: Any, key: Array
    ) -> Array:
        """The first action of the best plan from one observation.

        A plan holds a score for each option, so that it can be followed under any mask.
        """
        actions = model.task.actions
        observations = model.task.observations
        keys = jax.random.split(key, 3)
        # All candidates meet the same luck, which makes their ranking far less noisy.
        draws, numbers = model.members * self.particles, observations.number_count
        half = jax.random.normal(keys[0], (self.horizon, -(-draws // 2), numbers))
        normal = jnp.concatenate([half, -half], axis=1)[:, :draws]
        gumbel = jax.random.gumbel(
            keys[1], (self.horizon, draws, observations.feature_count - numbers)
        )
        luck = [
            x.reshape(self.horizon, model.members, self.particles, 1, x.shape[2])
            for x in (normal, gumbel)
        ]
        shape = model.members, self.particles, self.candidates

        def everywhere(x: Any) -> Any:
            return None if x is None else jnp.broadcast_to(x, (*shape, x.shape[-1]))

        def simulate(now: tuple[Any, ...], given: tuple[Array, ...]) -> tuple[Any, None]:
            vector, mask, weight, total = now
            action = actions.choose(everywhere(given[0]), mask)
            vector, reward, ending, next_mask = model.step(vector, action, *given[1:])
            return (
                vector,
                next_mask,
                weight * discount * (1 - ending),
                total + weight * reward,
            ), None

        def returns(plans: Array) -> Array:
            first_mask = everywhere(mask) if model.task.masked else None
            start = everywhere(vector), first_mask, jnp.ones(shape), jnp.zeros(shape)
            return jax.lax.scan(simulate, start, (plans, *luck))[0][-1].mean(axis=(0, 1))

        return actions.choose(self.best(returns, actions.count + actions.reals, keys[2])[0], mask)


_planned = jax.jit(Search.action, static_argnums=0)


class Prediction(NamedTuple):
    """What the model expects of a step. A spread is a standard deviation."""

    observation: Any
    """Mean numbers, and the likeliest value of each discrete part."""
    observation_spread: Any
    """For a discrete part, the chance of any other value."""
    reward: float
    reward_spread: float
    termination: float
    """The chance that the episode terminates."""
    disagreement: float
    """The spread of the members' means, over that of the changes. It grows where data is thin."""


class PlanningPolicy(Policy):
    """Plans afresh for each observation. Greedy, it always uses the same random numbers."""

    kind = "planner"

    def __init__(self, task: Task, model: Dynamics, search: Search, discount: float) -> None:
        super().__init__(task)
        self.model, self.search, self.discount = model, search, discount

    def predict(self, observation: Any, action: Any) -> Prediction:
        """The model's forecast for one step, in the environment's own units."""
        model, observations = self.model, self.task.observations
        vector = self.encode(observations.stack([self.as_observation(observation)]))[0].vector
        action = self.as_action(action, observation)
        given = (
            jnp.stack([x] * model.members) for x in (vector, self.task.actions.from_env([action]))
        )
        outcome = Outcome(*(np.asarray(part)[:, 0] for part in model(*given)))
        mean = model.changes(outcome.mean.mean(axis=0))
        spread = model.change_unit * np.sqrt(
            outcome.mean.var(0) + np.exp(outcome.log_variance).mean(0)
        )
        numbers = vector[0, : observations.number_count] + mean[:-1]
        expected, doubt = [numbers if self.origin is None else numbers + self.origin], [spread[:-1]]
        if labels := model.labels:
            chances = jax.nn.softmax(labels.grouped(outcome.label_logits, -np.inf)).mean(axis=0)
            expected.append(chances.argmax(axis=-1))
            doubt.append(1 - chances.max(axis=-1))
        reached = self._nested(np.concatenate(expected), as_labels=True)
        return Prediction(
            self.labels.states[reached] if self.labels and self._is_label(observation) else reached,
            self._nested(np.concatenate(doubt), as_labels=False),
            float(mean[-1]),
            float(spread[-1]),
            float(jax.nn.sigmoid(outcome.termination_logit).mean()),
            float(np.sqrt(outcome.mean.var(axis=0).mean())),
        )

    def greedy(self, observation: Observation, mask: Array | None) -> np.ndarray:
        return self._plan(observation, mask, [0] * len(observation.vector))

    def sampled(self, observation: Any, mask: Array | None, rng: np.random.Generator) -> Array:
        return self._plan(observation, mask, rng.integers(2**31, size=len(observation.vector)))

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        raise SettingError(
            "A planner has no probabilities. Use act, or score it with sample=False."
        )

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        model = self.model
        settings = {
            "network": model.network.describe(),
            "search": dataclasses.asdict(self.search),
            "members": model.members,
            "discount": self.discount,
        }
        members = {
            str(i): jax.tree.map(lambda x, i=i: x[i], model.weights) for i in range(model.members)
        }
        scales = {"change_mean": model.change_mean, "change_unit": model.change_unit}
        return settings, flattened(members=members, observation=model.scaling, **scales)

    @classmethod
    def from_contents(cls, task: Task, stored: Stored) -> Self:
        sizes = sum(Dynamics.output_sizes(task)), task.actions.count + task.actions.reals
        members = [
            stored.network("network", *sizes, f"members.{i}")
            for i in range(stored.header["members"])
        ]
        weights = jax.tree.map(lambda *each: np.stack(each), *(weights for _, weights in members))
        changes = task.observations.number_count + 1
        scales = (stored.tensors[name].reshape(changes) for name in ("change_mean", "change_unit"))
        model = Dynamics(task, members[0][0], weights, stored.scaling(), *scales)
        return cls(task, model, Search(**stored.header["search"]), float(stored.header["discount"]))

    def _plan(self, observation: Observation, mask: Array | None, seeds: Any) -> np.ndarray:
        # One at a time, so that one compiled program serves any batch.
        model = jax.device_put(self.model)
        masks = [None] * len(seeds) if mask is None else mask
        actions = [
            _planned(
                self.search, model, np.float32(self.discount), vector, one, jax.random.key(seed)
            )
            for vector, one, seed in zip(observation.vector, masks, seeds, strict=True)
        ]
        return np.array(actions)

    def _nested(self, vector: np.ndarray, as_labels: bool) -> Any:
        parts = {}
        for leaf in self.task.observations.vector_leaves:
            part, vector = np.split(vector, [int(np.prod(leaf.space.shape))])
            part = part.reshape(leaf.space.shape)
            if as_labels and hasattr(leaf.space, "start"):
                part = part.astype(leaf.space.dtype) + leaf.space.start
            parts[leaf.path] = part[()]
        return nesting.build(self.observation_space, lambda leaf: parts[leaf.path])
