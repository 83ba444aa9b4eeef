"""Few of the features matter. A regularised horseshoe prior (Piironen and Vehtari, 2017) shrinks the rest.

bayesbandit simulate models/horseshoe.py --runs 20
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

arms = 30
features = dist.Normal(0.0, 1.0).expand([arms, 15])


def model(features, reward=None):
    overall = numpyro.sample("overall", dist.HalfCauchy(0.1))
    with numpyro.plate("features", features.shape[-1]):
        scale = overall * numpyro.sample("local", dist.HalfCauchy(1.0))
        weights = numpyro.sample("weights", dist.Normal(0.0, scale / jnp.hypot(1.0, scale / 2)))
    numpyro.sample("reward", dist.Normal(features @ weights, 1.0), obs=reward)
