"""An arm's effect differs a little by region, so each region also learns from the others.

The scales are known, which keeps the posterior exact.

bayesbandit simulate models/regions.py
"""

import numpyro
import numpyro.distributions as dist

levels = {"region": ["north", "south", "east", "west"]}
context = {"region": ["north", "north", "north", "south", "south", "east", "west"]}  # Rows to resample


def model(n_arms, n_region, arm, context, reward=None):
    overall = numpyro.sample("overall", dist.Normal(0.0, 1.0).expand([n_arms]))
    effect = numpyro.sample("effect", dist.Normal(overall, 0.3).expand([n_region, n_arms]))
    numpyro.sample("reward", dist.Normal(effect[context["region"], arm], 1.0), obs=reward)
