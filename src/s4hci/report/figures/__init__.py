"""Figures of every kind of result."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from s4hci.errors import InputError
from s4hci.report.figures import curves, maps, spectra
from s4hci.report.figures.maps import has_eigenpatches
from s4hci.report.figures.style import Picture, png, styled

__all__ = ["has_eigenpatches", "plot", "png"]

# By the name of the result's type.
_KINDS: dict[str, dict[str, Callable[..., None]]] = {
    "Observation": {"centring": maps.centring},
    "Detection": {
        "significance": maps.significance,
        "residual": maps.residual,
        "eigenpatches": maps.eigenpatches,
    },
    "Limits": {"limits": curves.limits, "completeness": curves.completeness},
    "Measurement": {"summary": spectra.summary, "spectrum": spectra.spectrum, "fit": spectra.fit},
    "Result": {
        "significance": lambda figure, r: maps.significance(figure, r.detection),
        "limits": lambda figure, r: curves.limits(figure, r.limits, r.detection),
        "completeness": lambda figure, r, **options: curves.completeness(figure, r.limits, **options),
        "residual": lambda figure, r, **options: maps.residual(figure, r.detection, cubes=r.cubes, **options),
        "quality": lambda figure, r: curves.quality(figure, r.quality, r.cubes.wavelengths, r.detection),
        "eigenpatches": lambda figure, r, **options: maps.eigenpatches(figure, r.detection, **options),
    },
}


def plot(result: Any, kind: str | None = None, *, figure: Figure | None = None, **options: Any) -> Figure:
    """A figure of a result; save it with its `savefig`.

    Args:
        kind: Which of the result's figures; by default its first.
        figure: An empty one to draw in, such as `pyplot.figure()` to show it in a window.
    """
    kinds = _KINDS.get(type(result).__name__)
    if kinds is None:
        raise InputError(f"A {type(result).__name__} has no figure; give one of {', '.join(_KINDS)}.")
    if kind is not None and kind not in kinds:
        raise InputError(f"The figure {kind!r} is unknown; give one of {', '.join(kinds)}.")
    with styled():
        figure = Picture() if figure is None else figure
        figure.set_layout_engine("constrained")
        kinds[kind or next(iter(kinds))](figure, result, **options)
    return figure
