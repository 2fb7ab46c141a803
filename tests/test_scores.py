"""Scores come with honest intervals, and no policy is chosen on luck."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from toys import Gamble, Simple, small_dqn, train

import tdlearn as td
from tdlearn.training.intervals import mean_interval, rounded

SKEWED = {
    "normal": (lambda rng, n: rng.normal(size=n), 0),
    "exponential": (lambda rng, n: rng.exponential(size=n), 1),
    "lognormal": (lambda rng, n: rng.lognormal(size=n), np.exp(0.5)),
    "one in 20 fails": (lambda rng, n: rng.normal(size=n) - 100 * (rng.random(n) < 0.05), -5),
    "one in 1,000 fails": (lambda rng, n: 1 - 3000.0 * (rng.random(n) < 0.001), -2),
}


def coverage(name, episodes, training_episodes, trials=1000):
    (draw, truth), rng, covered = SKEWED[name], np.random.default_rng(1), 0
    for _ in range(trials):
        returns = draw(rng, episodes)
        known = np.append(returns, draw(rng, training_episodes))
        low, high = mean_interval(returns, known.min(), known.max())
        covered += low <= truth <= high
    return covered / trials


@pytest.mark.parametrize(
    ("name", "episodes", "training_episodes"),
    [
        *((name, 100, 0) for name in list(SKEWED)[:4]),
        *((name, 1000, 1000) for name in list(SKEWED)[:4]),
        ("one in 1,000 fails", 10_000, 10_000),
    ],
)
def test_intervals_cover_the_truth_at_about_their_rate(name, episodes, training_episodes):
    rate = coverage(name, episodes, training_episodes)
    print(f"\n{name}, {episodes} episodes, {training_episodes} in training: {rate:.1%}")
    assert 0.93 <= rate <= 0.985


def test_a_disaster_that_only_training_saw_widens_the_interval():
    # Half a value among 100 has the weight Beta(0.5, 100), whose 97.5% point is 0.0247.
    assert mean_interval(np.ones(100), -2999, 1) == pytest.approx((1 - 3000 * 0.0247, 1), rel=0.01)
    assert coverage("one in 1,000 fails", 100, 0) < 0.2
    assert coverage("one in 1,000 fails", 100, 10_000) > 0.95


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((483.219, 471.04, 495.4), ["483", "471", "495"]),
        ((-19922.4, -20410.0, -19434.8), ["-19,900", "-20,400", "-19,400"]),
        ((0.123456, 0.1194, 0.1275), ["0.123", "0.119", "0.128"]),
        ((-0.01, -5.2, 5.1), ["0", "-5", "5"]),
        ((1.2345e20, 1.19e20, 1.28e20), ["1.23e+20", "1.19e+20", "1.28e+20"]),
    ],
)
def test_no_more_digits_than_the_interval_supports(figures, text):
    assert rounded(*figures) == text


class Openings(Simple):
    """Long episodes that are settled by which of a few openings they have."""

    length = 30

    def __init__(self, openings):
        self.openings = openings

    def see(self):
        if self.time == 0:
            self.opening = self.np_random.integers(self.openings)
        return np.array([float(self.opening * self.time)])

    def pay(self, action):
        return float(self.opening)


def test_episodes_that_repeat_count_once():
    few, many = (td.evaluate(lambda _: 0, partial(Openings, n)) for n in (4, 10**9))
    assert (few.independent_episodes, many.independent_episodes) == (4, 100)
    assert "only 4 are different" in str(few)
    assert np.ptp(few.interval) > 5 * np.ptp(dataclasses.replace(few, digests=None).interval)
    assert "a rarer outcome would not show" in str(td.evaluate(lambda _: 0, partial(Openings, 1)))


def test_short_episodes_and_rare_outcomes_get_more_episodes(tmp_path):
    # It learns nothing, so some seeds leave it greedy for the action that is worth -2.
    runs = (
        train(td.A2C(hidden=[4], learning_rate=0), Gamble(), 100_000, evaluations=2, seed=seed)
        for seed in range(20)
    )
    run = next(run for run in runs if run.policy.act([0.0]) == 1)
    low, high = run.evaluation.interval
    assert len(run.evaluation.returns) > 4000
    assert -8 < low < -2 < high < 0
    run.policy.save(tmp_path / "policy.safetensors")
    assert td.evaluate(td.load(tmp_path), Gamble()).interval[0] < -2


@pytest.mark.parametrize("agent", [td.A2C, td.PPO])
def test_a_lucky_snapshot_that_takes_a_rare_risk_is_not_shipped(agent):
    runs = [train(agent(), Gamble(), 300_000, evaluations=20, seed=seed) for seed in range(3)]
    assert [run.policy.act([0.0]) for run in runs] == [0] * 3
    assert max(np.nanmax(run.history["evaluation"]) for run in runs) == 1  # Some were lucky.


class Turncoat(Simple):
    """Pays for action 1, with noise. From `turns_at` steps on, it teaches the opposite."""

    length = 5

    def __init__(self, turns_at=np.inf):
        self.turns_at, self.steps = turns_at, 0

    def pay(self, action):
        self.steps += 1
        return self.np_random.normal(float(action) * (-9 if self.steps > self.turns_at else 1))


def test_a_run_that_collapses_ships_an_earlier_snapshot():
    options = {"evaluations": 10, "eval_env": Turncoat, "num_envs": 1}
    run = train(small_dqn(), partial(Turncoat, 4000), 8000, **options)
    assert td.evaluate(run.last_policy, Turncoat).mean < 1
    assert run.score == pytest.approx(5, abs=0.5)


def test_stop_at_is_not_met_by_luck():
    agent = td.A2C(hidden=[4], learning_rate=0)
    runs = [train(agent, Gamble(), 200_000, evaluations=2, stop_at=0.5, seed=s) for s in range(4)]
    assert [run.stop_reason for run in runs] == ["steps"] * 4


class Matching(Simple):
    """An opponent repeats the last action, and a match costs 1. Only random play escapes."""

    length, observation_space = 20, spaces.Discrete(1)

    def see(self):
        return 0

    def pay(self, action):
        matched, self.last = self.time > 0 and action == self.last, action
        return -float(matched)


@pytest.fixture(scope="module")
def sampling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampling")
    return train(td.A2C(hidden=[4], learning_rate=0), Matching, 8000, evaluations=1, out=folder)


def test_acting_scoring_and_exporting_follow_the_way_that_was_scored(sampling, tmp_path, tdlearn):
    import onnxruntime

    policy = td.load(sampling.out)
    assert sampling.evaluation.sampled
    assert td.evaluate(policy, Matching).mean == pytest.approx(-9.5, abs=1)
    assert td.evaluate(policy, Matching, sample=False).mean == -19
    assert {policy.act(0) for _ in range(60)} == set(policy.act_batch([0] * 60)) == {0, 1}
    assert len({policy.act(0, sample=False) for _ in range(60)}) == 1

    def share_of_ones(*options):
        tdlearn("export", sampling.out, "policy.onnx", *options)
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        return session.run(None, {"observation": np.zeros(20_000, np.int64)})[0].mean()

    assert share_of_ones() == pytest.approx(policy.probabilities(0)[1], abs=0.02)
    assert share_of_ones("--greedy") == policy.act(0, sample=False)


def test_an_export_samples_real_numbers_as_the_policy_does(tmp_path):
    import onnxruntime

    policy = train(td.A2C(hidden=[4]), "Pendulum-v1", 1).policy
    policy.to_onnx(tmp_path / "policy.onnx", sample=True)
    seen = np.zeros((20_000, 3), np.float32)
    (drawn,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": seen}
    )
    assert drawn.std() == pytest.approx(policy.act_batch(seen, sample=True).std(), rel=0.05)


def test_sampled_scores_do_not_depend_on_the_workers(sampling):
    one, many = (td.evaluate(sampling.policy, Matching, episodes=20, workers=n) for n in (1, 9))
    np.testing.assert_array_equal(one.returns, many.returns)
