"""Thompson sampling (Thompson, 1933)."""

from dataclasses import dataclass

from jax import Array

from bayesbandit.contracts import Belief, Policy, State


@dataclass(frozen=True)
class ThompsonSampling(Policy):
    """Play the best arm of one posterior draw, and so each arm with its probability of being best.

    It needs no tuning, and its randomness suits batches and late rewards.
    """

    def scores(self, key: Array, state: State, belief: Belief) -> Array:
        return belief.draw(key)
