"""Deep Q-learning (Mnih et al., 2015), and the parts that later papers added to it."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn import rules
from tdlearn.agents import agent_class, return_distributions
from tdlearn.agents.action_values import adopted_q, new_q
from tdlearn.agents.bursts import burst
from tdlearn.agents.exploring import exploring_bonuses, with_weight_noise
from tdlearn.agents.replaying import BootstrappingAgent
from tdlearn.agents.return_distributions import Extremes
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag, fraction, interval, one_of, optional, positive, scheduled, whole
from tdlearn.errors import SettingError
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.layers import Weights
from tdlearn.policies.q_policy import QFunction, QPolicy
from tdlearn.replay import Replay, Sample
from tdlearn.schedules import Linear
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task


class DQNState(NamedTuple):
    online: QFunction
    target: QFunction | None
    optimizer: Any
    replay: Replay
    moments: Moments
    extremes: Extremes | None


class DQN(BootstrappingAgent):
    """Learns action values with a network, from replayed experience."""

    learning_rate: Real = Linear(1e-3, 1e-4)
    hidden: tuple[int, ...] = (128, 128)
    epsilon: Real = setting(
        Linear(1.0, 0.05, fraction=0.2), scheduled(fraction), "the chance of a random action"
    )
    target_every: int | None = setting(
        256, optional(whole(1)), "steps between target copies; none: no target network"
    )
    double: bool = setting(True, flag, "the online network picks the action that the target values")
    dueling: bool = setting(True, flag, "split Q into a state value and advantages")
    separate_streams: bool = setting(False, flag, "the state value has dense layers of its own")
    noisy: bool = setting(False, flag, "explore by learned noise in the weights, in place of ε")
    noise_steps: int = setting(1, whole(1), "an environment's steps in a block that share noise")
    loss: Any = setting(
        "squared", one_of(rules.LOSSES, or_function=True), "squared, huber or f(prediction, target)"
    )
    value_distribution: str | None = setting(
        None, optional(one_of(["categorical", "quantile"])), "categorical, quantile or none"
    )
    atoms: int = setting(51, whole(2, 1000), "categories or quantiles in a value distribution")
    value_range: Any = setting(
        None, optional(interval), "the categories' ends; none: all that the rewards allow"
    )
    quantile_threshold: Real = setting(1.0, positive, "κ, where the quantile loss turns linear")

    @staticmethod
    def nips2013(**settings: Any) -> "DQN":
        """The settings of Mnih et al. (2013). Keywords override them."""
        return agent_class("dqn-2013")(**settings)

    @staticmethod
    def nature2015(**settings: Any) -> "DQN":
        """The settings of Mnih et al. (2015). Keywords override them."""
        return agent_class("dqn-2015")(**settings)

    @staticmethod
    def rainbow(**settings: Any) -> "DQN":
        """The settings of Hessel et al. (2018). Keywords override them."""
        return agent_class("rainbow")(**settings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noisy and self.network is not None:
            raise SettingError("noisy layers are built in, so your own network needs noisy=False.")
        if self.value_distribution and self.is_given("loss"):
            raise SettingError("A value_distribution has its own loss. Leave loss out.")

    def resolved(self, steps: int, discount: float | None = None) -> Self:
        return (
            super().resolved(steps, discount).with_defaults({"epsilon": 0.0} if self.noisy else {})
        )

    def reals_at(self, steps: np.ndarray) -> dict[str, Array]:
        reals = super().reals_at(steps)
        return reals | {"epsilon": np.where(steps < self.warmup, 1.0, reals["epsilon"])}

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        period = self.target_every or 1
        return super().due(before, after) | {"copy_target": after // period > before // period}

    def start(self, task: Task, key: Array) -> DQNState:
        atoms = self.atoms if self.value_distribution else None
        q = new_q(task, self._network(task), key, self.dueling, atoms)
        moments = self.first_moments(task)
        extremes = Extremes.empty() if self.value_distribution == "categorical" else None
        online, optimizer = self._in_units(q, moments, extremes), self.descent().start(q.weights)
        target = None if self.target_every is None else online
        return DQNState(online, target, optimizer, self.first_replay(task), moments, extremes)

    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        """Acting adds this noise to Q(s, ·), and takes the best allowed action."""
        key, replay_key = jax.random.split(key)
        shape = self.block_length(task.num_envs), task.num_envs
        acting = exploring_bonuses(key, shape, task.actions, self.epsilon)
        slots, learning = self.draw_slots(task, replay_key), [None] * 3
        if self.noisy:
            key, size = jax.random.fold_in(key, 2**31), self._network(task).noise_size
            acting, learning = with_weight_noise(key, acting, len(slots), size, self.noise_steps)
        return acting, (slots, learning)

    def actor(self, state: DQNState) -> QFunction:
        return state.online

    def policy(self, task: Task, actor: QFunction) -> QPolicy:
        return QPolicy(task, actor.with_mean_weights() if self.noisy else actor, self.epsilon)

    def targets(self, online: QFunction, target: QFunction, sample: Sample) -> Array:
        """What Q(s, a) is moved towards, in the environment's reward units.

        Branches share one target, the mean of their own (Tavakoli et al., 2018).
        """
        after, grouped = sample.next_observation, online.actions.grouped
        double = self.double and target is not online
        each_branch = rules.q_target(
            sample.reward[..., None],
            sample.discount[..., None],
            grouped(target.values(after), -jnp.inf),
            None if sample.next_mask is None else grouped(sample.next_mask, False),
            grouped(online.preferences(after), -jnp.inf) if double else None,
        )
        return each_branch.mean(axis=-1)

    def losses(self, q: QFunction, features: Observation, action: Array, goal: Array) -> Any:
        """Each sample's loss, and the error that sets its priority."""
        outputs, options = q.actions.grouped(q.outputs(features), 0), q.actions.split(action)[0]
        if self.value_distribution:
            taken = rules.chosen(outputs, options[..., None, :])
            each = return_distributions.losses(q, taken, goal, self.quantile_threshold)
            return each.mean(axis=-1), abs(each).sum(axis=-1)
        taken = rules.chosen(outputs, options)
        goal = jnp.broadcast_to(goal[..., None], taken.shape)
        each = rules.LOSSES.get(self.loss, self.loss)(taken.ravel(), goal.ravel())
        return each.reshape(taken.shape).mean(axis=-1), abs(goal - taken).sum(axis=-1)

    def learn(
        self, task: Task, state: DQNState, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[DQNState, dict[str, Array]]:
        state = self.remember(task, state, block)
        online, target, descent = state.online, state.target, self.descent()

        def goals(weights: Weights, sample: Sample, noises: Any) -> Array:
            current = replace(online, weights=weights, noise=noises[1])
            fixed = replace(target, noise=noises[2]) if target else current
            if self.value_distribution:
                return return_distributions.goals(current, fixed, sample, self.double)
            return self.targets(current, fixed, sample) * inverse(online.reward_unit)

        def prepare(carry: tuple[Weights, Any], sample: Sample, noises: Any) -> Any:
            # A target network stands still, so its goals can be worked out ahead, in bulk.
            ahead = goals(carry[0], sample, noises) if target else sample
            return online.features(sample.observation), sample.action, sample.weight, ahead, noises

        def update(carry: tuple[Weights, Any], batch: Any) -> Any:
            features, action, weight, ahead, noises = batch
            goal = ahead if target else goals(carry[0], ahead, noises)

            def loss(weights: Weights) -> tuple[Array, Any]:
                q = replace(online, weights=weights, noise=noises[0])
                each, error = self.losses(q, features, action, goal)
                return (weight * each).mean(), (weight * each, error)

            weights, optimizer, (each, error) = descent.step(loss, *carry)
            return (weights, optimizer), each, error

        first = online.weights, state.optimizer
        replay, last, metrics = burst(self, state.replay, prepare, update, first, noise, due)
        online, optimizer = replace(online, weights=last[0]), last[1]
        target = target and jax.tree.map(partial(jnp.where, due["copy_target"]), online, target)
        return DQNState(online, target, optimizer, replay, state.moments, state.extremes), metrics

    def remember(self, task: Task, state: DQNState, block: Block) -> DQNState:
        moments = self.moments_after(state.moments, block)
        extremes = state.extremes and state.extremes.including(block)
        online = self._in_units(state.online, moments, extremes)
        replay = state.replay.add(block)
        return state._replace(online=online, replay=replay, moments=moments, extremes=extremes)

    def adopt(self, task: Task, state: DQNState, policy: Any) -> DQNState:
        q, moments = adopted_q(self, task, state.online, policy)
        extremes = state.extremes and Extremes.spanning(policy.q.support)
        online = self._in_units(q, moments, extremes)
        target = state.target and online
        return state._replace(online=online, target=target, moments=moments, extremes=extremes)

    def _network(self, task: Task) -> Any:
        atoms = self.atoms if self.value_distribution else 1
        outputs = (task.actions.count + self.dueling) * atoms
        apart = atoms * (self.dueling and self.separate_streams)
        return self.architecture(task.observations, outputs, value_outputs=apart, noisy=self.noisy)

    def _in_units(self, q: QFunction, moments: Moments, extremes: Extremes | None) -> QFunction:
        q = self.rescaled(q, moments)
        return extremes.as_support(q, self.value_range, self.discount) if extremes else q
