"""Bias and coverage of off-policy estimates, on logs that Thompson sampling collected.

python -m benchmarks.evaluation
"""

import warnings

import numpy as np
from scipy import stats

import bayesbandit as bb
from models.clicks import model

RATES = np.array([0.5, 0.6, 0.7])


def thompson_logs(random, runs, rounds, floor=0.05, batch=20):
    """In plain NumPy. Each batch plays the shares of 200 draws, mixed with a floor, so its probabilities are exact."""
    counts, parts, every = np.ones((2, runs, 1, len(RATES))), [], np.arange(runs)[:, None]
    for _ in range(rounds // batch):
        winners = random.beta(*counts, (runs, 200, len(RATES))).argmax(-1)
        chances = floor + (1 - floor * len(RATES)) * np.eye(len(RATES))[winners].mean(1)
        arms = (random.random((runs, batch, 1)) > chances.cumsum(1)[:, None, :-1]).sum(-1)
        rewards = (random.random(arms.shape) < RATES[arms]).astype(int)
        np.add.at(counts, (1 - rewards, every, 0, arms), 1)
        parts.append((arms, rewards, chances[every, arms]))
    columns = [np.hstack(column) for column in zip(*parts, strict=True)]
    return [dict(zip(("arm", "reward", "probability"), run, strict=True)) for run in zip(*columns, strict=True)]


def estimates(runs, rounds, floor=0.05):
    """By estimator, `(runs, 3)`: the uniform policy's value with its interval."""
    agent, logs = (
        bb.Agent(model, len(RATES), bb.policies.Uniform()),
        thompson_logs(np.random.default_rng(0), runs, rounds, floor),
    )
    with warnings.catch_warnings(action="ignore", category=bb.EvaluationWarning):
        tables = [bb.evaluate(agent, log)[["value", "lower", "upper"]] for log in logs]
    return {name: np.array([table.loc[name] for table in tables]) for name in tables[0].index}


if __name__ == "__main__":
    for floor in (0.05, 0.005):
        print(f"The uniform policy, from 1,000 logs of 2,000 rounds with a floor of {floor}")
        for name, (value, lower, upper) in ((k, v.T) for k, v in estimates(1000, 2000, floor).items()):
            covered = np.mean((lower < RATES.mean()) & (RATES.mean() < upper))
            print(
                f"  {name:<6} bias {value.mean() - RATES.mean():+.4f} ({stats.sem(value):.4f}), coverage {covered:.1%}"
            )
