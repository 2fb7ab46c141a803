"""What 0.3.0 saved still opens, acts as it did and goes on learning."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import released
from released import LEARNERS, RUNS, STEPS, behaviour

import tdlearn as td
from tdlearn.experiments.jobs import all_keywords
from tdlearn.training.launch import launched


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("0.3.0")
    with tarfile.open(Path(__file__).parent / "fixtures/0.3.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(kept):
    return json.loads((kept / "expected.json").read_text())


def assert_acts_as(policy, numbers, far, tolerance=1e-3):
    np.testing.assert_allclose(behaviour(policy, far), numbers, rtol=tolerance, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_policy_acts_as_it_did_also_once_saved_again(name, kept, expected, tmp_path):
    td.load(kept / name).save(tmp_path / "policy.safetensors")
    for path in (kept / name, tmp_path):
        assert_acts_as(td.load(path), expected[name]["saved"], far=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_comes_back_whole_and_goes_on(name, kept, expected, tmp_path):
    folder = shutil.copytree(kept / name, tmp_path / "run")
    agent, env = RUNS[name]
    copies = {} if agent.is_tabular else {"num_envs": 2}
    keywords = all_keywords(released.OPTIONS | copies | {"out": folder, "resume": True})
    with launched(agent, env, keywords) as supervisor:
        restored = supervisor.for_user(supervisor.runner.policy).by_index()
    # Monte Carlo has by now learned from the episode that the checkpoint cut off.
    tolerance = 0.02 if name == "monte-carlo" else 1e-3
    assert_acts_as(restored, expected[name]["stopped"], far=False, tolerance=tolerance)
    run = released.train(name, folder)
    assert (run.stop_reason, run.history["step"][0] <= 100) == ("steps", True)
    assert run.agent.discount == (0.9 if name == "dyna-q-labels" else 0.99)
    assert run.updates > run.history["updates"][run.history["step"] <= 300][-1]
    # Its config has now been written anew, and still stands for the same defaults.
    assert released.train(name, folder, steps=2 * STEPS).steps >= 2 * STEPS


def test_a_finished_run_is_returned_as_it_was(kept, expected):
    run = released.train("dqn", kept / "finished", evaluations=0)
    assert_acts_as(run.policy, expected["finished"], far=True)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_comes_back_and_can_be_saved_at_once(name, kept, expected, tmp_path):
    learner, env = released.learner_for(name)
    learner.restore(kept / f"{name}.safetensors").save(tmp_path / "again")
    learner = released.learner_for(name)[0].restore(tmp_path / "again")
    assert_acts_as(learner.policy, expected[name], far=False)
    updates = learner.updates
    released.drive(learner, env, 100)
    assert (learner.steps, learner.updates > updates) == (201, True)


@pytest.mark.parametrize("name", ["seeds", "executor"])
def test_many_seeds_are_reused(name, kept, expected, tmp_path):
    folder = shutil.copytree(kept / name, tmp_path / "runs")
    runs = released.train_many(name, folder)
    assert [run.score for run in runs] == expected[name]
    assert [run.agent.discount for run in runs] == [0.99, 0.99]
    with pytest.raises(td.Error, match="other settings"):
        released.train_many(name, folder, eval_episodes=3)


def test_a_policy_that_was_scored_sampling_stays_greedy_and_says_so(kept, expected):
    with pytest.warns(UserWarning, match="its run scored it sampling"):
        policy = td.load(kept / "best-sampled.safetensors")
    assert (policy.best_sampled, policy.samples) == (True, False)
    assert_acts_as(policy, expected["best-sampled"], far=True)


def test_a_solution_still_takes_labels(kept, expected):
    assert_acts_as(td.load(kept / "solution.safetensors"), expected["solution"], far=True)


def test_a_new_run_starts_from_unpadded_convolutions(kept):
    agent, env = RUNS["dqn-pictures"]
    options = {"steps": 32, "num_envs": 2, "evaluations": 0, "progress": False}
    run = td.train(agent, env, start_from=kept / "dqn-pictures", **options)
    assert not run.agent.pad_pictures
