"""Figures, from arrays and tables. Importing this loads Matplotlib, so results do it only when they draw."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from s4hci.errors import InputError
from s4hci.plots.style import Picture, png, styled

__all__ = ["draw", "png"]


def draw(
    kinds: Mapping[str, Callable[..., object]],
    kind: str | None = None,
    *,
    figure: Figure | None = None,
    **options: Any,
) -> Figure:
    """One of these kinds of figure, by default the first; save it with its `savefig`.

    Args:
        figure: An empty one to draw in, such as `pyplot.figure()` to show it in a window.
    """
    if kind is not None and kind not in kinds:
        raise InputError(f"The figure {kind!r} is unknown; give one of {', '.join(kinds)}.")
    with styled():
        figure = Picture() if figure is None else figure
        figure.set_layout_engine("constrained")
        kinds[kind or next(iter(kinds))](figure, **options)
    return figure
