"""What every posterior that is a set of weighted points does with a row and with a query."""

from abc import abstractmethod

import jax
from jax import Array

from bayesbandit.contracts import Belief, Latents, Posterior, Query, Row, State
from bayesbandit.inference.beliefs import WeightedBelief, draw_point
from bayesbandit.inference.target import or_impossible
from bayesbandit.program.likelihood import log_likelihood
from bayesbandit.program.program import Program


class Weighted(Posterior):
    program: Program
    finite = False  # Whether the points are all that the latents can be

    @abstractmethod
    def points(self, state: State) -> tuple[Latents, Array]:
        """The latents, with a first axis of points, and their log weights."""

    def reweighted(self, state: State, row: Row) -> Array:
        latents, log_weights = self.points(state)
        return log_weights + or_impossible(
            row.weight * jax.vmap(lambda point: log_likelihood(self.program, point, row))(latents)
        )

    def belief(self, state: State, query: Query) -> Belief:
        return WeightedBelief(self.program, query, *self.points(state), self.finite)

    def draw(self, key: Array, state: State) -> Latents:
        return draw_point(key, *self.points(state))
