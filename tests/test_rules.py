import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tdlearn import kernels, rules
from tdlearn.networks.statistics import Moments


@pytest.mark.parametrize(("discount", "expected"), [(0.5, 6.0), (0.0, 1.0)])
def test_target_bootstraps_from_the_maximum(discount, expected):
    assert rules.q_target(1.0, discount, jnp.array([10.0, 4.0, 6.0])) == expected


def test_double_target_selects_with_one_network_and_values_with_the_other():
    # 1 + 0.5 * 4. The target's maximum would give 6, the selector's 4.5, swapping them 2.
    selector, values = jnp.array([2.0, 7.0, 5.0]), jnp.array([10.0, 4.0, 6.0])
    assert rules.q_target(1.0, 0.5, values, selector=selector) == 3.0
    assert rules.q_target(1.0, 0.5, values, selector=values) == 6.0


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(("mask", "expected"), [([1, 0, 1], 1.8), ([0, 0, 0], 0.0)])
def test_target_ignores_actions_that_are_not_allowed(double, mask, expected):
    values = jnp.array([1.0, 100.0, 2.0])
    target = rules.q_target(0.0, 0.9, values, jnp.array(mask, bool), values if double else None)
    assert target == pytest.approx(expected)


def test_no_gradient_flows_through_the_target():
    assert not jax.grad(lambda q: rules.q_target(1.0, 0.9, q))(jnp.array([1.0, 2.0])).any()


@pytest.mark.parametrize(
    ("terminated", "stops", "expected"),
    [
        ([0, 1, 0], [0, 1, 0], (2.8, 0.0, 1)),
        ([0, 0, 1], [0, 1, 1], (2.8, 0.81, 1)),
        ([0, 0, 0], [0, 0, 0], (83.8, 0.729, 2)),
        ([0, 1, 0], [1, 1, 0], (1.0, 0.9, 0)),
    ],
)
def test_n_step_return_counts_up_to_the_first_stop(terminated, stops, expected):
    flags = jnp.array(terminated, bool), jnp.array(stops, bool)
    result = rules.n_step_return(jnp.array([1.0, 2.0, 100.0]), *flags, 0.9)
    assert np.array(result) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "error", "value", "slope"),
    [("squared", 3.0, 4.5, 3.0), ("huber", 0.5, 0.125, 0.5), ("huber", -3.0, 2.5, -1.0)],
)
def test_losses_and_their_slopes(name, error, value, slope):
    assert jax.value_and_grad(rules.LOSSES[name])(1.0 + error, 1.0) == (value, slope)


def test_spreads_divide_the_slopes_of_errors_and_move_towards_their_size():
    # 1 / s is 1 and 1/3, which scale to 1.5 and 0.5. (|δ| + 0.01) / s - 1 is 1.01 and -2/3.
    slopes = jax.grad(lambda *given: rules.spread_weighted(*given).sum(), (0, 1))
    of_errors, of_spreads = slopes(jnp.array([2, -0.99]), jnp.log(jnp.array([1.0, 3])))
    np.testing.assert_allclose(of_errors, [3, -0.495], rtol=1e-5)
    np.testing.assert_allclose(of_spreads, [-0.005 * 1.01, 0.005 * 2 / 3], rtol=1e-5)


def test_extreme_spreads_give_finite_slopes_that_lead_back():
    slopes = jax.grad(lambda *given: rules.spread_weighted(*given).sum(), (0, 1))
    of_errors, of_spreads = slopes(jnp.array([1.0, 0, 1]), jnp.array([-200.0, -200, 200]))
    np.testing.assert_allclose(of_errors, [1.5, 0, 0], atol=1e-6)
    np.testing.assert_allclose(of_spreads, [-0.05, 0, 0.005], atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "inner", "outputs"), [(4, 4, 64), (32, 4, 64), (512, 4, 64), (4, 64, 2), (32, 64, 64)]
)
def test_each_form_of_the_product_has_the_plain_value_and_gradient(rows, inner, outputs):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, rows // 2, inner)), rng.normal(size=(inner, outputs))
    above = rng.normal(size=(2, rows // 2, outputs))
    with jax.default_matmul_precision("highest"):
        value, pull_back = jax.vjp(kernels.matmul, jnp.array(x), jnp.array(w))
        of_x, of_w = pull_back(jnp.array(above))
    np.testing.assert_allclose(value, x @ w, atol=1e-4)
    np.testing.assert_allclose(of_x, above @ w.T, atol=1e-4)
    np.testing.assert_allclose(of_w, np.einsum("abi,abo->io", x, above), atol=1e-4)


def test_running_moments_match_numpy_far_from_zero():
    rng = np.random.default_rng(0)
    values = rng.normal([1000, 0, 1000.1], [0.1, 1e-6, 0], (50, 64, 3)).astype(np.float32)
    counted = rng.random((50, 64)) < 0.8
    moments = Moments.empty(3)
    for batch in zip(values, counted, strict=True):
        moments = jax.jit(Moments.including)(moments, *batch)
    kept = values[counted].astype(np.float64)
    np.testing.assert_allclose(moments.mean, kept.mean(0), rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(moments.scaling().gain[0], [*1 / kept.std(0)[:2], 0], rtol=1e-3)
