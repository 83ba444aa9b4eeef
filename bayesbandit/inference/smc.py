"""The general default engine (Chopin, 2002)."""

from dataclasses import dataclass

import jax
from jax import Array

from bayesbandit.contracts import Engine, Latents, Posterior
from bayesbandit.errors import InputError, require_count
from bayesbandit.inference.history import History
from bayesbandit.inference.moves import MOST_MOVES
from bayesbandit.inference.pool import Pool, PoolPosterior
from bayesbandit.program.program import Program


@dataclass(frozen=True)
class SequentialMonteCarlo(Engine):
    """A pool of `draws` weighted draws, for any model with continuous latents and proper priors.

    Each reward reweights the pool. When few draws carry the weight, or the history has grown by a tenth, it is
    resampled and moved by Hamiltonian Monte Carlo, through tempered stages if the posterior has moved far.
    It finds a mode only if some draw of the prior leads there, and a refresh costs time in proportion to the
    distinct rows seen.
    """

    draws: int = 256

    def __post_init__(self) -> None:
        if require_count("draws", self.draws, 16, 2**20) % 2:
            raise InputError(f"draws must be even, but it is {self.draws}.")

    def bind(self, program: Program) -> Posterior:
        return _Posterior(program, self.draws, "SequentialMonteCarlo()")


class _Posterior(PoolPosterior):
    description = "a weighted pool of draws, tempered and moved by Hamiltonian Monte Carlo when stale"

    def refresh(self, key: Array, state: Pool, history: History) -> tuple[Pool, History]:
        return self.temper(key, state, history, MOST_MOVES)[:2]

    def chains(self, state: Pool) -> tuple[Latents, dict[str, Array]]:
        # One chain: R-hat over slices of a pool would pass any pool, however wrong.
        return jax.tree.map(lambda x: x[None], self.points(state)[0]), {}
