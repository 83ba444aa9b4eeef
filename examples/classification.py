"""Linear Thompson sampling on the Mushroom or Statlog (Shuttle) data set, played as a bandit.

    python examples/classification.py mushroom path/to/agaricus-lepiota.data
    python examples/classification.py statlog path/to/shuttle.trn

Both are from the UCI Machine Learning Repository (doi:10.24432/C5959T and doi:10.24432/C5WS31).
"""

import argparse
from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandit as bb


class Problem(NamedTuple):
    contexts: np.ndarray
    labels: np.ndarray
    rewards: dict | None  # None pays 1 for naming the label, and 0 otherwise
    prior_scale: float
    noise_scale: float


def mushroom(path):
    """Eating pays 5, except that a poisonous mushroom costs 35 half of the time."""
    table = pd.read_csv(path, header=None)
    rewards = {"e": {"eat": 5, "pass": 0}, "p": {"eat": [5, -35], "pass": 0}}
    return Problem(pd.get_dummies(table.drop(columns=0)).to_numpy(float), table[0].to_numpy(), rewards, 2.0, 5.0)


def statlog(path):
    """Nine sensor readings, standardised, and an intercept."""
    table = np.loadtxt(path)
    readings = (table[:, :-1] - table[:, :-1].mean(0)) / table[:, :-1].std(0)
    return Problem(np.column_stack([readings, np.ones(len(table))]), table[:, -1].astype(int), None, 1.0, 0.25)


PROBLEMS = {"mushroom": mushroom, "statlog": statlog}


def experiment(problem, rounds, runs):
    def model(n_arms, arm, context, reward=None):
        prior = dist.Normal(0.0, problem.prior_scale).expand([n_arms, context.shape[-1]]).to_event(2)
        weights = numpyro.sample("weights", prior)
        numpyro.sample("reward", dist.Normal((weights[arm] * context).sum(-1), problem.noise_scale), obs=reward)

    env = bb.Environment.from_labels(problem.contexts, problem.labels, problem.rewards)
    return bb.simulate(env, {"Thompson": bb.Agent(model, env.arms.values)}, rounds, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=PROBLEMS)
    parser.add_argument("path")
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    print(experiment(PROBLEMS[options.name](options.path), options.rounds, options.runs))
