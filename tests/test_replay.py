import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tdlearn as td
from tdlearn.agents.bursts import burst
from tdlearn.epochs import shuffled
from tdlearn.priorities import Priorities
from tdlearn.replay import Replay
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observations

TASK = td.Task(Observations(spaces.Box(0, np.inf, (1,))), Actions(spaces.Discrete(2)), num_envs=2)
GOES_ON, TRUNCATED, TERMINATED = range(3)
add, sample = jax.jit(Replay.add), jax.jit(Replay.sample, static_argnums=2)


def filled(rewards, endings):
    """A ring of 8 for two environments. Observation 10 t + env leads to that plus a half."""
    replay = Replay.empty(TASK, 8, 1)
    for time, (reward, ending) in enumerate(zip(rewards, np.array(endings), strict=True)):
        block = TASK.blank_block(1)
        block.observation.vector[0, :, 0] = 10 * time + np.arange(2)
        block.next_observation.vector[:] = block.observation.vector + 0.5
        block.reward[0], block.terminated[0] = reward, ending == TERMINATED
        block.ended[0] = ending != GOES_ON
        replay = add(replay, block)
    return replay


def windows(replay, n):
    drawn = sample(replay, replay.slots(jnp.arange(16, dtype=jnp.uint32)), n, 0.9)
    columns = drawn.reward, drawn.discount, drawn.next_observation.vector[:, 0]
    starts = drawn.observation.vector[:, 0].tolist()
    return dict(zip(starts, np.transpose(columns).tolist(), strict=True))


@pytest.mark.parametrize("earlier", [0, 3], ids=["fresh", "wrapped"])
@pytest.mark.parametrize(("ending", "expected"), [(TERMINATED, 2.8), (TRUNCATED, 10.9)])
def test_a_window_stops_at_the_end_of_its_episode(earlier, ending, expected):
    rewards = [[7, 7]] * earlier + [[1, 50], [2, 50], [100, 50]]
    endings = [[GOES_ON] * 2] * (earlier + 1) + [[ending, GOES_ON], [GOES_ON] * 2]
    reward, discount, reached = windows(filled(rewards, endings), 3)[10 * earlier]
    assert reward + discount * 10 == pytest.approx(expected)
    assert reached == 10 * (earlier + 1) + 0.5


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2), min_size=1, max_size=12), st.integers(1, 5))
def test_windows_match_a_plain_walk_through_the_transitions(endings, n):
    rewards = np.random.default_rng(0).normal(size=(len(endings), 2))
    expected = {}
    for start in range(max(0, len(endings) - 4), len(endings)):
        for env in range(2):
            total, discount = 0.0, 1.0
            for time in range(start, min(start + n, len(endings))):
                total += discount * rewards[time, env]
                discount *= 0.0 if endings[time][env] == TERMINATED else 0.9
                if endings[time][env] != GOES_ON:
                    break
            window = [total, discount, 10 * time + env + 0.5]
            expected[10 * start + env] = pytest.approx(window, abs=1e-5)
    assert windows(filled(rewards, endings), n) == expected


@pytest.mark.parametrize(("samples", "batch_size"), [(12, 4), (10, 4), (3, 8)])
def test_each_epoch_covers_every_sample_in_a_new_order(samples, batch_size):
    epochs = np.reshape(shuffled(jax.random.key(0), samples, batch_size, 20), (20, -1))
    assert all(set(epoch) == set(range(samples)) for epoch in epochs.tolist())
    assert epochs.shape[1] < samples + -(-samples // batch_size)
    assert len(np.unique(epochs, axis=0)) > 2


def test_a_segment_is_one_environments_steps_in_one_block():
    segments = Replay.empty(TASK, 12, 3).segments(jnp.array([0, 5, 9]), 3)
    assert segments.T.tolist() == [[0, 2, 4], [1, 3, 5], [7, 9, 11]]


@pytest.mark.parametrize("batch", [8, 400], ids=["one group", "several groups"])
@pytest.mark.parametrize("count", [0, 3, 7])
def test_exactly_the_first_batches_are_used_in_order(batch, count):
    replay, agent = filled([0], [[GOES_ON] * 2]), td.DQN(discount=0.9)
    draws, zeros = (jnp.zeros((7, batch), jnp.uint32), jnp.arange(1, 8)), jnp.zeros(batch)

    def update(so_far, digit):
        return 10 * so_far + digit, zeros, zeros

    _, digits, metrics = burst(
        agent, replay, lambda _, __, digit: digit, update, 0, draws, {"updates": count}
    )
    assert metrics["updates"] == count
    assert digits == int("01234567"[: count + 1])


@pytest.mark.parametrize(("capacity", "used"), [(500, 100), (4096, 4096), (7, 3)])
def test_draws_follow_the_priorities_and_never_find_an_empty_slot(capacity, used):
    values = np.random.default_rng(0).random(used).astype(np.float32) ** 4 + 1e-6
    tree = Priorities.empty(capacity).set(jnp.arange(used), jnp.array(values))
    counts = np.bincount(tree.find(jnp.linspace(0, 1, 200_001)))
    assert len(counts) == used
    np.testing.assert_allclose(counts, 200_000 * values / values.sum(), atol=2.5)


def test_the_sums_do_not_drift():
    rng = np.random.default_rng(0)
    tree = Priorities.empty(1000)
    put = jax.jit(Priorities.set)
    for _ in range(100):
        tree = put(tree, rng.integers(1000, size=1000), 10 ** rng.uniform(-6, 6, 1000))
    tree = put(tree, np.arange(1000), np.ones(1000))
    assert tree.find((jnp.arange(1000) + 0.5) / 1000).tolist() == list(range(1000))


def test_priorities_and_importance_weights_worked_by_hand():
    replay, slots = Replay.empty(TASK, 8, 1, prioritized=True), jnp.array([[0, 1]])
    replay = replay.add(TASK.blank_block(1)).reprioritized(slots, jnp.array([[16.0, -1]]), 0.5)
    replay = replay.add(TASK.blank_block(1)._replace(valid=np.array([[True, False]])))
    assert replay.priorities.of(jnp.arange(4)) == pytest.approx(np.array([4, 1, 4, 0]))
    assert replay.sample(slots, 1, 0.9, correction=0.5).weight[0] == pytest.approx(
        np.array([0.5, 1])
    )
