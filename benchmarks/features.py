"""Each feature at a usual size and at ten times that, in a process that has already compiled it."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tdlearn as td

QUIET = {"evaluations": 0, "progress": False}


class Canned(gym.Env):
    """Repeats samples of its space. It takes next to no time, so what is timed is tdlearn's."""

    def __init__(self, observation_space, action_space=None, masked=False):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(4)
        observation_space.seed(0)
        self.samples = [observation_space.sample() for _ in range(8)]
        self.info = {"action_mask": np.arange(self.action_space.n) % 3 > 0} if masked else {}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.samples[0], self.info

    def step(self, action):
        self.age += 1
        return self.samples[self.age % 8], float(self.age % 3), False, self.age == 100, self.info


def numbers(count):
    return spaces.Box(-1, 1, (count,))


def record(parts):
    kinds = [numbers(3), spaces.Discrete(7), numbers(1)]
    return spaces.Dict({f"part{i}": kinds[i % 3] for i in range(parts)})


def canned(*arguments, **keywords):
    return partial(Canned, *arguments, **keywords)


def training(agent, env, steps, **options):
    def job():
        return td.train(agent, env, steps=steps, **QUIET | options).steps

    td.train(agent, env, steps=1, **QUIET | options)
    return job


def untrained(agent, env, **options):
    return td.train(agent, env, steps=1, **QUIET | options).policy


def scoring(policy, env, episodes):
    td.evaluate(policy, env, episodes=1)
    return lambda: td.evaluate(policy, env, episodes=episodes).lengths.sum()


def own_loop(count):
    env = Canned(numbers(count))

    def job(steps=10_000):
        learner = td.Learner(td.DQN(), env.observation_space, env.action_space, steps=steps)
        seen, _ = env.reset()
        for _ in range(steps):
            action = learner.act(seen)
            after, reward, _, cut, _ = env.step(action)
            learner.observe(seen, action, reward, after, terminated=False, truncated=cut)
            seen = env.reset()[0] if cut else after
        return steps

    job(100)
    return job


def with_log(rows):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(rows + 1, 4))
    log = {"observation": seen[:-1], "next_observation": seen[1:], "reward": rng.random(rows)}
    log |= {"action": rng.integers(2, size=rows), "terminated": rng.random(rows) < 0.01}
    return without_count(training(td.DQN(replay_size=10**6), "CartPole-v1", 1, log=log))


def without_count(job):
    return lambda: job() and None


def on_policy_file(use, width):
    folder = tempfile.TemporaryDirectory()
    untrained(td.DQN(hidden=[width] * 2), "CartPole-v1").save(Path(folder.name, "policy"))
    policy = td.load(Path(folder.name, "policy"))
    use(policy, Path(folder.name))
    return lambda: use(policy, Path(folder.name)) and None


def reporting(runs):
    folder = tempfile.TemporaryDirectory()
    td.train_many(td.SARSA(), "Taxi-v4", seeds=runs, steps=20_000, progress=False, out=folder.name)
    td.report(Path(folder.name, "seed-0"), out=Path(folder.name, "report.html"))
    return lambda: td.report(folder.name, out=Path(folder.name, "report.html")) and None


def comparing(seeds):
    def job(seeds=seeds):
        agents, envs = {"q": td.QLearning(), "sarsa": td.SARSA()}, ["Taxi-v4", "FrozenLake-v1"]
        with tempfile.TemporaryDirectory() as out:
            td.compare(agents, envs, seeds=seeds, steps=20_000, progress=False, out=out)

    job(1)
    return job


def acting_on(rows):
    policy, batch = untrained(td.DQN(), "CartPole-v1"), np.zeros((rows, 4), np.float32)
    return lambda: len(policy.act_batch(batch))


# Row: what is varied, its usual size, and a function from a size to the job. A job gives the steps
# that it took, or None.
FEATURES = {
    "dqn-width": ("units", 50, lambda n: training(td.DQN(hidden=[n, n]), "Acrobot-v1", 8000)),
    "dqn-batch": ("samples", 100, lambda n: training(td.DQN(batch_size=n), "Acrobot-v1", 8000)),
    "dqn-envs": ("envs", 24, lambda n: training(td.DQN(), "Acrobot-v1", 20_000, num_envs=n)),
    "dqn-inputs": ("numbers", 50, lambda n: training(td.DQN(), canned(numbers(n)), 10_000)),
    "dqn-dict": ("parts", 3, lambda n: training(td.DQN(), canned(record(n)), 10_000)),
    "dqn-states": ("states", 500, lambda n: training(td.DQN(), canned(spaces.Discrete(n)), 4000)),
    "dqn-masks": (
        "actions",
        30,
        lambda n: training(td.DQN(), canned(numbers(8), spaces.Discrete(n), True), 10_000),
    ),
    "dqn-n-step": ("steps", 3, lambda n: training(td.DQN(n_step=n), "Acrobot-v1", 20_000)),
    "ppo-width": ("units", 50, lambda n: training(td.PPO(hidden=[n, n]), "Pendulum-v1", 20_000)),
    "ppo-batch": ("samples", 100, lambda n: training(td.PPO(batch_size=n), "Pendulum-v1", 80_000)),
    "ppo-envs": ("envs", 100, lambda n: training(td.PPO(), "Pendulum-v1", 80_000, num_envs=n)),
    "ppo-host-envs": (
        "envs",
        20,
        lambda n: training(td.PPO(), canned(numbers(8)), 40_000, num_envs=n),
    ),
    "ppo-dict": ("parts", 3, lambda n: training(td.PPO(), canned(record(n)), 20_000)),
    "ppo-masks": (
        "actions",
        30,
        lambda n: training(td.PPO(), canned(numbers(8), spaces.Discrete(n), True), 20_000),
    ),
    "ppo-dict-actions": (
        "parts",
        3,
        lambda n: training(td.PPO(), canned(numbers(8), record(n)), 20_000),
    ),
    "ppo-memory": ("steps", 2, lambda n: training(td.PPO(memory=n), canned(numbers(8)), 20_000)),
    "ppo-vector-env": (
        "envs",
        20,
        lambda n: training(td.PPO(), partial(gym.make_vec, "CartPole-v1", n), 40_000),
    ),
    "sac-actions": ("reals", 3, lambda n: training(td.SAC(), canned(numbers(8), numbers(n)), 3000)),
    "learner": ("numbers", 8, own_loop),
    "train-and-score": (
        "steps",
        30_000,
        lambda n: training(td.PPO(), "CartPole-v1", n, evaluations=20),
    ),
    "table-and-score": (
        "steps",
        10**6,
        lambda n: training(td.QLearning(), "Taxi-v4", n, evaluations=20),
    ),
    "table-bins": ("bins", 3, lambda n: training(td.QLearning(bins=n), "CartPole-v1", 50_000)),
    "log": ("rows", 50_000, with_log),
    "evaluate": (
        "episodes",
        100,
        lambda n: scoring(untrained(td.DQN(), canned(numbers(8))), canned(numbers(8)), n),
    ),
    "evaluate-dict": (
        "episodes",
        100,
        lambda n: scoring(untrained(td.PPO(), canned(record(3))), canned(record(3)), n),
    ),
    "evaluate-rule": ("episodes", 100, lambda n: scoring(lambda _: 0, canned(record(3)), n)),
    "evaluate-table": (
        "episodes",
        100,
        lambda n: scoring(untrained(td.QLearning(), "Taxi-v4"), "Taxi-v4", n),
    ),
    "act-batch": ("rows", 10_000, acting_on),
    "save": ("units", 200, partial(on_policy_file, lambda policy, at: policy.save(at / "again"))),
    "load": ("units", 200, partial(on_policy_file, lambda _, at: td.load(at / "policy"))),
    "export": ("units", 200, partial(on_policy_file, lambda p, at: p.to_onnx(at / "p.onnx"))),
    "report": ("runs", 5, reporting),
    "compare": ("seeds", 3, comparing),
}


def measure(unit, usual, prepare, rounds):
    def timed(job):
        start = time.perf_counter()
        steps = job()
        return (time.perf_counter() - start) / (steps or 1), steps

    results = []
    for size in (usual, 10 * usual):
        job = prepare(size)
        seconds, counted = zip(*(timed(job) for _ in range(rounds)), strict=True)
        each = statistics.median(seconds)
        cost = f"{each * 1e6:.3g} µs a step" if counted[0] else f"{each * 1e3:,.1f} ms"
        results.append(f"{size:,} {unit} {cost}")
    return "; ".join(results)


ROWS = {name: partial(measure, *feature) for name, feature in FEATURES.items()}
