"""The regret of examples/classification.py beside the same bandit in plain NumPy.

python -m benchmarks.real_data mushroom path/to/agaricus-lepiota.data
"""

import argparse

import numpy as np
from scipy.stats import sem

from benchmarks.references import labelled_linear_thompson
from examples.classification import PROBLEMS, experiment


def regrets(name, path, rounds, runs):
    """Each run's final regret: ours, and NumPy's."""
    problem = PROBLEMS[name](path)
    if name == "mushroom":
        outcomes = np.where((problem.labels == "p")[:, None, None], [[5, -35], [0, 0]], [[5, 5], [0, 0]])
    else:
        outcomes = 1.0 * (problem.labels[:, None] == np.unique(problem.labels))[..., None]
    scales = problem.prior_scale, problem.noise_scale
    theirs = labelled_linear_thompson(np.random.default_rng(0), problem.contexts, outcomes, *scales, rounds, runs)
    return experiment(problem, rounds, runs).final_regret["Thompson"], theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PROBLEMS)
    parser.add_argument("path")
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=50)
    for who, regret in zip(("bayesbandit", "NumPy"), regrets(**vars(parser.parse_args())), strict=True):
        print(f"{who}: {regret.mean():.1f} ({sem(regret):.1f})")
