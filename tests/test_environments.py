"""Every form of environment gives the agent the same, true transitions."""

import os
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from tape import first_block
from toys import FOREVER, RUNNERS, VECTOR_FORMS, Counter, arrays, small_dqn, train, vector

import tdlearn as td

each_vector_form = pytest.mark.parametrize(("mode", "wrapped"), VECTOR_FORMS)
UNEVEN = [partial(Counter, 3), partial(Counter, 5)]


def assert_counts(block, env, length):
    real = block.valid[:, env]
    counts = np.arange(real.sum()) % length
    assert real.sum() >= 3 * length
    np.testing.assert_array_equal(block.observation.vector[real, env, 0], counts)
    np.testing.assert_array_equal(block.next_observation.vector[real, env, 0], counts + 1)
    np.testing.assert_array_equal(block.ended[real, env], counts == length - 1)
    assert (block.reward[real, env] == 1).all()
    assert not block.terminated[:, env].any()


@pytest.mark.parametrize(
    "env",
    [Counter, Counter(), lambda: Counter(3), td.env(f"{toys.__file__}:Counter")],
    ids=["class", "object", "function", "file"],
)
def test_the_last_observation_survives_the_reset(env):
    assert_counts(first_block(env), 0, 3)


@each_vector_form
def test_each_reset_mode_gives_the_same_transitions(mode, wrapped):
    block = first_block(vector(UNEVEN, mode, wrapped))
    assert_counts(block, 0, 3)
    assert_counts(block, 1, 5)
    assert block.valid.all() != (wrapped and mode is AutoresetMode.NEXT_STEP)


def test_an_asynchronous_vector_environment():
    env = gym.vector.AsyncVectorEnv(UNEVEN, context="spawn")
    assert_counts(first_block(env), 1, 5)
    env.close()


@each_vector_form
def test_episode_statistics_and_values_in_each_reset_mode(mode, wrapped):
    run = train(small_dqn(discount=0.5), vector([Counter] * 2, mode, wrapped), 1500)
    assert set(run.history["episode_length"]) == set(run.history["episode_return"]) == {3}
    assert run.history["episodes"][-1] == pytest.approx(run.steps / 3, abs=2)
    assert run.updates == (run.steps - 64) // 2


def test_filler_steps_are_not_learned_from():
    # They pay 0, so learning from them would pull the value below 10.
    env = vector([FOREVER.on("host")] * 4, AutoresetMode.NEXT_STEP, wrapped=True)
    np.testing.assert_allclose(train(small_dqn(), env, 12_000).policy.q_values(0), 10, atol=0.1)


def test_a_native_vector_environment():
    run = train(small_dqn(), gym.make_vec("CartPole-v1", 8), 2000)
    np.testing.assert_array_equal(run.history["episode_return"], run.history["episode_length"])
    assert run.history["episodes"][-1] > 20


@pytest.mark.parametrize(
    "env", [partial(Counter, 99), vector([partial(Counter, 99)], AutoresetMode.SAME_STEP)]
)
def test_max_episode_steps_truncates(env):
    assert_counts(first_block(env, max_episode_steps=4), 0, 4)


@pytest.mark.parametrize("env", ["MountainCar-v0", td.env("MountainCar-v0")], ids=RUNNERS)
@pytest.mark.parametrize(("limit", "length"), [(None, 200), (300, 300)])
def test_max_episode_steps_replaces_the_limit_of_an_id(env, limit, length):
    run = train(small_dqn(warmup=10**6), env, 1300, max_episode_steps=limit)
    assert np.nanmax(run.history["episode_length"]) == length
    assert run.runner == ("compiled" if isinstance(env, str) else "host")


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_agents_carry_resets_with_each_episode(runner):
    actions = first_block(FOREVER.on(runner)).action
    np.testing.assert_array_equal(actions[:, 2], np.arange(24) % 5 == 0)


class Rotating(Counter):
    """Allows only the action `count % 3`, and tells of it in one of three ways."""

    action_space = spaces.Discrete(3)

    def __init__(self, way, terminates=False):
        super().__init__(4)
        self.way, self.terminates = way, terminates
        if way == "method":
            self.action_masks = self.mask
        if way == "observation":
            parts = {"count": Counter.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)

    def mask(self):
        over = self.terminates and self.count[0] == 4
        return np.int8((np.arange(3) == self.count[0] % 3) & (not over))

    def shown(self):
        if self.way == "observation":
            return {"count": self.count, "action_mask": self.mask()}, {}
        return self.count, {"action_mask": self.mask()} if self.way == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown()

    def step(self, action):
        assert self.mask()[action]
        ended = super().step(action)[3]
        observation, info = self.shown()
        return observation, 1.0, ended and self.terminates, ended, info


@pytest.mark.parametrize("way", ["info", "observation", "method"])
@pytest.mark.parametrize("form", [None, *VECTOR_FORMS])
def test_masks_reach_acting_and_evaluation(way, form):
    make = partial(Rotating, way, terminates=True)
    env = make if form is None else lambda: vector([make] * 4, *form)
    assert train(small_dqn(), env, evaluations=2).score == 4


@pytest.mark.parametrize("way", ["info", "observation", "method"])
@pytest.mark.parametrize("form", [None, *VECTOR_FORMS])
def test_a_truncated_step_keeps_the_mask_of_its_last_observation(way, form):
    def make():
        # The tape takes any action, so ours picks the one that is allowed.
        env = Rotating(way)
        return gym.wrappers.TransformAction(env, lambda _: env.mask().argmax(), env.action_space)

    env = make if form is None else vector([make] * 4, *form)
    if way == "method" and form and form[0] is AutoresetMode.SAME_STEP:
        with pytest.raises(td.EnvError, match="same-step mode"):
            first_block(env)
        return
    block = first_block(env)
    counts = block.next_observation.vector[..., -1][block.valid]
    np.testing.assert_array_equal(block.next_mask[block.valid].argmax(-1), counts % 3)


def test_only_environments_that_we_made_are_closed():
    made, given = [], Counter()
    train(small_dqn(), lambda: made.append(Counter()) or made[-1], evaluations=1)
    train(small_dqn(), given)
    assert all(env.closed for env in made)
    assert not given.closed


def test_workers_do_not_change_the_result():
    runs = [
        train(small_dqn(), "Taxi-v4", workers=n, evaluations=1, eval_episodes=5) for n in (1, 3)
    ]
    np.testing.assert_array_equal(*(arrays(run.policy) for run in runs))
    np.testing.assert_array_equal(*(run.evaluation.returns for run in runs))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [(lambda: 1 / 0, ZeroDivisionError, "In a worker"), (lambda: os._exit(1), td.EnvError, "died")],
)
def test_a_fault_in_a_worker_is_reported(fault, error, message):
    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: fault())

    with pytest.raises(error, match=message):
        td.evaluate(lambda _: 0, make, episodes=2, workers=2)


def test_workers_need_no_main_guard(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, gymnasium as gym, tdlearn as td\n"
        "class Mine(gym.Wrapper):\n"
        "    def __init__(self): super().__init__(gym.make('CartPole-v1'))\n"
        "    def step(self, action): return *self.env.step(action)[:4], {'pid': os.getpid()}\n"
        "infos = td.evaluate(lambda _: 0, Mine, episodes=4, workers=2).final_infos\n"
        "print(len({info['pid'] for info in infos} - {os.getpid()}))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True, timeout=120) == "2\n"
