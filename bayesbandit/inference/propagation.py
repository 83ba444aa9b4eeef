"""Expectation propagation (Minka, 2001)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayesbandit.contracts import Engine, Posterior, Row
from bayesbandit.errors import ModelError
from bayesbandit.inference import blocks, information
from bayesbandit.inference.gaussian import GaussianPosterior
from bayesbandit.inference.glm import CHUNK, GLMLaplace
from bayesbandit.inference.history import History, fold
from bayesbandit.numerics import tilting
from bayesbandit.program.linear import Blocks, Linear
from bayesbandit.program.program import Program
from bayesbandit.program.structure import Generalised, prove

_MOST_SWEEPS = 60
_SETTLED = 0.01  # The largest change of a predictor in a sweep, in its standard deviations


@dataclass(frozen=True)
class ExpectationPropagation(Engine):
    """A Gaussian with the posterior's means and variances, for a proved generalised linear model.

    The likelihood is Bernoulli or Binomial with a logit or probit link, or Poisson with a log link. It is far
    nearer the posterior than Laplace on few rows. Like any Gaussian it overrates an arm that has only failed
    under a wide prior.
    """

    def bind(self, program: Program) -> Posterior:
        structure = prove(program)
        if isinstance(structure, Generalised):
            return _Posterior(program, structure)
        if isinstance(structure, Linear) and structure.variance is None:
            return GaussianPosterior(program, structure)
        raise ModelError(
            "ExpectationPropagation() needs Gaussian latents with known scales and a logit, probit or log link, "
            f"but here {structure.sentence}. Leave inference= out for an engine that serves this model."
        )


class _Posterior(GLMLaplace):
    description = "expectation propagation in blocks, updated by each row and refitted as rows accumulate"
    growth = 1.5  # Matching moments drifts much less between refits than matching modes
    tilt = staticmethod(tilting.moments)

    def fit(self, start: Blocks, history: History) -> tuple[Blocks, Array]:
        """Parallel damped sweeps, from the Laplace fit. Identical rows share one factor."""
        laplace, converged = super().fit(start, history)
        prior = jax.tree.map(jnp.asarray, self.prior_equations)

        def sweep(carry: tuple[Array, Blocks, Array, Array, Array]) -> tuple[Array, Blocks, Array, Array, Array]:
            number, gaussian, sites, change, damping = carry

            def revise(row: Row, block: Array, design: Array, kept: Array, share: Array) -> tuple[Array, Array]:
                mean, variance = blocks.marginal(gaussian, block, design)
                variance = jnp.maximum(variance, 1e-24)
                precision, shift = jnp.where(number == 0, jnp.stack(self.taylor(row, mean)[1:]), kept[:2])
                # One copy of the row is taken out and put back, or all of it where it has faded to less.
                without = variance / jnp.maximum(1 - share * precision * variance, 1e-6)
                fresh = self.site(
                    row._replace(repeats=share), mean + without * share * (precision * mean - shift), without
                )
                site = damping * jnp.stack(fresh) / share + (1 - damping) * jnp.stack([precision, shift])
                sd = jnp.sqrt(variance)
                return jnp.concatenate([site, jnp.stack([mean, sd])]), jnp.abs(
                    jnp.stack([mean, sd]) - kept[2:]
                ).max() / sd

            def add(carry: tuple[Blocks, Array, Array], packed: Array, counts: Array, first: Array) -> Any:
                rows, block, design = self.designs(packed)
                kept, moved = jax.vmap(revise)(
                    rows, block, design, lax.dynamic_slice_in_dim(carry[1], first, CHUNK), counts.clip(1e-3, 1)
                )
                equations = information.add_rows(carry[0], block, design, counts * kept[:, 0], counts * kept[:, 1])
                moved = jnp.maximum(carry[2], jnp.where(counts > 0, moved, 0.0).max())
                return equations, lax.dynamic_update_slice_in_dim(carry[1], kept, first, 0), moved

            equations, sites, moved = fold(add, (prior, sites, jnp.zeros(())), history, history.counts, CHUNK)
            moved = jnp.where(number == 0, jnp.inf, moved / damping)
            # Changes that grow are an oscillation, which many identical rows can cause.
            damping = jnp.where(moved > change, jnp.maximum(damping * 0.7, 0.1), damping)
            return number + 1, information.solve(equations), sites, moved, damping

        # For each row: its factor's precision and shift, and its predictor's mean and sd in the last sweep
        first = jnp.asarray(0), laplace, jnp.zeros((len(history.counts), 4)), jnp.asarray(jnp.inf), jnp.asarray(0.8)
        _, gaussian, _, change, _ = lax.while_loop(lambda c: (c[0] < _MOST_SWEEPS) & (c[3] > _SETTLED), sweep, first)
        return gaussian, converged & (change < 10 * _SETTLED)
