"""A pump holds a made-up drug at its target level. A model-based rule is the yardstick."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

TARGET, TOXIC = 4e-6, 9e-6  # mol/L.
MOST_RATE, MINUTES = 4e-5, 120  # mol/min.


class Infusion(gym.Env):
    """Each minute, set the rate. The effect lags the blood level, and a toxic one ends the case.

    It observes both levels, with noise, and the patient's weight in kg and clearance in L/min.
    """

    observation_space = spaces.Box(np.float32([0, 0, 40, 0.2]), np.float32([1e-4, 1e-4, 130, 3]))
    action_space = spaces.Box(0, MOST_RATE, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weight, self.clearance = self.np_random.uniform([45, 0.6], [120, 2.2])
        self.blood = self.effect = self.minute = 0
        return self.look(), {}

    def step(self, action):
        self.blood += (float(action[0]) - self.clearance * self.blood) / (0.3 * self.weight)
        self.effect += 0.12 * (self.blood - self.effect)
        self.minute += 1
        toxic = bool(self.blood > TOXIC)
        cost = abs(self.effect - TARGET) / TARGET + 200 * toxic
        return self.look(), -cost, toxic, self.minute == MINUTES, {}

    def look(self):
        blood, effect = (self.blood, self.effect) * self.np_random.lognormal(0, 0.02, 2)
        return np.float32([blood, effect, self.weight, self.clearance])


def reference(observation):
    """Aim the blood past the target by as much as the effect lags, and replace what clears."""
    blood, effect, weight, clearance = observation
    wanted = TARGET + 0.9 * (TARGET - effect)
    rate = 0.3 * weight * (wanted - blood) * 0.8 + clearance * blood
    return np.float32([np.clip(rate, 0, MOST_RATE)])
