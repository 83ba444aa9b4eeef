"""Independent normal values, seen through normal noise."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayesbandit.contracts import Marginals

_REACH = 5.5
_SCORES = np.linspace(-5, 5, 41)  # Of the next reward. The trapezoid rule stays sound where the noise is tiny.
_CHANCES = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


def normal_marginals(mean: Array, sd: Array, noise: Array) -> Marginals:
    """`noise` is each arm's variance of a reward around its value."""
    reward_sd, constant = jnp.sqrt(sd**2 + noise), jnp.log(sd * np.sqrt(2 * np.pi))

    def scores(t: Array) -> Array:
        return (t - mean[:, None]) * (1 / sd)[:, None]

    def updates(t: Array) -> tuple[Array, Array]:
        before = scores(t).astype(jnp.float32)[:, None]
        shift, shrink = ((x / reward_sd).astype(jnp.float32)[:, None, None] for x in (sd, jnp.sqrt(noise)))
        after = (before - shift * _SCORES.astype(np.float32)[:, None]) / shrink
        side = jnp.where(before < 0, -1, 1).astype(jnp.float32)  # The nearer tail keeps its digits
        changes = side * (lax.erfc(side * before * 0.5**0.5) - lax.erfc(side * after * 0.5**0.5)) / 2
        return jnp.broadcast_to(_CHANCES, changes.shape[:2]), changes

    def log_density(t: Array) -> Array:
        return -(scores(t) ** 2) / 2 - constant[:, None]

    return Marginals(log_density, mean, sd, mean - _REACH * sd, mean + _REACH * sd, mean, sd**2, noise, updates)
