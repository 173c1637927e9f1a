"""Pictures of the sky and of the detector."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from s4hci.detection import Detection
from s4hci.observation import Observation
from s4hci.prepare.glance import frames, typical
from s4hci.report.figures.style import MARK, OUTLINE, colours, place, sky_image, unit
from s4hci.report.text import printable

MARKED = 3  # peaks that are numbered although they are no detections


def significance(figure: Figure, found: Detection) -> None:
    figure.set_size_inches(6.0, 5.1)
    axes, step = figure.subplots(), unit(found.pixel_scale)[0]
    top = float(np.clip(np.nanmax(found.significance), 6, 10))
    shown = sky_image(axes, found.significance, found, cmap=colours("magma"), vmin=-2, vmax=top)
    bar = figure.colorbar(shown, label="Significance (σ)", extend="both", pad=0.02, aspect=28)
    if found.threshold < top:
        bar.ax.axhline(found.threshold, color=MARK, linewidth=2)
    for rank, row in enumerate(found.candidates[: len(found.detections) + MARKED], 1):
        (x, y), radius = place(found, row["x"], row["y"]), 1.4 * found.fwhm * step
        colour, line = (MARK, "-") if row["detected"] else ("white", ":")
        axes.add_patch(Circle((x, y), radius, fill=False, color=colour, linestyle=line, linewidth=1.3))
        axes.text(
            x, y + 1.15 * radius, str(rank), color=colour, ha="center", va="bottom", path_effects=OUTLINE
        )
    _compass(axes, found.oriented)
    _scale_bar(axes, unit(found.pixel_scale)[1])
    axes.set_title(printable(found.name)[:70])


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


def centring(figure: Figure, obs: Observation) -> None:
    """The bluest and reddest useful frames with the star and the spots marked, and the star's path."""
    exposure, channels = typical(obs, 5)
    channels = np.unique([channels[0], channels[-1]])
    moves = obs.has_center and np.ptp(obs.centers, (0, 1)).max() > 0
    panels = len(channels) + moves
    figure.set_size_inches(3.6 * panels + 0.2, 3.7)
    row = figure.subplots(1, panels, squeeze=False)[0]
    for axes, channel, frame in zip(row, channels, frames(obs, exposure, channels), strict=False):
        axes.imshow(frame, cmap=colours("magma"), norm=stretch(frame))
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
        dots = row[-1].scatter(*obs.centers.reshape(-1, 2).T, c=microns.ravel(), s=8, cmap="viridis")
        row[-1].set(title="The star in every frame", xlabel="x (px)", ylabel="y (px)")
        row[-1].set_aspect("equal", "datalim")
        row[-1].ticklabel_format(useOffset=False)
        row[-1].locator_params(nbins=4)
        if len(obs.wavelengths) > 1:
            figure.colorbar(dots, label="Wavelength (µm)")
