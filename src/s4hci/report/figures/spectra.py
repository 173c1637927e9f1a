"""A companion's spectrum, and how well a point source fits it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from s4hci.measure.measurement import LIMIT_SIGMAS, Measurement
from s4hci.report.figures.style import colours, flux_label, power


def summary(figure: Figure, one: Measurement) -> None:
    """The spectrum and its correlation matrix, beside the data, the model and the residual."""
    if len(one.wavelengths) == 1:
        fit(figure, one)
        return
    figure.set_size_inches(11, 3.9)
    grid = figure.add_gridspec(3, 3, width_ratios=(5, 3.1, 1.1))
    _spectrum(figure.add_subplot(grid[:, 0]), one)
    _correlation(figure, figure.add_subplot(grid[:, 1]), one)
    for axes in (column := [figure.add_subplot(grid[row, 2]) for row in range(3)]):
        axes.set(xticks=[], yticks=[])
    _cut_outs(column, one)


def spectrum(figure: Figure, one: Measurement) -> None:
    figure.set_size_inches(9.5, 3.8)
    left, right = figure.subplots(1, 2, width_ratios=(5, 3.3))
    _spectrum(left, one)
    _correlation(figure, right, one)


def fit(figure: Figure, one: Measurement) -> None:
    figure.set_size_inches(9, 3.1)
    figure.set_layout_engine("compressed")
    row = figure.subplots(1, 3, sharey=True)
    figure.colorbar(_cut_outs(row, one), ax=row, label=flux_label(one.relative), format="%.2g", pad=0.02)
    for axes in row:
        axes.set(xlabel="x (px)", ylabel="y (px)")
        axes.label_outer()


def _spectrum(axes: Axes, one: Measurement) -> None:
    tops = np.abs(one.spectrum) + one.spectrum_error
    exponent = int(np.floor(np.log10(np.max(tops, where=tops > 0, initial=0) or 1)))
    unit = 10.0**exponent
    axes.axhline(0, color="0.6", linewidth=0.8)
    axes.errorbar(
        one.wavelengths, one.spectrum / unit, one.spectrum_error / unit, fmt="o", ms=4, elinewidth=1
    )
    if not one.detected:
        axes.plot(one.wavelengths, one.upper_limits / unit, "v", label=f"{LIMIT_SIGMAS:g}σ upper limit")
        axes.legend()
    # A channel under water has errors that would dwarf the others.
    sure = one.spectrum_error <= 4 * np.ma.median(np.ma.masked_invalid(one.spectrum_error))
    sure |= one.spectrum > 1.5 * one.spectrum_error
    if one.detected and np.any(sure):
        low, high = (
            (one.spectrum - one.spectrum_error)[sure].min(),
            (one.spectrum + one.spectrum_error)[sure].max(),
        )
        low, margin = min(low, 0), 0.1 * (high - min(low, 0))
        axes.set_ylim((low - margin) / unit, (high + margin) / unit)
    axes.set(xlabel="Wavelength (µm)", ylabel=f"{flux_label(one.relative)} ({power(exponent)})")
    axes.set_title("Spectrum, with statistical errors")


def _correlation(figure: Figure, axes: Axes, one: Measurement) -> None:
    microns = one.wavelengths
    mesh = axes.pcolormesh(microns, microns, one.correlation, cmap=colours("RdBu_r"), vmin=-1, vmax=1)
    axes.set(aspect="equal", title="Correlation of the errors", xlabel="Wavelength (µm)")
    figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.045, 1)), ticks=(-1, 0, 1))


def _cut_outs(panels: Any, one: Measurement) -> Any:
    limit = np.max(np.abs(one.data), where=np.isfinite(one.data), initial=0) or 1
    (left, bottom), (height, width) = one.corner - 0.5, one.data.shape
    style = {"cmap": colours("RdBu_r"), "extent": (left, left + width, bottom, bottom + height)}
    for axes, name in zip(panels, ("data", "model", "residual"), strict=True):
        shown = axes.imshow(getattr(one, name), vmin=-limit, vmax=limit, **style)
        axes.set_title(name.capitalize())
    return shown
