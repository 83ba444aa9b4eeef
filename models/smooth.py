"""The arms are doses, and nearby doses act alike: a Gaussian process of unknown length scale, on a basis of sines
(Solin and Särkkä, 2020).

bayesbandit simulate models/smooth.py --runs 50
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

arms = 40
features = np.linspace(-1.0, 1.0, arms)[:, None]
EDGE = 1.5  # The basis is 0 here, safely outside the doses
FREQUENCIES = np.pi * np.arange(1, 13) / (2 * EDGE)


def model(features, reward=None):
    length = numpyro.sample("length", dist.LogNormal(-1.0, 0.3))
    spectrum = jnp.sqrt(2 * jnp.pi) * length * jnp.exp(-((length * FREQUENCIES) ** 2) / 2)
    weights = numpyro.sample("weights", dist.Normal(0.0, jnp.sqrt(spectrum)))
    basis = jnp.sin(FREQUENCIES * (features + EDGE)) / jnp.sqrt(EDGE)
    numpyro.sample("reward", dist.Normal(basis @ weights, 0.5), obs=reward)
