"""Beta, Gamma and Student-t quantiles for compiled code: elementwise, in float64, not for differentiating.

All three come from one solver for the logit of a Beta quantile. The relative error is under 1e-8 for
shapes from 0.05 to 1e8 and tails down to 1e-7. Levels 0 and 1 give the ends of the support.
"""

import math

import jax.numpy as jnp
from jax import Array, lax, nn
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from bayesbandit.numerics.compilation import elementwise

_ENDLESS_SHAPE = 1e24  # A Gamma of this shape is a constant, to rounding.
_FRACTION_TERMS = 48  # Enough wherever the expansion is not used alone.
_LAST_STEP = 1e-3  # Convergence is cubic, so a step this small leaves an error under 1e-9.
_MOST_STEPS = 30


def beta_quantile(q: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """The `q` quantile of Beta(a, b)."""
    q = jnp.asarray(q, float)
    return nn.sigmoid(_logit_quantile(q, 1 - q, a, b))


def gamma_quantile(q: ArrayLike, shape: ArrayLike) -> Array:
    """The `q` quantile of Gamma(shape) with unit rate."""
    q = jnp.asarray(q, float)
    # The odds of a Beta(a, b) are Gamma(a) / Gamma(b).
    return jnp.exp(_logit_quantile(q, 1 - q, shape, _ENDLESS_SHAPE) + math.log(_ENDLESS_SHAPE))


def student_quantile(q: ArrayLike, df: ArrayLike) -> Array:
    """The `q` quantile of the standard Student-t with `df` degrees of freedom."""
    q, df = jnp.asarray(q, float), jnp.minimum(jnp.asarray(df, float), _ENDLESS_SHAPE)
    outside = 2 * jnp.minimum(q, 1 - q)
    # t² / df is the odds of a Beta(1/2, df/2).
    return jnp.sign(q - 0.5) * jnp.exp((_logit_quantile(1 - outside, outside, 0.5, df / 2) + jnp.log(df)) / 2)


def _logit_quantile(below: Array, above: Array, a: ArrayLike, b: ArrayLike) -> Array:
    """The logit that splits Beta(a, b) into these masses. Both are given, since only the smaller is exact."""
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    mirrored, tail = above < below, jnp.minimum(below, above)
    a, b = jnp.where(mirrored, b, a), jnp.where(mirrored, a, b)
    logit = _solve(*jnp.broadcast_arrays(tail, ndtri(tail), a, b))
    return jnp.where(mirrored, -1, 1) * jnp.where(tail == 0, -jnp.inf, logit)


@elementwise
def _solve(tail: Array, z: Array, a: Array, b: Array) -> Array:
    """The logit with mass `tail` below it: at most a half, with normal score `z`."""
    normaliser = log_beta(a, b)

    def refine(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        logit, active, steps = state
        log_tail, slope, bend = _log_lower_tail(logit, a, b, normaliser)
        newton = (jnp.log(tail) - log_tail) / slope
        # Follow an exponential with this slope and bend: far out, a log tail is either that or a line.
        change = jnp.maximum(bend * newton, -0.9)
        step = newton * jnp.where(jnp.abs(change) < 1e-8, 1.0, jnp.log1p(change) / change)
        return jnp.where(active, logit + step, logit), active & (jnp.abs(step) > _LAST_STEP), steps + 1

    # The expansion diverges for small shapes, so those borrow the start of a larger one.
    least = jnp.maximum(1.0, z**2 / 16)
    start = _cornish_fisher(z, jnp.maximum(a, least), jnp.maximum(b, least))
    # Near the centre of a large shape the fraction is slow, but the expansion is already within 1e-9.
    active = (jnp.minimum(a, b) < 500 * (1 + z**2)) & (tail > 0)
    # The density lies under exp(a logit) / B and exp(-b logit) / B, and small shapes come close to that.
    start = jnp.clip(start, (jnp.log(tail * a) + normaliser) / a, -(jnp.log((1 - tail) * b) + normaliser) / b)
    logit, _, _ = lax.while_loop(lambda state: state[1].any() & (state[2] < _MOST_STEPS), refine, (start, active, 0))
    return logit


def _cornish_fisher(z: Array, a: Array, b: Array) -> Array:
    """The logit at normal score `z`, by Fisher and Cornish's expansion for the log of a variance ratio."""
    variance, skew, square = 1 / a + 1 / b, (b - a) / (a + b), z**2
    odd = z + variance * z * ((square + 3) / 48 + skew**2 * (square + 11) / 144)
    fourth = (square**2 + 9 * square + 8) / 240 - skew**2 * (3 * square**2 + 7 * square - 16) / 6480
    even = skew * variance * ((square + 2) / 6 + variance * fourth)
    return jnp.log(a / b) + jnp.sqrt(variance) * odd - even


def _log_lower_tail(logit: Array, a: Array, b: Array, normaliser: Array) -> tuple[Array, Array, Array]:
    """The log of the mass below `logit`, its slope, and its second derivative over its first."""
    x, y = nn.sigmoid(logit), nn.sigmoid(-logit)
    log_density = a * jnp.minimum(logit, 0) - b * jnp.maximum(logit, 0) - normaliser
    log_density -= (a + b) * jnp.log1p(jnp.exp(-jnp.abs(logit)))
    direct = x * (b + 3) < y * (a + 3)  # The fraction is quick only up to a little past the mean.
    ratio = _density_over_tail(*(jnp.where(direct, u, v) for u, v in [(x, y), (y, x), (a, b), (b, a)]))
    log_near_tail = log_density - jnp.log(ratio)
    log_tail = jnp.where(direct, log_near_tail, jnp.log1p(-jnp.exp(log_near_tail)))
    slope = jnp.exp(log_density - log_tail)
    return log_tail, slope, a * y - b * x - slope


def _density_over_tail(x: Array, y: Array, a: Array, b: Array) -> Array:
    """DiDonato and Morris's continued fraction. Given y = 1 - x, it keeps its digits at any shape."""
    excess = a * y - b * x + 1

    def prepend(index: Array, rest: Array) -> Array:
        m = _FRACTION_TERMS - 1.0 - index
        width, even = a + (2 * m + 1), (m + 1) * (b - (m + 1)) * x
        rest = even + width * (m + 1 + rest)  # Arranged so that a term costs one division.
        return (a + m) * ((excess + m * (1 + y)) * rest + (a + b + m) * x * even) / (width * rest)

    return lax.fori_loop(0, _FRACTION_TERMS, prepend, jnp.full_like(x, 1e30), unroll=2)


def log_beta(a: Array, b: Array) -> Array:
    """Log B(a, b) by Stirling's series at shapes raised by 8. JAX's `betaln` is too coarse to invert."""

    def remainder(shape: Array) -> Array:
        return jnp.polyval(jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), shape**-2) / shape

    raised = math.prod((a + b + 2 * k) * (a + b + 2 * k + 1) / ((a + k) * (b + k)) for k in range(8))
    a, b = a + 8, b + 8
    leading = jnp.log(raised * jnp.sqrt(2 * math.pi * (1 / a + 1 / b)))
    leading -= a * jnp.log1p(b / a) + b * jnp.log1p(a / b)
    return leading + remainder(a) + remainder(b) - remainder(a + b)
