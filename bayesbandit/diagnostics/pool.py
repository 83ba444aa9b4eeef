"""Checks of a pool of draws. R-hat over slices of one pool would pass it however wrong it is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesbandit.diagnostics.chains import worst
from bayesbandit.diagnostics.evaluation import columns
from bayesbandit.diagnostics.findings import Check, at_most
from bayesbandit.diagnostics.subject import Subject

REMEDY = "Use more draws, as in SequentialMonteCarlo(draws=1024), or tighter priors on the scales."
_OTHER_POOLS = 2


def check_moves(subject: Subject) -> Iterator[Check]:
    correlation = float(subject.state().correlation)
    sentence = (
        f"The pool's draws hardly moved at its last refresh: their correlation with the start is {correlation:.2f}."
    )
    yield at_most("moves", "Correlation of the draws with their start", correlation, 0.6, sentence, REMEDY)


def check_against_other_pools(subject: Subject) -> Iterator[Check]:
    posterior: Any = subject.posterior
    states = [*subject.fresh_states(1), *(subject.refit(number=2 + i).state() for i in range(_OTHER_POOLS))]
    pools = [columns(subject.evaluation.points(posterior, state)[0]) for state in states]
    value, column = worst("rhat", np.stack([x for x, _ in pools]))
    sentence = (
        f"Pools tempered anew from the prior disagree with this one about {pools[0][1](column)}: R-hat is {value:.2f}."
    )
    limit = 1 + 0.03 * max(256 / posterior.size(), 1)
    yield at_most("pools", "Largest rank R-hat against independent pools", value, limit, sentence, REMEDY)
