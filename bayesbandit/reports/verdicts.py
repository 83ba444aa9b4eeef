"""The results of checks, as users meet them: in a notebook and in figures."""

import os
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.diagnostics.calibration import RISK, Ranks
from bayesbandit.diagnostics.findings import Findings
from bayesbandit.diagnostics.prior import PriorClaims
from bayesbandit.reports.fit import draw_ranks
from bayesbandit.reports.pages import render
from bayesbandit.reports.style import COLOURS, intervals, new_panels, saved, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ARMS = 20


class Diagnosis(Findings):
    """`ok` unless there are `problems`, each with a `name`, a `sentence` and a `remedy`. `summary()` has all checks."""

    def _repr_html_(self) -> str:
        return render("findings", findings=self)


class Calibration(Ranks, Diagnosis):
    """What `calibrate` returns."""

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """For each quantity, its ranks' distribution function less the uniform one, in a band that should hold it."""
        rows = -(-len(self.ranks) // 3)
        panels = new_panels(rows, 3, 0.5 + 1.7 * rows, 8, shown=path is None)
        failed = {check.name for check in self.problems}
        for axes, (quantity, ranks) in zip(panels, self.ranks.items(), strict=False):
            draw_ranks(axes, [ranks], RISK / len(self.ranks), COLOURS[quantity in failed])
            axes.set_title(short(quantity, 28) + " ✗" * (quantity in failed), fontsize=10, parse_math=False)
        for axes in panels[len(self.ranks) :]:
            axes.remove()
        saved(panels[0]).supxlabel("Rank of the truth in the posterior", fontsize=10)
        saved(panels[0]).supylabel("Share of runs below, less the uniform share", fontsize=10)
        return saved(panels[0], path)


class PriorCheck(PriorClaims, Diagnosis):
    """What `Agent.prior_predictive` returns. `table()` is by arm."""

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The prior's values for the first 20 arms, and each outcome over all arms."""
        arms = np.flatnonzero(self._available)[:_MOST_ARMS]
        panels = new_panels(1, 1 + len(self.rewards), 1.8 + 0.2 * len(arms), 4 + 3 * len(self.rewards), path is None)
        intervals(panels[0], self.values[:, arms])
        panels[0].set_yticks(range(len(arms)), [short(self.arms[arm]) for arm in arms], parse_math=False)
        panels[0].set(xlabel="Value: median, 50% and 95%", ylim=(len(arms) - 0.4, -0.6))
        if self.plausible is not None:
            panels[0].axvspan(*self.plausible, color=COLOURS[2], alpha=0.12, linewidth=0)
        for axes, (name, drawn) in zip(panels[1:], self.rewards.items(), strict=True):
            finite = drawn[np.isfinite(drawn) & self._available]
            if len(finite):
                axes.hist(
                    finite, 40, range=tuple(np.quantile(finite, [0.005, 0.995], method="nearest")), color=COLOURS[0]
                )
            axes.set_xlabel(short(name), parse_math=False)
            axes.set_yticks([])
        return saved(panels[0], path)
