"""Memory, and starting from a log or from a policy."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from tape import Tape
from test_known_answers import AGENTS, fitted, marks_of, shaped
from toys import CHAIN, END, RUNNERS, VECTOR_FORMS, Counter, Toy, small_dqn, train, vector

import tdlearn as td


class RememberingTape(Tape):
    memory: int = 2

    def policy(self, task, actor):
        return SimpleNamespace(task=task, block=actor, stochastic=False, best_sampled=False)


@pytest.mark.parametrize("form", [None, *VECTOR_FORMS[:2]], ids=str)
def test_windows_hold_the_last_steps_and_never_cross_an_episode(form):
    env = Counter if form is None else vector([Counter], *form)
    block = train(RememberingTape(), env, 1, num_envs=1).last_policy.inner.block
    # Two counts, two actions and how many are known. The tape takes action 1 first.
    windows = [[0, 0, 0, 0, 0], [0, 1, 0, 1, 1], [1, 2, 1, 0, 2], [2, 3, 0, 0, 2]]
    real = block.valid[:, 0]
    assert block.observation.vector[real, 0][:6].tolist() == windows[:3] * 2
    assert block.next_observation.vector[real, 0][:6].tolist() == windows[1:] * 2


class Signpost(Toy):
    """States 1 and 2 look alike, and which one it is shows only in the first action taken."""

    def observe(self, state, xp=np):
        return xp.minimum(state, 1)


SIGNPOST = Signpost(moves=[[1, 2], [END, END], [END, END]], rewards=[[0, 0], [1, -3], [-3, 2.0]])


@pytest.mark.parametrize(
    ("agent", "runner"),
    [*((small_dqn(memory=1), r) for r in RUNNERS), (td.QLearning(memory=2), "compiled")],
)
def test_memory_tells_apart_states_that_look_alike_and_is_saved(agent, runner, tmp_path):
    run = train(agent, SIGNPOST.on(runner), 3000, out=tmp_path, evaluations=2)
    policy = td.load(tmp_path)
    episode = policy.start()
    assert [episode.act(0), episode.act(1), run.score] == [1, 1, 2]
    assert td.evaluate(policy, SIGNPOST.on("host"), episodes=20).mean == 2
    with pytest.raises(td.SettingError, match=r"policy\.start\(\)"):
        policy.act(0)


def test_evaluation_keeps_each_episodes_own_window():
    policy = train(td.QLearning(memory=2, bins=3, bounds=(-0.1, 0.1)), "CartPole-v1", 5000).policy
    scored, env = td.evaluate(policy, "CartPole-v1", episodes=8), gym.make("CartPole-v1")
    for seed, expected in zip(scored.seeds.tolist(), scored.lengths, strict=True):
        episode, (seen, _), length, over = policy.start(), env.reset(seed=seed), 0, False
        while not over:
            seen, _, *ends, _ = env.step(episode.act(seen))
            length, over = length + 1, any(ends)
        assert length == expected
    assert len(set(scored.lengths)) > 2


# The prize is on the last row. An agent that never explores cannot find it by itself.
ROWS = [
    (0, 0, 1.0, 0, True),
    (0, 1, 0.0, 1, False),
    (1, 1, 0.0, 2, False),
    (2, 1, 10.0, 0, True),
] * 30
NAMES = ["observation", "action", "reward", "next_observation", "terminated"]
GREEDY = td.QLearning(epsilon=0, discount=0.9, learning_rate=1)


def test_a_network_learns_from_the_log_in_its_replay():
    agent = td.DQN(hidden=[32], update_every=2, target_every=64, discount=0.9, epsilon=0, n_step=2)
    run = train(agent, CHAIN.on("host"), 4000, log=ROWS)
    assert (run.agent.warmup, run.updates) == (0, run.steps / 2)
    np.testing.assert_allclose(run.policy.q_values(0), [1, 8.1], atol=0.3)


def test_every_form_of_log_gives_the_same_table(tmp_path):
    frame = pd.DataFrame(ROWS, columns=NAMES)
    (tmp_path / "log.csv").write_text(
        "My log\n\n" + frame.rename(columns=str.title).to_csv(sep=";", index=False)
    )
    np.savez(
        tmp_path / "log.npz", **{f"{name}s".replace("teds", "ted"): frame[name] for name in NAMES}
    )
    forms = [
        ROWS,
        iter(ROWS),
        frame,
        frame.to_dict("records"),
        frame.to_dict("list"),
        tmp_path / "log.csv",
        tmp_path / "log.npz",
    ]
    for log in forms:
        assert train(GREEDY, CHAIN.on("host"), 100, log=log).policy.q_values(0) == pytest.approx(
            [1, 8.1]
        )
    assert train(GREEDY, CHAIN.on("host"), 100).policy.q_values(0).max() < 8


def test_a_table_names_nested_numbers_and_windows_stop_at_gaps_in_the_log():
    class Keeping(Tape):
        def remember(self, task, state, block):
            return block

        def learn(self, task, state, block, noise, due):
            return state, {"updates": due.get("none", block.valid.sum())}

    class Nested(Counter):
        observation_space = spaces.Dict(
            level=spaces.Box(0, 9, (2,)), day=spaces.Discrete(3, start=1)
        )

        def reset(self, *, seed=None, options=None):
            return {"level": np.zeros(2), "day": 1}, {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    steps = {
        "level_0": ([1, 2, 7], [2, 3, 8]),
        "level_1": ([0] * 3,) * 2,
        "day": ([1, 2, 3], [2, 3, 1]),
    }
    frame = {
        f"{side}observation_{name}": pair[i]
        for name, pair in steps.items()
        for i, side in enumerate(["", "next_"])
    }
    frame = pd.DataFrame(frame | {"action": 1, "reward": [4, 5, 6], "terminated": False})
    block = train(Keeping(length=4), Nested(), 1, log=frame).last_policy
    assert block.observation.vector[:3, 0].tolist() == [[1, 0, 0], [2, 0, 1], [7, 0, 2]]
    assert (block.ended[:3, 0].tolist(), block.valid[:, 0].tolist()) == ([0, 1, 1], [1, 1, 1, 0])


@pytest.mark.parametrize(
    ("agent", "env", "log", "message"),
    [
        (td.A2C(hidden=[]), CHAIN.on("host"), ROWS, "A2C cannot learn from a log"),
        (
            small_dqn(),
            CHAIN.on("host"),
            [*ROWS, (0, 1, 0.0, 7, False)],
            "transition 120 of the log.* is 7",
        ),
        (
            GREEDY,
            CHAIN.on("host"),
            [(0, 1, np.nan, 1, False)],
            "transition 0 of the log, the reward is nan",
        ),
        (
            GREEDY,
            CHAIN.on("host"),
            [(0, 5, 0.0, 1, False)],
            "transition 0 of the log, the action 5 is outside",
        ),
        (GREEDY, CHAIN.on("host"), [(0, 1, 0.0)], "list of dicts or of tuples"),
        (GREEDY, CHAIN.on("host"), {"observation": [0]}, "has no action"),
        (GREEDY, CHAIN.on("host"), [], "no transitions"),
        (GREEDY, "Taxi-v4", ROWS, "needs a next_mask"),
        (small_dqn(), "Taxi-v4", ROWS, "needs a next_mask"),
    ],
)
def test_logs_that_cannot_be_used_are_refused(agent, env, log, message):
    with pytest.raises(td.Error, match=message):
        train(agent, env, log=log)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=marks_of(n, n in ("dqn", "ppo", "sac"))) for n in AGENTS]
)
def test_every_agent_starts_from_a_saved_policy_on_a_changed_environment(name, tmp_path):
    entry, moves = AGENTS[name], [[END, 1], [END, END]]
    old, new = (
        fitted(entry, shaped(moves, [[1, 0], [1, prize]])).on("host") for prize in (10.0, 11.0)
    )
    first = train(entry.make(), old, 2000, out=tmp_path).policy
    still = entry.make().with_values({"learning_rate": 0.0})
    started, fresh = (
        train(still, new, 1, seed=1, **more).policy for more in ({"start_from": tmp_path}, {})
    )
    # One block has moved the running statistics a little, and nothing else.
    kept, now, other = (policy.contents()[1] for policy in (first, started, fresh))
    for key in kept:
        exact = key.endswith(("weight", "bias")) or key == "q"
        np.testing.assert_allclose(
            now[key], kept[key], **({} if exact else {"rtol": 0.25, "atol": 0.1}), err_msg=key
        )
    assert any(
        not np.allclose(other[key], kept[key]) for key in kept if key.endswith(("weight", "q"))
    )


def test_a_policy_that_does_not_fit_is_refused():
    env = CHAIN.on("host")
    policy = train(small_dqn(), env).policy
    for agent, other, message in [
        (small_dqn(hidden=[8]), env, "the settings that trained it"),
        (small_dqn(memory=2), env, "memory=None"),
        (small_dqn(), "CartPole-v1", "observation space"),
        (td.QLearning(), env, "learns a TablePolicy"),
    ]:
        with pytest.raises(td.Error, match=message):
            train(agent, other, start_from=policy)
