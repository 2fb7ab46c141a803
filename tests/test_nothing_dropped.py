"""Whatever the user gives is used as it was written, or refused."""

import dataclasses

import numpy as np
import optax
import pandas as pd
import pytest
from gymnasium import spaces
from toys import CHAIN, Simple, train

import tdlearn as td
from tdlearn.environments.source import Source
from tdlearn.experiments.search_spaces import space_of
from tdlearn.training.logs import read_log


class Eight(Simple):
    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(1)

    def see(self):
        return 7


def test_a_log_longer_than_the_replay_is_kept_whole_or_refused(tmp_path):
    states = np.arange(160_000) // 20_000
    log = {"observation": states, "action": 0 * states, "reward": 7.0 - states}
    log |= {"next_observation": states, "terminated": states >= 0}
    for steps in (4000, 4100):
        run = train(td.DQN(hidden=[32]), Eight, steps, log=log, out=tmp_path, resume=True)
    assert [run.policy.q_values(s)[0] for s in range(7)] == pytest.approx(range(7, 0, -1), abs=0.4)
    with pytest.raises(td.SettingError, match="160,000 transitions, but replay_size is 100000"):
        train(td.DQN(replay_size=100_000), Eight, log=log)


STEPS = {"observation": [0, 1], "action": [1, 1], "reward": [0, 8], "next_observation": [1, 2]}


def test_a_tables_truncated_column_cuts_its_episode():
    table = pd.DataFrame(STEPS | {"terminated": [0, 1]})
    with Source(CHAIN.on("host")) as source:
        task = td.QLearning().task(source.observation_space, source.action_space)
        logs = [table, table.assign(Truncated=["yes", "no"])]
        ended = [read_log(log, source, task).ended.tolist() for log in logs]
    assert ended == [[False, True], [True, True]]


@pytest.mark.parametrize(
    ("columns", "fault"),
    [
        ({"mask_0": [1, 1]}, "no column 'mask_1'"),
        ({"next_mask": [1, 1]}, "no column 'next_mask_0'"),
        ({"mask_0": [0, 1], "mask_1": [1, 1]}, "gives no masks"),
    ],
)
def test_a_tables_masks_are_not_ignored(columns, fault):
    log = pd.DataFrame(STEPS | {"terminated": [0, 1]} | columns)
    with pytest.raises(td.Error, match=fault):
        train(td.QLearning(), CHAIN.on("host"), log=log)


def test_an_empty_mask_is_blamed_on_the_log():
    class Masked(Eight):
        def action_masks(self):
            return [True]

    log = [(0, 0, 0.0, 1, False, False, None, [0]), (1, 0, 0.0, 2, True, False, None, [0])]
    with pytest.raises(td.SpaceError, match="transition 0 of the log, next_mask allows no action"):
        train(td.QLearning(), Masked, log=log)


def test_a_logged_action_outside_its_space_is_refused():
    seen = [1.0, 0, 0]
    log = [(seen, [torque], 0.0, seen, False) for torque in (2.0000001, 200.0)]
    with pytest.raises(td.SpaceError, match=r"transition 1 of the log, the action \[200"):
        train(td.SAC(), "Pendulum-v1", log=log)


def test_a_setting_that_equals_its_default_still_counts():
    assert td.DQN().for_head_start(True, False).warmup == 0
    assert td.DQN(warmup=1000).for_head_start(True, False).warmup == 1000
    usual = td.DQN().epsilon
    assert td.DQN(epsilon=usual).for_head_start(False, True).epsilon == usual
    assert td.DQN(epsilon=usual, noisy=True).resolved(100).epsilon.start == 1
    assert dataclasses.replace(td.DQN(), noisy=True).resolved(100).epsilon == 0
    assert td.DQN.nature2015().for_head_start(True, False).resolved(100).epsilon.delay == 0
    with pytest.raises(td.SettingError, match="learning_rate has no effect"):
        td.SAC(optimizer=optax.sgd(0.1), learning_rate=1e-3)


def test_a_subclass_needs_no_annotation_and_may_use_any_name():
    class Mine(td.DQN):
        warmup = 1000
        hidden = [4]
        rule: str = "retrace"

    assert (Mine().hidden, Mine(warmup=5).warmup) == ((4,), 5)
    run = train(Mine(), CHAIN.on("host"), 1, log=[(0, 1, 0.0, 1, False)])
    assert (run.agent.warmup, run.policy.kind) == (1000, "q-network")
    with pytest.raises(td.SettingError, match="warmup must be"):
        Mine(warmup=-1)


def test_a_range_in_tune_keeps_its_kind_and_its_ends():
    import optuna

    suggest = space_of(td.PPO(), {"rollout_length": (16, 64), "discount": (0.9991, 0.9999)})
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [suggest(study.ask()) for _ in range(20)]
    assert all(type(one["rollout_length"]) is int for one in drawn)
    assert all(0.9991 <= one["discount"] <= 0.9999 for one in drawn)
    assert len({one["discount"] for one in drawn}) > 10


def test_a_table_learner_refuses_several_environments():
    with pytest.raises(td.SettingError, match="one environment"):
        td.Learner(td.QLearning(), spaces.Discrete(2), spaces.Discrete(2), steps=9, num_envs=2)
