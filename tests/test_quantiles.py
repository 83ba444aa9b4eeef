"""Quantiles against SciPy, and against quadrature where SciPy is itself inexact."""

import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from bayesbandit.numerics.compilation import compiled, in_float64
from bayesbandit.numerics.quantiles import beta_quantile, gamma_quantile, student_quantile

TAILS = np.array([1e-7, 1e-4, 0.025, 0.16, 0.29, 0.49])
LEVELS = np.concatenate([TAILS, [0.5], 1 - TAILS[::-1]])
# From 500 to 14,000 the solver hands over to the expansion, at a shape that depends on the level.
SHAPES = np.array([0.05, 0.2, 0.5, 1, 2, 3.7, 10, 60, 499, 501, 660, 999, 2.5e3, 1.3e4, 1.5e4, 1e5, 1e6, 1e8])
# Above this, SciPy's Gamma quantile is wrong by up to 1e-5 in the far lower tail.
SCIPY_GAMMA_LIMIT = 1e5


def on_numpy(quantile):
    """Compile `quantile` once for arguments of any shape, by padding them to one size."""
    function = compiled(quantile)

    @in_float64
    def call(*arguments):
        arrays = np.broadcast_arrays(*arguments)
        result = np.asarray(function(*(np.resize(array, 5000).astype(float) for array in arrays)))
        return result[: arrays[0].size].reshape(arrays[0].shape)

    return call


beta, gamma, student = map(on_numpy, (beta_quantile, gamma_quantile, student_quantile))


def log_uniform(low, high):
    return st.floats(np.log(low), np.log(high)).map(np.exp)


def test_beta_matches_scipy():
    q, a, b = np.ix_(LEVELS, SHAPES, SHAPES)
    assert_allclose(beta(q, a, b), special.betaincinv(a, b, q), rtol=1e-8)


def test_gamma_matches_scipy():
    q, shape = np.ix_(LEVELS, SHAPES[SHAPES <= SCIPY_GAMMA_LIMIT])
    assert_allclose(gamma(q, shape), special.gammaincinv(shape, q), rtol=1e-8)


def test_student_matches_scipy():
    q, df = np.ix_(LEVELS, 2 * SHAPES)
    assert_allclose(student(q, df), special.stdtrit(df, q), rtol=1e-8, atol=1e-15)


@mpmath.workdps(30)
def relative_error(x, q, log_density, start):
    """How far `x` is from the `q` quantile of a density with no mass to speak of below `start`."""
    mass = mpmath.quad(lambda t: mpmath.exp(log_density(t)), [start, x], method="gauss-legendre")
    return abs(mass - q) / mpmath.exp(log_density(mpmath.mpf(x))) / x


@pytest.mark.parametrize("shape", [1e6, 1e8, 1e12])
@pytest.mark.parametrize("q", [1e-7, 2e-6, 0.025, 1 - 1e-7])
def test_large_gamma_matches_quadrature(q, shape):
    def log_density(t):
        return (shape - 1) * mpmath.log(t) - t - mpmath.loggamma(shape)

    assert relative_error(float(gamma(q, shape)), q, log_density, shape - 12 * shape**0.5) < 1e-12


@pytest.mark.parametrize("b", [1e6, 1e8, 1e12])
@pytest.mark.parametrize("q", [1e-7, 0.025, 0.29, 0.975, 1 - 1e-7])
def test_beta_matches_quadrature_at_a_shape_of_1000(q, b):
    """SciPy's inverse fails at exactly this shape when the other is large."""

    def log_density(t):
        return 999 * mpmath.log(t) + (b - 1) * mpmath.log1p(-t) - mpmath.log(mpmath.beta(1000, b))

    assert relative_error(float(beta(q, 1000, b)), q, log_density, 600 / b) < 1e-9


@settings(derandomize=True, deadline=None, max_examples=100)
@given(log_uniform(1e-7, 0.49), st.booleans(), log_uniform(0.05, 1e8), log_uniform(0.05, 1e8))
def test_any_level_and_shapes_match_scipy(tail, upper, a, b):
    q, shape = 1 - tail if upper else tail, min(a, SCIPY_GAMMA_LIMIT)
    assert_allclose(beta(q, a, b), special.betaincinv(a, b, q), rtol=1e-8)
    assert_allclose(gamma(q, shape), special.gammaincinv(shape, q), rtol=1e-8)
    assert_allclose(student(q, 2 * b), special.stdtrit(2 * b, q), rtol=1e-8)


def test_extreme_shapes_stay_ordered_and_close():
    shapes = np.array([1e-3, 1e-2, 1, 300, 1e10, 1e12])
    q, a, b = np.ix_(np.concatenate([[1e-15], LEVELS, [1 - 1e-15]]), shapes, shapes)
    for values in beta(q, a, b), gamma(q, a), student(q, a):
        assert (values[1:] >= values[:-1]).all()  # False for NaN too.
    assert_allclose(beta(q, a, b), special.betaincinv(a, b, q), rtol=1e-5, atol=1e-300)


def test_student_keeps_its_digits_next_to_the_median():
    q = 0.5 + np.array([-1e-12, 1e-15, 1e-6])
    assert_allclose(student(q, 1), np.tan(np.pi * (q - 0.5)), rtol=1e-8)


def test_student_with_endless_freedom_is_normal():
    assert_allclose(student(LEVELS, np.inf), special.ndtri(LEVELS), rtol=1e-8)


def test_levels_zero_and_one_give_the_ends_of_the_support():
    assert_array_equal(beta([0, 1], 2, 3), [0, 1])
    assert_array_equal(gamma([0, 1], 2), [0, np.inf])
    assert_array_equal(student([0, 1], 2), [-np.inf, np.inf])


def test_a_bad_element_is_nan_and_spares_the_others():
    values = beta([np.nan, -0.1, 1.1, 0.3, 0.3], [2, 2, 2, np.nan, 2], 3)
    assert np.isnan(values[:-1]).all()
    assert_allclose(values[-1], special.betaincinv(2, 3, 0.3), rtol=1e-8)


@in_float64
def test_integer_counts_in_a_scan_under_nested_vmap():
    levels = 1 - 1 / np.arange(1, 5)
    a, b = np.arange(1, 7).reshape(2, 3), np.array([1, 30, 900])

    def run(a, b):
        return jax.lax.scan(lambda _, q: (None, beta_quantile(q, a, b)), None, levels)[1]

    values = compiled(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(a, b)
    expected = special.betaincinv(a[:, None, None], b[:, None, None], levels[:, None])
    assert_allclose(values, expected, rtol=1e-8)
