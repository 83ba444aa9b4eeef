"""Two problems where an arm that is never best is worth playing, from Russo and Van Roy (2018).

python examples/informative_arms.py
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb

NOISE = 1e-5  # Rewards are all but exact


def revealing(n_arms, arm, reward=None):
    """One of the arms 1, 2, ... pays 1. Arm 0 pays little, but how little tells which."""
    winner = 1 + numpyro.sample("winner", dist.Categorical(logits=jnp.zeros(n_arms - 1)))
    numpyro.sample("reward", dist.Normal(jnp.where(arm == 0, 0.5 / winner, arm == winner), NOISE), obs=reward)


def sparse(dimension):
    """One weight is 1 and the others 0. Each arm spreads evenly over a run of neighbouring coordinates."""

    def model(features, reward=None):
        place = numpyro.sample("place", dist.Categorical(logits=jnp.zeros(dimension)))
        numpyro.sample("reward", dist.Normal(features @ jnp.eye(dimension)[place], NOISE), obs=reward)

    first, last = np.triu_indices(dimension)
    covered = (first[:, None] <= np.arange(dimension)) & (np.arange(dimension) <= last[:, None])
    return model, covered / covered.sum(1, keepdims=True)


def compare(model, arms, rounds, features=None):
    agents = {"Thompson": bb.Agent(model, arms), "IDS": bb.Agent(model, arms, bb.InformationDirectedSampling())}
    summary = bb.simulate(bb.Environment(model, arms, features=features), agents, rounds, runs=200).summary()
    return ", ".join(f"{name} {row['regret']:.2f} ({row['se']:.2f})" for name, row in summary.iterrows())


if __name__ == "__main__":
    for candidates in (10, 40):
        print(f"A revealing arm and {candidates} candidates:", compare(revealing, candidates + 1, candidates))
    for dimension in (8, 16):
        model, features = sparse(dimension)
        print(f"One weight in {dimension}:", compare(model, len(features), dimension, features))
