"""A live agent over a long experiment: latency, memory, the journal and saved files.

python -m benchmarks.live [STUDY ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special

import bayesbandit as bb
from benchmarks.timing import Contender, machine, race, verdict
from models.clicks import model as clicks
from models.linear import model as linear

rng = np.random.default_rng(0)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def latencies(agent, reward_of, rounds):
    seconds, noise = np.zeros(rounds), rng.random(rounds).tolist()
    for t in range(rounds):
        began = time.perf_counter()
        decision = agent.choose()
        agent.observe(decision, noise[t] < reward_of[decision.arm])
        seconds[t] = time.perf_counter() - began
    return seconds


def percentiles(seconds):
    return "p50 {:,.0f} µs, p99 {:,.0f} µs, mean {:,.0f} µs".format(
        *np.quantile(seconds, [0.5, 0.99]) * 1e6, seconds.mean() * 1e6
    )


def million():
    print("\nA million rounds of choose + observe, 10 Bernoulli arms")
    agent, rates = bb.Agent(clicks, 10), rng.random(10).tolist()
    latencies(agent, rates, 100_000)
    start = resident_bytes()
    for tenth in range(2, 11):
        seconds = latencies(agent, rates, 100_000)
        if tenth in (2, 6, 10):
            print(f"  up to {tenth * 100_000:>9,}: {percentiles(seconds)}")
    stored = (agent._binding.log.data.nbytes + agent._binding.ledger.data.nbytes) / 1e6
    print(f"  memory grew by {(resident_bytes() - start) / 900_000:.0f} bytes a round; the history takes {stored:.0f}")
    files(agent, clicks)


def files(agent, model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "agent.npz"
        contenders = {
            "save": Contender(lambda: agent.save(path), 1),
            "load": Contender(lambda: bb.load(path, model), 1),
        }
        for name, (seconds, start) in race(contenders, 2).items():
            print(f"  {verdict('must', seconds + start < 2)} {name}: {seconds:.2f} s, and {start:.2f} s more at first")


def logged():
    print("\nA million logged rows, linear for each of 10 arms, d=10")
    agent = bb.Agent(linear, 10)
    agent.update(rng.integers(10, size=10**6), rng.normal(size=10**6), rng.normal(size=(10**6, 10)))
    agent.choose(np.zeros(10))
    files(agent, linear)


def engines(rounds=3000):
    print(f"\nchoose + observe by engine, shared logistic (Conjugate: linear), 20 arms, d=5, {rounds:,} rounds")
    features = rng.normal(0, 0.5, (20, 5))
    rates = special.expit(features @ rng.normal(size=5)).tolist()
    for engine in (
        bb.Conjugate(),
        bb.Laplace(),
        bb.ExpectationPropagation(),
        bb.Langevin(),
        bb.SequentialMonteCarlo(),
        bb.NUTS(),
    ):
        model = bb.models.GaussianLinear() if engine == bb.Conjugate() else bb.models.LogisticGLM()
        agent = bb.Agent(model, 20, inference=engine, features=features)
        agent.warm_up()
        print(f"  {type(engine).__name__:<24}{percentiles(latencies(agent, rates, rounds))}", flush=True)


def journal():
    print("\nJournalled decisions a second, each with its probability, 10 arms")
    contexts = rng.normal(size=(10_000, 10))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        plain, contextual = (bb.Agent(m, 10, journal=Path(folder) / name) for m, name in ((clicks, "a"), (linear, "b")))
        contenders = {
            "Bernoulli, singly": (2000, Contender(lambda: [plain.choose() for _ in range(1000)], 1000)),
            "Bernoulli, in batches": (50_000, Contender(lambda: plain.choose_many(n=10_000), 10_000)),
            "linear d=10, singly": (2000, Contender(lambda: [contextual.choose(x) for x in contexts[:1000]], 1000)),
            "linear d=10, in batches": (50_000, Contender(lambda: contextual.choose_many(contexts), 10_000)),
        }
        for name, timing in race({name: pair[1] for name, pair in contenders.items()}, 3).items():
            print(f"  {verdict('must', 1 / timing.seconds >= contenders[name][0])} {name}: {1 / timing.seconds:,.0f}")


STUDIES = {each.__name__: each for each in (million, logged, engines, journal)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    print(machine())
    for name in parser.parse_args().studies:
        STUDIES[name]()
