"""The log likelihood of a row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr

from bayesbandit.contracts import Latents, Row
from bayesbandit.program.graph import evaluate
from bayesbandit.program.links import Link, find_link
from bayesbandit.program.program import Program
from bayesbandit.program.tracing import Site


def of_predictor(program: Program, site: Site, link: Link, row: Row) -> Callable[[Array], Array]:
    """A linked site's log likelihood as a function of its predictor, up to a constant. It is concave."""
    reward = program.number(site.data, {}, row)
    if link.name == "log":
        exposure = evaluate(site.parameters["rate"], {link.predictor: 0.0, **program.layout.given(row)}).reshape(-1)[0]
        return lambda x: reward * x - exposure * jnp.exp(jnp.minimum(x, 300.0))
    total = site.parameters.get("total_count")
    trials = 1.0 if total is None else program.number(total, {}, row)
    if link.name == "logit":
        return lambda x: reward * link.sign * x - trials * jax.nn.softplus(link.sign * x)
    if total is None:
        return lambda x: log_ndtr((2 * reward - 1) * x)
    return lambda x: reward * log_ndtr(x) + (trials - reward) * log_ndtr(-x)


def log_density(site: Site, program: Program, latents: Latents, row: Row | None = None) -> Array:
    """A site's term of the joint density, up to a constant."""
    link = find_link(site) if site.mask is None and site.scale is None and not site.data.latents else None
    if row is not None and link is not None and link.name != "log":
        # NumPyro clamps a probability near 0 or 1, where it then has no gradient. The predictor keeps one.
        return of_predictor(program, site, link, row)(program.number(link.predictor, latents, row))
    distribution, data, scale = program.evaluate((site.distribution, site.data, site.scale), latents, row)
    if isinstance(site.base, dist.CategoricalProbs | dist.CategoricalLogits):
        data = data.astype(int)
    terms = distribution.log_prob(data) * (1 if scale is None else scale)
    return jnp.sum(terms) / (1 if row is None else program.copies)


def log_likelihood(program: Program, latents: Latents, row: Row) -> Array:
    return sum((log_density(site, program, latents, row) for site in program.observed.values()), jnp.zeros(()))


def log_factors(program: Program, latents: Latents) -> Array:
    """The terms that belong to no latent and no row, such as `numpyro.factor`."""
    return sum((log_density(site, program, latents) for site in program.factors.values()), jnp.zeros(()))


def log_prior(program: Program, latents: Latents) -> Array:
    return sum((log_density(site, program, latents) for site in program.latents.values()), jnp.zeros(()))
