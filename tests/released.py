"""Small runs whose files are kept from each release, to prove that later ones still open them.

Before a stored format changes, record the last release with that release installed:

    python tests/released.py FOLDER && tar -C FOLDER -cJf tests/fixtures/VERSION.tar.xz .
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tdlearn as td

STEPS, STOPPED_AT = 512, 256


class Drift(gym.Env):
    """A number that the actions push about, seen as two numbers or drawn as a picture."""

    def __init__(self, continuous=False, picture=False):
        self.picture = picture
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.observation_space = spaces.Box(-1000, 1000, (2,), np.float64)
        if picture:  # A kernel of 4 with a stride of 2 does not tile 7 rows.
            self.observation_space = spaces.Box(0, 255, (7, 9, 1), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1), 0
        return self.look(), {}

    def step(self, action):
        self.place += np.ravel(action)[0] - 0.5
        self.time += 1
        return self.look(), -abs(self.place), abs(self.place) > 2, self.time == 8, {}

    def look(self):
        if self.picture:
            return ((40 * self.place + 7 * np.arange(63)) % 256).astype(np.uint8).reshape(7, 9, 1)
        return np.array([self.place, self.time])


def numbered():
    """A model whose labels are numbers, in another order than their indices."""

    def outcomes(level, order):
        yield 0.9, (level + 3) % 4, float(order == (10 if level < 2 else 0))
        yield 0.1, level, 0.0

    return td.MDP.from_function(outcomes, start_state=3, actions=[10, 0], discount=0.9)


PLAIN, SMOOTH = partial(Drift), partial(Drift, continuous=True)
PICTURE = partial(Drift, picture=True)
SMALL = {"hidden": [4]}
REPLAY = SMALL | {"replay_size": 128, "warmup": 64}
BURSTS = REPLAY | {"block_steps": 32, "batch_size": 16, "update_every": 4}
ROLLOUTS = SMALL | {"rollout_length": 16}
SEEING = {"convolutions": [[2, 4, 2]], "replay_size": 64}
BINS = {"bins": 3, "bounds": [(-3, 8)]}
PLANNING = {"members": 2, "horizon": 2, "candidates": 4, "elites": 2, "iterations": 1}

RUNS = {
    "dqn": (td.DQN(**BURSTS), PLAIN),
    "dqn-compiled": (td.DQN(**BURSTS), "CartPole-v1"),
    "dqn-pictures": (td.DQN(**BURSTS | SEEING), PICTURE),
    "dqn-categorical": (
        td.DQN(**BURSTS, value_distribution="categorical", atoms=5, prioritized=True, noisy=True),
        PLAIN,
    ),
    "pqn": (td.PQN(**ROLLOUTS), PLAIN),
    "reinforce": (td.REINFORCE(**ROLLOUTS), PLAIN),
    "a2c": (td.A2C(**ROLLOUTS), SMOOTH),
    "ppo-memory": (td.PPO(**ROLLOUTS, epochs=2, memory=2), PLAIN),
    "acer": (td.ACER(**ROLLOUTS | REPLAY), SMOOTH),
    "pgql": (td.PGQL(**ROLLOUTS | REPLAY), PLAIN),
    "sac": (td.SAC(**BURSTS), PLAIN),
    "td3": (td.TD3(**BURSTS), SMOOTH),
    "pets": (td.PETS(**BURSTS | PLANNING), SMOOTH),
    "q-learning-memory": (td.QLearning(**BINS, memory=1), PLAIN),
    "double-q-learning": (td.DoubleQLearning(), "FrozenLake-v1"),
    "monte-carlo": (td.MonteCarlo(**BINS), PLAIN),
    "dyna-q-labels": (td.DynaQ(), numbered()),
    "prioritized-sweeping": (td.PrioritizedSweeping(), "FrozenLake-v1"),
}
LEARNERS = {
    "learner-dqn": (td.DQN(**BURSTS), PLAIN),
    "learner-pictures": (td.DQN(**BURSTS | SEEING), PICTURE),
    "learner-ppo-memory": (td.PPO(**ROLLOUTS, epochs=2, memory=2), PLAIN),
    "learner-sarsa": (td.SARSA(**BINS), PLAIN),
}
OPTIONS = {"steps": STEPS, "evaluations": 4, "eval_episodes": 2, "progress": False}


def train(name, out, **options):
    agent, env = RUNS[name]
    copies = {"num_envs": 2} if hasattr(agent, "hidden") else {}
    return td.train(agent, env, out=out, resume=True, **OPTIONS | copies | options)


def train_many(name, out, **options):
    with ThreadPoolExecutor(1) as threads:
        where = {"out": out, "resume": True, "executor": threads if name == "executor" else None}
        return td.train_many(td.DynaQ(**BINS), PLAIN, seeds=2, **where | OPTIONS | options)


def learner_for(name):
    agent, make = LEARNERS[name]
    env = make()
    return td.Learner(agent, env.observation_space, env.action_space, steps=STEPS), env


def drive(learner, env, steps):
    observation, _ = env.reset(seed=learner.steps)
    for _ in range(steps):
        action = learner.act(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        learner.observe(
            observation, action, reward, after, terminated=terminated, truncated=truncated
        )
        observation = env.reset()[0] if terminated or truncated else after


def behaviour(policy, far):
    """A policy's actions and values as one list. `far` adds observations far outside the usual."""
    space, rng, numbers = policy.observation_space, np.random.default_rng(0), []
    actor = policy.start()
    for scale in [0.02, 0.03, 0.05, 0.08, *[30, 900] * far]:
        if isinstance(space, spaces.Discrete):
            observation = int(rng.integers(space.n))
        elif space.dtype == np.uint8:
            observation = rng.integers(0, 256, space.shape, np.uint8)
        else:
            observation = (scale * rng.uniform(-1, 1, space.shape)).astype(space.dtype)
        numbers += np.ravel(actor.act(observation)).tolist()
        if hasattr(policy, "value"):
            numbers.append(policy.value(observation))
        elif hasattr(policy, "q_values"):
            numbers += policy.q_values(observation).tolist()
        elif hasattr(policy, "predict"):
            numbers.append(policy.predict(observation, [0.5]).reward)
    return numbers


def record(folder):
    expected = {}
    for name in RUNS:
        run = train(name, folder / name, callback=lambda run: run.steps >= STOPPED_AT)
        expected[name] = {
            "saved": behaviour(td.load(folder / name), far=True),
            "stopped": behaviour(run.last_policy, far=False),
        }
    finished = train("dqn", folder / "finished", evaluations=0)
    expected["finished"] = behaviour(finished.policy, far=True)
    for name in LEARNERS:
        learner, env = learner_for(name)
        drive(learner, env, 101)
        learner.save(folder / f"{name}.safetensors")
        expected[name] = behaviour(learner.policy, far=False)
    for name in ("seeds", "executor"):
        expected[name] = [run.score for run in train_many(name, folder / name)]

    sampling = td.load(folder / "reinforce")
    sampling.best_sampled = True
    sampling.save(folder / "best-sampled.safetensors")
    td.solve(numbered()).policy.save(folder / "solution.safetensors")
    for name in ("best-sampled", "solution"):
        expected[name] = behaviour(td.load(folder / f"{name}.safetensors"), far=True)
    for lock in folder.rglob(".lock"):
        lock.unlink()
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
