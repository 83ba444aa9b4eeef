"""Regret and gain from weighted points: exact for a finite set of hypotheses, and estimates from draws."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from bayesbandit.contracts import Atoms, Predictions
from bayesbandit.policies.ids.measures import Assessment, divergence

Gains = tuple[Array, Array]  # By arm: about the class of the true point, and about the point itself

_FEW_CLASSES = 64  # Up to here a product with their indicators is faster than a scatter


def best_arms(values: Array, available: Array) -> Array:
    """For each point, the first of the available arms with the highest value. Two passes beat XLA's `argmax`."""
    offered = jnp.where(available[:, None], values, -jnp.inf)
    arms = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    return jnp.where(offered == offered.max(0), arms, len(values) - 1).min(0)


def _by_class(terms: Array, classes: Array, count: int) -> Array:
    """Sums over a last axis of points, which becomes one of classes."""
    if count > _FEW_CLASSES:
        return jax.ops.segment_sum(terms.T, classes, count).T
    return terms @ (classes == jnp.arange(count, dtype=classes.dtype)[:, None]).astype(terms.dtype).T


def variance_gains(predictions: Predictions, classes: Array, count: int) -> Gains:
    """The variance of a reward's conditional mean over twice the reward's own: a weak signal's mutual information."""
    weights, _, means, noise = predictions
    deviations = means - (means @ weights)[:, None]
    variance = (weights * deviations**2).sum(1)
    masses, sums = _by_class(weights, classes, count), _by_class(weights * deviations, classes, count)
    explained = jnp.where(masses > 0, sums**2 / masses, 0).sum(1)
    total = 2 * jnp.maximum(variance + noise, 1e-300)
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
    regret = (weights * (jnp.where(available[:, None], values, -jnp.inf).max(0) - values)).sum(1)
    p_best = _by_class(weights, best_arms(values, available), len(available))
    if finite:
        return Assessment(regret, gains[0], p_best)
    risk, share = jax.lax.cond(
        (p_best > 0).sum() == 1,
        lambda: _unseen_upset(weights, values, available, p_best.argmax()),
        lambda: (jnp.zeros(()), jnp.zeros(len(values))),
    )
    return Assessment(regret + risk, gains[0] + share * gains[1], p_best)


def weigh_variances(predictions: Predictions, available: Array, finite: bool) -> Assessment:
    same = predictions.means is predictions.values

    @jax.custom_batching.sequential_vmap  # One run's draws fit the cache, and a chunk's do not
    def one(predictions: Predictions, available: Array) -> Assessment:
        weights, values = predictions[:2]
        predictions = predictions._replace(means=values) if same else predictions
        gains = variance_gains(predictions, best_arms(values, available), len(available))
        return weigh(weights, values, available, gains, finite)

    result: Assessment = one(predictions._replace(means=None) if same else predictions, available)  # type: ignore[arg-type]
    return result


def _unseen_upset(weights: Array, values: Array, available: Array, leader: Array) -> tuple[Array, Array]:
    """What draws that all name one arm miss, from a normal fit of its lead over the closest rival.

    That is the leader's regret, and the share of each arm's information that bears on the lead.
    """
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
