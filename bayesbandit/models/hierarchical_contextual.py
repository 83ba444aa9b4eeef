"""Regressions that share strength over arms, over groups, or both."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from bayesbandit.errors import InputError
from bayesbandit.models.predictors import as_matrix, expand_levels


@dataclass(frozen=True)
class HierarchicalContextual:
    """Each arm has `"weights"` for the context and an intercept (the last weight), drawn around a `"population"`.

    Where the context has the column `group`, with `levels`, each group or task has its own `"group_weights"` for
    each arm, drawn around that arm's. Any features get shared `"feature_weights"`.

    Args:
        likelihood: "gaussian", or "bernoulli" with a logit link.
        pool_arms: False gives the arms' weights independent priors, and so pools over groups alone.
        prior_mean, prior_scale: of the weights at the top of the hierarchy.
        arm_scale, group_scale, noise_scale: the spread of arms, of groups and of Gaussian rewards. Each one left
            as None is learned, from a half-normal prior of scale `spread_prior` (`noise_prior` for the noise).
            With all of them known, the Gaussian model is exact.
    """

    likelihood: Literal["gaussian", "bernoulli"] = "gaussian"
    group: str = "group"
    pool_arms: bool = True
    prior_mean: ArrayLike = 0.0
    prior_scale: ArrayLike = 1.0
    arm_scale: ArrayLike | None = None
    group_scale: ArrayLike | None = None
    noise_scale: float | None = None
    spread_prior: float = 1.0
    noise_prior: float = 1.0

    def __post_init__(self) -> None:
        if self.likelihood not in ("gaussian", "bernoulli"):
            raise InputError(f'likelihood must be "gaussian" or "bernoulli", but it is {self.likelihood!r}.')

    def _scale(self, name: str) -> Any:
        known, prior = getattr(self, name), self.noise_prior if name == "noise_scale" else self.spread_prior
        return numpyro.sample(name, dist.HalfNormal(prior)) if known is None else jnp.asarray(known, float)

    def __call__(
        self,
        n_arms: int,
        arm: Array,
        context: Any = None,
        features: Any = None,
        reward: Array | None = None,
        **counts: int,
    ) -> None:
        def normal(name: str, mean: Any, scale: Any, *shape: int) -> Array:
            return numpyro.sample(name, dist.Normal(mean, scale).expand(shape).to_event(len(shape)))

        group = None
        if isinstance(context, Mapping) and self.group in context and f"n_{self.group}" in counts:
            group, context = context[self.group], {k: v for k, v in context.items() if k != self.group}
        elif self.group != "group" or not self.pool_arms or (isinstance(context, Mapping) and self.group in context):
            raise ValueError(f"pooling over groups needs the context column {self.group!r}, and levels= for it.")
        inputs = jnp.column_stack([as_matrix(expand_levels(context, counts), len(arm)), jnp.ones(len(arm))])
        top, size = (jnp.asarray(self.prior_mean, float), jnp.asarray(self.prior_scale, float)), inputs.shape[1]

        around = (normal("population", *top, size), self._scale("arm_scale")) if self.pool_arms else top
        weights = normal("weights", *around, n_arms, size)
        if group is None:
            own = weights[arm]
        else:
            groups = counts[f"n_{self.group}"]
            own = normal("group_weights", weights, self._scale("group_scale"), groups, n_arms, size)[group, arm]
        predictor = (own * inputs).sum(-1)
        if features is not None:
            shared = as_matrix(features, len(arm))
            predictor += shared @ normal("feature_weights", 0.0, top[1].max(), shared.shape[1])

        if self.likelihood == "gaussian":
            numpyro.sample("reward", dist.Normal(predictor, self._scale("noise_scale")), obs=reward)
        else:
            numpyro.sample("reward", dist.Bernoulli(logits=predictor), obs=reward)
