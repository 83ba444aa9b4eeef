"""One round, as pure functions. The live agent and `simulate` both drive these."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandit.contracts import Belief, Engine, Policy, Posterior, Query, Refreshing, Row, win_shares, winners
from bayesbandit.numerics.keys import words
from bayesbandit.program.program import Program
from bayesbandit.program.validity import Validity

_DRAW_BATCH = 256


class Knowledge(NamedTuple):
    """All that an agent has learned."""

    posterior: Any
    policy: Any


@dataclass(frozen=True)
class Step:
    program: Program
    engine: Engine
    policy: Policy

    @functools.cached_property
    def posterior(self) -> Posterior:
        return _bind(self.engine, self.program)

    @functools.cached_property
    def validity(self) -> Validity:
        return validity_of(self.program)

    @property
    def refreshes(self) -> bool:
        return isinstance(self.posterior, Refreshing)

    def init(self) -> Knowledge:
        result: Knowledge = jax.tree.map(
            np.asarray, Knowledge(self.posterior.init(), self.policy.init(self.program.n_arms))
        )
        return result

    def learn(self, knowledge: Knowledge, row: Row) -> Knowledge:
        return Knowledge(self.posterior.update(knowledge.posterior, row), self.policy.update(knowledge.policy, row))

    def belief(self, knowledge: Knowledge, query: Query) -> Belief:
        return self.posterior.belief(knowledge.posterior, query)

    def choose(self, key: Array, knowledge: Knowledge, query: Query) -> Array:
        """The position of the arm to play, or -1 where a score is NaN."""
        score_key, tie_key = jax.random.split(key)
        scores = self.policy.scores(score_key, knowledge.policy, self.belief(knowledge, query))
        won = winners(scores, query.available)
        # Random high bits above each arm's position: one plain maximum breaks ties and names the winner.
        arms = jnp.arange(len(won))
        tickets = (words(tie_key, arms) >> 33 << 32).astype(int) | arms
        return jnp.where(won, tickets, -1).max().astype(jnp.int32)

    def probabilities(
        self, key: Array, knowledge: Knowledge, query: Query, draws: int, chosen: Array | None = None
    ) -> Array:
        """Each arm's chance of being played: exact, or its share of wins in `draws` draws.

        The draw that picked a `chosen` arm counts as one more, so that the arm's share is never 0.
        """
        belief = self.belief(knowledge, query)
        exact = self.policy.probabilities(knowledge.policy, belief)
        if exact is not None:
            return exact

        def shares(key: Array) -> Array:
            return win_shares(self.policy.scores(key, knowledge.policy, belief), query.available)

        wins = total_over_draws(shares, key, draws)
        return wins / draws if chosen is None else wins.at[chosen].add(1) / (draws + 1)


def total_over_draws(function: Any, key: Array, draws: int) -> Any:
    """The sum of `function(key)` over a multiple of 256 keys, in memory that does not grow with them."""

    def batch(key: Array) -> Any:
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(function)(jax.random.split(key, _DRAW_BATCH)))

    return jax.tree.map(lambda x: x.sum(0), jax.lax.map(batch, jax.random.split(key, draws // _DRAW_BATCH)))


# Equal programs share one posterior object, and with it everything compiled for it.
@functools.lru_cache(maxsize=32)
def _bind(engine: Engine, program: Program) -> Posterior:
    return engine.bind(program)


validity_of = functools.lru_cache(maxsize=32)(Validity)
