"""Orders per day at each price. The agent maximises revenue, so the model records it as the value.

bayesbandit simulate models/counts.py
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

arms = [9.0, 12.0, 15.0, 19.0]


def model(arm, reward=None):
    price = jnp.array(arms)
    demand = numpyro.sample("demand", dist.Gamma(2.0, price / 20))
    numpyro.deterministic("value", price[arm] * demand[arm])
    numpyro.sample("reward", dist.Poisson(demand[arm]), obs=reward)
