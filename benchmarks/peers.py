"""Speed beside other bandit libraries. It needs the `bench` extra.

python -m benchmarks.peers [WORKLOAD ...]
"""

import argparse
import itertools
import subprocess
import sys

import bayesianbandits
import numpy as np
import numpyro.distributions as dist
import river.bandit
import river.proba
import vowpalwabbit
from mabwiser.mab import MAB, LearningPolicy

import bayesbandit as bb
from benchmarks.references import bernoulli_thompson
from benchmarks.timing import Contender, Target, machine, race, report, simulated, verdict
from models.clicks import model as clicks
from models.linear import model as linear

rng = np.random.default_rng(0)
ARMS = list(range(10))
RATES, WEIGHTS = rng.random(10), rng.normal(size=(10, 10))
CONTEXTS = rng.normal(size=(10_000, 10))
# Every arm's reward in every round is drawn beforehand, so that the loops time the libraries alone.
CLICKS = (rng.random((10_000, 10)) < RATES).astype(int).tolist()
PAYOFFS = (CONTEXTS @ WEIGHTS.T + rng.normal(size=(10_000, 10))).tolist()


def looped(play, rounds):
    """A contender that plays `rounds` further rounds in each call."""
    clock = itertools.cycle(range(10_000))

    def work():
        for t in itertools.islice(clock, rounds):
            play(t)

    return Contender(work, rounds)


def river_thompson():
    policy = river.bandit.ThompsonSampling(river.proba.Beta(), seed=0)

    def play(t):
        arm = policy.pull(ARMS)
        policy.update(arm, CLICKS[t][arm])

    return looped(play, 5000)


def mabwiser_linear():
    bandit = MAB(ARMS, LearningPolicy.LinTS(alpha=1.0, l2_lambda=1.0))
    bandit.fit(ARMS * 10, [PAYOFFS[t][t % 10] for t in range(100)], CONTEXTS[:100])
    return bandit


def simulate_bernoulli():
    """simulate: Bernoulli Thompson, 10 arms, 1,000 rounds, 2,000 runs (per round)"""
    contenders = simulated(bb.Environment(clicks, 10), bb.Agent(clicks, 10), 1000, 2000)
    contenders["River"] = river_thompson()
    contenders["NumPy"] = Contender(lambda: bernoulli_thompson(rng, 10, 1000, 2000), 1000 * 2000)
    return contenders, [Target("must", "River", 25), Target("aim", "NumPy", 2)]


def simulate_linear():
    """simulate: shared linear Thompson, 50 arms, d=20, 1,000 rounds, 512 runs (per round)"""
    model = bb.models.GaussianLinear()
    env = bb.Environment(model, 50, features=dist.Normal().expand([50, 20]))
    learner = bayesianbandits.NormalRegressor(alpha=1.0, beta=1.0, random_state=0)
    features, noise = rng.normal(size=(50, 20)), rng.normal(size=10_000)
    values = features @ rng.normal(size=20)

    def play(t):
        arm = learner.sample(features)[0].argmax()
        learner.partial_fit(features[arm : arm + 1], values[arm : arm + 1] + noise[t])

    contenders = simulated(env, bb.Agent(model, 50), 1000, 512) | {"bayesianbandits": looped(play, 1000)}
    return contenders, [Target("must", "bayesianbandits", 50), Target("aim", "bayesianbandits", 100)]


def live_bernoulli():
    """choose + observe: Bernoulli Thompson, 10 arms (per round)"""
    agent, bandit = bb.Agent(clicks, 10), MAB(ARMS, LearningPolicy.ThompsonSampling())
    bandit.fit([], [])

    def ours(t):
        decision = agent.choose()
        agent.observe(decision, CLICKS[t][decision.arm])

    def mabwiser(t):
        arm = bandit.predict()
        bandit.partial_fit([arm], [CLICKS[t][arm]])

    contenders = {"bayesbandit": looped(ours, 4000), "MABWiser": looped(mabwiser, 1000), "River": river_thompson()}
    return contenders, [Target("must", "MABWiser", 3), Target("aim", "River", 1)]


def live_linear():
    """choose + observe: linear Thompson for each of 10 arms, d=10 (per round)"""
    agent = bb.Agent(linear, 10)
    arms = [bayesianbandits.Arm(i, learner=bayesianbandits.NormalRegressor(alpha=1.0, beta=1.0)) for i in ARMS]
    peer = bayesianbandits.ContextualAgent(arms, bayesianbandits.ThompsonSampling(), random_seed=0)
    workspace = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q ca --quiet")
    shared = ["shared |c " + " ".join(f"x{i}:{x:.6f}" for i, x in enumerate(row)) for row in CONTEXTS]
    actions, uniforms = [f"|a arm{arm}" for arm in ARMS], rng.random(10_000).tolist()

    def ours(t):
        decision = agent.choose(CONTEXTS[t])
        agent.observe(decision, PAYOFFS[t][decision.arm])

    def theirs(t):
        (arm,) = peer.pull(CONTEXTS[t : t + 1])
        peer.select_for_update(arm).update(CONTEXTS[t : t + 1], np.array([PAYOFFS[t][arm]]))

    def wabbit(t):
        lines = [shared[t], *actions]
        chances = workspace.predict(lines)
        arm = next((i for i, total in enumerate(itertools.accumulate(chances)) if total > uniforms[t]), 9)
        lines[1 + arm] = f"0:{-PAYOFFS[t][arm]}:{chances[arm]} {actions[arm]}"
        workspace.learn(lines)

    contenders = {
        "bayesbandit": looped(ours, 3000),
        "bayesianbandits": looped(theirs, 200),
        "Vowpal Wabbit": looped(wabbit, 1000),
    }
    return contenders, [Target("must", "bayesianbandits", 10), Target("aim", "Vowpal Wabbit", 2)]


def choose_many():
    """choose_many: 10,000 rows, linear Thompson for each of 10 arms, d=10 (per row)"""
    agent, bandit = bb.Agent(linear, 10), mabwiser_linear()
    agent.update(ARMS * 10, [PAYOFFS[t][t % 10] for t in range(100)], CONTEXTS[:100])
    contenders = {
        "bayesbandit": Contender(lambda: agent.choose_many(CONTEXTS), 10_000),
        "MABWiser": Contender(lambda: bandit.predict(CONTEXTS), 10_000),
    }
    return contenders, [Target("must", "MABWiser", 2), Target("aim", "MABWiser", 5)]


def first_decision(repeats):
    script = "import bayesbandit as bb; from models.clicks import model; bb.Agent(model, 10).choose()"
    process = Contender(lambda: subprocess.run([sys.executable, "-c", script], check=True), 1)
    seconds = race({"process": process}, repeats)["process"].seconds
    print("\nA new process, to its first decision and exit")
    for level, limit in (("must", 3), ("aim", 1.5)):
        print(f"  {verdict(level, seconds <= limit)} {seconds:.2f} s, against {limit} s")


RACES = {
    each.__name__: each for each in (simulate_bernoulli, simulate_linear, live_bernoulli, live_linear, choose_many)
}

if __name__ == "__main__":
    names = [*RACES, "first_decision"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(machine("bayesianbandits", "mabwiser", "river", "vowpalwabbit"))
    for name in options.workloads:
        if name == "first_decision":
            first_decision(options.repeats)
        else:
            contenders, targets = RACES[name]()
            report(RACES[name].__doc__, race(contenders, options.repeats), targets)
