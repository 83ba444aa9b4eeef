"""What the next row may bring: a reward's moments, and a few outcomes that stand for its whole distribution."""

import contextlib
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandit.contracts import Columns, Latents, Row
from bayesbandit.errors import ModelError
from bayesbandit.numerics.quantiles import student_quantile
from bayesbandit.program.program import Program
from bayesbandit.program.tracing import Site

_KNOWN_BY_MEAN = ("Normal", "Bernoulli", "Binomial", "Poisson")
_COUNTS = ("Binomial", "BetaBinomial", "Poisson", "GammaPoisson", "NegativeBinomial")
_CATEGORIES = ("Categorical", "OrderedLogistic")
_WITH_QUANTILES = ("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Gumbel", "Exponential")
_MOST_LISTED, _WINDOW = 1024, 64
_GOLDEN = (math.sqrt(5) - 1) / 2


def _only_site(program: Program) -> Site | None:
    site, *others = program.observed.values()
    return None if others or site.mask is not None else site


def mean_suffices(program: Program) -> bool:
    site = _only_site(program)
    if site is None:
        return False
    if program.outcome_of(site) is None:  # A transformed reward cannot be drawn, so its mean is all there is
        return True
    return site.family.startswith(_KNOWN_BY_MEAN) and not program.records_value


def moments(program: Program, latents: Latents, row: Row) -> tuple[Array, Array]:
    """The reward's mean and variance. For heavy tails, the centre and the reciprocal of its Fisher information."""
    site = _only_site(program)
    if site is not None and site.mean is not None:
        base, mean = program.evaluate(site.base, latents, row), program.number(site.mean, latents, row)
        if site.family in ("StudentT", "Cauchy"):
            df = getattr(base, "df", 1.0)
            return mean, _first(base.scale**2 * (df + 3) / (df + 1))
        if site.family.startswith(_CATEGORIES):
            return mean, _first((base.probs * (jnp.arange(base.probs.shape[-1]) - mean) ** 2).sum(-1))
        with contextlib.suppress(NotImplementedError):
            return mean, _first(base.variance)
    raise ModelError(
        f"The outcome of {list(program.observed)} is not one number with a mean and a variance. "
        'Use InformationDirectedSampling(information="best_arm").'
    )


def _first(array: Any) -> Array:
    return jnp.asarray(array, float).reshape(-1)[0]


def _levels(site: Site) -> int | None:
    """How many values an outcome has, where they are 0, 1, ... and their number is fixed."""
    if site.family.startswith("Bernoulli"):
        return 2
    if site.family.startswith(_CATEGORIES):
        return int(vars(site.base)["logits" if site.family == "CategoricalLogits" else "probs"].shape[-1])
    return None


def _listed(program: Program) -> dict[str, np.ndarray] | None:
    levels: dict[Any, Any] = {program.outcome_of(site): _levels(site) for site in program.observed.values()}
    if None in (*levels, *levels.values()) or math.prod(levels.values()) > _MOST_LISTED:
        return None
    return dict(zip(levels, np.array(list(itertools.product(*map(range, levels.values()))), float).T, strict=True))


def outcome_count(program: Program, points: int) -> int:
    """How many outcomes `outcomes` gives. Fewer points leave room for more."""
    if (listed := _listed(program)) is not None:
        return len(next(iter(listed.values())))
    counts = any(site.family.startswith(_COUNTS) for site in program.observed.values())
    return int(np.clip(2**14 // points, _WINDOW if counts else 32, 256))


def outcomes(program: Program, key: Array, points: Latents, weights: Array, row: Row) -> tuple[Columns, Any]:
    """Outcomes of `row` under weighted points, and whether they are all that can happen.

    If they are not, they are equally likely: from a lattice of points and quantiles, or else drawn.
    """
    if (listed := _listed(program)) is not None:
        return (listed if len(listed) > 1 else next(iter(listed.values()))), True
    site, count = _only_site(program), outcome_count(program, len(weights))
    steps, totals = np.arange(count), weights.cumsum()
    picked = jnp.searchsorted(totals, totals[-1] * ((steps + 0.5) * _GOLDEN % 1), method="compare_all")
    sources = jax.tree.map(lambda x: x[picked], points)
    if site is not None and site.family in _WITH_QUANTILES and program.outcome_of(site):
        bases = jax.vmap(lambda point: program.evaluate(site.base, point, row))(sources)
        return jax.vmap(_quantile)(bases, jnp.asarray((steps + 0.5) / count)), False
    drawn = jax.vmap(program.sample_reward, (0, 0, None))(jax.random.split(key, count), sources, row)
    if site is None or not site.family.startswith(_COUNTS):
        return drawn, False
    mean, variance = jax.vmap(lambda point: moments(program, point, row))(points)
    reach, counted = 6 * jnp.sqrt(variance) + 3, weights > 0
    first = jnp.floor(jnp.maximum(jnp.where(counted, mean - reach, jnp.inf).min(), 0))
    fits = jnp.where(counted, mean + reach, 0).max() < first + count
    return jnp.where(fits, first + steps, drawn), fits


def _quantile(base: Any, level: Array) -> Array:
    if hasattr(base, "df"):
        return _first(base.loc) + _first(base.scale) * student_quantile(level, _first(base.df))
    return _first(base.icdf(level))


def can_happen(program: Program, latents: Latents, row: Row) -> Array:
    """Whether each outcome of a row is in its site's support. One that is masked out counts once, as 0."""
    result = jnp.asarray(True)
    for site in program.observed.values():
        inside, mask, data = program.evaluate((site.in_support, site.mask, site.data), latents, row)
        result &= jnp.all(inside if mask is None else jnp.where(mask, inside, data == 0))
    return result
