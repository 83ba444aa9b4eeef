"""The belief that any posterior can give: draw the latents, and evaluate each arm's value."""

from collections.abc import Callable

import jax
from jax import Array

from bayesbandit.contracts import Belief, Latents, Query
from bayesbandit.numerics.keys import derive
from bayesbandit.program.program import Program

STATISTIC_DRAWS = 2048


class DrawnBelief(Belief):
    """Subclasses replace what they have in closed form."""

    def __init__(self, program: Program, query: Query, draw_latents: Callable[[Array], Latents]) -> None:
        super().__init__(query)
        self.program = program
        self.draw_latents = draw_latents

    def draw(self, key: Array) -> Array:
        return self.program.values(self.draw_latents(key), self.query)

    def sample(self) -> Array:
        # The key is fixed so that a statistic is a function of the posterior, as an index policy assumes.
        return jax.lax.map(self.draw, jax.random.split(derive(0, 0, 0), STATISTIC_DRAWS), batch_size=256)
