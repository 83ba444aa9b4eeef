"""The log likelihood of a row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln, log_ndtr

from bayesbandit.contracts import Latents, Row
from bayesbandit.program.graph import evaluate
from bayesbandit.program.links import Link, find_link
from bayesbandit.program.program import Program
from bayesbandit.program.tracing import Site


def bounded_exp(x: Array) -> Array:
    """exp, continued by its tangent where it would overflow, so that it stays convex."""
    return jnp.exp(jnp.minimum(x, 300.0)) * (1 + jnp.maximum(x - 300.0, 0.0))


def of_predictor(program: Program, site: Site, link: Link, row: Row) -> Callable[[Array], Array]:
    """A linked site's log likelihood as a function of its predictor, up to a constant. It is concave."""
    reward = program.number(site.data, {}, row)
    if link.name == "log":
        exposure = evaluate(site.parameters["rate"], {link.predictor: 0.0, **program.layout.given(row)}).reshape(-1)[0]
        return lambda x: reward * x - exposure * bounded_exp(x)
    total = site.parameters.get("total_count")
    trials = 1.0 if total is None else program.number(total, {}, row)
    if link.name == "logit":
        return lambda x: reward * link.sign * x - trials * jax.nn.softplus(link.sign * x)
    if total is None:
        return lambda x: log_ndtr((2 * reward - 1) * x)
    return lambda x: reward * log_ndtr(x) + (trials - reward) * log_ndtr(-x)


def _gamma_poisson(base: Any, count: Array) -> Array:
    """NumPyro's goes through `betaln`, whose gradient takes several times as long to compile and to run."""
    # Past 1e9 it is a Poisson, and the difference of logs of gamma would be rounding alone.
    shape, rate = jnp.minimum(base.concentration, 1e9), base.rate / jnp.maximum(base.concentration / 1e9, 1)
    return gammaln(shape + count) - gammaln(shape) - shape * jnp.log1p(1 / rate) - count * jnp.log1p(rate)


def log_density(site: Site, program: Program, latents: Latents, row: Row | None = None, exact: bool = False) -> Array:
    """A site's term of the joint density: up to a constant unless it must be `exact`, which can be slower."""
    link = find_link(site) if site.mask is None and site.scale is None and not site.data.latents else None
    shortcuts = row is not None and not exact
    if shortcuts and row is not None and link is not None and link.name != "log":
        # NumPyro clamps a probability near 0 or 1, where it then has no gradient. The predictor keeps one.
        return of_predictor(program, site, link, row)(program.number(link.predictor, latents, row))
    distribution, data, scale = program.evaluate((site.distribution, site.data, site.scale), latents, row)
    if isinstance(site.base, dist.CategoricalProbs | dist.CategoricalLogits):
        data = data.astype(int)
    if (
        shortcuts
        and not site.data.latents
        and type(site.base) in (dist.GammaPoisson, dist.NegativeBinomial2)
        and site.mask is None
    ):
        terms = _gamma_poisson(program.evaluate(site.base, latents, row), data)
    else:
        terms = distribution.log_prob(data)
    terms *= 1 if scale is None else scale
    if site.in_support is not None and site.in_support.latents:  # As in Uniform(0, top)
        inside, mask = program.evaluate((site.in_support, site.mask), latents, row)
        terms = jnp.where(inside if mask is None else inside | ~mask, terms, -jnp.inf)
    return jnp.sum(terms) / (1 if row is None else program.copies)


def log_likelihood(program: Program, latents: Latents, row: Row) -> Array:
    return sum((log_density(site, program, latents, row) for site in program.observed.values()), jnp.zeros(()))


def log_factors(program: Program, latents: Latents) -> Array:
    """The terms that belong to no latent and no row, such as `numpyro.factor`."""
    return sum((log_density(site, program, latents) for site in program.factors.values()), jnp.zeros(()))


def log_prior(program: Program, latents: Latents) -> Array:
    return sum((log_density(site, program, latents) for site in program.latents.values()), jnp.zeros(()))
