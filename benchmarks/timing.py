"""The timing harness: contenders take turns, so that a slow spell of the machine hits them alike."""

import contextlib
import os
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import bayesbandit as bb


class Contender(NamedTuple):
    work: Callable[[], object]
    units: int  # The rounds or rows in one call of `work`


class Timing(NamedTuple):
    seconds: float  # For one unit, in the best warm repeat
    start: float  # How much longer the first call took, which is compilation for the most part


class Target(NamedTuple):
    level: str  # "must" or "aim"
    peer: str
    speedup: float


def race(contenders: dict[str, Contender], repeats: int = 5) -> dict[str, Timing]:
    times = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, contender in contenders.items():
            began = time.perf_counter()
            contender.work()
            times[name].append(time.perf_counter() - began)
    return {
        name: Timing(min(warm) / contenders[name].units, max(first - min(warm), 0))
        for name, (first, *warm) in times.items()
    }


def report(title: str, timings: dict[str, Timing], targets: list[Target]) -> None:
    """Print the timings, and judge each contender whose name starts with "bayesbandit" by each target."""
    print(f"\n{title}")
    for name, timing in timings.items():
        print(f"  {name:<26}{timing.seconds * 1e6:>12,.3f} µs   first call +{timing.start:.2f} s")
    for ours in (name for name in timings if name.startswith("bayesbandit")):
        for level, peer, wanted in targets:
            speedup = timings[peer].seconds / timings[ours].seconds
            print(f"  {verdict(level, speedup >= wanted)} {ours}: {speedup:.2f}x {peer}, against {wanted:g}x")


def verdict(level: str, met: bool) -> str:
    return f"{level:<4} {'met   ' if met else 'MISSED'}"


@contextlib.contextmanager
def one_core():
    """Hold every thread of this process to one core. It needs Linux, and also decorates a function."""

    def confine(cores):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    cores = os.sched_getaffinity(0)
    confine({min(cores)})
    try:
        yield
    finally:
        confine(cores)


def simulated(env, agent, rounds, runs):
    def work():
        bb.simulate(env, agent, rounds, runs, progress=False)

    return {
        "bayesbandit": Contender(work, rounds * runs),
        "bayesbandit, one core": Contender(one_core()(work), rounds * runs),
    }


def machine(*packages: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", *packages))
    return f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, {versions}"
