"""Gamma priors with Poisson or Exponential rewards. The rate may carry a known factor, such as an exposure."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from bayesbandit.contracts import Belief, Marginals, Query, Row
from bayesbandit.inference.counts import CountBelief, CountPosterior, span
from bayesbandit.numerics.noise import gamma, log_gamma
from bayesbandit.numerics.quantiles import gamma_quantile
from bayesbandit.program.cells import Design


class GammaBelief(CountBelief):
    def mean(self) -> Array:
        shape, rate = self.parameters
        return self.value_at(shape / rate)

    def sd(self) -> Array:
        shape, rate = self.parameters
        return jnp.abs(self.weights[0]) * jnp.sqrt(shape) / rate

    def quantile(self, level: Any) -> Array:
        shape, rate = self.parameters
        return self.value_at(gamma_quantile(self.latent_level(level), shape) / rate)

    def marginals(self) -> Marginals | None:
        """In the logarithm of a Poisson mean."""
        if not self.independent:
            return None
        shape, rate = self.parameters
        unit = jnp.maximum(self.weights[0], 1e-100) / rate  # An exposure may be 0
        constant = gammaln(shape) + shape * jnp.log(unit)

        def log_density(t: Array) -> Array:
            return shape[:, None] * t - jnp.exp(t) / unit[:, None] - constant[:, None]

        place = span(jnp.log((shape + 0.5) * unit), (shape + 0.5) ** -0.5, shape, jnp.inf)
        return Marginals(log_density, *place, shape * unit, unit, shape * unit)


class WaitingBelief(CountBelief):
    """The mean of an Exponential reward is the reciprocal of its rate, and so is inverse-gamma."""

    def value_at(self, latents: Array) -> Array:
        return 1 / super().value_at(latents)

    def mean(self) -> Array:
        shape, rate = self.parameters
        return self.value_at(jnp.maximum(shape - 1, 0) / rate)  # Infinite up to shape 1

    def sd(self) -> Array:
        return self.mean() / jnp.sqrt(jnp.maximum(self.parameters[0] - 2, 0))

    def quantile(self, level: Any) -> Array:
        shape, rate = self.parameters
        return self.value_at(gamma_quantile(1 - level, shape) / rate)


class GammaPosterior(CountPosterior):
    def evidence(self, row: Row) -> Array:
        site = self.structure.site
        exposure = self.program.number(site.parameters["rate"], dict.fromkeys(self.program.latents, 1.0), row)
        return jnp.stack([row.reward, exposure] if site.family == "Poisson" else [1.0, exposure * row.reward])

    def draw_entries(self, noise: Array, parameters: Array) -> Array:
        shape, rate = parameters[:1], parameters[1:]
        if self.structure.prior[0].min() >= 1:
            return gamma(noise[:1], shape) / rate
        # A tiny shape draws rates that underflow, and a rate of 0 has no reciprocal.
        return jnp.exp(jnp.maximum(log_gamma(noise[:1], shape), -600.0)) / rate

    def belief(self, state: Array, query: Query) -> Belief:
        if self.structure.site.family == "Exponential" and not self.program.records_value:
            return WaitingBelief(self, state, query, self.structure.selection)
        return super().belief(state, query)

    def affine_belief(self, state: Array, query: Query, value: Design) -> GammaBelief:
        return GammaBelief(self, state, query, value)
