"""Measurements that need no peer: worker processes, and memory over a long run."""

import time

import gymnasium as gym
import psutil

import tdlearn as td


class Busy(gym.Wrapper):
    """CartPole, computing for 20 ms in each step."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        return super().step(action)


def workers(rounds):
    def seconds(count, steps):
        agent = td.DQN(warmup=100)
        return td.train(
            agent, Busy, steps=steps, workers=count, evaluations=0, progress=False
        ).seconds

    seconds(1, steps=1)
    one, two = seconds(1, steps=1024), seconds(2, steps=1024)
    return f"1 worker {one:.1f} s, 2 workers {two:.1f} s: {one / two:.2f}x (target 1.7x)"


def memory(rounds):
    def growth(env, steps):
        sizes = []

        def note_size(run):
            if run.steps > 0.1 * steps:
                sizes.append(psutil.Process().memory_info().rss / 1e6)

        agent = td.DQN(hidden=[64, 64], batch_size=32, update_every=4, replay_size=20_000)
        td.train(agent, env, steps=steps, evaluations=0, progress=False, callback=note_size)
        return f"{sizes[0]:.0f} MB to {sizes[-1]:.0f} MB over {steps:,} steps"

    compiled = growth("CartPole-v1", 2_000_000)
    host = growth(td.env("CartPole-v1"), 500_000)
    return f"once the replay is full: compiled {compiled}; host {host}"


ROWS = {"workers": workers, "memory": memory}
