"""A help desk assigns three teams to four queues. A textbook priority rule is the yardstick."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ARRIVALS = np.array([0.35, 0.6, 0.45, 0.3])  # Tickets in five minutes.
COSTS = np.array([40.0, 4.0, 12.0, 25.0])  # Of a ticket that waits that long.
# Tickets that each team closes in that time, in each queue. A team cannot serve where it has 0.
RATES = np.array([[0.9, 1.1, 0.0, 0.4], [0.3, 1.2, 0.9, 0.0], [0.0, 0.5, 0.6, 0.8]])
LONGEST, SHIFT = 60, 288


class HelpDesk(gym.Env):
    """Every five minutes, send each team to a queue. It never closes: a day is a time limit."""

    observation_space = spaces.Box(0, LONGEST, (4,), np.int64)
    action_space = spaces.MultiDiscrete([4, 4, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting, self.time = self.np_random.integers(0, 6, 4), 0
        return self.waiting, {}

    def step(self, action):
        effort = np.bincount(action, RATES[[0, 1, 2], action], 4)
        closed, arrived = self.np_random.poisson([effort, ARRIVALS])
        self.waiting = np.minimum(np.maximum(self.waiting - closed, 0) + arrived, LONGEST)
        self.time += 1
        return self.waiting, -float(COSTS @ self.waiting), False, self.time == SHIFT, {}

    def action_masks(self):
        return (RATES > 0).ravel()


def reference(waiting):
    """The generalised cμ rule: each team goes where cost × rate × queue length is largest."""
    return np.where(RATES > 0, COSTS * RATES * waiting, -1).argmax(axis=1)
