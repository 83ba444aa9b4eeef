"""Beta priors with Bernoulli or Binomial rewards."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from bayesbandit.contracts import Marginals, Query, Row
from bayesbandit.inference.counts import CountBelief, CountPosterior, span
from bayesbandit.numerics.noise import dirichlet
from bayesbandit.numerics.quantiles import beta_quantile, log_beta
from bayesbandit.program.cells import Design


class BetaBelief(CountBelief):
    def mean(self) -> Array:
        a, b = self.parameters
        return self.value_at(a / (a + b))

    def sd(self) -> Array:
        a, b = self.parameters
        return jnp.abs(self.weights[0]) * jnp.sqrt(a * b / (a + b + 1)) / (a + b)

    def quantile(self, level: Any) -> Array:
        return self.value_at(beta_quantile(self.latent_level(level), *self.parameters))

    def marginals(self) -> Marginals | None:
        """In logits. Those order the arms only if all have the same number of trials."""
        total = self.site.parameters.get("total_count")
        if not self.independent or (total is not None and total.reads("arm", "features")):
            return None
        (a, b), trials = self.parameters, self.weights[0]
        constant = log_beta(a, b)

        def log_density(t: Array) -> Array:
            return a[:, None] * t - (a + b)[:, None] * jax.nn.softplus(t) - constant[:, None]

        def updates(t: Array) -> tuple[Array, Array]:
            density = jnp.exp(log_density(t).astype(jnp.float32))
            changes = jnp.stack([-1 / a, 1 / b], 1).astype(jnp.float32)[..., None] * density[:, None]
            return (self.parameters / (a + b)).T, changes

        place = span(jnp.log((a + 0.5) / (b + 0.5)), jnp.sqrt(1 / (a + 0.5) + 1 / (b + 0.5)), a, b)
        noise = trials * a * b / ((a + b) * (a + b + 1))
        return Marginals(log_density, *place, self.mean(), trials / (a + b), noise, None if total else updates)

    def parameter_information(self) -> Array | None:
        if "total_count" in self.site.parameters or self.program.records_value:
            return None
        a, b = self.parameters
        counts = jnp.stack([a, b, a + b])
        excess = counts * (digamma(counts + 1) - jnp.log(counts))
        return jnp.maximum(excess[0] + excess[1] - excess[2], 0) / (a + b)


class BetaPosterior(CountPosterior):
    def evidence(self, row: Row) -> Array:
        total = self.structure.site.parameters.get("total_count")
        trials = 1.0 if total is None else self.program.number(total, {}, row)
        return jnp.stack([row.reward, trials - row.reward])

    def draw_entries(self, noise: Array, parameters: Array) -> Array:
        return dirichlet(noise, parameters, small=bool(self.structure.prior.min() < 1))[:1]

    def affine_belief(self, state: Array, query: Query, value: Design) -> BetaBelief:
        return BetaBelief(self, state, query, value)
