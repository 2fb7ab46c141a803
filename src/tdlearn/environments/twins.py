"""JAX twins of Gymnasium's five classic-control tasks."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import registry, spaces

from tdlearn.arrays import Array
from tdlearn.environments.jax_env import JaxEnv

Outcome = tuple[Any, Any, Any, Any, Any]


def _box(high: list[float], low: list[float] | None = None) -> spaces.Box:
    top = np.array(high, np.float32)
    return spaces.Box(-top if low is None else np.array(low, np.float32), top)


def _around_zero(key: Array, *half_widths: float) -> Array:
    high = jnp.array(half_widths, jnp.float32)
    return jax.random.uniform(key, high.shape, jnp.float32, -high, high)


def _wrap(angle: Array) -> Array:
    return (angle + math.pi) % (2 * math.pi) - math.pi


class CartPole(JaxEnv):
    """Balance a 0.1 kg pole, 1 m long, by pushing a 1 kg cart with 10 N either way."""

    TRACK, MAX_ANGLE = 2.4, math.radians(12)
    observation_space = _box([2 * TRACK, math.inf, 2 * MAX_ANGLE, math.inf])
    action_space = spaces.Discrete(2)
    max_episode_steps = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = _around_zero(key, 0.05, 0.05, 0.05, 0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        mass, pole_mass, half_length, gravity, seconds = 1.1, 0.1, 0.5, 9.8, 0.02
        lever = pole_mass * half_length / mass
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = jnp.where(action == 1, 10 / mass, -10 / mass) + lever * spin**2 * sin
        turn = (gravity * sin - cos * push) / (half_length * 4 / 3 - lever * cos**2)
        state += seconds * jnp.stack([speed, push - lever * turn * cos, spin, turn])
        fell = (abs(state[0]) > self.TRACK) | (abs(state[2]) > self.MAX_ANGLE)
        return state, state, 1.0, fell, False


class Acrobot(JaxEnv):
    """Swing the tip of two hanging links (1 kg and 1 m each) up, with a torque at the elbow."""

    MAX_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)
    observation_space = _box([1, 1, 1, 1, *MAX_SPINS])
    action_space = spaces.Discrete(3)
    max_episode_steps = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = _around_zero(key, 0.1, 0.1, 0.1, 0.1)
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        torque, seconds = action - 1.0, 0.2

        def stage(carry: tuple[Array, Array], weights: Array) -> tuple[tuple[Array, Array], None]:
            slope = self._slope(state + seconds * weights[0] * carry[0], torque)
            return (slope, carry[1] + weights[1] * slope), None

        # One classical Runge-Kutta step. Unrolled, XLA recomputes early stages many times over.
        stages = jnp.array([[0, 1], [0.5, 2], [0.5, 2], [1, 1]], state.dtype)
        (_, total), _ = jax.lax.scan(stage, (jnp.zeros_like(state),) * 2, stages)
        moved = state + seconds / 6 * total
        spins = jnp.clip(moved[2:], -self.MAX_SPINS, self.MAX_SPINS)
        after = jnp.concatenate([_wrap(moved[:2]), spins])
        raised = -jnp.cos(after[0]) - jnp.cos(after[0] + after[1]) > 1
        return after, self._observe(after), jnp.where(raised, 0.0, -1.0), raised, False

    @staticmethod
    def _slope(state: Array, torque: Array) -> Array:
        """Solves M(q) q'' = forces, for the mass matrix [[upper, shared], [shared, lower]]."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        upper, shared, lower = 3.5 + jnp.cos(elbow), 1.25 + jnp.cos(elbow) / 2, 1.25
        bend, hanging = jnp.sin(elbow) / 2, 4.9 * jnp.sin(shoulder + elbow)
        on_shoulder = bend * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        on_shoulder -= 14.7 * jnp.sin(shoulder) + hanging
        on_elbow = torque - bend * shoulder_spin**2 - hanging
        determinant = upper * lower - shared**2
        shoulder_turn = (lower * on_shoulder - shared * on_elbow) / determinant
        elbow_turn = (upper * on_elbow - shared * on_shoulder) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_turn, elbow_turn])

    @staticmethod
    def _observe(state: Array) -> Array:
        circles = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
        return jnp.concatenate([circles.ravel(), state[2:]])


class _Valley(JaxEnv):
    """The road that both mountain cars drive on."""

    LEFT, RIGHT, MAX_SPEED = -1.2, 0.6, 0.07
    observation_space = _box([RIGHT, MAX_SPEED], low=[LEFT, -MAX_SPEED])

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = _around_zero(key, 0.1, 0.0) + jnp.array([-0.5, 0.0], jnp.float32)
        return state, state

    def _drive(self, state: Array, push: Array, goal: float) -> tuple[Array, Array]:
        speed = state[1] + push - 0.0025 * jnp.cos(3 * state[0])
        speed = jnp.clip(speed, -self.MAX_SPEED, self.MAX_SPEED)
        position = jnp.clip(state[0] + speed, self.LEFT, self.RIGHT)
        speed = jnp.where(position <= self.LEFT, jnp.maximum(speed, 0), speed)
        return jnp.stack([position, speed]), (position >= goal) & (speed >= 0)


class MountainCar(_Valley):
    """Rock a weak car out of a valley, by pushing left, not at all or right."""

    action_space = spaces.Discrete(3)
    max_episode_steps = 200

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        state, arrived = self._drive(state, 0.001 * (action - 1), goal=0.5)
        return state, state, -1.0, arrived, False


class MountainCarContinuous(_Valley):
    """Rock a weak car out of a valley, paying for the square of the throttle."""

    action_space = _box([1.0])
    max_episode_steps = 999

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        state, arrived = self._drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived, False


class Pendulum(JaxEnv):
    """Swing a rod (1 kg, 1 m) upright and hold it there, with a weak torque."""

    MAX_SPIN, MAX_TORQUE = 8.0, 2.0
    observation_space = _box([1, 1, MAX_SPIN])
    action_space = _box([MAX_TORQUE])
    max_episode_steps = 200

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = _around_zero(key, math.pi, 1.0)
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        (angle, spin), seconds = state, 0.05
        torque = jnp.clip(action[0], -self.MAX_TORQUE, self.MAX_TORQUE)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += seconds * (15 * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -self.MAX_SPIN, self.MAX_SPIN)
        state = jnp.stack([angle + seconds * spin, spin])
        return state, self._observe(state), -cost, False, False

    @staticmethod
    def _observe(state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


TWINS: dict[str, JaxEnv] = {
    "CartPole-v1": CartPole(),
    "Acrobot-v1": Acrobot(),
    "MountainCar-v0": MountainCar(),
    "MountainCarContinuous-v0": MountainCarContinuous(),
    "Pendulum-v1": Pendulum(),
}
_ENTRY_POINTS = {
    "CartPole-v1": "cartpole:CartPoleEnv",
    "Acrobot-v1": "acrobot:AcrobotEnv",
    "MountainCar-v0": "mountain_car:MountainCarEnv",
    "MountainCarContinuous-v0": "continuous_mountain_car:Continuous_MountainCarEnv",
    "Pendulum-v1": "pendulum:PendulumEnv",
}


def twin_of(name: str) -> JaxEnv | None:
    """The twin of an id, unless it has none or has been registered as anything but Gymnasium's."""
    if name not in TWINS:
        return None
    spec = registry[name]
    is_stock = spec.entry_point == f"gymnasium.envs.classic_control.{_ENTRY_POINTS[name]}"
    return TWINS[name] if is_stock and not (spec.kwargs or spec.additional_wrappers) else None
