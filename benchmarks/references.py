"""Bandits in plain NumPy, vectorised over runs. They share no code with the library. Each returns final regrets."""

import numpy as np


def bernoulli_thompson(rng, arms, rounds, runs, batch=1, delay=0):
    rates, every = rng.random((runs, arms)), np.arange(runs)
    counts, best, regret = np.ones((2, runs, arms)), rates.max(1), np.zeros(runs)
    waiting = []
    for t in range(rounds):
        arm = rng.beta(counts[1], counts[0]).argmax(1)
        rate = rates[every, arm]
        regret += best - rate
        waiting.append((t + delay, arm, (rng.random(runs) < rate).astype(int)))
        while (t + 1) % batch == 0 and waiting and waiting[0][0] <= t:
            _, played, reward = waiting.pop(0)
            counts[reward, every, played] += 1
    return regret


def gaussian_thompson(rng, arms, rounds, runs):
    """Standard normal means and noise."""
    means, every = rng.normal(size=(runs, arms)), np.arange(runs)
    totals, precisions, regret = np.zeros((runs, arms)), np.ones((runs, arms)), np.zeros(runs)
    for _ in range(rounds):
        arm = rng.normal(totals / precisions, precisions**-0.5).argmax(1)
        regret += means.max(1) - means[every, arm]
        totals[every, arm] += rng.normal(means[every, arm])
        precisions[every, arm] += 1
    return regret


def labelled_linear_thompson(rng, contexts, outcomes, prior_scale, noise_scale, rounds, runs):
    """One regression for each arm. `outcomes` is `(rows, arms, equally likely rewards)`."""
    (rows, arms, choices), d, every = outcomes.shape, contexts.shape[1], np.arange(runs)
    covariance, mean = np.tile(prior_scale**2 * np.eye(d), (runs, arms, 1, 1)), np.zeros((runs, arms, d))
    regret = np.zeros(runs)
    for _ in range(rounds):
        row = rng.integers(rows, size=runs)
        x, values = contexts[row], outcomes[row].mean(-1)
        spread = (covariance @ x[:, None, :, None])[..., 0]
        centre, variance = (mean * x[:, None]).sum(-1), (spread * x[:, None]).sum(-1)
        arm = rng.normal(centre, np.sqrt(variance)).argmax(1)
        regret += values.max(1) - values[every, arm]
        reward = outcomes[row, arm, rng.integers(choices, size=runs)]
        gain = spread[every, arm] / (variance[every, arm] + noise_scale**2)[:, None]
        mean[every, arm] += gain * (reward - centre[every, arm])[:, None]
        covariance[every, arm] -= gain[:, :, None] * spread[every, arm][:, None, :]
    return regret
