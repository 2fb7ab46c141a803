"""DQN's categorical and quantile heads: what they are moved towards, and their losses."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from tdlearn import rules
from tdlearn.arrays import Array
from tdlearn.networks.statistics import inverse
from tdlearn.policies.q_policy import QFunction
from tdlearn.replay import Sample
from tdlearn.spaces.actions import allowed_only
from tdlearn.spaces.task import Block

_LONGEST_HORIZON = 1000.0


class Extremes(NamedTuple):
    """The lowest and highest rewards so far, which bound every return."""

    going_on: Array
    final: Array

    @classmethod
    def empty(cls) -> Self:
        return cls(jnp.zeros(2, jnp.float32), jnp.zeros(2, jnp.float32))

    @classmethod
    def spanning(cls, support: Array) -> Self:
        return cls.empty()._replace(final=jnp.stack([support[0], support[-1]]))

    def including(self, block: Block) -> "Extremes":
        def widened(pair: Array, counted: Array) -> Array:
            rewards = jnp.append(jnp.where(counted & block.valid, block.reward, 0), pair)
            return jnp.stack([rewards.min(), rewards.max()])

        going_on = widened(self.going_on, ~block.terminated)
        return Extremes(going_on, widened(self.final, block.terminated))

    def returns(self, discount: Array) -> tuple[Array, Array]:
        """A return is a weighted mean of rewards kept up for ever and of one final reward."""
        for_ever = self.going_on / jnp.maximum(1 - discount, 1 / _LONGEST_HORIZON)
        return jnp.minimum(for_ever[0], self.final[0]), jnp.maximum(for_ever[1], self.final[1])

    def as_support(self, q: QFunction, value_range: Any, discount: Array) -> QFunction:
        """`q` with categories over `value_range`, or else all returns. Chances have no unit."""
        assert q.atoms
        low, high = value_range or self.returns(discount)
        support = jnp.linspace(low, high, q.atoms, dtype=jnp.float32)
        return dataclasses.replace(q, support=support, reward_unit=jnp.float32(1))


def goals(online: QFunction, target: QFunction, sample: Sample, double: bool) -> Array:
    """(..., atoms): target quantiles, or target chances on the online network's support."""
    actions, after = online.actions, sample.next_observation
    outputs = target.outputs(target.features(after))
    ranking = online.preferences(after) if double else target.means(outputs)
    best = actions.grouped(allowed_only(ranking, sample.next_mask), -jnp.inf).argmax(axis=-1)
    taken = rules.chosen(actions.grouped(outputs, 0), best[..., None, :])
    discount = sample.discount
    if sample.next_mask is not None:
        discount = jnp.where(actions.can_act(sample.next_mask), discount, 0)

    def returns(future: Array) -> Array:
        raw = sample.reward[..., None] + discount[..., None] * future * target.reward_unit
        return raw * inverse(online.reward_unit)

    if target.support is None or online.support is None:
        return returns(taken.mean(axis=-1))
    chances = jnp.exp(taken).mean(axis=-1)
    return rules.categorical_projection(returns(target.support), chances, online.support)


def losses(q: QFunction, taken: Array, goal: Array, threshold: Array) -> Array:
    """For outputs `taken` (..., atoms, branches), the loss of each branch."""
    if q.support is None:
        return rules.quantile_loss(taken.swapaxes(-1, -2), goal[..., None, :], threshold)
    # Cross-entropy less the goal's own entropy, so that a priority is 0 where nothing is to learn.
    goal = goal[..., None]
    return (goal * (jnp.log(jnp.maximum(goal, 1e-30)) - taken)).sum(axis=-2)
