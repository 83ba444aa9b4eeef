"""Regret and gain from weighted points: exact for a finite set of hypotheses, and estimates from draws."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from bayesbandit.contracts import Atoms, Predictions
from bayesbandit.numerics.compilation import settled
from bayesbandit.policies.ids.measures import Assessment, divergence

Gains = tuple[Array, Array]  # By arm: about the class of the true point, and about the point itself

_FEW_CLASSES = 64  # Up to here a product with their indicators is faster than a scatter


def best_arms(values: Array, available: Array) -> Array:
    """For each point, the first of the available arms with the highest value. Two passes beat XLA's `argmax`."""
    values = settled(values)
    top = _fold(jnp.maximum, jnp.where(available[:, None], values, -jnp.inf))
    arms = jnp.where(available, jnp.arange(len(values)), len(values) - 1).astype(jnp.float32)[:, None]
    return _fold(jnp.minimum, jnp.where(values == top, arms, len(values) - 1)).astype(jnp.int32)


def _fold(pick: Callable[[Array, Array], Array], table: Array) -> Array:
    """The largest or least of each column, by halves: XLA does not vectorise a reduction over the first axis."""
    while len(table) > 1:
        half = (len(table) + 1) // 2
        table = pick(table[:half], table[-half:])
    return jax.lax.optimization_barrier(table[0])


def _by_class(terms: Array, classes: Array, count: int) -> Array:
    """Sums over a last axis of points, which becomes one of classes."""
    if count > _FEW_CLASSES:
        return jax.ops.segment_sum(terms.T, classes, count).T
    return terms @ (classes == jnp.arange(count, dtype=classes.dtype)[:, None]).astype(terms.dtype).T


def variance_gains(predictions: Predictions, classes: Array, count: int) -> Gains:
    """The variance of a reward's conditional mean over twice that of its noise: a weak signal's mutual information."""
    weights, _, means, noise = predictions
    deviations = means - (means @ weights)[:, None]
    variance = deviations**2 @ weights
    masses, sums = _by_class(weights, classes, count), _by_class(weights * deviations, classes, count)
    explained = sums**2 @ jnp.where(masses > 0, 1 / masses, 0)
    total = 2 * jnp.maximum(noise, 1e-20 * variance.astype(float) + 1e-300)  # A reward may have no noise
    return explained / total, variance / total


def mutual_gains(key: Array, atoms: Atoms, classes: Array, count: int) -> Gains:
    """The expected Kullback-Leibler divergence of the posterior after an arm's outcome from that before it."""
    masses = _by_class(atoms.weights, classes, count)

    def moved(after: Array, before: Array) -> Array:
        before = jnp.maximum(before, 1e-100)
        return divergence(after / before - 1) @ before

    def gains(weights: Array) -> Gains:
        return moved(_by_class(weights, classes, count), masses), moved(weights, atoms.weights)

    result: Gains = atoms.over_outcomes(key, gains)
    return result


def weigh(weights: Array, values: Array, available: Array, gains: Gains, finite: bool) -> Assessment:
    best, means = best_arms(values, available), (values @ weights).astype(float)
    p_best, leader = (
        _by_class(weights, best, len(available)).astype(float),
        jnp.where(available, means, -jnp.inf).argmax(),
    )
    # By way of the leader, whose regret is exactly 0 where it always wins
    regret = (values[best, jnp.arange(len(best))] - values[leader]) @ weights + (means[leader] - means)
    if finite:
        return Assessment(regret, gains[0], p_best)
    risk, share = jax.lax.cond(
        (p_best > 0).sum() == 1,
        lambda: _unseen_upset(weights, values, available, leader),
        lambda: (jnp.zeros(()), jnp.zeros(len(values))),
    )
    return Assessment(regret + risk, gains[0] + share * gains[1], p_best)


def _unseen_upset(weights: Array, values: Array, available: Array, leader: Array) -> tuple[Array, Array]:
    """What draws that all name one arm miss, from a normal fit of its lead over the closest rival.

    That is the leader's regret, and the share of each arm's information that bears on the lead.
    """
    weights, values = weights.astype(float), values.astype(float)
    means = values @ weights
    deviations = values - means[:, None]
    leads = deviations[leader] - deviations
    spreads = jnp.sqrt(leads**2 @ weights)
    margins = jnp.where(available & (spreads > 0), (means[leader] - means) / spreads, jnp.inf)
    rival = margins.argmin()
    z, spread = jnp.minimum(margins[rival], 30.0), spreads[rival]
    excess = jnp.exp(-(z**2) / 2) / jnp.sqrt(2 * jnp.pi) / ndtr(-z)  # The mean of a standard normal above z
    chance = jnp.where(margins[rival] < 30, jnp.minimum(ndtr(-z), 1 / len(weights)), 0)
    correlations = deviations @ (weights * leads[rival]) / (spread * jnp.sqrt(deviations**2 @ weights))
    share = jnp.where(jnp.isfinite(correlations), chance * (excess * correlations) ** 2, 0)
    return jnp.nan_to_num(chance * spread * (excess - z)), share
