"""Demand falls with the price. The agent sees sales, and maximises price times conversion.

bayesbandit simulate models/pricing.py --runs 50
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

arms = [5.0, 7.5, 10.0, 12.5, 15.0, 20.0]
PRICES = np.array(arms)


def model(arm, reward=None):
    halfway = numpyro.sample("halfway", dist.Normal(10.0, 3.0))  # The price at which half the visitors buy
    sensitivity = numpyro.sample("sensitivity", dist.LogNormal(-1.0, 0.5))
    logits = sensitivity * (halfway - PRICES[arm])
    numpyro.deterministic("value", PRICES[arm] * jax.nn.sigmoid(logits))
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)
