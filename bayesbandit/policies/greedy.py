"""Pure exploitation."""

from dataclasses import dataclass

from jax import Array

from bayesbandit.contracts import Belief, IndexPolicy, State


@dataclass(frozen=True)
class Greedy(IndexPolicy):
    """Play the arm with the highest posterior mean. It never explores, so it can stay on a worse arm for good."""

    def index(self, state: State, belief: Belief) -> Array:
        return belief.mean()
