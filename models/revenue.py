"""Most visitors buy nothing, and those who do spend a log-normal amount. A row has both outcomes.

bayesbandit simulate models/revenue.py --arms 5 --runs 50
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(n_arms, arm, converted=None, amount=None):
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(2.0, 8.0))
        size = numpyro.sample("size", dist.Normal(3.0, 0.5))
    numpyro.deterministic("value", rate[arm] * jnp.exp(size[arm] + spread**2 / 2))
    converted = numpyro.sample("converted", dist.Bernoulli(rate[arm]), obs=converted)
    numpyro.sample("amount", dist.LogNormal(size[arm], spread).mask(converted == 1), obs=amount)
