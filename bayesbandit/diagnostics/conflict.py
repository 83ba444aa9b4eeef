"""Whether the data have pulled the latents to where their prior says that they cannot be.

If the model is right, a draw of the posterior is also a draw of the prior. It is judged by its density there, so
a prior that is merely wide is never at fault.
"""

from collections.abc import Iterator

import numpy as np

from bayesbandit.diagnostics.evaluation import columns, is_discrete, take
from bayesbandit.diagnostics.findings import Check, at_least, not_run
from bayesbandit.diagnostics.ranks import tail_chance
from bayesbandit.diagnostics.residuals import RISK, typical
from bayesbandit.diagnostics.subject import Subject

_DRAWS = 15


def check_prior(subject: Subject) -> Iterator[Check]:
    if subject.program.factors:
        yield not_run(
            "prior", f"Site {next(iter(subject.program.factors))!r} is a factor, so the prior cannot be drawn."
        )
        return
    before, after = map(subject.evaluation.surprisals, (subject.prior, take(subject.sample, slice(_DRAWS))))
    tests: list[list[tuple[float, str]]] = [[] for _ in range(_DRAWS)]
    for name, site in subject.program.latents.items():
        simulated, seen = before[name].reshape(len(before[name]), -1), after[name].reshape(_DRAWS, -1)
        each, whole = tail_chance(seen, simulated), tail_chance(seen.sum(1), simulated.sum(1))
        if is_discrete(site):  # A rare value may be missing from the simulation
            each, whole = np.maximum(each, np.exp(-seen)), np.maximum(whole, np.exp(-seen.sum(1)))
        sentence = _sentence(subject, name, int(np.argmax(np.median(seen, 0) - np.median(simulated, 0))), seen.shape[1])
        for number, found in enumerate(tests):
            found += [(each[number].min() * seen.shape[1], sentence), (whole[number], sentence)]
    chance, sentence = typical(tests)
    remedy = (
        "Widen that prior or move it, and check the units of the rewards. agent.prior_predictive() shows its claims."
    )
    yield at_least("prior", "p-value of the posterior under the prior", chance, RISK, sentence, remedy)


def _sentence(subject: Subject, site: str, part: int, parts: int) -> str:
    (after, name), before = columns({site: subject.sample[site]}), columns({site: subject.prior[site]})[0]
    span = np.arange(after.shape[1]).reshape(parts, -1)[part]  # Several numbers where the prior is multivariate
    worst = span[
        np.argmax(np.abs(np.median(after[:, span], 0) - before[:, span].mean(0)) / (before[:, span].std(0) + 1e-300))
    ]
    low, high = np.quantile(before[:, worst], [0.025, 0.975])
    return (
        f"The data conflict with the prior of site {site!r}: {name(worst)} is near {np.median(after[:, worst]):.3g}, "
        f"where the prior expects {low:.3g} to {high:.3g}."
    )
