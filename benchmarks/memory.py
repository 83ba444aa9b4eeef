"""Peak memory of a long experiment, beside a short one in the same process.

python -m benchmarks.memory --runs 10000 --rounds 100000
"""

import argparse
import resource
import sys

import bayesbandit as bb
from benchmarks.timing import machine
from models.clicks import model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=100_000)
    options = parser.parse_args()
    print(machine())
    for runs, rounds in ((128, 100), (options.runs, options.rounds)):
        result = bb.simulate(bb.Environment(model, 10), bb.Agent(model, 10), rounds, runs)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{runs:,} runs of {rounds:,} rounds: peak {peak / 2**20:,.0f} MiB, {result.about['seconds'][0]:.1f} s. "
            f"Every round's regret would take {8 * runs * rounds / 2**20:,.0f} MiB."
        )
