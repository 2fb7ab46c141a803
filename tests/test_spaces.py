import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tdlearn as td
from tdlearn.arrays import namespace
from tdlearn.spaces.description import describe, rebuild
from tdlearn.spaces.observations import Observations

LEAVES = st.sampled_from(
    [
        spaces.Discrete(4, start=10),
        spaces.MultiDiscrete([2, 3], start=[-1, 5]),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-1, 1, ()),
        spaces.Box(np.array([0, -np.inf]), np.array([1, np.inf]), dtype=np.float64),
        spaces.Box(0, 9, (2, 2), np.int64),
        spaces.Box(0, 2, (3, 3), np.uint8),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


def flat(encoder, packed):
    features = encoder.features(packed, None)
    pixels = [image.reshape(1, -1) / 255 for image in features.images]
    vector = encoder.one_hot.expanded(features.vector)
    return namespace(vector).concatenate([vector, *pixels], axis=1)


def features(space, value, channels=None):
    encoder = Observations(space, channels)
    return flat(encoder, encoder.pack(encoder.stack([value])))[0]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(SPACES)
def test_any_nesting_encodes_the_numbers_that_gymnasium_flattens_to(space):
    space.seed(0)
    value, encoder = space.sample(), Observations(space)
    ours = features(space, value)
    np.testing.assert_allclose(np.sort(ours), np.sort(spaces.flatten(space, value)), rtol=1e-6)
    compiled = jax.jit(lambda batch: flat(encoder, encoder.pack(batch, jnp)))
    np.testing.assert_array_equal(compiled(encoder.stack([value]))[0], ours)
    assert rebuild(json.loads(json.dumps(describe(space), allow_nan=False))) == space


def test_blackjack_takes_45_one_hot_inputs():
    space = spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)])
    encoded = features(space, (14, 10, True))
    assert (len(encoded), np.flatnonzero(encoded).tolist()) == (45, [14, 42, 44])


def test_encoding_follows_the_space_and_not_the_order_of_keys():
    number = spaces.Box(0, 9, (1,))
    space = spaces.Dict(a=number, b=spaces.Dict(c=number, d=spaces.Discrete(2, start=5)))
    for value in ({"a": [1], "b": {"c": [2], "d": 6}}, {"b": {"d": 6, "c": [2]}, "a": [1]}):
        assert features(space, value).tolist() == [1, 2, 0, 1]


def test_both_picture_layouts_give_one_input():
    picture = np.zeros((36, 48, 3), np.uint8)
    picture[5, 7, 2] = 255
    for value in (picture, picture.transpose(2, 0, 1)):
        space = spaces.Box(0, 255, value.shape, np.uint8)
        assert Observations(space).input_shape == (3, 36, 48)
        encoded = features(space, value).reshape(3, 36, 48)
        assert encoded[2, 5, 7] == encoded.sum() == 1.0


@pytest.mark.parametrize(("channels", "where"), [("first", (1, 2, 3)), ("last", (3, 1, 2))])
def test_the_layout_of_a_cube_can_be_set(channels, where):
    picture = np.zeros((4, 4, 4), np.uint8)
    picture[1, 2, 3] = 255
    encoded = features(spaces.Box(0, 255, (4, 4, 4), np.uint8), picture, channels)
    assert encoded.reshape(4, 4, 4)[where] == 1.0


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "no fixed size"),
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), "no fixed size"),
        (spaces.Discrete(10**12), "1,000,000,000,000 network inputs"),
    ],
)
def test_spaces_that_cannot_be_encoded_are_refused(space, message):
    with pytest.raises(td.SpaceError, match=message):
        Observations(space)
