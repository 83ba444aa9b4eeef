"""Pure exploration."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Belief, IndexPolicy, State


@dataclass(frozen=True)
class Uniform(IndexPolicy):
    """Play every available arm equally often, as an A/B test does."""

    def index(self, state: State, belief: Belief) -> Array:
        return jnp.zeros(len(belief.available))
