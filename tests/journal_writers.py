"""The processes that the journal's tests start: `python journal_writers.py JOB FOLDER`."""

import os
import random
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bayesbandit as bb

MODEL = bb.models.BetaBernoulli()


def share(folder):
    """Eight threads choose, and observe decisions that any process may have made."""
    agent = bb.Agent(MODEL, 3, journal=folder / "journal.db")

    def play(_):
        for _ in range(10):
            decision = agent.choose()
            try:
                agent.observe(max(decision.id - 5, 0), decision.id % 2)
            except bb.InputError:
                assert decision.id <= 5  # These all race for decision 0
            print(f"{decision.id}\n", end="", flush=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(play, range(8)))


def write_for_ever(folder, acknowledge):
    agent = bb.Agent(MODEL, 3, journal=folder / "journal.db")
    while True:
        decision = agent.choose()
        acknowledge(f"decision {decision.id} {decision.arm}")
        agent.observe(decision, decision.id % 2)
        acknowledge(f"reward {decision.id} {decision.id % 2}")


def save_for_ever(folder, acknowledge):
    agent = bb.load(folder / "agent.npz", MODEL)
    while True:
        agent.update(0, 1)
        agent.save(folder / "agent.npz")
        acknowledge(f"saved {agent._binding.log.count} 0")


def kill(folder):
    """Kill 50 writers of each kind at random moments, and print all that they had acknowledged.

    They are forked from this process once it has compiled all that they run, which saves each some seconds.
    """
    for rows in (1, 20, 200, 2000, 20_000):
        bb.Agent(MODEL, 3, journal=folder / "rehearsal.db").update(0, [1] * rows)
    bb.Agent(MODEL, 3, journal=folder / "rehearsal.db").warm_up(batch=10_000)
    bb.Agent(MODEL, 3).save(folder / "agent.npz")
    warnings.simplefilter("ignore")
    moments = random.Random(0)
    for writer in [write_for_ever, save_for_ever] * 50:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            signal.alarm(60)
            writer(folder, lambda line, pipe=writing: os.write(pipe, f"{line}\n".encode()))
        os.close(writing)
        with open(reading) as acknowledged:
            first = acknowledged.readline()
            time.sleep(moments.uniform(0, 0.006))
            os.kill(child, signal.SIGKILL)
            assert first and os.waitpid(child, 0)[1] == signal.SIGKILL
            print(first + acknowledged.read(), end="")


if __name__ == "__main__":
    {"share": share, "kill": kill}[sys.argv[1]](Path(sys.argv[2]))
