"""Start an agent from the clicks in a production log, and see what that head start is worth.

    python examples/warm_start.py path/to/random_all.csv.gz

The log is from the Open Bandit Dataset (Saito, Aihara, Matsutani and Narita, arXiv:2008.07146).
"""

import argparse

import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandit as bb


def clicks(alpha, beta):
    def model(n_arms, arm, reward=None):
        rate = numpyro.sample("rate", dist.Beta(alpha, beta).expand([n_arms]))
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return model


def main(path, rounds, runs):
    log = pd.read_csv(path, usecols=["item_id", "click"])
    items = sorted(set(log["item_id"]))
    model = clicks(1.0, 199.0)  # About one click in 200
    warm = bb.Agent(model, items)
    warm.update(log["item_id"], log["click"])
    print(warm.summary().nlargest(5, "p_best"), end="\n\n")

    # The true rates of each run are drawn from what the log leaves plausible.
    seen = log.groupby("item_id")["click"]
    plausible = clicks(1.0 + seen.sum().to_numpy(), 199.0 + (seen.size() - seen.sum()).to_numpy())
    result = bb.simulate(bb.Environment(plausible, items), {"cold": bb.Agent(model, items), "warm": warm}, rounds, runs)
    print(result)
    return warm, result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=100)
    main(**vars(parser.parse_args()))
