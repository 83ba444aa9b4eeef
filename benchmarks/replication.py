"""Bayesian regret in the set-ups of Russo and Van Roy, beside reference figures from independent simulations.

python -m benchmarks.replication --runs 20000
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.stats import sem

import bayesbandit as bb
from benchmarks.references import bernoulli_thompson, gaussian_thompson
from models.clicks import model as clicks


def gaussian(n_arms, arm, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.0).expand([n_arms]))
    numpyro.sample("reward", dist.Normal(mean[arm], 1.0), obs=reward)


def linear(features, reward=None):
    weights = numpyro.sample("weights", dist.Normal(0.0, 10**0.5).expand([5]))
    numpyro.sample("reward", dist.Normal(features @ weights, 1.0), obs=reward)


class Setup(NamedTuple):
    model: Callable
    policy: bb.policies.Policy
    reference: tuple[float, float]  # The mean of 2,000 runs, and its standard error
    in_numpy: Callable | None = None
    arms: int = 10
    rounds: int = 1000
    features: Any = None

    def regret(self, runs, seed):
        env = bb.Environment(self.model, self.arms, features=self.features)
        agents = {"it": bb.Agent(self.model, self.arms, self.policy)}
        return bb.simulate(env, agents, self.rounds, runs, seed).final_regret["it"]


FEATURES = dist.Uniform(-(5**-0.5), 5**-0.5).expand([30, 5])
SETUPS = {
    "Bernoulli, Thompson": Setup(clicks, bb.ThompsonSampling(), (27.7, 0.3), bernoulli_thompson),
    "Gaussian, Thompson": Setup(gaussian, bb.ThompsonSampling(), (69.0, 0.7), gaussian_thompson),
    "Gaussian, Bayes-UCB": Setup(gaussian, bb.BayesUCB(), (64.0, 0.7)),
    "Linear, Thompson": Setup(linear, bb.ThompsonSampling(), (37.8, 0.4), arms=30, rounds=250, features=FEATURES),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    runs = parser.parse_args().runs
    for name, setup in SETUPS.items():
        regret = setup.regret(runs, seed=0)
        figures = {"bayesbandit": (regret.mean(), sem(regret)), "reference": setup.reference}
        if setup.in_numpy:
            regret = setup.in_numpy(np.random.default_rng(0), setup.arms, setup.rounds, runs)
            figures["NumPy"] = regret.mean(), sem(regret)
        print(f"{name}:", ", ".join(f"{who} {mean:.2f} ({error:.2f})" for who, (mean, error) in figures.items()))
