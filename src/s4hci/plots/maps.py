"""Pictures of the sky and of the detector."""

from typing import Any

import numpy as np
from astropy.table import QTable
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.patches import Circle

from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.plots.style import (
    MARK,
    OUTLINE,
    Canvas,
    Field,
    colours,
    in_au,
    logarithmic,
    place,
    sky_image,
    unit,
)
from s4hci.prepare.raw import frames, typical
from s4hci.text import printable


def significance(
    canvas: Canvas, field: Field, image: np.ndarray, marked: QTable, threshold: float, title: str
) -> None:
    (axes,), top = canvas.row((6.0, 5.1)), _top(image)
    shown = sky_image(axes, image, field, **canvas.shading("magma", Normalize(-2, top)))
    bar = axes.figure.colorbar(shown, ax=axes, label="Significance (σ)", extend="both", pad=0.02, aspect=28)
    if threshold < top:
        bar.ax.axhline(threshold, color=MARK, linewidth=2)
    _ranks(axes, field, marked)
    _annotate(axes, field, title)


def sky(canvas: Canvas, field: Field, image: np.ndarray, label: str, title: str) -> None:
    """The sky with the star removed."""
    (axes,), top = canvas.row((6.0, 5.1)), np.nanquantile(image, 0.998) or np.nanmax(image) or 1
    shown = sky_image(axes, image, field, **canvas.shading("magma", AsinhNorm(top / 3, 0, top)))
    ticks = ticker.MaxNLocator(5)
    bar = axes.figure.colorbar(shown, ax=axes, label=label, pad=0.02, aspect=28, ticks=ticks, format="%g")
    bar.minorticks_off()
    _annotate(axes, field, title)


def _annotate(axes: Axes, field: Field, title: str) -> None:
    in_au(axes, field.parallax if field.pixel_scale else None)
    _compass(axes, field.oriented)
    _scale_bar(axes, unit(field.pixel_scale)[1])
    axes.set_title(printable(title)[:70])


def _top(sigmas: np.ndarray) -> float:
    """Of a colour scale on which noise stays dark, and a bright source does not hide a faint one."""
    return float(np.max(sigmas, where=np.isfinite(sigmas), initial=6).clip(max=10))


def _ranks(axes: Axes, field: Field, candidates: QTable) -> None:
    """Circle and number these."""
    for rank, row in enumerate(candidates, 1):
        (x, y), radius = place(field, row["x"], row["y"]), 1.4 * field.fwhm * unit(field.pixel_scale)[0]
        colour, line = (MARK, "-") if row["detected"] else ("white", ":")
        axes.add_patch(Circle((x, y), radius, fill=False, color=colour, linestyle=line, linewidth=1.3))
        side = -1 if y > 0 else 1  # towards the middle, where there is room
        label: Any = {"ha": "center", "va": "center", "path_effects": OUTLINE}
        axes.annotate(
            str(rank),
            (x, y + side * radius),
            (0, side * 7),
            textcoords="offset points",
            color=colour,
            **label,
        )


def _compass(axes: Axes, oriented: bool) -> None:
    x, y = (0.965, 0.035) if oriented else (0.85, 0.035)
    arms = {"N": (0, 1), "E": (-1, 0)} if oriented else {"y": (0, 1), "x": (1, 0)}
    for name, (across, up) in arms.items():
        arrow = {"arrowstyle": "<|-", "color": "black", "shrinkA": 0, "shrinkB": 0}
        tip = (x + 0.11 * across, y + 0.11 * up)
        axes.annotate(name, (x, y), tip, "axes fraction", arrowprops=arrow, ha="center", va="center")


def _scale_bar(axes: Axes, name: str) -> None:
    width = abs(np.subtract(*axes.get_xlim()))
    length = ticker.MaxNLocator(1, steps=[1, 2, 5, 10]).tick_values(0, 0.09 * width)[-1]
    length = length if length < 0.22 * width else length / 2
    axes.plot([0.03, 0.03 + length / width], [0.03, 0.03], "k", linewidth=2, transform=axes.transAxes)
    axes.text(0.03, 0.045, f"{length:g}{'″' if name == 'arcsec' else ' px'}", transform=axes.transAxes)


def stretch(image: np.ndarray) -> Normalize:
    """A stretch that shows both the bright speckles and the faint."""
    values = image[np.isfinite(image)]
    low, middle, high = np.quantile(values, [0.02, 0.6, 0.999]) if values.size else (0, 0, 0)
    if high <= low:
        return Normalize(low, low + 1)
    return AsinhNorm(max(abs(middle), 0.01 * (high - low)), low, high)


def centring(canvas: Canvas, obs: Observation) -> None:
    """The bluest and reddest useful frames with the star and the spots marked, and the star's path."""
    exposure, channels = typical(obs, 5)
    channels = np.unique([channels[0], channels[-1]])
    moves = obs.has_center and np.ptp(obs.centers, (0, 1)).max() > 0
    panels = len(channels) + moves
    row = canvas.row((3.6 * panels + 0.2, 3.7), panels)
    for axes, channel, frame in zip(row, channels, frames(obs, exposure, channels), strict=False):
        axes.imshow(frame, **canvas.shading("magma", stretch(frame)))
        axes.set(title=f"Exposure {exposure}, {obs.wavelengths[channel]:.3f} µm", xlabel="x (px)")
        axes.autoscale(False)
        if obs.has_center:
            star = obs.centers[exposure, channel]
            axes.plot(*star, "+", color=MARK, markersize=12)
            axes.add_patch(Circle(star, obs.mask_radius or 0, fill=False, color=MARK, linestyle=":"))
        if obs.spots is not None:
            spots = obs.spots[min(exposure, len(obs.spots) - 1), channel]
            axes.plot(*spots.T, "o", color=MARK, fillstyle="none", markersize=13)
    row[0].set_ylabel("y (px)")
    if moves:
        microns = np.broadcast_to(obs.wavelengths, obs.centers.shape[:2])
        x, y = obs.centers.reshape(-1, 2).T
        dots = row[-1].scatter(x, y, c=microns.ravel(), s=8, cmap="viridis")
        row[-1].set(title="The star in every frame", xlabel="x (px)", ylabel="y (px)")
        row[-1].set_aspect("equal", "datalim")
        row[-1].ticklabel_format(useOffset=False)
        row[-1].locator_params(nbins=4)
        if len(obs.wavelengths) > 1:
            axes.figure.colorbar(dots, ax=row[-1], label="Wavelength (µm)")


def residual(
    canvas: Canvas, field: Field, cubes: Any, snr: np.ndarray, marked: QTable, channel: int | None = None
) -> None:
    """The data, the speckle model, the residual and its S/N: in one channel, or in all together.

    Photon noise fills the residual's pixels, so a faint companion shows only after the matched filter.
    `cubes` has the `wavelengths`, and the (channel, y, x) `data`, `residual` and `snr`.
    """
    if channel is not None and channel not in range(len(cubes.wavelengths)):
        raise InputError(f"channel is {channel!r}; give 0 to {len(cubes.wavelengths) - 1}.")
    chosen = np.s_[:] if channel is None else [channel]
    data, left = (
        np.ma.masked_invalid(c[chosen]).mean(0).filled(np.nan) for c in (cubes.data, cubes.residual)
    )
    data, microns = np.where(np.isfinite(left), data, np.nan), cubes.wavelengths[chosen]
    band = f"{microns.min():.2f}" + f" to {microns.max():.2f}" * (len(microns) > 1)
    snr = snr if channel is None else cubes.snr[channel]
    row, light = (
        canvas.row((12, 4.3), 4, sharey=True),
        {"cmap": colours(canvas.cmap or "magma"), "norm": stretch(data)},
    )
    panels = {
        f"Data, {band} µm": (data, light),
        "Speckle model": (data - left, light),
        "Residual": (left, canvas.shading("RdBu_r", balanced(left))),
        "Through the matched filter": (snr, light | {"norm": Normalize(-2, _top(snr))}),
    }
    for axes, (title, (image, style)) in zip(row, panels.items(), strict=True):
        shown = sky_image(axes, image, field, **style)
        axes.set_title(title)
        axes.set_ylabel(axes.get_ylabel() * (axes is row[0]))
        axes.locator_params(nbins=5)
        if axes is not row[0]:
            even = [float(f"{value:.1g}") for value in shown.norm.inverse(np.linspace(0.1, 0.9, 3))]
            ticks: Any = {
                "ticks": sorted(set(even)) if style is light else ticker.MaxNLocator(4),
                "format": "%g",
            }
            label, span = "S/N" if image is snr else "The data's units", row[:2] if style is light else [axes]
            bar = axes.figure.colorbar(
                shown, ax=span, location="bottom", label=label, aspect=20 * len(span), **ticks
            )
            bar.minorticks_off()
    for axes in row[2:]:
        _ranks(axes, field, marked)


def balanced(image: np.ndarray) -> Normalize:
    """A linear stretch about zero, for residuals."""
    values = np.abs(image[np.isfinite(image)])
    limit = (1.3 * np.quantile(values, 0.995) if values.size else 0) or 1.0
    return Normalize(-limit, limit)


def eigenpatches(
    canvas: Canvas, variances: np.ndarray, patches: np.ndarray, microns: np.ndarray, separation: int
) -> None:
    """S4's eigenvalues round one ring, and (patch, channel, radius) cuts through its first patches."""
    axes, *panels = canvas.row(
        (3 + 1.6 * len(patches), 3.2), 1 + len(patches), width_ratios=[2] + [1] * len(patches)
    )
    axes.plot(np.arange(len(variances)) + 1, variances, ".-", markersize=4)
    axes.set(
        xlabel="Component", ylabel="Eigenvalue (data's units, squared)", title=f"The ring at {separation} px"
    )
    logarithmic(axes)
    for index, (axes, patch) in enumerate(zip(panels, patches, strict=True)):
        axes.imshow(patch, **canvas.shading("RdBu_r", balanced(patch)), aspect="auto")
        ends = sorted({0, len(microns) - 1})
        axes.set_yticks(ends, [f"{microns[end]:.2f}" * (not index) for end in ends])
        axes.set(title=f"Eigen-patch {index + 1}", xlabel="Outward (px)", ylabel="µm" * (not index))
