"""What a wrong prior costs. The true click rates come from Beta(2, 6), and each agent believes something else.

python examples/misspecified_prior.py [--plot regret.png]
"""

import argparse

import bayesbandit as bb

ARMS = 10
PRIORS = {"right": (2.0, 6.0), "flat": (1.0, 1.0), "too high": (30.0, 10.0), "too low": (2.0, 38.0)}


def study(policies, rounds, runs, beliefs=tuple(PRIORS)):
    env = bb.Environment(bb.models.BetaBernoulli(*PRIORS["right"]), ARMS)
    agents = {
        f"{name}, {belief}": bb.Agent(bb.models.BetaBernoulli(*PRIORS[belief]), ARMS, policy)
        for name, policy in policies.items()
        for belief in beliefs
    }
    return bb.simulate(env, agents, rounds, runs, record=["best_arm_share", "simple_regret"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--plot")
    options = parser.parse_args()
    policies = {"Thompson": bb.ThompsonSampling(), "IDS": bb.InformationDirectedSampling()}
    result = study(policies, options.rounds, options.runs)
    last = result.dataset[["best_arm_share", "simple_regret"]].isel(round=-1, drop=True).mean("run")
    print(result.summary()[["regret", "se", "q95"]].join(last.to_dataframe()).round(3))
    if options.plot:
        result.plot(options.plot, bounds=bb.bounds.finite_arms(ARMS))
