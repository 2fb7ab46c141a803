"""Looking rows up gives what multiplying by one-hot inputs does."""

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from toys import END, Toy, small_dqn, train

from tdlearn.spaces.observations import Observations
from tdlearn.spaces.one_hot import OneHot

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 0), (2, 3)])
def test_values_and_gradients_match(before, after):
    one_hot = OneHot(before, (3, 200))
    indices = np.column_stack([RNG.integers(3, size=9), [0, 199, 7, 7, 7, 1, 2, 3, 4]])
    vector = np.hstack([RNG.random((9, before)), indices, RNG.random((9, after))], dtype=np.float32)
    weight, bias = RNG.random((before + 203 + after, 5), np.float32), RNG.random((1, 5), np.float32)
    inputs = one_hot.expanded(vector)
    assert inputs[1, before + 3 + 199] == 1
    np.testing.assert_allclose(one_hot.dense(vector, weight, bias), inputs @ weight + bias, 1e-6)
    gradient = jax.jit(jax.grad(lambda w, x: one_hot.dense(x, w, bias).sum()))(weight, vector)
    np.testing.assert_allclose(gradient, inputs.T @ np.ones((9, 5)), 1e-6)


@pytest.mark.parametrize("index", [-1, 0.5, 3, np.nan, -0.4])
def test_an_index_outside_its_space_is_a_fault(index):
    encoder = Observations(spaces.MultiDiscrete([9, 3]))
    assert encoder.fault(encoder.pack(np.array([[8, 2.0], [0, 0]]))) is None
    assert encoder.fault(encoder.pack(np.array([[8, 2], [0, index]])))[0] == 1


def test_many_states_are_learned_and_exported(tmp_path):
    # Only states 0 and 299 are reached, and they call for different actions.
    toy = Toy([[299, END]] + [[END, END]] * 299, [[0, 1]] + [[0, 5.0]] * 299)
    policy = train(small_dqn(), toy.on("host"), 4000).policy
    assert policy.q.network.one_hot.is_sparse
    np.testing.assert_allclose([policy.q_values(s) for s in (0, 299)], [[4.5, 1], [0, 5]], atol=0.2)
    policy.to_onnx(tmp_path / "policy.onnx")
    states, session = np.arange(3000) % 300, onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions = session.run(None, {"observation": states})[0]
    np.testing.assert_array_equal(actions, policy.act_batch(states))
    assert actions[[0, 299, 2999]].tolist() == [0, 1, 1]
