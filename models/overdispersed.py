"""Counts that vary more than a Poisson's would, with the arms' rates drawn around a common one.

bayesbandit simulate models/overdispersed.py --arms 10 --runs 50
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(n_arms, arm, reward=None):
    typical = numpyro.sample("typical", dist.Normal(1.0, 0.5))
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    log_rate = numpyro.sample("log_rate", dist.Normal(typical, spread).expand([n_arms]))
    concentration = numpyro.sample("concentration", dist.Gamma(4.0, 1.0))
    numpyro.sample("reward", dist.NegativeBinomial2(jnp.exp(log_rate[arm]), concentration), obs=reward)
