"""An airline prices the seats of one flight. Its best policy is known exactly."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats

SEATS, DAYS = 120, 60
FARES = np.array([79, 109, 149, 199, 269, 359, 479, 639])


def mean_bookings(days_left, fare):
    """Late bookers are fewer, and will pay more."""
    late = 1 - days_left / DAYS
    return (9 - 3 * late) * np.exp(-fare / (110 + 290 * late**2))


class Fares(gym.Env):
    """Each day, choose a fare. The reward is the day's takings, and empty seats earn nothing."""

    observation_space = spaces.Dict(
        seats=spaces.Box(0, SEATS, (), np.int64), days_left=spaces.Box(0, DAYS, (), np.int64)
    )
    action_space = spaces.Discrete(len(FARES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seats, self.days_left = int(self.np_random.integers(40, SEATS + 1)), DAYS
        return self.look(), {}

    def step(self, action):
        fare = FARES[action]
        sold = min(self.seats, self.np_random.poisson(mean_bookings(self.days_left, fare)))
        self.seats -= sold
        self.days_left -= 1
        return self.look(), float(fare * sold), self.seats == 0 or self.days_left == 0, False, {}

    def look(self):
        return {"seats": np.array(self.seats), "days_left": np.array(self.days_left)}


@cache
def best_fares():
    """By days left and seats, from backward induction."""
    seats, asked = np.arange(SEATS + 1), np.arange(60)
    sold = np.minimum(seats[:, None], asked)
    values, table = np.zeros(SEATS + 1), [np.zeros(SEATS + 1, int)]
    for days_left in range(1, DAYS + 1):
        chances = stats.poisson.pmf(asked, mean_bookings(days_left, FARES)[:, None, None])
        q = (chances * (FARES[:, None, None] * sold + values[seats[:, None] - sold])).sum(axis=-1)
        values = q.max(axis=0)
        table.append(q.argmax(axis=0))
    return np.array(table)


def reference(observation):
    return int(best_fares()[observation["days_left"], observation["seats"]])
