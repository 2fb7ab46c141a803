"""A hydroelectric dam sells its water over a year. Its best policy is known on a fine grid."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.interpolate import RegularGridInterpolator

WEEKS, SECONDS = 52, 604_800
CAPACITY, MOST_FLOW = 9e8, 120.0  # m³, and m³/s.
SHOCKS, WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


def week_later(week, volume, premium, flow, rain, news):
    """The next volume and price premium, and the revenue in euros. Shocks are standard normal."""
    angle = 2 * np.pi * week / WEEKS
    price = (55 + 20 * np.cos(angle)) * np.exp(premium)
    used = np.minimum(flow * SECONDS, volume)
    efficiency = 0.92 - 0.2 * (used / SECONDS / MOST_FLOW) ** 2
    megawatt_hours = used * 9810 * (90 + 30 * volume / CAPACITY) * efficiency / 3.6e9
    inflow = SECONDS * (45 - 35 * np.cos(angle)) * np.exp(0.3 * rain)
    after = np.minimum(volume - used + inflow, CAPACITY)
    return after, np.clip(0.7 * premium + 0.18 * news, -1, 1), price * megawatt_hours


class Reservoir(gym.Env):
    """Each week, set the flow through the turbines. Water above the brim is lost."""

    observation_space = spaces.Box(
        np.array([0, 0, -1.0]), np.array([WEEKS, CAPACITY, 1.0]), dtype=np.float64
    )
    action_space = spaces.Box(0, MOST_FLOW, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.uniform(0.3, 0.9) * CAPACITY, 0])
        return self.state, {}

    def step(self, action):
        *after, revenue = week_later(*self.state, float(action[0]), *self.np_random.normal(size=2))
        self.state = np.array([self.state[0] + 1, *after])
        return self.state, float(revenue), bool(self.state[0] == WEEKS), False, {}


@cache
def best_flows():
    """For each week, from backward induction."""
    grid, flows = (np.linspace(0, CAPACITY, 61), np.linspace(-1, 1, 17)), np.linspace(0, 120, 31)
    volume, premium, flow, rain, news = np.meshgrid(*grid, flows, SHOCKS, SHOCKS, indexing="ij")
    chances = np.outer(WEIGHTS, WEIGHTS) / WEIGHTS.sum() ** 2
    values, plans = np.zeros(volume.shape[:2]), {}
    for week in reversed(range(WEEKS)):
        *after, revenue = week_later(week, volume, premium, flow, rain, news)
        q = (chances * (revenue + RegularGridInterpolator(grid, values)(tuple(after)))).sum((3, 4))
        values, plans[week] = q.max(axis=2), RegularGridInterpolator(grid, flows[q.argmax(axis=2)])
    return plans


def reference(observation):
    return best_flows()[observation[0]](observation[1:]).astype(np.float32)
