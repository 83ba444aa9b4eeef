"""What is known of each arm before a decision."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Assessment(NamedTuple):
    regret: Array  # Expected under the posterior
    gain: Array  # In nats
    p_best: Array


def divergence(change: Array) -> Array:
    """What a probability that grows by the share `change` adds to a Kullback-Leibler divergence, per unit of it.

    No term is negative, so a small divergence keeps its digits.
    """
    ratio = jnp.maximum(1 + change, 1e-30)
    series = change**2 * (1 / 2 - change * (1 / 6 - change * (1 / 12 - change / 20)))
    return jnp.where(jnp.abs(change) < 0.03, series, ratio * jnp.log(ratio) - change)
