"""Each arm's mean reward is its own linear function of the context.

bayesbandit simulate models/linear.py --context-dim 20
"""

import numpyro
import numpyro.distributions as dist

context = dist.Normal(0.0, 1.0).expand([5])


def model(n_arms, arm, context, reward=None):
    weights = numpyro.sample("weights", dist.Normal(0.0, 1.0).expand([n_arms, context.shape[-1]]).to_event(2))
    numpyro.sample("reward", dist.Normal((weights[arm] * context).sum(-1), 1.0), obs=reward)
