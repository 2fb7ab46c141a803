"""Advantage actor-critic, in the synchronous form of Mnih et al. (2016)."""

from typing import Any, ClassVar

from tdlearn.agents.policy_gradient import GradientState, PolicyGradient, Rollout, centred, reported
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, scheduled
from tdlearn.schedules import Linear


class A2C(PolicyGradient):
    """One step up A · ∇log π for each short rollout."""

    default_steps: ClassVar[int] = 500_000
    default_rollout_steps: ClassVar[int] = 256

    learning_rate: Real = Linear(5e-3, 0.0)
    trace_decay: Real = setting(1.0, scheduled(fraction), "λ of the advantages")

    def return_decay(self) -> Array:
        return self.trace_decay

    def improve(
        self, state: GradientState, rollout: Rollout, noise: Any, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        batch = centred(self.batch(state.model, rollout))
        state, measures = self.descend(
            state, lambda model: self.loss(model, batch, lambda log: batch.advantage * log)
        )
        return state, reported(measures, updates=1)
