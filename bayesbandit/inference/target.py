"""The log posterior density in unconstrained coordinates, which samplers and optimisers explore."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Latents
from bayesbandit.inference.history import History, total
from bayesbandit.program.likelihood import log_factors, log_likelihood
from bayesbandit.program.space import Space


def rows_log_likelihood(space: Space, latents: Latents, rows: Array, weights: Array) -> Array:
    """The weighted sum over packed rows. A negative weight takes back what has been forgotten."""
    program = space.program
    terms = jax.vmap(lambda row: log_likelihood(program, latents, program.layout.unpack(row)))(rows)
    return jnp.where(jnp.abs(weights) > 0, weights * terms, 0.0).sum()


def or_impossible(log_density: Array) -> Array:
    return jnp.where(log_density < jnp.inf, log_density, -jnp.inf)


class Target(NamedTuple):
    """The prior, times each row's likelihood to the power of its weight. Its methods take one point."""

    space: Space
    history: History
    weights: Array
    centred: Any = False
    upto: Any = None  # No row from this one on has weight
    factor_weight: Any = 1.0
    chunk: int = 256  # Rows at a time: few where many points are evaluated together

    def _apart_from_rows(self, x: Array) -> tuple[Latents, Array]:
        latents, log_prior = self.space.forward(x, self.centred)
        return latents, log_prior + self._factors(latents)

    def _factors(self, latents: Latents) -> Array:
        return jnp.where(self.factor_weight > 0, self.factor_weight * log_factors(self.space.program, latents), 0.0)

    def _over_rows(self, function: Any, latents: Latents, zero: Any) -> Any:
        def of_chunk(rows: Array, weights: Array) -> Any:
            return function(lambda latents: rows_log_likelihood(self.space, latents, rows, weights))(latents)

        return total(of_chunk, zero, self.history, self.weights, self.chunk, self.upto)

    def evidence(self, latents: Latents) -> Array:
        """The log density without the prior."""
        return or_impossible(self._over_rows(lambda f: f, latents, jnp.zeros(())) + self._factors(latents))

    def value(self, x: Array) -> Array:
        latents, log_prior = self.space.forward(x, self.centred)
        return or_impossible(log_prior + self.evidence(latents))

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        # A loop of unknown length has no reverse derivative, so the chunks' gradients are summed as it runs.
        (latents, rest), back = jax.vjp(self._apart_from_rows, x)
        zero = jnp.zeros(()), jax.tree.map(jnp.zeros_like, latents)
        value, gradient = self._over_rows(jax.value_and_grad, latents, zero)
        return or_impossible(value + rest), back((gradient, jnp.ones(())))[0]

    def whitened(self, centre: Array, root: Array, temperature: float = 1.0) -> Any:
        """The log density of z, for x = centre + root @ z, in a form that BlackJAX can differentiate."""

        @jax.custom_jvp
        def density(z: Array) -> Array:
            return self.value(centre + root @ z) / temperature

        @density.defjvp
        def derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = self.value_and_gradient(centre + root @ primals[0])
            return value / temperature, (gradient @ root / temperature) @ tangents[0]

        return density
