"""Beta priors with Bernoulli or Binomial rewards."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Query, Row
from bayesbandit.inference.counts import CountBelief, CountPosterior
from bayesbandit.numerics.noise import dirichlet
from bayesbandit.numerics.quantiles import beta_quantile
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


class BetaPosterior(CountPosterior):
    def evidence(self, row: Row) -> Array:
        total = self.structure.site.parameters.get("total_count")
        trials = 1.0 if total is None else self.program.number(total, {}, row)
        return jnp.stack([row.reward, trials - row.reward])

    def draw_entries(self, noise: Array, parameters: Array) -> Array:
        return dirichlet(noise, parameters, small=bool(self.structure.prior.min() < 1))[:1]

    def affine_belief(self, state: Array, query: Query, value: Design) -> BetaBelief:
        return BetaBelief(self, state, query, value)
