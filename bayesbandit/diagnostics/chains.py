"""Checks of Markov chains (Vehtari and others, 2021; Betancourt, 2016)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesbandit.diagnostics.evaluation import Draws, columns
from bayesbandit.diagnostics.findings import Check, at_least, at_most, not_run

DRAWS = 512  # In each chain


def of_chains(statistic: str, x: np.ndarray, **options: Any) -> np.ndarray:
    """ArviZ's "rhat" or "ess" for each column of `(chains, draws, columns)`. A constant column gives NaN."""
    from arviz_stats.base import array_stats

    varies, result = np.ptp(x, axis=(0, 1)) != 0, np.full(x.shape[-1], np.nan)
    if varies.any():
        with np.errstate(all="ignore"):
            found = getattr(array_stats, statistic)(x[..., varies], chain_axis=0, draw_axis=1, **options)
        result[varies] = np.nan_to_num(found, nan=np.inf if statistic == "rhat" else 0.0, posinf=np.inf)
    return result


def worst(statistic: str, x: np.ndarray, **options: Any) -> tuple[float, int]:
    """The worst value of a statistic, and its column. Where nothing moves at all, that is as bad as can be."""
    values = of_chains(statistic, x, **options)
    if np.isnan(values).all():
        return np.inf if statistic == "rhat" else 0.0, 0
    column = int(np.nanargmax(values) if statistic == "rhat" else np.nanargmin(values))
    return values[column], column


def check_mixing(latents: Draws, remedy: str) -> Iterator[Check]:
    x, name = columns(latents, 2)
    if len(x) > 1:
        value, column = worst("rhat", x)
        sentence = f"The chains disagree about {name(column)}: R-hat is {value:.2f}."
        yield at_most("r_hat", "Largest rank R-hat", value, 1.05, sentence, remedy)
    else:
        yield not_run("r_hat", "It needs two chains or more.")
    total = x.shape[0] * x.shape[1]
    for method, options in (("bulk", {}), ("tail", {"prob": (0.05, 0.95)})):
        value, column = worst("ess", x, method=method, **options)
        sentence = f"The chains move slowly: {total:,} draws are worth {value:.0f} in the {method} of {name(column)}."
        yield at_least(f"ess_{method}", f"Least {method} effective size", value, total / 25, sentence, remedy)


def check_energy(statistics: Draws) -> Iterator[Check]:
    from arviz_stats.base import array_stats

    share = statistics["diverging"].mean()
    yield at_most(
        "divergences",
        "Share of divergent transitions",
        share,
        0.01,
        f"{share:.1%} of the transitions diverged, so the chains miss part of the posterior.",
        "Raise NUTS(target_acceptance=) towards 0.99, or smooth the model's cliffs and funnels.",
    )
    with np.errstate(all="ignore"):
        fraction = np.min(array_stats.bfmi(statistics["energy"]))
    yield at_least(
        "e_bfmi",
        "Least E-BFMI of a chain",
        fraction,
        0.3,
        f"A chain explores the energy slowly (E-BFMI {fraction:.2f}), so it misses the tails.",
        "Give the scales priors with lighter tails.",
    )
