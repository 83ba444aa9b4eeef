"""Tests that ranks are uniform, and that a surprise is no greater than chance makes it."""

import numpy as np
from scipy import special

LEVELS = np.array([0.01, 0.03, 0.06, *np.arange(1, 10) / 10, 0.94, 0.97, 0.99])
_TESTS = 4 * len(LEVELS)  # Two tails at each level, of the ranks and of their distances from the middle


def ecdf(ranks: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(ranks), LEVELS) / max(len(ranks), 1)


def uniformity(ranks: np.ndarray) -> float:
    """A p-value for independent uniform ranks, from the binomial tails of their distribution function.

    Folding the ranks at 1/2 pools both ends, where a posterior that is too narrow puts them.
    """
    n = len(ranks)
    if not np.isfinite(ranks).all():
        return 0.0
    below = np.rint(n * np.array([ecdf(ranks), ecdf(np.abs(2 * ranks - 1))])).astype(int)
    tails = np.minimum(special.bdtr(below, n, LEVELS), special.bdtr(n - below, n, 1 - LEVELS))
    return min(float(tails.min()) * _TESTS, 1.0)


def band(n: int, risk: float) -> np.ndarray:
    """`(2, levels)`: `uniformity` is below `risk` wherever the distribution function of `n` ranks leaves this."""
    from scipy.stats import binom

    return np.array([binom.ppf(risk / _TESTS, n, LEVELS), binom.isf(risk / _TESTS, n, LEVELS)]) / max(n, 1)


def shape_in_words(ranks: np.ndarray, noun: str, subject: str) -> str:
    """How the ranks of some `noun` among the draws of `subject` depart from uniform."""
    outer, central, high = (
        (np.abs(ranks - 0.5) > 0.45).mean(),
        (np.abs(ranks - 0.5) < 0.25).mean(),
        (ranks > 0.5).mean(),
    )
    options = {
        abs(outer - 0.1) / 0.3: f"{subject} 90% intervals hold {1 - outer:.0%} of {noun}",
        abs(central - 0.5) / 0.5: f"{subject} 50% intervals hold {central:.0%} of {noun}",
        abs(high - 0.5) / 0.5: f"{high:.0%} of {noun} lie above {subject} median",
    }
    return options[max(options)]


def tail_chance(surprisals: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """The chance of a surprisal (minus a log density) as large, from those `simulated` along a first axis.

    Surprisals have a tail that is about exponential, whether the distribution's own is light or heavy. So its
    rate is fitted on the top tenth, allowing for the error of that fit, and carried far past the simulation.
    """
    top = max(len(simulated) // 10, 1)
    highest = np.sort(np.nan_to_num(simulated, nan=0.0, posinf=1e6, neginf=-1e6), axis=0)[-top - 1 :]
    scale = np.maximum((highest[1:] - highest[0]).mean(0), 0.9)
    excess = np.nan_to_num(surprisals - highest[0], nan=np.inf, posinf=np.inf)
    result: np.ndarray = np.where(excess > 1e-9, 0.1 * (1 + np.maximum(excess, 0) / (top * scale)) ** -top, 1.0)
    return result
