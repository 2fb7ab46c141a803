"""Deep Q-learning (Mnih et al., 2015), and the parts that later papers added to it."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn import rules
from tdlearn.agents import agent_class, return_distributions
from tdlearn.agents.neural import adopted, exploring_bonuses
from tdlearn.agents.replaying import BootstrappingAgent
from tdlearn.agents.return_distributions import Extremes
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag, fraction, interval, one_of, optional, positive, scheduled, whole
from tdlearn.errors import SettingError
from tdlearn.networks.architectures import first_weights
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
    noise_steps: int = setting(
        1, whole(1), "steps of an environment, within a block, that share noise"
    )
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
        if self.value_distribution and not self.is_default("loss"):
            raise SettingError("A value_distribution has its own loss. Leave loss out.")

    # When things happen

    def resolved(self, steps: int, discount: float | None = None) -> Self:
        by_noise = {"epsilon": 0.0} if self.noisy and self.is_default("epsilon") else {}
        return super().resolved(steps, discount).with_values(by_noise)

    def reals_at(self, steps: np.ndarray) -> dict[str, Array]:
        reals = super().reals_at(steps)
        return reals | {"epsilon": np.where(steps < self.warmup, 1.0, reals["epsilon"])}

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        period = self.target_every or 1
        return super().due(before, after) | {"copy_target": after // period > before // period}

    # Acting

    def start(self, task: Task, key: Array) -> DQNState:
        network, moments = self._network(task), self.first_moments(task)
        weights = first_weights(network, key)
        atoms = self.atoms if self.value_distribution else None
        extremes = Extremes.empty() if self.value_distribution == "categorical" else None
        q = QFunction(
            task.observations, task.actions, network, self.dueling, atoms, weights, None, 1
        )
        online = self._rescaled(q, moments, extremes)
        target = None if self.target_every is None else online
        optimizer = self.descent().start(weights)
        return DQNState(online, target, optimizer, self.first_replay(task), moments, extremes)

    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        acting_key, replay_key = jax.random.split(key)
        shape = self.block_length(task.num_envs), task.num_envs
        bonuses = exploring_bonuses(acting_key, shape, task.actions, self.epsilon)
        slots = self.draw_slots(task, replay_key)
        if not self.noisy:
            return bonuses, (slots, None)
        keys, size = jax.random.split(acting_key), self._network(task).noise_size
        held = np.arange(shape[0]) // self.noise_steps
        normal = jax.random.normal(keys[0], (held[-1] + 1, task.num_envs, size))
        acting = jnp.concatenate([bonuses, normal[held]], axis=-1)
        # An update has noise of its own for the prediction, the selection and the target.
        return acting, (slots, list(jax.random.normal(keys[1], (3, len(slots), 1, size))))

    def actor(self, state: DQNState) -> QFunction:
        return state.online

    def act(
        self, actor: QFunction, observation: Observation, mask: Array, noise: Array, carry: Any
    ) -> tuple[Array, Any]:
        if self.noisy:
            count = actor.actions.count
            actor, noise = dataclasses.replace(actor, noise=noise[..., count:]), noise[..., :count]
        return actor.actions.choose(actor.preferences(observation) + noise, mask), carry

    def policy(self, task: Task, actor: QFunction) -> QPolicy:
        if self.noisy:
            network = dataclasses.replace(actor.network, noisy=False)
            weights = {name: actor.weights[name] for name in network.shapes()}
            actor = dataclasses.replace(actor, network=network, weights=weights)
        return QPolicy(task, actor, self.epsilon)

    # Learning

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
            current = dataclasses.replace(online, weights=weights, noise=noises[1])
            fixed = dataclasses.replace(target, noise=noises[2]) if target else current
            if self.value_distribution:
                return return_distributions.goals(current, fixed, sample, self.double)
            return self.targets(current, fixed, sample) * inverse(online.reward_unit)

        def prepare(carry: tuple[Weights, Any], sample: Sample, noises: Any) -> Any:
            # A target network stands still, so its goals can be worked out ahead, in bulk.
            noises = noises or [None] * 3
            ahead = goals(carry[0], sample, noises) if target else sample
            return online.features(sample.observation), sample.action, sample.weight, ahead, noises

        def update(carry: tuple[Weights, Any], batch: Any) -> Any:
            features, action, weight, ahead, noises = batch
            goal = ahead if target else goals(carry[0], ahead, noises)

            def loss(weights: Weights) -> tuple[Array, Any]:
                q = dataclasses.replace(online, weights=weights, noise=noises[0])
                each, error = self.losses(q, features, action, goal)
                return (weight * each).mean(), (weight * each, error)

            weights, optimizer, (each, error) = descent.step(loss, *carry)
            return (weights, optimizer), each, error

        replay, (weights, optimizer), metrics = self.burst(
            state.replay, prepare, update, (online.weights, state.optimizer), noise, due
        )
        online = dataclasses.replace(online, weights=weights)
        if target:
            target = jax.tree.map(
                lambda *pair: jnp.where(due["copy_target"], *pair), online, target
            )
        return state._replace(
            online=online, target=target, optimizer=optimizer, replay=replay
        ), metrics

    def remember(self, task: Task, state: DQNState, block: Block) -> DQNState:
        moments = self.moments_after(state.moments, block)
        extremes = state.extremes and state.extremes.including(block)
        online = self._rescaled(state.online, moments, extremes)
        replay = state.replay.add(block)
        return state._replace(online=online, replay=replay, moments=moments, extremes=extremes)

    def adopt(self, task: Task, state: DQNState, policy: Any) -> DQNState:
        q, extremes = policy.q, state.extremes
        if (q.support is None) != (extremes is None):
            raise SettingError(
                "To start from this policy, give the value_distribution that trained it."
            )
        weights = adopted(state.online.weights, q.weights, (state.online.network, q.network))
        moments = self.moments_behind(task, q.scaling, q.reward_unit)
        extremes = extremes and extremes._replace(final=q.support[np.array([0, -1])])
        online = self._rescaled(
            dataclasses.replace(state.online, weights=weights), moments, extremes
        )
        return state._replace(
            online=online, target=state.target and online, moments=moments, extremes=extremes
        )

    def _network(self, task: Task) -> Any:
        atoms = self.atoms if self.value_distribution else 1
        return self.architecture(
            task.observations,
            (task.actions.count + self.dueling) * atoms,
            value_outputs=atoms * (self.dueling and self.separate_streams),
            noisy=self.noisy,
        )

    def _rescaled(self, q: QFunction, moments: Moments, extremes: Extremes | None) -> QFunction:
        unit, support = self.reward_unit(moments), None
        if extremes is not None:
            unit = jnp.float32(1)  # Chances have no unit.
            low, high = self.value_range or extremes.returns(self.discount)
            support = jnp.linspace(low, high, self.atoms, dtype=jnp.float32)
        return dataclasses.replace(
            q, scaling=self.scaling(moments), reward_unit=unit, support=support
        )
