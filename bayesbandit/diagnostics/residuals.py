"""Each reward's rank among those that one draw of the posterior would give in its row.

If the model is right, a draw of the posterior is as good as the truth, and under the truth each reward's rank is
uniform and independent of all before it, however the arms were chosen (Johnson, 2007). So each draw gives tests
that hold under adaptive play, and twice the median of their p-values is a p-value too.
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.diagnostics.evaluation import REPLICATES, Draws, Replicas, take
from bayesbandit.diagnostics.subject import Subject

RISK = 0.005  # Of a false alarm, at most, for each check of the model
_DRAWS, _MOST_ROWS = 7, 50_000


class Residuals(NamedTuple):
    """Of one observed site under one draw. The arrays are by row."""

    site: str
    rows: np.ndarray  # Positions among the subject's
    outcomes: np.ndarray  # (rows, 1 + replicates), what was observed first
    surprisals: np.ndarray  # Likewise, less each row's mean
    ranks: np.ndarray  # Uniform, with ties broken at random
    scores: np.ndarray  # The mid-rank less 1/2, which adds no noise to a rare click
    variances: np.ndarray  # Of the score
    values: np.ndarray


def residuals_of(subject: Subject) -> list[list[Residuals]]:
    """By draw and site, for the rows that have at least half their weight left, in order of time."""
    counted = (subject.weights >= subject.counts / 2) & ~_grouped_by_outcome(subject)
    kept = subject.in_order[counted[subject.in_order]]
    kept = kept[:: max(-(-len(kept) // _MOST_ROWS), 1)]
    if not len(kept):
        return []
    generator, result = np.random.default_rng(subject.seed), []
    for number in range(_DRAWS):
        latents = take(subject.sample, number)
        values = subject.evaluation.by_row("value", latents, subject.rows[kept])
        sites = subject.evaluation.replicas(latents, subject.rows[kept], subject.seed + number)
        sites = {name: _as_means(subject, name, each, latents, kept, generator) for name, each in sites.items()}
        result.append(
            [_ranked(name, each, kept, values, generator) for name, each in sites.items() if each.counted.any()]
        )
    return result if result[0] else []


def _grouped_by_outcome(subject: Subject) -> np.ndarray:
    """Clicks and misses that were counted apart, as in `update(arms, 1, count=clicks)`, are no sample of anything."""
    several, means = subject.counts > 1, subject.rows[:, -1]
    is_clicks = any(site.family.startswith("Bernoulli") for site in subject.program.observed.values())
    result: np.ndarray = several & (is_clicks and (means[several] % 1 == 0).all() and means[several].any())
    return result


def _as_means(
    subject: Subject, site: str, replicas: Replicas, latents: Draws, kept: np.ndarray, generator: np.random.Generator
) -> Replicas:
    """A row that is the mean of several must be ranked among such means."""
    several = subject.counts[kept] != 1
    if not several.any():
        return replicas
    mean, variance = (x[:, None] for x in subject.evaluation.by_row("moments", latents, subject.rows[kept[several]]))
    count, size = subject.counts[kept[several], None], (several.sum(), REPLICATES)
    family, outcomes = subject.program.observed[site].family, replicas.outcomes.copy()
    if family.startswith(("Bernoulli", "Poisson")):
        whole = np.rint(count).astype(int)
        totals = generator.binomial(whole, mean, size) if family != "Poisson" else generator.poisson(count * mean, size)
        outcomes[several] = np.hstack([np.rint(outcomes[several, :1] * count), totals]) / count
    elif family == "Exponential":
        outcomes[several, 1:] = generator.gamma(count, mean / count, size)
    else:
        outcomes[several, 1:] = generator.normal(mean, np.sqrt(variance / count), size)
    return replicas._replace(outcomes=outcomes, surprisals=np.where(several[:, None], 0.0, replicas.surprisals))


def _ranked(
    site: str, replicas: Replicas, kept: np.ndarray, values: np.ndarray, generator: np.random.Generator
) -> Residuals:
    outcomes, surprisals = replicas.outcomes[replicas.counted], replicas.surprisals[replicas.counted]
    n = outcomes.shape[1]
    below, tied = (outcomes < outcomes[:, :1]).sum(1), (outcomes == outcomes[:, :1]).sum(1)
    # The observed outcome is equally likely to be any of the n, which gives the score's variance exactly.
    ordered, places = np.sort(outcomes, axis=1), np.arange(n)
    earlier_ties = places - np.maximum.accumulate(places * (np.diff(ordered, axis=1, prepend=np.nan) != 0), axis=1)
    variances = (n**3 - n - (3 * earlier_ties * (earlier_ties + 1)).sum(1)) / (12 * n**3)
    return Residuals(
        site,
        kept[replicas.counted],
        outcomes,
        surprisals - np.median(surprisals[:, 1:], axis=1, keepdims=True),
        (below + generator.random(len(below)) * tied) / n,
        (below + tied / 2) / n - 0.5,
        variances,
        values[replicas.counted],
    )


def typical(tests: list[list[tuple[float, str]]]) -> tuple[float, str]:
    """One p-value and its sentence, from some for each draw."""
    each = sorted((min(found)[0] * len(found), min(found)[1]) if found else (1.0, "") for found in tests)
    chance, sentence = each[len(each) // 2]
    return min(2 * chance, 1.0), sentence
