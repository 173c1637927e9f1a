"""A companion's spectrum, and how well a point source fits it."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from s4hci.plots.style import colours, flux_label, power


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


def summary(figure: Figure, one: Values, images: Images) -> None:
    """The spectrum and its correlation matrix, beside the data, the model and the residual."""
    if len(one.wavelengths) == 1:
        fit(figure, images)
        return
    figure.set_size_inches(11, 3.9)
    grid = figure.add_gridspec(3, 3, width_ratios=(5, 3.1, 1.1))
    _spectrum(figure.add_subplot(grid[:, 0]), one)
    _correlation(figure, figure.add_subplot(grid[:, 1]), one)
    for axes in (column := [figure.add_subplot(grid[row, 2]) for row in range(3)]):
        axes.set(xticks=[], yticks=[])
    _cut_outs(column, images)


def spectrum(figure: Figure, one: Values) -> None:
    figure.set_size_inches(9.5, 3.8)
    left, right = figure.subplots(1, 2, width_ratios=(5, 3.3))
    _spectrum(left, one)
    _correlation(figure, right, one)


def fit(figure: Figure, images: Images) -> None:
    figure.set_size_inches(9, 3.1)
    figure.set_layout_engine("compressed")
    row = figure.subplots(1, 3, sharey=True)
    figure.colorbar(
        _cut_outs(row, images), ax=row, label=flux_label(images.relative), format="%.2g", pad=0.02
    )
    for axes in row:
        axes.set(xlabel="x (px)", ylabel="y (px)")
        axes.label_outer()


def _spectrum(axes: Axes, one: Values) -> None:
    tops = np.abs(one.spectrum) + one.spectrum_error
    exponent = int(np.floor(np.log10(np.max(tops, where=tops > 0, initial=0) or 1)))
    unit = 10.0**exponent
    axes.axhline(0, color="0.6", linewidth=0.8)
    axes.errorbar(
        one.wavelengths, one.spectrum / unit, one.spectrum_error / unit, fmt="o", ms=4, elinewidth=1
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
    axes.set(xlabel="Wavelength (µm)", ylabel=f"{flux_label(one.relative)} ({power(exponent)})")
    axes.set_title("Spectrum, with statistical errors")


def _correlation(figure: Figure, axes: Axes, one: Values) -> None:
    microns = one.wavelengths
    mesh = axes.pcolormesh(microns, microns, one.correlation, cmap=colours("RdBu_r"), vmin=-1, vmax=1)
    axes.set(aspect="equal", title="Correlation of the errors", xlabel="Wavelength (µm)")
    figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.045, 1)), ticks=(-1, 0, 1))


def _cut_outs(panels: Any, images: Images) -> Any:
    data = next(iter(images.panels.values()))
    limit = np.max(np.abs(data), where=np.isfinite(data), initial=0) or 1
    (left, bottom), (height, width) = images.corner - 0.5, data.shape
    style = {"cmap": colours("RdBu_r"), "extent": (left, left + width, bottom, bottom + height)}
    for axes, (title, image) in zip(panels, images.panels.items(), strict=True):
        shown = axes.imshow(image, vmin=-limit, vmax=limit, **style)
        axes.set_title(title)
    return shown
