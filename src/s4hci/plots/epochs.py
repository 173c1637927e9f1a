"""Positions over time, and the chance of detection over mass and orbit."""

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.patches import Ellipse

from s4hci.plots.style import Canvas, plain_log


def track(
    canvas: Canvas,
    days: np.ndarray,
    path: np.ndarray,
    seen: list[tuple[float, np.ndarray, np.ndarray]],
    title: str,
) -> None:
    """Measured offsets with their error ellipses, and where a background star would have been."""
    (axes,) = canvas.row((5.6, 5.0))
    axes.plot(*path.T, color="0.5", linewidth=1, label="A background star at rest")
    for (mjd, offset, covariance), colour in zip(seen, canvas.lines(len(seen)), strict=True):
        variances, directions = np.linalg.eigh(covariance)
        angle = np.degrees(np.arctan2(*directions[::-1, 0]))
        axes.add_patch(Ellipse(tuple(offset), *2 * np.sqrt(variances), angle=angle, color=colour, alpha=0.3))
        axes.plot(*offset, "o", color=colour, markersize=4, label=f"MJD {mjd:.1f}")
        axes.plot(*path[np.searchsorted(days, mjd)], "s", color=colour, fillstyle="none")
    axes.set(xlabel="East (mas)", ylabel="North (mas)", title=title)
    axes.set_aspect("equal", "datalim")
    axes.invert_xaxis()
    axes.legend()


def chance(
    canvas: Canvas, masses: np.ndarray, axes_au: np.ndarray, shares: np.ndarray, label: str, top: float
) -> None:
    """(mass, axis) shares. Masses that the grid lacks are left blank."""
    (axes,), known = canvas.row((6.0, 4.6)), np.isfinite(shares).any(1)
    mesh = axes.pcolormesh(
        axes_au, masses, shares, **canvas.shading("Blues", Normalize(0, top)), rasterized=True
    )
    axes.figure.colorbar(mesh, ax=axes, label=label, pad=0.02, aspect=28)
    axes.set(xlabel="Semi-major axis (au)", ylabel="Mass (Jupiters)", xscale="log", yscale="log")
    axes.set(
        xlim=axes_au[[0, -1]], ylim=(masses[known] if known.sum() > 1 else masses)[[0, -1]] * (0.85, 1.15)
    )
    plain_log(axes.xaxis, (1,))
    plain_log(axes.yaxis, (1, 2, 5))
