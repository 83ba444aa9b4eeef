"""Linear regression with Gaussian noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from bayesbandit.models.predictors import expand_levels, linear_predictor


@dataclass(frozen=True)
class GaussianLinear:
    """Each arm has its own `"weights"` for the context, and all share `"feature_weights"` for the features.

    With neither, each arm has just a mean. `intercept` adds a weight for each arm that multiplies 1. A context
    column with `levels` gets a weight for each level.

    The weights' prior has `prior_mean` and `prior_scale` (numbers, or arrays that broadcast to the weights).
    A `prior_covariance` `(d, d)` correlates them, and is multiplied by `prior_scale` squared. Each of the
    three may be a dict with an entry for `"weights"` and one for `"feature_weights"`.

    The noise's standard deviation is `noise_scale` (a number, or one for each arm). Where it is not known, give
    `noise_prior`, the shape and rate of an inverse-gamma prior on a `"variance"` that multiplies both the
    noise's variance and the weights' prior variance.
    """

    prior_mean: ArrayLike | Mapping[str, ArrayLike] = 0.0
    prior_scale: ArrayLike | Mapping[str, ArrayLike] = 1.0
    prior_covariance: ArrayLike | Mapping[str, ArrayLike | None] | None = None
    noise_scale: ArrayLike = 1.0
    noise_prior: tuple[float, float] | None = None
    intercept: bool = False

    def __call__(
        self,
        n_arms: int,
        arm: Array,
        context: Any = None,
        features: Any = None,
        reward: Array | None = None,
        **counts: int,
    ) -> None:
        unit, noise = jnp.ones(()), jnp.asarray(self.noise_scale, float)
        if noise.ndim:
            noise = jnp.broadcast_to(noise, n_arms)[arm]
        if self.noise_prior is not None:
            unit = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(*self.noise_prior)))
            noise = noise * unit
        prior = self.prior_mean, self.prior_scale, self.prior_covariance
        mean = linear_predictor(n_arms, arm, expand_levels(context, counts), features, *prior, self.intercept, unit)
        numpyro.sample("reward", dist.Normal(mean, noise), obs=reward)
