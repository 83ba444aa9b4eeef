"""Regret and gain by integration over independent arms (Russo and Van Roy, 2018), on a grid that follows them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandit.contracts import Marginals
from bayesbandit.policies.ids.measures import Assessment, divergence

FEW_ARMS, _POINTS, _POINTS_FOR_MANY = 32, 64, 192  # The best of many arms has the sharper distribution
_ROUNDING = 1e-5  # Of a float32 sum of masses


def _grid(marginals: Marginals, available: Array, count: int) -> tuple[Array, Array, Array]:
    """Points, the length of each one's cell in a unit, and that unit.

    No arm can be best below the highest lower bound. Any arm with mass far above that is wide, since its own
    bound is lower. So cells may grow with the distance from that arm's centre, and one grid resolves all scales.
    """
    anchor = jnp.where(available, marginals.lower, -jnp.inf).argmax()
    centre, unit, lower = marginals.centre[anchor], 3 * marginals.scale[anchor], marginals.lower[anchor]
    upper = jnp.where(available, jnp.maximum(marginals.upper, centre + 2 * marginals.scale), -jnp.inf).max()
    first, last = jnp.arcsinh(((jnp.stack([lower, upper]) - centre) / unit).astype(jnp.float32))
    step = (last - first) / (count - 1)
    growth = jnp.exp(first + step * np.arange(count, dtype=np.float32))
    return centre + unit * ((growth - 1 / growth) / 2), step * (growth + 1 / growth) / 2, unit


@functools.cache
def _running_integral(count: int) -> np.ndarray:
    """The matrix that takes cells' masses to the integral up to each point, with an error of the fourth order."""
    inner = np.array([-1, 13, 13, -1]) / 24
    steps = np.zeros((count, count))
    for i in range(2, count - 1):
        steps[i - 2 : i + 2, i] = inner
    steps[:4, 1] = steps[:-5:-1, -1] = np.array([9, 19, -5, 1]) / 24
    return steps.cumsum(1).astype(np.float32)


def _race(marginals: Marginals, available: Array) -> tuple[Array, ...]:
    """The grid, and by arm and cell: the distribution function, the hazard, and the chance of being best there."""
    count = _POINTS if len(available) <= FEW_ARMS else _POINTS_FOR_MANY
    points, lengths, unit = _grid(marginals, available, count)
    # The logarithm needs float64 at large counts. What follows does not.
    density = jnp.exp((marginals.log_density(points) + jnp.log(unit)).astype(jnp.float32))
    masses = jnp.where(available[:, None], density * lengths, 0)
    running = masses @ _running_integral(count)
    inside = running[:, -1:]
    below = jnp.where(inside < 1 - _ROUNDING, 1 - inside, 0)
    cdf = jnp.maximum(below + running, 1e-12) / (below + inside)
    hazard = masses / jnp.maximum(below + running, 1e-12)
    return points, lengths, unit, cdf, hazard, hazard * cdf.prod(0)


def chances_of_being_best(marginals: Marginals, available: Array) -> Array:
    """The grid holds all but a millionth of the mass, so no available arm is given less than that."""
    chances = jnp.where(available, jnp.maximum(_race(marginals, available)[-1].sum(1), 1e-6), 0).astype(float)
    return chances / chances.sum()


def integrate(marginals: Marginals, available: Array, mutual: bool) -> Assessment:
    """The gain is from the variance of conditional means, or is the `mutual` information with the best arm."""
    points, lengths, unit, cdf, hazard, wins = _race(marginals, available)
    p_best = jnp.maximum(wins.sum(1), 1e-30)

    # By parts, the covariance of a's value with "b is best" is -spread[a] times the density of their tie for best.
    own = np.eye(len(available), dtype=bool)
    ties = jnp.where(own, 0, wins @ (hazard / lengths).T)
    contested, slope = ties.sum(1), marginals.spread / unit
    if mutual and marginals.updates:
        gain = _mutual_information(*marginals.updates(points), wins, cdf, p_best)
    else:
        # How far a's mean reward moves, in standard deviations of its noise, on learning that b is best
        per_tie = (slope / jnp.sqrt(jnp.maximum(marginals.noise, 1e-20 * slope**2 + 1e-300))).astype(jnp.float32)
        shifts = jnp.where(own, contested[:, None], -ties) / p_best * per_tie[:, None]
        gain = (shifts * p_best * shifts).sum(1) / 2

    gaps = jnp.where(available, marginals.mean, -jnp.inf).max() - marginals.mean
    least = jnp.maximum(jnp.where(available, slope * contested - p_best * gaps, 0).sum(), 0)
    p_best = jnp.where(available, p_best, 0).astype(float)
    return Assessment(least + gaps, gain.astype(float), p_best / p_best.sum())


def _mutual_information(chances: Array, changes: Array, wins: Array, cdf: Array, p_best: Array) -> Array:
    """A reward of one arm changes one factor in the chance that each other arm is best. Its own takes the rest."""

    def of_arm(part: tuple[Array, Array, Array]) -> Array:
        arm, chances, growth = part
        own = jnp.arange(len(p_best)) == arm
        moved = jnp.where(own, 0, growth @ wins.T)
        moved = jnp.where(own, -moved.sum(1, keepdims=True), moved)
        return chances @ (divergence(moved / p_best) @ p_best)

    parts = jnp.arange(len(p_best)), chances.astype(jnp.float32), changes / cdf[:, None]
    return jax.lax.map(of_arm, parts, batch_size=FEW_ARMS)
