"""Logistic regression."""

from dataclasses import dataclass
from typing import Any

import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from bayesbandit.models.predictors import expand_levels, linear_predictor


@dataclass(frozen=True)
class LogisticGLM:
    """Rewards of 0 or 1, whose log odds are linear. The weights and their prior are those of `GaussianLinear`.

    For rare clicks, give an `intercept` and a `prior_mean` that is low in its place, the last.
    """

    prior_mean: ArrayLike = 0.0
    prior_scale: ArrayLike = 1.0
    prior_covariance: ArrayLike | None = None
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
        prior = self.prior_mean, self.prior_scale, self.prior_covariance
        logits = linear_predictor(n_arms, arm, expand_levels(context, counts), features, *prior, self.intercept)
        numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)
