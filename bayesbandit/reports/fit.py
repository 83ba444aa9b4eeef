"""Figures of the model against the rows."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.diagnostics.ranks import LEVELS, band, ecdf
from bayesbandit.diagnostics.residuals import RISK, Residuals
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.reports.pages import Panel
from bayesbandit.reports.style import COLOURS, GREY, intervals, legend, listed, new_axes, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ARMS, _SPANS = 12, 20


def draw_ranks(axes: "Axes", ranks: Sequence[np.ndarray], risk: float, colour: str = COLOURS[0]) -> None:
    levels = np.r_[0, LEVELS, 1]
    low, high = np.pad(band(len(ranks[0]), risk) - LEVELS, ((0, 0), (1, 1)))
    axes.fill_between(levels, low, high, color=GREY, alpha=0.6, linewidth=0)
    for each in ranks:
        axes.plot(levels, np.pad(ecdf(each) - LEVELS, 1), color=colour, linewidth=1.6 if len(ranks) == 1 else 0.9)
    axes.set_xlim(0, 1)


def fit_panels(subject: Subject, residuals: list[list[Residuals]]) -> Iterator[Panel]:
    for by_draw in zip(*residuals, strict=True):
        site, rows = by_draw[0].site, by_draw[0].rows
        of_site = f" ({site})" * (len(residuals[0]) > 1)
        suffix = f"_{site}" * (len(residuals[0]) > 1)
        outcomes = np.hstack([by_draw[0].outcomes[:, :1], *(each.outcomes[:, 1:] for each in by_draw)])

        played, counts = subject.played[rows], subject.counts[rows]
        arms = [arm for arm in np.argsort(-np.bincount(played, counts), kind="stable")[:_MOST_ARMS] if arm in played]
        means = np.array([np.average(outcomes[played == arm], 0, counts[played == arm]) for arm in arms]).T
        axes = listed([subject.label(arm) for arm in arms])
        handles = [
            intervals(axes, means[1:], True),
            *axes.plot(means[0], range(len(arms)), "D", color=COLOURS[1], ms=4),
        ]
        legend(axes, handles, ["Predicted, 95%", "Observed"])
        axes.set_xlabel("Mean outcome")
        caption = "The most played arms. Nearly all of the diamonds should lie on their bars."
        yield Panel(f"means{suffix}", f"Observed against predicted{of_site}", caption, saved(axes))

        axes = new_axes()
        draw_ranks(axes, [each.ranks for each in by_draw], RISK)
        axes.set(xlabel="Rank of an outcome among its predictions", ylabel="Share below, less the expected")
        caption = "Each line is one draw of the posterior. Most should keep to the band, however the arms were chosen."
        yield Panel(f"ranks{suffix}", f"Predictive calibration{of_site}", caption, saved(axes))

        spans = np.array_split(np.arange(len(rows)), int(np.clip(len(rows) // 10, 1, _SPANS)))
        means = np.array([np.average(outcomes[span], 0, counts[span]) for span in spans])
        middles, (low, high) = [rows[span].mean() for span in spans], np.quantile(means[:, 1:], [0.025, 0.975], axis=1)
        axes = new_axes()
        handles = [axes.vlines(middles, low, high, GREY, linewidth=8)]
        handles += axes.plot(middles, means[:, 0], "D", color=COLOURS[1], ms=4)
        legend(axes, handles, ["Predicted, 95%", "Observed"])
        axes.set(xlabel="Row", ylabel="Mean outcome")
        caption = "Diamonds that run above their bars and then below them, or the reverse, are a sign of drift."
        yield Panel(f"drift{suffix}", f"Outcomes over time{of_site}", caption, saved(axes))
