"""A companion's spectrum, and how well a point source fits it."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from s4hci.plots.style import Canvas, colours, flux_label
from s4hci.text import power


class Values(NamedTuple):
    """A spectrum. Without a detection it has `upper_limits`, with their number of sigmas."""

    wavelengths: np.ndarray
    spectrum: np.ndarray
    spectrum_error: np.ndarray
    correlation: np.ndarray
    upper_limits: tuple[np.ndarray, float] | None
    relative: bool


class Images(NamedTuple):
    """Cut-outs by title, the data first; and the (x, y) of their first pixel."""

    panels: dict[str, np.ndarray]
    corner: np.ndarray
    relative: bool


def summary(canvas: Canvas, one: Values, images: Images) -> None:
    """The spectrum and its correlation matrix, beside the data, the model and the residual."""
    if len(one.wavelengths) == 1:
        fit(canvas, images)
    elif len(canvas.given) == 1:
        spectrum(canvas, one)
    else:
        left, middle, right = canvas.row((11, 3.9), 3, width_ratios=(5, 3.1, 1.1))
        _spectrum(canvas, left, one)
        _correlation(canvas, middle, one)
        right.set_axis_off()
        _cut_outs(
            canvas, [right.inset_axes((0, y, 1, 0.27), xticks=[], yticks=[]) for y in (0.7, 0.35, 0)], images
        )


def spectrum(canvas: Canvas, one: Values) -> None:
    """With its correlation matrix, unless it has only one set of axes."""
    row = canvas.row((9.5, 3.8), 1 if len(canvas.given) == 1 else 2, width_ratios=(5, 3.3))
    _spectrum(canvas, row[0], one)
    for axes in row[1:]:
        _correlation(canvas, axes, one)


def fit(canvas: Canvas, images: Images) -> None:
    row = canvas.row((9, 3.1), 3, sharey=True)
    shown, label = _cut_outs(canvas, row, images), flux_label(images.relative)
    row[-1].figure.colorbar(shown, row[-1].inset_axes((1.04, 0, 0.06, 1)), label=label, format="%.2g")
    for axes in row:
        axes.set(xlabel="x (px)", ylabel="y (px)" * (axes is row[0]))


def _spectrum(canvas: Canvas, axes: Axes, one: Values) -> None:
    tops = np.abs(one.spectrum) + one.spectrum_error
    exponent = int(np.floor(np.log10(np.max(tops, where=tops > 0, initial=0) or 1)))
    unit = 10.0**exponent
    axes.axhline(0, color="0.6", linewidth=0.8)
    axes.errorbar(
        one.wavelengths,
        one.spectrum / unit,
        one.spectrum_error / unit,
        fmt="o",
        ms=4,
        elinewidth=1,
        c=canvas.lines(1)[0],
    )
    if one.upper_limits:
        axes.plot(
            one.wavelengths, one.upper_limits[0] / unit, "v", label=f"{one.upper_limits[1]:g}σ upper limit"
        )
        axes.legend()
    # A channel under water has errors that would dwarf the others.
    sure = one.spectrum_error <= 4 * np.ma.median(np.ma.masked_invalid(one.spectrum_error))
    sure |= one.spectrum > 1.5 * one.spectrum_error
    if not one.upper_limits and np.any(sure):
        low, high = (
            (one.spectrum - one.spectrum_error)[sure].min(),
            (one.spectrum + one.spectrum_error)[sure].max(),
        )
        low, margin = min(low, 0), 0.1 * (high - min(low, 0))
        axes.set_ylim((low - margin) / unit, (high + margin) / unit)
    axes.set_ylim(*(None if end is None else end / unit for end in (canvas.vmin, canvas.vmax)))
    axes.set(xlabel="Wavelength (µm)", ylabel=f"{flux_label(one.relative)} ({power(exponent)})")
    axes.set_title("Spectrum, with statistical errors")


def _correlation(canvas: Canvas, axes: Axes, one: Values) -> None:
    microns = one.wavelengths
    mesh = axes.pcolormesh(
        microns, microns, one.correlation, cmap=colours(canvas.cmap or "RdBu_r"), vmin=-1, vmax=1
    )
    axes.set(aspect="equal", title="Correlation of the errors", xlabel="Wavelength (µm)")
    axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.045, 1)), ticks=(-1, 0, 1))


def _cut_outs(canvas: Canvas, panels: Any, images: Images) -> Any:
    data = next(iter(images.panels.values()))
    limit = np.max(np.abs(data), where=np.isfinite(data), initial=0) or 1
    (left, bottom), (height, width) = images.corner - 0.5, data.shape
    style = canvas.shading("RdBu_r", Normalize(-limit, limit)) | {
        "extent": (left, left + width, bottom, bottom + height)
    }
    for axes, (title, image) in zip(panels, images.panels.items(), strict=True):
        shown = axes.imshow(image, **style)
        axes.set_title(title)
    return shown
