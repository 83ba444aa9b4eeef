"""Each arm has its own click rate.

bayesbandit simulate models/clicks.py --arms 10
"""

import numpyro
import numpyro.distributions as dist


def model(n_arms, arm, reward=None):
    rate = numpyro.sample("rate", dist.Beta(1.0, 1.0).expand([n_arms]))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)
