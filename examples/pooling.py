"""Twelve related tasks share five arms. Pooling across them loses far less than learning each on its own.

python examples/pooling.py
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb

ARMS, TASKS = 5, 12


def separate(n_arms, n_task, arm, context, reward=None):
    """The right prior for each mean taken alone, and the right noise. It only ignores that tasks are alike."""
    mean = numpyro.sample("mean", dist.Normal(0.0, np.hypot(1.0, 0.2)).expand([n_task, n_arms]).to_event(2))
    numpyro.sample("reward", dist.Normal(mean[context["task"], arm], 1.0), obs=reward)


def main(rounds=600, runs=40, plot=None):
    levels = {"task": TASKS}
    truth = bb.models.HierarchicalContextual(group="task", pool_arms=False, group_scale=0.2, noise_scale=1.0)
    pooled = bb.models.HierarchicalContextual(group="task", pool_arms=False)  # It must learn both scales
    env = bb.Environment(truth, ARMS, context={"task": np.arange(TASKS)}, levels=levels)
    agents = {
        name: bb.Agent(model, ARMS, levels=levels) for name, model in (("separate", separate), ("pooled", pooled))
    }
    result = bb.simulate(env, agents, rounds, runs)
    print(result)
    if plot:
        result.plot(plot)
    return result


if __name__ == "__main__":
    main(plot="pooling.png")
