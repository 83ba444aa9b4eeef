"""Regret against rounds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.bounds import Bound
from bayesbandit.experiments.results import Numbers, standard_error
from bayesbandit.reports.style import DASHES, legend, line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_regret(result: Numbers, axes: "Axes", bounds: Sequence[Bound] = ()) -> None:
    regret, lines = result.regret, []
    rounds = np.r_[0, regret["round"].values]
    for i, runs in enumerate(regret.values):
        mean, margin = np.r_[0, runs.mean(0)], np.r_[0, 1.96 * standard_error(runs)]
        lines += axes.plot(rounds, mean, **line_style(i))
        axes.fill_between(rounds, mean - margin, mean + margin, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    for i, bound in enumerate(bounds):
        lines += axes.plot(rounds, bound(rounds), color="0.45", linewidth=1, linestyle=DASHES[(i + 1) % len(DASHES)])
    legend(axes, lines, [*result.about["agents"], *(bound.label for bound in bounds)], inside=True)
    title = f"Mean of {result.about['runs']:,} runs, with 95% bands"
    axes.set(xlabel="Round", ylabel="Cumulative regret", title=title, xlim=(0, rounds[-1]), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
