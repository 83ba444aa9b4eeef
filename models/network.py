"""A small neural network of the context, with one output for each arm.

bayesbandit simulate models/network.py --arms 4 --rounds 300 --runs 10
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

context = dist.Normal(0.0, 1.0).expand([2])
HIDDEN = 6


def model(n_arms, arm, context, reward=None):
    first = numpyro.sample("first", dist.Normal(0.0, 1.0).expand([context.shape[-1], HIDDEN]).to_event(2))
    bias = numpyro.sample("bias", dist.Normal(0.0, 1.0).expand([HIDDEN]).to_event(1))
    second = numpyro.sample("second", dist.Normal(0.0, HIDDEN**-0.5).expand([n_arms, HIDDEN]).to_event(2))
    mean = (jnp.tanh(context @ first + bias) * second[arm]).sum(-1)
    numpyro.sample("reward", dist.Normal(mean, 0.3), obs=reward)
