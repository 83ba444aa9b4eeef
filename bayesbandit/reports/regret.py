"""Regret against rounds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.bounds import Bound
from bayesbandit.experiments.results import Numbers, standard_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, with dashes as well, so that lines differ for colour-blind readers and in print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")


def draw_regret(result: Numbers, axes: "Axes", bounds: Sequence[Bound] = ()) -> None:
    regret, lines = result.regret, []
    rounds = np.r_[0, regret["round"].values]
    for i, runs in enumerate(regret.values):
        mean, margin = np.r_[0, runs.mean(0)], np.r_[0, 1.96 * standard_error(runs)]
        colour = _COLOURS[i % len(_COLOURS)]
        lines += axes.plot(rounds, mean, color=colour, linestyle=_DASHES[i % len(_DASHES)])
        axes.fill_between(rounds, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)
    for i, bound in enumerate(bounds):
        lines += axes.plot(rounds, bound(rounds), color="0.45", linewidth=1, linestyle=_DASHES[(i + 1) % len(_DASHES)])
    labels = [*result.about["agents"], *(bound.label for bound in bounds)]
    # Passing the labels keeps those that start with "_", and without math a "$" stays a dollar sign.
    for text in axes.legend(lines, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    title = f"Mean of {result.about['runs']:,} runs, with 95% bands"
    axes.set(xlabel="Round", ylabel="Cumulative regret", title=title, xlim=(0, rounds[-1]), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
