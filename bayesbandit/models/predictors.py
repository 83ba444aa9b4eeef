"""The linear predictor that the built-in regressions share."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def as_matrix(data: Any, rows: int) -> Array:
    """`(rows, d)` from an array, from a dict of columns (in their order), or with d = 0 from None."""
    columns = [] if data is None else data.values() if isinstance(data, Mapping) else [data]
    return jnp.concatenate([jnp.zeros((rows, 0)), *(jnp.reshape(x, (rows, -1)) for x in columns)], axis=1)


def expand_levels(context: Any, counts: Mapping[str, int]) -> Any:
    """The context with each coded column as indicators, since a code is not a quantity."""
    if not isinstance(context, Mapping):
        return jax.nn.one_hot(context, counts["n_context"]) if "n_context" in counts else context
    return {name: jax.nn.one_hot(x, counts[f"n_{name}"]) if f"n_{name}" in counts else x for name, x in context.items()}


def linear_predictor(
    n_arms: int,
    arm: Array,
    context: Any,
    features: Any,
    mean: Any,
    scale: Any,
    covariance: Any,
    intercept: bool,
    unit: Any = 1.0,
) -> Array:
    """Sample `"weights"` (arms, d) for the context and `"feature_weights"` (d,) for the features.

    `mean`, `scale` and `covariance` serve both sites, or are dicts by site. `scale` and `unit` multiply the prior's
    spread. With neither context nor features, each arm has a mean of its own.
    """

    for setting in (mean, scale, covariance):
        if isinstance(setting, Mapping) and set(setting) != {"weights", "feature_weights"}:
            raise ValueError(f"a prior by site needs the keys 'weights' and 'feature_weights', not {list(setting)}")

    def weights(name: str, *shape: int) -> Array:
        centre, spread, matrix = (x[name] if isinstance(x, Mapping) else x for x in (mean, scale, covariance))
        centre = jnp.broadcast_to(jnp.asarray(centre, float), shape)
        spread = unit * jnp.asarray(spread, float)
        if matrix is None:
            return numpyro.sample(name, dist.Normal(centre, spread).expand(shape).to_event(len(shape)))
        root = spread[..., None] * jnp.linalg.cholesky(jnp.asarray(matrix, float))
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
