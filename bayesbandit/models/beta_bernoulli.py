"""Independent success rates."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike


@dataclass(frozen=True)
class BetaBernoulli:
    """Rewards of 0 or 1, with a Beta(`alpha`, `beta`) prior on each arm's rate, the site `"rate"`.

    `alpha` and `beta` are numbers, or one number for each arm.
    """

    alpha: ArrayLike = 1.0
    beta: ArrayLike = 1.0

    def __call__(self, n_arms: int, arm: Array, reward: Array | None = None) -> None:
        prior = dist.Beta(jnp.asarray(self.alpha, float), jnp.asarray(self.beta, float))
        rate = numpyro.sample("rate", prior.expand([n_arms]).to_event(1))
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)
