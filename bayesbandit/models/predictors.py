"""The linear predictor that the built-in regressions share."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def as_matrix(data: Any, rows: int) -> Array:
    """`(rows, d)` from an array, from a dict of columns (in their order), or with d = 0 from None."""
    columns = [] if data is None else data.values() if isinstance(data, Mapping) else [data]
    return jnp.concatenate([jnp.zeros((rows, 0)), *(jnp.reshape(x, (rows, -1)) for x in columns)], axis=1)


def linear_predictor(
    n_arms: int, arm: Array, context: Any, features: Any, mean: Any, scale: Any, covariance: Any, intercept: bool
) -> Array:
    """Sample `"weights"` (arms, d) for the context and `"feature_weights"` (d,) for the features.

    `scale` multiplies the prior's spread. With neither context nor features, each arm has a mean of its own.
    """

    def weights(name: str, *shape: int) -> Array:
        centre = jnp.broadcast_to(jnp.asarray(mean, float), shape)
        if covariance is None:
            return numpyro.sample(name, dist.Normal(centre, scale).to_event(len(shape)))
        root = jnp.asarray(scale)[..., None] * jnp.linalg.cholesky(jnp.asarray(covariance, float))
        return numpyro.sample(name, dist.MultivariateNormal(centre, scale_tril=root).to_event(len(shape) - 1))

    own, shared = as_matrix(context, len(arm)), as_matrix(features, len(arm))
    if intercept or not own.shape[1] + shared.shape[1]:
        own = jnp.concatenate([own, jnp.ones((len(arm), 1))], axis=1)
    terms = []
    if own.shape[1]:
        terms.append((weights("weights", n_arms, own.shape[1])[arm] * own).sum(-1))
    if shared.shape[1]:
        terms.append(shared @ weights("feature_weights", shared.shape[1]))
    return sum(terms[1:], terms[0])
