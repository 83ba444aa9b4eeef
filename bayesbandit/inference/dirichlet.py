"""Dirichlet priors with Categorical rewards."""

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Query, Row
from bayesbandit.inference.counts import CountBelief, CountPosterior
from bayesbandit.numerics.noise import dirichlet
from bayesbandit.program.cells import Design


class DirichletBelief(CountBelief):
    """A weighted sum of a Dirichlet vector has no closed quantile, so that comes from draws."""

    def mean(self) -> Array:
        return self.value_at(self.parameters / self.parameters.sum(0))

    def sd(self) -> Array:
        total = self.parameters.sum(0)
        spread = (self.parameters / total * (self.weights + self.offset - self.mean()) ** 2).sum(0)
        return jnp.sqrt(spread / (total + 1))


class DirichletPosterior(CountPosterior):
    def evidence(self, row: Row) -> Array:
        return jax.nn.one_hot(row.reward.astype(int), len(self.structure.prior))

    def draw_entries(self, noise: Array, parameters: Array) -> Array:
        return dirichlet(noise, parameters, small=bool(self.structure.prior.min() < 1))

    def affine_belief(self, state: Array, query: Query, value: Design) -> DirichletBelief:
        return DirichletBelief(self, state, query, value)
