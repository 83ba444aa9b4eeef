"""Thompson sampling (Thompson, 1933)."""

from dataclasses import dataclass

from jax import Array

from bayesbandit.contracts import Belief, Policy, State
from bayesbandit.policies.ids.integration import chances_of_being_best


@dataclass(frozen=True)
class ThompsonSampling(Policy):
    """Play the best arm of one posterior draw, and so each arm with its probability of being best.

    It needs no tuning, and its randomness suits batches and late rewards.
    """

    def scores(self, key: Array, state: State, belief: Belief) -> Array:
        return belief.draw(key)

    def probabilities(self, state: State, belief: Belief) -> Array | None:
        marginals = belief.marginals()
        return None if marginals is None else chances_of_being_best(marginals, belief.available)
