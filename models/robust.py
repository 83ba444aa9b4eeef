"""Rewards with outliers: Student-t noise of unknown scale, around a linear function of each arm's features.

bayesbandit simulate models/robust.py --runs 50
"""

import numpyro
import numpyro.distributions as dist

arms = 20
features = dist.Normal(0.0, 0.3).expand([arms, 10])


def model(features, reward=None):
    weights = numpyro.sample("weights", dist.Normal(0.0, 1.0).expand([features.shape[-1]]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("reward", dist.StudentT(4.0, features @ weights, noise), obs=reward)
