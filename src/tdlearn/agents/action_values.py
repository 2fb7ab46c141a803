"""The first `QFunction` of DQN or PQN: a new one, or a policy's."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from tdlearn.agents.neural import NeuralAgent, adopted
from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.statistics import Moments
from tdlearn.policies.layers import Network
from tdlearn.policies.q_policy import QFunction
from tdlearn.spaces.task import Task


def new_q(
    task: Task, network: Network, key: Array, dueling: bool = False, atoms: int | None = None
) -> QFunction:
    """It has no units until an agent has `rescaled` it."""
    weights, unit = first_weights(network, key), jnp.float32(1)
    return QFunction(task.observations, task.actions, network, dueling, atoms, weights, None, unit)


def adopted_q(
    agent: NeuralAgent, task: Task, ours: QFunction, policy: Any
) -> tuple[QFunction, Moments]:
    """`ours` with a policy's weights, and moments that give that policy's units."""
    theirs = policy.q
    if (theirs.support is None) != (ours.support is None):
        raise SettingError(
            "To start from this policy, give the value_distribution that trained it."
        )
    weights = adopted(ours.weights, theirs.weights, (ours.network, theirs.network))
    moments = agent.moments_behind(task, theirs.scaling, theirs.reward_unit)
    return dataclasses.replace(ours, weights=weights), moments
