"""Figures of the latents, and of the engine that found them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesbandit.diagnostics.chains import of_chains
from bayesbandit.diagnostics.diagnosis import Examination
from bayesbandit.diagnostics.dimensions import labelled_axes, labels_of
from bayesbandit.diagnostics.evaluation import columns
from bayesbandit.diagnostics.gradients import LARGEST_SCORE
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.reports.pages import Panel
from bayesbandit.reports.style import (
    COLOURS,
    GREY,
    intervals,
    legend,
    line_style,
    listed,
    new_axes,
    new_panels,
    saved,
    short,
)

_MOST_SITES, _MOST_LINES, _MOST_TRACES = 8, 12, 3


def posterior_panels(subject: Subject, leaders: np.ndarray) -> Iterator[Panel]:
    """One for each of the first sites. Of a large site, it shows the part that belongs to the `leaders`."""
    axes_by_site, labels = labelled_axes(subject), labels_of(subject)
    for site in list(subject.program.latents)[:_MOST_SITES]:
        shape, named = subject.sample[site].shape[1:], axes_by_site.get(site, {})
        after, before = (x[site].reshape(len(x[site]), -1).astype(float) for x in (subject.sample, subject.prior))
        index = np.indices(shape).reshape(len(shape), after.shape[1])
        arm_axis = next((axis for axis, name in named.items() if name == "arm"), None)
        order = np.arange(after.shape[1])
        if arm_axis is not None:
            order = np.argsort(np.argsort(leaders)[index[arm_axis]], kind="stable")
        order = order[:_MOST_LINES]
        if after.shape[1] == 1:
            axes, caption = new_axes(2.2), "Each is scaled to its own peak."
            handles = []
            for x, colour, alpha in ((before, GREY, 0.8), (after, COLOURS[0], 0.85)):
                x = x[np.isfinite(x)]
                heights, edges = np.histogram(x, 30, tuple(np.quantile(x, [0.005, 0.995], method="nearest")))
                handles.append(axes.stairs(heights / heights.max(), edges, fill=True, color=colour, alpha=alpha))
            axes.set_yticks([])
            axes.spines["left"].set_visible(False)
        else:
            parts = [
                [labels[named[k]].values[i] if k in named else i for k, i in enumerate(index[:, j])] for j in order
            ]
            axes = listed([", ".join(map(str, each)) for each in parts])
            handles = [intervals(axes, before[:, order], True), intervals(axes, after[:, order])]
            caption = "Medians, with 50% and 95% intervals, over the prior's 95% interval."
            if len(order) < after.shape[1]:
                caption += f" {len(order)} of {after.shape[1]:,} are shown."
        caption += " The prior runs off the edge." * _zoom(axes, after[:, order])
        legend(axes, handles, ["Prior", "Posterior"])
        yield Panel(f"site_{site}", site, caption, saved(axes))


def _zoom(axes: Any, after: np.ndarray) -> bool:
    """A vague prior would leave the posterior a speck, so it may be cut. Returns whether it was."""
    low, high = np.quantile(after, 0.005, axis=0).min(), np.quantile(after, 0.995, axis=0).max()
    left, right = axes.get_xlim()
    if 0 < high - low < np.inf:
        axes.set_xlim(max(left, low - 6 * (high - low)), min(right, high + 6 * (high - low)))
    return bool(axes.get_xlim() != (left, right))


def engine_panels(examination: Examination) -> Iterator[Panel]:
    if examination.chains is not None:
        latents, statistics = examination.chains
        x, name = columns(latents, 2)
        slowest = np.argsort(of_chains("ess", x))[:_MOST_TRACES]
        panels = new_panels(len(slowest), 1, 0.6 + 1.1 * len(slowest))
        for axes, column in zip(panels, slowest, strict=True):
            for number, chain in enumerate(x[:4, :, column]):
                axes.plot(chain, linewidth=0.5, color=COLOURS[number])
            axes.set_title(short(name(column), 40), fontsize=9, loc="left", parse_math=False)
            axes.set_xlim(0, x.shape[1])
        panels[-1].set_xlabel("Draw")
        yield Panel("traces", "The slowest latents", "The chains should overlap, with no trend.", saved(panels[0]))
        if statistics:
            energy, axes = np.nan_to_num(statistics["energy"], posinf=0.0), new_axes()
            parts = (energy - energy.mean(1, keepdims=True), np.diff(energy))
            steps = [axes.stairs(*np.histogram(x, 30, density=True), **line_style(i)) for i, x in enumerate(parts)]
            legend(axes, steps, ["Energy", "Its change in a step"])
            axes.set(xlabel="Energy, less its mean", yticks=[])
            yield Panel("energy", "Energy", "Changes much narrower than the energy mean slow exploration.", saved(axes))
    elif examination.log_ratios is not None:
        yield _weights(examination.log_ratios)
    elif examination.identity_scores is not None:
        yield _identities(examination.identity_scores)


def _weights(log_ratios: np.ndarray) -> Panel:
    finite, axes = np.maximum(log_ratios, -1e300), new_axes()
    totals = np.r_[0, np.sort(np.exp(finite - finite.max()))[::-1].cumsum()]
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    axes.plot(np.linspace(0, 1, len(totals)), totals / totals[-1], color=COLOURS[0])
    axes.set(xlabel="Share of draws, heaviest first", ylabel="Share of the weight", xlim=(0, 1), ylim=(0, 1.02))
    return Panel("weights", "Importance weights", "A Gaussian that fits keeps near the diagonal.", saved(axes))


def _identities(scores: np.ndarray) -> Panel:
    axes = new_axes()
    axes.axhspan(-LARGEST_SCORE, LARGEST_SCORE, color=GREY, alpha=0.4, linewidth=0)
    marks = [axes.plot(each, "ox"[i], color=COLOURS[i], markersize=4)[0] for i, each in enumerate(scores)]
    legend(axes, marks, ["Centre", "Width"])
    axes.set(xlabel="Latent, by number", ylabel="z-score")
    axes.locator_params("x", integer=True)
    caption = "Whether the pool agrees with the posterior's gradient. All marks should lie in the band."
    return Panel("gradients", "The pool of draws", caption, saved(axes))
