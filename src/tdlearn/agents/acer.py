"""Actor-critic with experience replay (Wang et al., 2017)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from tdlearn import rules
from tdlearn.agents.exploring import action_noise
from tdlearn.agents.policy_gradient import GradientState, PolicyGradient, Rollout, reported, using
from tdlearn.agents.settings import Real, setting
from tdlearn.arrays import Array
from tdlearn.checks import fraction, optional, positive, whole
from tdlearn.networks.architectures import first_weights
from tdlearn.networks.optimizers import averaged
from tdlearn.networks.statistics import inverse
from tdlearn.policies.distributions import Distribution
from tdlearn.policies.layers import Network, Weights, beside
from tdlearn.policies.stochastic import ActorCritic, StochasticPolicy, state_value
from tdlearn.replay import MAX_SIZE, Replay
from tdlearn.schedules import Linear
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task

_DUELING_SAMPLES = 5
_LEAST_CHANCE = 1e-6


class Past(NamedTuple):
    replay: Replay
    """Each step has the policy that took it, μ."""
    average: Weights


class Critique(NamedTuple):
    """The critic's outputs for some steps."""

    value: Array
    taken: Array
    others: Array
    """Q of every Discrete action, or else of the one `drawn`."""
    drawn: Array | None


class ACER(PolicyGradient):
    """Learns from each rollout, and then from segments of earlier ones.

    Discrete actions have a Q-value each. All others go through a stochastic dueling network.
    """

    default_steps: ClassVar[int] = 200_000
    default_num_envs: ClassVar[int] = 8
    default_rollout_steps: ClassVar[int] = 160

    learning_rate: Real = Linear(2e-3, 0.0)
    entropy_weight: Real = 0.001
    replay_size: int | None = setting(
        50_000, optional(whole(1, MAX_SIZE)), "transitions kept; none: no replay"
    )
    replay_ratio: int = setting(4, whole(0, 1000), "replayed updates for each fresh one")
    warmup: int = setting(1000, whole(0), "steps before replay starts")
    truncation: Real = setting(10.0, positive, "c, the largest importance weight")
    trust_region: Real = setting(1.0, optional(positive), "δ; none: no trust region")
    average_rate: Real = setting(0.01, fraction, "how fast the average policy follows, per update")

    def critic_outputs(self, task: Task) -> int:
        return task.actions.count if task.actions.is_discrete else 1

    def due(self, before: np.ndarray, after: np.ndarray) -> dict[str, Array]:
        return {"updates": 1 + self._replays * (after >= self.warmup)}

    def start(self, task: Task, key: Array) -> GradientState:
        state = super().start(task, key)
        model, weights, blank = state.model, state.model.weights, task.blank_block(1)
        if not task.actions.is_discrete:
            first = first_weights(self._advantages(model), jax.random.fold_in(key, 2))
            weights = weights | {"advantage": first}
        behaviour = model(model.features(jax.tree.map(jnp.asarray, blank.observation)), None)[0]
        length = self.block_length(task.num_envs)
        replay = Replay.empty(task, self.replay_size or 1, length, extra=behaviour)
        optimizer = self.descent().start(weights)
        return state._replace(
            model=using(model, weights), optimizer=optimizer, own=Past(replay, weights)
        )

    def draw_to_learn(self, task: Task, key: Array) -> tuple[Array, Array | None]:
        keys, shape = jax.random.split(key), (1 + self._replays, task.num_envs)
        draws = jax.random.bits(keys[0], shape, jnp.uint32)
        if task.actions.is_discrete:
            return draws, None
        samples = (shape[0], _DUELING_SAMPLES + 1, self.block_length(task.num_envs), task.num_envs)
        return draws, action_noise(keys[1], samples, task.actions)

    def policy(self, task: Task, actor: ActorCritic) -> StochasticPolicy:
        weights = {name: part for name, part in actor.weights.items() if name != "advantage"}
        return StochasticPolicy(task, using(actor, weights))

    def adopt(self, task: Task, state: GradientState, policy: Any) -> GradientState:
        state = super().adopt(task, state, policy)
        return state._replace(own=state.own._replace(average=state.model.weights))

    def improve(
        self, state: GradientState, rollout: Rollout, noise: Any, due: dict[str, Array]
    ) -> tuple[GradientState, dict[str, Array]]:
        length, count = rollout.block.reward.shape
        newest = state.own.replay.head + jnp.arange(count)
        replay = state.own.replay.add(rollout.block, rollout.policy)
        slots = replay.slots(noise[0]).at[0].set(newest)

        def update(index: Array, carry: Any) -> Any:
            state, totals = carry
            block, behaviour = replay.at(replay.segments(slots[index], length))
            samples = None if noise[1] is None else noise[1][index]
            average = using(state.model, state.own)
            state, measures = self.descend(
                state, lambda model: self.segment_loss(model, average, block, behaviour, samples)
            )
            state = state._replace(own=averaged(state.own, state.model.weights, self.average_rate))
            return state, {name: totals[name] + measures[name] / due["updates"] for name in totals}

        totals = dict.fromkeys(["value_loss", "entropy"], jnp.float32(0))
        carry = state._replace(own=state.own.average), totals
        state, totals = jax.lax.fori_loop(0, due["updates"], update, carry)
        return state._replace(own=Past(replay, state.own)), reported(totals, due["updates"])

    def segment_loss(
        self,
        model: ActorCritic,
        average: ActorCritic,
        block: Block,
        behaviour: Distribution,
        noise: Any,
    ) -> tuple[Array, dict[str, Array]]:
        """A loss whose gradient is ACER's update, for segments (time, segment)."""
        features, actions = model.features(block.observation), model.actions
        policy, outputs = model(features, block.mask)
        critique = self._critique(model, features, policy, outputs, block.action, noise)
        fixed, known = stop_gradient((policy, critique))
        log_ratio = fixed.log_probability(block.action) - behaviour.log_probability(block.action)
        next_values = stop_gradient(model.state_values(block.next_observation, block.next_mask))

        def retraced(traces: Array) -> Array:
            rest = next_values, traces, block.terminated, block.ended, self.discount
            returns = rules.retrace(block.reward, model.in_rewards(known.taken), *rest)
            return (returns - model.value_mean) * inverse(model.value_unit)

        goal = retraced(rules.truncated_weight(log_ratio / (actions.branches + actions.reals), 1.0))
        value_loss = rules.squared(critique.taken, goal)
        if actions.is_discrete:
            advantage = goal - known.value
        else:
            advantage = retraced(jnp.ones_like(goal)) - known.value
            step = rules.truncated_weight(log_ratio, 1.0) * (goal - known.taken)
            value_loss += rules.squared(critique.value, known.value + step)

        def objective(free: Distribution) -> Array:
            weight = rules.truncated_weight(log_ratio, self.truncation)
            truncated = weight * advantage * free.log_probability(block.action)
            corrected = truncated + self._correction(free, fixed, behaviour, known)
            return (corrected + self.bonus(free)).sum()

        ascent = _flat(jax.grad(objective)(fixed))
        if self.trust_region is not None:
            ascent = self._trusted(ascent, fixed, average(features, block.mask)[0])
        each = self.value_weight * value_loss - (ascent * _flat(policy)).sum(axis=-1)
        measures = {"value_loss": value_loss.mean(), "entropy": fixed.entropy().mean()}
        return (each * block.valid).mean(), measures

    def _critique(
        self,
        model: ActorCritic,
        features: Observation,
        policy: Distribution,
        outputs: Array,
        action: Array,
        noise: Any,
    ) -> Critique:
        value = state_value(policy, outputs)
        if model.actions.is_discrete:
            return Critique(value, rules.chosen(outputs, action), outputs, None)
        # Q(s, a) = V(s) + A(s, a) - mean A(s, u), for u drawn from the policy.
        tried = jnp.concatenate([action[None], stop_gradient(policy).sample(noise)])
        repeated = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(tried), *x.shape)), features)
        inputs = beside(repeated, model.actions.features(tried))
        advantages = self._advantages(model)(model.weights["advantage"], inputs)[..., 0]
        taken, drawn = value + advantages[:2] - advantages[2:].mean(axis=0)
        return Critique(value, taken, drawn, tried[1])

    def _correction(
        self, free: Distribution, fixed: Distribution, behaviour: Distribution, known: Critique
    ) -> Array:
        """E_π[max(0, 1 - c / ρ) (Q - V) log π]: a sum over Discrete actions, or else one draw."""
        if known.drawn is None:
            weights = rules.correction_weight(
                fixed.log_chances - behaviour.log_chances, self.truncation
            )
            advantages = (known.others - known.value[..., None])[..., None, :]
            return (fixed.chances * weights * advantages * free.log_chances).sum(axis=(-2, -1))
        log_ratio = fixed.log_probability(known.drawn) - behaviour.log_probability(known.drawn)
        weight = rules.correction_weight(log_ratio, self.truncation)
        return weight * (known.others - known.value) * free.log_probability(known.drawn)

    def _trusted(self, ascent: Array, policy: Distribution, average: Distribution) -> Array:
        """Project each state's direction, among probabilities and not their logarithms."""
        slope = _flat(jax.grad(lambda free: average.divergence_to(free).sum())(policy))
        ones = jnp.ones_like(policy.mean)
        chances = jnp.maximum(policy.chances, _LEAST_CHANCE)
        scale = _flat(dataclasses.replace(policy, log_chances=chances, mean=ones, log_std=ones))
        return scale * rules.within_trust_region(ascent / scale, slope / scale, self.trust_region)

    def _advantages(self, model: ActorCritic) -> Network:
        return self.architecture(model.observations, 1, model.actions.count + model.actions.reals)

    @property
    def _replays(self) -> int:
        return 0 if self.replay_size is None else self.replay_ratio


def _flat(policy: Distribution) -> Array:
    options = policy.actions.ungrouped(policy.log_chances)
    return jnp.concatenate([options, policy.mean, policy.log_std], axis=-1)
