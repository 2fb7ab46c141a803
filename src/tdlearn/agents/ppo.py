"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any, ClassVar

import jax.numpy as jnp

from tdlearn import rules
from tdlearn.agents.policy_gradient import (
    Batch,
    GradientState,
    PolicyGradient,
    Rollout,
    centred,
    reported,
)
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag, fraction, positive, scheduled, whole
from tdlearn.epochs import run_epochs, shuffled
from tdlearn.networks.statistics import Moments
from tdlearn.schedules import Linear
from tdlearn.spaces.task import Task

_LARGEST_LOG_RATIO = 20.0


class PPO(PolicyGradient):
    """Several passes over each rollout, with no gain from moving far from its policy."""

    default_steps: ClassVar[int] = 300_000
    default_rollout_steps: ClassVar[int] = 2048

    learning_rate: Real = Linear(1e-3, 0.0)
    entropy_weight: Real = 0.001
    optimizer_epsilon: Real = 1e-5
    trace_decay: Real = setting(0.95, scheduled(fraction), "λ of the advantages")
    epochs: int = setting(8, whole(1, 1000), "passes over each rollout")
    batch_size: int = setting(128, whole(1), "transitions in an update")
    clip_range: Real = setting(
        0.2, scheduled(positive), "how far π / π_old may usefully move from 1"
    )
    normalize_advantages: bool = setting(
        False, flag, "to variance 1 in each rollout, which hides rare disasters"
    )

    def passes(self) -> int:
        return self.epochs

    def return_decay(self) -> Array:
        return self.trace_decay

    def draw_to_learn(self, task: Task, key: Array) -> Array:
        steps = self.block_length(task.num_envs) * task.num_envs
        return shuffled(key, steps, self.batch_size, self.epochs)

    def improve(
        self, state: GradientState, rollout: Rollout, noise: Array, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        data = centred(self.batch(state.model, rollout))
        if self.normalize_advantages:
            gain = Moments.empty(1).including(data.advantage, data.valid).scaling().gain
            data = data._replace(advantage=data.advantage * gain)

        def update(state: GradientState, batch: Batch) -> tuple[GradientState, Any]:
            def objective(log_ratio: Array) -> Array:
                return rules.clipped_surrogate(_ratio(log_ratio), batch.advantage, self.clip_range)

            state, measures = self.descend(state, lambda model: self.loss(model, batch, objective))
            log_ratio = measures.pop("log_ratio")
            measures["divergence"] = _ratio(log_ratio) - 1 - log_ratio
            measures["clipped"] = 1.0 * (abs(_ratio(log_ratio) - 1) > self.clip_range)
            return state, measures

        state, measures = run_epochs(update, state, data, noise)
        return state, reported(measures, updates=len(noise))


def _ratio(log_ratio: Array) -> Array:
    return jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO))
