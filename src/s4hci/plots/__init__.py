"""Figures, from arrays and tables. Importing this loads Matplotlib, so results do it only when they draw."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from s4hci.errors import InputError
from s4hci.plots.style import Canvas, NotebookFigure, pdf, png, styled

__all__ = ["draw", "pdf", "png"]


def draw(
    kinds: Mapping[str, Callable[..., object]],
    kind: str | None = None,
    *,
    ax: Any = None,
    figure: Figure | None = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    **options: Any,
) -> Figure:
    """One of these kinds of plot, by default the first. It returns the figure; save that with its `savefig`.

    Args:
        ax: Axes of your own figure to draw in: one for each panel, or one for them all.
        figure: An empty one to draw in, such as `pyplot.figure()` to show it in a window.
        cmap: The colour map, of images or of a set of curves.
        vmin, vmax: The ends of the colour scale; for a plot of curves, of the vertical axis.
        xlim, ylim: The ends of the axes.
    """
    if kind is not None and kind not in kinds:
        raise InputError(f"The figure {kind!r} is unknown; give one of {', '.join(kinds)}.")
    with styled():
        given = [] if ax is None else list(np.ravel(ax))
        figure = given[0].figure.figure if given else NotebookFigure() if figure is None else figure
        if not given:
            figure.set_layout_engine("constrained")
        canvas = Canvas(figure, given, cmap, vmin, vmax)
        kinds[kind or next(iter(kinds))](canvas, **options)
        for axes in canvas.panels:
            if axes is canvas.panels[0] or axes.get_xlabel() == canvas.panels[0].get_xlabel() and axes.images:
                axes.set(**{name: ends for name, ends in {"xlim": xlim, "ylim": ylim}.items() if ends})
    return figure
