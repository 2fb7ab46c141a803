"""The core of DDPG, TD3 and SAC: critics learn from replay, and the actor climbs the critics."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from tdlearn import rules
from tdlearn.agents.bursts import burst
from tdlearn.agents.exploring import action_noise
from tdlearn.agents.neural import adopted
from tdlearn.agents.replaying import BootstrappingAgent
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import flag, fraction, scheduled, whole
from tdlearn.errors import SettingError
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.optimizers import averaged
from tdlearn.networks.statistics import Moments, inverse
from tdlearn.policies.layers import Weights
from tdlearn.policies.squashed import SquashedActor
from tdlearn.replay import Replay, Sample
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task


class Learning(NamedTuple):
    """What passes from one update to the next."""

    actor: Weights
    """The actor's weights under "actor", beside anything else that its loss tunes."""
    actor_optimizer: Any
    critics: Weights
    critics_optimizer: Any
    turn: Array
    """Updates since the actor's last."""


class GuidedState(NamedTuple):
    model: SquashedActor
    """It holds the latest weights of `learning`."""
    learning: Learning
    target: Weights
    replay: Replay
    moments: Moments


class CriticGuided(BootstrappingAgent):
    """A subclass says what a next state is worth, and what the actor minimises."""

    stochastic: ClassVar[bool]

    hidden: tuple[int, ...] = (128, 128)
    replay_size: int | None = 300_000
    update_every: float = 1.0
    block_steps: int = 32
    critics: int = setting(2, whole(1, 16), "how many critics; targets use the lowest")
    target_rate: Real = setting(0.01, scheduled(fraction), "τ, for each update of the actor")
    actor_delay: int = setting(1, whole(1), "updates of the critics for each of the actor")
    spread_weighting: bool = setting(True, flag, "weigh errors less where they are always large")

    @abc.abstractmethod
    def future(
        self, model: SquashedActor, tuned: Weights, target: Weights, sample: Sample, noise: Array
    ) -> Array:
        """The value of the next observation, in `reward_unit`."""

    @abc.abstractmethod
    def actor_loss(
        self, model: SquashedActor, tuned: Weights, features: Observation, mask: Array, noise: Array
    ) -> Array:
        """Each sample's loss. Only `tuned`, and the actor in `model`, get its gradient."""

    def first_tuned(self) -> Weights:
        return {}

    def start(self, task: Task, key: Array) -> GuidedState:
        observations, actions = task.observations, task.actions
        actor = self.architecture(
            observations, actions.count + actions.reals * (1 + self.stochastic)
        )
        outputs = (actions.count or 1) * (1 + self.spread_weighting)
        critic = self.architecture(observations, outputs, actions.reals)
        actor_key, *keys = jax.random.split(key, 1 + self.critics)
        critics = {str(number): first_weights(critic, one) for number, one in enumerate(keys)}
        weights = {"actor": first_weights(actor, actor_key), "critics": critics}
        tuned, start = {"actor": weights["actor"]} | self.first_tuned(), self.descent().start
        learning = Learning(tuned, start(tuned), critics, start(critics), jnp.int32(0))
        moments = self.first_moments(task)
        scales = self.scaling(moments), self.reward_unit(moments)
        model = SquashedActor(observations, actions, actor, critic, weights, *scales)
        return GuidedState(model, learning, weights, self.first_replay(task), moments)

    def draw(self, task: Task, key: Array) -> tuple[Array, Any]:
        keys, shape = jax.random.split(key, 3), (self.block_length(task.num_envs), task.num_envs)
        slots = self.draw_slots(task, keys[1])
        learning = list(jax.random.normal(keys[2], (2, *slots.shape, task.actions.reals)))
        return action_noise(keys[0], shape, task.actions), (slots, learning)

    def actor(self, state: GuidedState) -> SquashedActor:
        return state.model

    def adopt(self, task: Task, state: GuidedState, policy: Any) -> GuidedState:
        old, now = policy.model, state.learning
        if old.has_spreads != self.spread_weighting:
            raise SettingError(
                f"To start from this policy, set spread_weighting={old.has_spreads}."
            )
        weights = adopted(state.model.weights, old.weights, (state.model.actor, old.actor))
        moments = self.moments_behind(task, old.scaling, old.reward_unit)
        model = self.rescaled(dataclasses.replace(state.model, weights=weights), moments)
        now = now._replace(
            actor=now.actor | {"actor": weights["actor"]}, critics=weights["critics"]
        )
        return GuidedState(model, now, weights, state.replay, moments)

    def remember(self, task: Task, state: GuidedState, block: Block) -> GuidedState:
        moments = self.moments_after(state.moments, block)
        model = self.rescaled(state.model, moments)
        return state._replace(model=model, replay=state.replay.add(block), moments=moments)

    def learn(
        self, task: Task, state: GuidedState, block: Block, noise: Any, due: dict[str, Array]
    ) -> tuple[GuidedState, dict[str, Array]]:
        state = self.remember(task, state, block)
        model = state.model

        def prepare(now: Learning, sample: Sample, noises: list[Array]) -> Any:
            future = self.future(
                using(model, now.actor), now.actor, state.target, sample, noises[0]
            )
            goal = sample.reward * inverse(model.reward_unit) + sample.discount * future
            features = model.features(sample.observation)
            return features, sample.mask, sample.action, sample.weight, goal, noises[1]

        update = functools.partial(self._update, model)
        replay, learning, metrics = burst(
            self, state.replay, prepare, update, state.learning, noise, due
        )
        weights = {"actor": learning.actor["actor"], "critics": learning.critics}
        moves = (state.learning.turn + metrics["updates"]) // self.actor_delay
        target = averaged(state.target, weights, 1 - (1 - self.target_rate) ** moves)
        return GuidedState(using(model, weights), learning, target, replay, state.moments), metrics

    def _update(
        self, model: SquashedActor, now: Learning, batch: Any
    ) -> tuple[Learning, Array, Array]:
        """The actor and the critics step from the same weights, so the two can run side by side."""
        features, mask, action, weight, goal, noise = batch
        descent, (options, reals) = self.descent(), model.actions.split(action)

        def taken(of_critics: tuple[Array, ...]) -> Array:
            picked = [rules.chosen(x, options) if options.size else x[..., 0] for x in of_critics]
            return jnp.concatenate(picked, axis=-1)

        def critics_loss(critics: Weights) -> tuple[Array, Any]:
            outputs = using(model, {"critics": critics}).values_and_spreads(features, reals)
            values, *log_spreads = map(taken, zip(*outputs, strict=True))
            errors, squared = values - goal[:, None], rules.squared(values, goal[:, None])
            losses = rules.spread_weighted(errors, *log_spreads) if log_spreads else squared
            loss, each = (self.critics * weight * x.mean(axis=-1) for x in (losses, squared))
            return loss.mean(), (each, abs(errors).mean(axis=-1))

        def actor_loss(tuned: Weights) -> tuple[Array, None]:
            current = using(model, {"actor": tuned["actor"], "critics": now.critics})
            return (weight * self.actor_loss(current, tuned, features, mask, noise)).mean(), None

        def actor_step() -> Any:
            return descent.step(actor_loss, now.actor, now.actor_optimizer)[:2]

        *critics, (each, error) = descent.step(critics_loss, now.critics, now.critics_optimizer)
        turn = (now.turn + 1) % self.actor_delay
        # A skipped step leaves the optimiser alone too: a zero gradient would still move Adam.
        actor = (
            actor_step()
            if self.actor_delay == 1
            else jax.lax.cond(turn == 0, actor_step, lambda: now[:2])
        )
        return Learning(*actor, *critics, turn), each, error  # type: ignore[call-arg]


def using(model: SquashedActor, weights: Weights) -> SquashedActor:
    """The model with its "actor" or its "critics" replaced, or both."""
    replaced = {name: weights.get(name, old) for name, old in model.weights.items()}
    return dataclasses.replace(model, weights=replaced)


def lowest(outputs: list[Array]) -> Array:
    return jnp.minimum(outputs[0], lowest(outputs[1:])) if outputs[1:] else outputs[0]
