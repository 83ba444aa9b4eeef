"""What the exact posteriors that are tables of counts have in common."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandit.contracts import Belief, Latents, Posterior, Query, Row
from bayesbandit.inference.beliefs import DrawnBelief
from bayesbandit.numerics.keys import words
from bayesbandit.program.cells import Design
from bayesbandit.program.counting import Counting
from bayesbandit.program.program import Program


class CountPosterior(Posterior):
    """The state is `(parameters, entries)`, in float64, where counts are exact up to 2^53."""

    def __init__(self, program: Program, structure: Counting) -> None:
        self.program, self.structure = program, structure
        self.description = f"exact {structure.family} counts"

    @abstractmethod
    def evidence(self, row: Row) -> Array:
        """What a row adds to its entry's parameters."""

    @abstractmethod
    def draw_entries(self, noise: Array, parameters: Array) -> Array:
        """`(latents per entry, n)`, from the parameters `(parameters, n)` of n entries and a word for each."""

    def init(self) -> np.ndarray:
        return self.structure.prior

    def update(self, state: Array, row: Row) -> Array:
        entry, _ = self.structure.selection(row)
        return state.at[:, entry].add(row.weight * self.evidence(row))

    def forget(self, state: Array, keep: Array) -> Array:
        return self.structure.prior + keep * (state - self.structure.prior)

    def draw_at(self, key: Array, parameters: Array, entries: Array) -> Array:
        count = len(parameters)
        return self.draw_entries(words(key, entries * count + jnp.arange(count)[:, None]), parameters)

    def draw(self, key: Array, state: Array) -> Latents:
        drawn = self.draw_at(key, state, jnp.arange(state.shape[1]))
        return self.structure.coordinates.split(drawn.T.ravel())

    def belief(self, state: Array, query: Query) -> Belief:
        if self.structure.value is None:
            return DrawnBelief(self.program, query, lambda key: self.draw(key, state))
        return self.affine_belief(state, query, self.structure.value)

    @abstractmethod
    def affine_belief(self, state: Array, query: Query, value: Design) -> Belief: ...


def span(centre: Array, scale: Array, left: Any, right: Any) -> tuple[Array, Array, Array, Array]:
    """Where a density in logs or logits lies, for `Marginals`, given the rates at which its two tails decay."""
    return centre, scale, centre - 5 * scale - 12 / left, centre + 5 * scale + 12 / right


class CountBelief(DrawnBelief):
    """Each arm's value is `weights · latents + offset`, for the latents of one entry."""

    def __init__(self, posterior: CountPosterior, state: Array, query: Query, value: Design) -> None:
        super().__init__(posterior.program, query, lambda key: posterior.draw(key, state))
        self._posterior, self.site = posterior, posterior.structure.site
        self.independent = value.arms_apart and not self.program.records_value
        self._entries, design = query.over_arms(value)
        self.weights, self.offset = design.T[:-1], design.T[-1]
        self.parameters = value.pick(state.T, self._entries).T  # (parameters, arms)

    def value_at(self, latents: Array) -> Array:
        """`latents` is `(latents per entry, arms)`, or `(arms,)` where an entry is one number."""
        return (self.weights * latents).sum(0) + self.offset

    def draw(self, key: Array) -> Array:
        return self.value_at(self._posterior.draw_at(key, self.parameters, self._entries))

    def latent_level(self, level: Array | float) -> Array:
        """The quantile of a scalar latent that gives this quantile of the value."""
        return jnp.where(self.weights[0] < 0, 1 - level, level)
