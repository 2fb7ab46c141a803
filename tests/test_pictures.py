"""Convolutions, replayed frames, learning from pixels, and Atari."""

import dataclasses
import tomllib

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from tape import Tape
from toys import train

import tdlearn as td
from tdlearn.arrays import convolved
from tdlearn.environments.source import Source
from tdlearn.replay import Replay
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.stacking import measured_new_planes


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride", "dtype"),
    [
        ((4, 21, 30, 2), 3, 8, 4, np.uint8),
        ((3, 11, 9, 2), 40, 3, 2, np.uint8),
        ((6, 8, 9, 3), 2, 3, 1, np.float32),
        ((2, 9, 9, 1), 3, 2, 3, np.float32),
    ],
)
def test_convolutions_and_their_gradients_match_jaxs_own(shape, outputs, kernel, stride, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=shape).astype(dtype)
    w = rng.normal(0, 0.01, (outputs, shape[0], kernel, kernel)).astype(np.float32)

    size = tuple(-(-(side - kernel) // stride) + 1 for side in shape[1:3])

    def theirs(x, w):
        layouts = ("CHWN", "OIHW", "CHWN")
        return jax.lax.conv_general_dilated(
            x.astype(w.dtype),
            w,
            (stride,) * 2,
            [(0, (kernel - side) % stride) for side in shape[1:3]],
            dimension_numbers=layouts,
            precision="highest",
        )

    def measured(function):
        wanted = (0, 1) if dtype == np.float32 else 1
        return jax.jit(jax.value_and_grad(lambda x, w: jnp.sin(function(x, w) / 9).sum(), wanted))(
            x, w
        )

    np.testing.assert_allclose(convolved(x, w, stride, size), theirs(x, w), atol=1e-3)
    ours = measured(lambda x, w: convolved(x, w, stride, size))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3 * abs(b).max()),
        ours,
        measured(theirs),
    )


def film(rng, steps, num_envs, renewed, ends):
    """Random stacks (before, after) that slide by `renewed`, and restart with chance `ends`."""

    def planes(count):
        return rng.integers(256, size=(num_envs, count, 3, 3), dtype=np.uint8)

    now, pairs = planes(4), []
    for _ in range(steps):
        pairs.append((now, np.concatenate([now[:, renewed:], planes(renewed)], axis=1)))
        now = np.where(rng.random((num_envs, 1, 1, 1)) < ends, planes(1), pairs[-1][1])
    return np.moveaxis(pairs, 1, 0)


@pytest.mark.parametrize(
    ("num_envs", "renewed", "expected", "ends"),
    [(1, 1, 1, 0.3), (3, 2, 2, 0.3), (2, 4, 4, 0.9), (2, 4, 1, 0.2)],
)
def test_replayed_pictures_are_exact_also_at_episode_ends_and_after_wrapping(
    num_envs, renewed, expected, ends
):
    before, after = film(np.random.default_rng(0), 200, num_envs, renewed, ends)
    assert measured_new_planes([before[:, 0]], [after[:, 0]]) == (renewed,)
    task = td.DQN(channels="first").task(
        spaces.Box(0, 255, (4, 3, 3), np.uint8), spaces.Discrete(2)
    )
    task = dataclasses.replace(task, num_envs=num_envs, new_planes=(expected,))
    replay = Replay.empty(task, 40 * num_envs, 2)
    add = jax.jit(Replay.add)
    blank = task.blank_block(2)
    for t in range(0, 200, 2):
        old, new = (Observation(blank.observation.vector, (x[t : t + 2],)) for x in (before, after))
        replay = add(replay, blank._replace(observation=old, next_observation=new))
    kept = replay.at(jnp.arange(40 * num_envs).reshape(40, num_envs))[0]
    # Where far more planes are new than expected, the oldest steps drop out and none is wrong.
    valid = np.asarray(kept.valid)
    assert valid.all() == (renewed == expected)
    assert valid[-10:].all()
    np.testing.assert_array_equal(kept.observation.images[0][valid], before[160:][valid])
    np.testing.assert_array_equal(kept.next_observation.images[0][valid], after[160:][valid])


@pytest.mark.parametrize("num_envs", [1, 16])
@pytest.mark.parametrize("size", [10_000, 1_000_000])
def test_an_atari_transition_takes_under_8000_bytes(num_envs, size):
    task = td.DQN().task(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(18))
    replay = jax.eval_shape(
        lambda: Replay.empty(dataclasses.replace(task, num_envs=num_envs), size, 1, True)
    )
    assert 7056 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) / size < 8000


class Catch(td.JaxEnv):
    """Move a paddle under a falling ball. The picture is channels last, inside a Dict."""

    observation_space = spaces.Dict(
        screen=spaces.Box(0, 255, (6, 5, 2), np.uint8), fuel=spaces.Box(0, 9, ())
    )
    action_space = spaces.Discrete(3)

    def reset(self, key):
        state = jnp.array([0, jax.random.randint(key, (), 0, 5), 2])
        return state, self.look(state)

    def look(self, state):
        screen = jnp.zeros((6, 5, 2), jnp.uint8).at[state[0], state[1], 0].set(255)
        return {"screen": screen.at[5, state[2], 1].set(255), "fuel": 3.0}

    def step(self, state, action, key):
        state = jnp.array([state[0] + 1, state[1], jnp.clip(state[2] + action - 1, 0, 4)])
        landed = state[0] == 5
        return state, self.look(state), landed * (state[1] == state[2]), landed, False


@pytest.mark.parametrize(
    "agent",
    [
        td.DQN(hidden=[32], batch_size=32, discount=0.9),
        td.PPO(hidden=[32], rollout_length=16, epochs=3),
    ],
    ids=["dqn", "ppo"],
)
def test_a_picture_game_is_learned_from_pixels(agent, tmp_path):
    train(agent, Catch(), 30_000, out=tmp_path)
    policy = td.load(tmp_path)
    assert any("conv0" in name for name in policy.contents()[1])
    assert td.evaluate(policy, Catch()).mean == 1  # Chance catches one ball in five.


def test_a_picture_that_is_no_stack_gets_room_for_all_its_planes():
    space, rng = spaces.Box(0, 255, (4, 8, 8), np.uint8, seed=0), np.random.default_rng(0)
    agent = td.DQN(hidden=[4], convolutions=[], block_steps=4, replay_size=64, warmup=999)
    learner = td.Learner(agent, space, spaces.Discrete(2), steps=64)
    frames = [space.sample() for _ in range(65)]
    for seen, after in zip(frames, frames[1:], strict=False):  # noqa: RUF007
        learner.observe(
            seen, learner.act(seen), rng.random(), after, terminated=False, truncated=False
        )
    kept = learner._engine._state.replay.at(jnp.arange(64))[0]
    assert kept.valid.all()
    np.testing.assert_array_equal(kept.observation.images[0], frames[:-1])


def test_convolutions_that_do_not_fit_are_refused():
    with pytest.raises(td.SettingError, match="8 × 8 is too small"):
        td.Learner(
            td.DQN.nature2015(), spaces.Box(0, 255, (8, 8), np.uint8), spaces.Discrete(2), steps=1
        )


class Firing(Tape):
    def act(self, actor, observation, mask, noise, carry):
        return jnp.ones_like(carry), carry

    def start(self, task, key):
        return task.blank_block(self.length)._replace(observation=(), next_observation=())

    def learn(self, task, state, block, noise, due):
        return block._replace(observation=(), next_observation=()), {"updates": jnp.int32(1)}


def test_atari_teaches_clipped_rewards_and_lost_lives_but_scores_whole_raw_games():
    # Standing still and firing, a game lasts three lives and scores in fives.
    game = td.env("ALE/SpaceInvaders-v5", noop_max=0, img_height=8, img_width=8)
    run = train(Firing(length=900), game, 1, num_envs=1)
    played = td.evaluate(lambda _: 1, game, episodes=1)
    block, length = run.last_policy, played.lengths[0]
    assert run.history["episode_return"].tolist() == played.returns.tolist()
    assert run.history["episode_length"].tolist() == [length]
    assert block.reward.max() == 1
    assert played.mean >= 5 * block.reward[:length].sum() > 0
    assert block.terminated[:length].sum() == 3


def test_an_atari_time_limit_keeps_the_last_observation():
    with Source("ALE/Pong-v5", max_episode_steps=5) as source:
        pool = source.stepped_pool(2, 1)
        pool.reset([0, 1])
        steps = [pool.step([0, 0]) for _ in range(10)]
    assert [step.truncated.all() for step in steps] == ([False] * 4 + [True]) * 2
    np.testing.assert_array_equal(
        steps[4].reached.observations[:, :3], steps[3].current.observations[:, 1:]
    )
    assert not steps[4].current.observations[:, :3].any()


def test_the_command_line_plays_atari_and_records_the_protocol(tdlearn, tmp_path):
    settings = [
        f"--set={one}" for one in ("warmup=32", "replay_size=64", "batch_size=2", "hidden=[8]")
    ]
    tdlearn(
        "train", "dqn-2015", "ALE/Pong-v5", "--steps=64", "--evaluations=0", "--out=run", *settings
    )
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (config["agent"], config["settings"]["epsilon"]) == (
        "dqn-2015",
        "linear(1.0, 0.1, 1000000, delay=32)",
    )
    assert {"clip_rewards": True, "frameskip": 4, "repeat_action_probability": 0}.items() <= config[
        "env_settings"
    ].items()
    assert gym.spaces.Discrete(6).contains(
        td.load(tmp_path / "run").act(np.zeros((4, 84, 84), np.uint8))
    )


def test_unknown_games_and_settings_are_named():
    with pytest.raises(td.EnvError, match="Did you mean 'ALE/Pong-v5'"):
        td.env("ALE/Pongg-v5")()
    with pytest.raises(td.SettingError, match="Did you mean 'frameskip'"):
        td.env("ALE/Pong-v5", frame_skip=2)
