"""The look that all figures share. Users' text goes through these functions, and so stays text."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, with dashes as well, so that lines differ for colour-blind readers and in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
GREY = "#c9ced4"
_WIDTH = 4.1  # Inches: text stays legible at a phone's width, and two fit side by side on a desk
_LONGEST = 24


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


def short(label: Any, longest: int = _LONGEST) -> str:
    """Labels often differ only at their end, so the middle goes."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= longest else f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"


def new_axes(height: float = 3.0, width: float = _WIDTH, shown: bool = False) -> "Axes":
    return new_panels(1, 1, height, width, shown)[0]


def new_panels(rows: int, columns: int, height: float, width: float = _WIDTH, shown: bool = False) -> list["Axes"]:
    """Only a figure that is to be `shown` goes through pyplot, which keeps it alive."""
    from matplotlib import figure

    create: Any = figure.Figure
    if shown:
        from matplotlib.pyplot import figure as create  # type: ignore[no-redef]
    panels = create(figsize=(width, height), layout="constrained").subplots(rows, columns, squeeze=False).ravel()
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    return list(panels)


def saved(axes: "Axes", path: str | os.PathLike[str] | None = None) -> "Figure":
    """The figure that holds `axes`, written to `path` if there is one."""
    figure: Any = axes.get_figure(root=True)
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure  # type: ignore[no-any-return]


def legend(axes: "Axes", handles: Sequence[Any], labels: Sequence[Any], inside: bool = False) -> None:
    names = [short(label, 40 if inside else _LONGEST) for label in labels]
    across = min(len(names), 4, max(40 // (max(map(len, names)) + 4), 1))
    above: Any = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "ncols": across,
        "borderaxespad": 0.1,
        "columnspacing": 1.2,
    }
    # Passing the labels keeps those that start with "_", and without math a "$" stays a dollar sign.
    for text in axes.legend(handles, names, frameon=False, fontsize=9, **({} if inside else above)).get_texts():
        text.set_parse_math(False)


def listed(labels: Sequence[Any], shown: bool = False) -> "Axes":
    """Axes with one line for each label, from the top down."""
    axes = new_axes(1.1 + 0.22 * max(len(labels), 3), shown=shown)
    axes.set_yticks(range(len(labels)), list(map(short, labels)), parse_math=False, fontsize=9)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return axes


def intervals(axes: "Axes", draws: np.ndarray, behind: bool = False) -> Any:
    """For `(draws, lines)`: the median with 50% and 95% intervals, or a pale 95% bar `behind` them."""
    low, lower, middle, higher, high = np.quantile(draws, [0.025, 0.25, 0.5, 0.75, 0.975], axis=0, method="nearest")
    places = np.arange(len(middle))
    if behind:
        return axes.hlines(places, low, high, GREY, linewidth=8, zorder=0)
    axes.hlines(places, low, high, COLOURS[0], linewidth=1.2)
    bars = axes.hlines(places, lower, higher, COLOURS[0], linewidth=3.5)
    axes.plot(middle, places, "o", color=COLOURS[0], markerfacecolor="white", markersize=4)
    return bars
