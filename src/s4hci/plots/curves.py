"""Limits, completeness, and the data's quality."""

from typing import NamedTuple

import numpy as np
from astropy.table import QTable
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from s4hci.plots.style import BLANK, Canvas, flux_label, in_au, logarithmic, unit
from s4hci.text import printable


class Axis(NamedTuple):
    """What the axes of contrast against separation need. Lengths are in pixels."""

    separations: np.ndarray
    mask_radius: float
    pixel_scale: float | None
    relative: bool
    parallax: float | None = None
    label: str = ""


def limits(canvas: Canvas, axis: Axis, curve: QTable, detections: QTable | None = None) -> None:
    """Each template's 5 sigma curve, between the raw speckles and the photon limit, with any detections."""
    (axes,), step = canvas.row((6.0, 4.6)), unit(axis.pixel_scale)[0]
    templates, stated = list(dict.fromkeys(curve["template"])), np.isfinite(curve["contrast"]).any()
    curves = [curve[curve["template"] == name] for name in templates]
    lines = {}
    for name, curve, colour in zip(templates, curves, canvas.lines(len(curves)), strict=True):
        (lines[f"5σ, {printable(name)}"],) = axes.plot(
            curve["separation"] * step, curve["contrast"], ".-", ms=3, c=colour
        )
    bounds = {
        "raw_contrast": ("Raw speckles", "--"),
        "photon_limit": (f"Photon limit, {printable(templates[0])}", ":"),
    }
    for column, (label, style) in bounds.items():
        if column in curve.colnames:
            values = np.where(curves[0][column] > 0, curves[0][column], np.nan)
            lines[label] = axes.plot(curves[0]["separation"] * step, values, style, color="0.35")[0]
    for rank, row in enumerate(() if detections is None else detections, 1):
        if row["contrast"] > 0:
            point = row["separation"] * step, row["contrast"]
            lines["Detections"] = axes.plot(*point, "ko", markerfacecolor="gold")[0]
            axes.annotate(str(rank), point, (5, 4), textcoords="offset points")
    if _frame(axes, axis, stated):
        axes.grid(alpha=0.25)
        axes.set_ylim(canvas.vmin, canvas.vmax)
        if canvas.given:
            axes.legend(lines.values(), lines)
        else:
            canvas.figure.legend(lines.values(), lines, loc="outside upper center", ncols=3)
        if not axis.relative:
            scales = (
                lambda c: -2.5 * np.log10(np.maximum(c, 1e-30)),
                lambda m: 10 ** (-0.4 * np.clip(m, -75, 75)),
            )
            right = axes.secondary_yaxis("right", functions=scales, ylabel="Δ magnitude")
            right.yaxis.set(
                major_locator=ticker.MaxNLocator(steps=[1, 2, 5]), minor_locator=ticker.NullLocator()
            )
            right.yaxis.set_major_formatter("{x:g}")


def completeness(
    canvas: Canvas, axis: Axis, curve: QTable, contrasts: np.ndarray, shares: np.ndarray, probability: float
) -> None:
    """The (separation, contrast) shares of companions with one template's spectrum that would be detected."""
    (axes,), shares, template = canvas.row((6.0, 4.6)), 100 * shares.T, curve["template"][0]
    separations, stated = axis.separations * unit(axis.pixel_scale)[0], np.isfinite(shares).any()
    if stated:
        mesh = axes.pcolormesh(
            separations, contrasts, shares, **canvas.shading("Blues", Normalize(0, 100)), rasterized=True
        )
        bar = axes.figure.colorbar(mesh, ax=axes, label="Completeness (%)", pad=0.02, aspect=28)
        for level, style in ((50, "-"), (95, "--")):
            axes.plot(separations, curve[f"contrast_{level}"], style, color="darkorange")
            bar.ax.axhline(level, linestyle=style, color="darkorange")
        axes.set_ylim(contrasts[0], contrasts[-1])
    _frame(axes, axis, stated)
    axes.set_title(f"{printable(template)}, at a false-alarm probability of {probability:g}")


def recovery(canvas: Canvas, axis: Axis, curve: QTable, table: QTable, threshold: float) -> None:
    field, heights, errors = canvas.row((12, 3.8), 3)
    step, (found, missed) = unit(axis.pixel_scale)[0], canvas.lines(2)
    field.plot(curve["separation"] * step, curve["contrast_50"], "k-", linewidth=1, label="Half are expected")
    for rows, style in (
        (table[table["detected"]], {"marker": "o", "color": found, "label": "Detected"}),
        (table[~table["detected"]], {"marker": "x", "color": missed, "label": "Missed"}),
    ):
        field.plot(rows["separation"] * step, rows["contrast"], linestyle="", **style)
        heights.plot(rows["expected_significance"], rows["significance"], linestyle="", **style)
    _frame(field, axis, True)
    field.set_ylim(canvas.vmin, canvas.vmax)
    field.legend()
    heights.axline((0, 0), slope=1, color="k", linewidth=1)
    heights.axhline(threshold, color="0.5", linestyle=":")
    heights.set(xlabel="Expected significance (σ)", ylabel="Significance (σ)")
    edges, rows = np.linspace(-4, 4, 17), table[table["detected"]]
    for label, names in {"Contrast": ["contrast"], "Position": ["x", "y"]}.items():
        values = np.concatenate([rows[f"{name}_deviation"] for name in names]).clip(-4, 4)
        errors.stairs(np.histogram(values, edges)[0] / max(len(values) / 2, 1), edges, label=label)
    errors.plot(edges, np.exp(-(edges**2) / 2) / (2 * np.pi) ** 0.5, "k:", label="Expected")
    errors.set(xlabel="Measured less injected, over the stated error", ylabel="Density")
    errors.legend()


def _frame(axes: Axes, axis: Axis, stated: bool) -> bool:
    step, name = unit(axis.pixel_scale)
    axes.set(xlabel=f"Separation ({name})", ylabel=axis.label or flux_label(axis.relative))
    in_au(axes, axis.parallax if axis.pixel_scale else None)
    axes.set_xlim(0, step * (axis.separations[-1] + 1))
    axes.axvspan(0, step * axis.mask_radius, color="0.8", linewidth=0, zorder=1.5)
    if stated:
        logarithmic(axes)
    else:
        axes.text(0.5, 0.5, "No limit can be stated", ha="center", transform=axes.transAxes)
    return stated


def quality(
    canvas: Canvas,
    starlight: np.ndarray,
    lost: np.ndarray,
    microns: np.ndarray,
    snr: np.ndarray,
    template: str,
) -> None:
    """Each frame's starlight against its channel's median, the masked share, and the map's distribution."""
    light, masked, spread = canvas.row((11, 3.1), 3)
    starlight = np.ma.masked_invalid(starlight)
    ratio = (starlight / np.ma.median(starlight, 0)).filled(np.nan)
    if len(microns) == 1:
        for axes, values in ((light, ratio), (masked, 100 * lost)):
            axes.plot(values, ".")
    else:
        panels = (light, ratio, "RdBu_r", 0.5, 1.5), (masked, 100 * lost, "Greys", 0, 100)
        for axes, values, name, low, high in panels:
            shown = axes.imshow(values.T, **canvas.shading(name, Normalize(low, high)), aspect="auto")
            axes.figure.colorbar(shown, ax=axes, pad=0.02)
            marks = np.unique(np.linspace(0, len(microns) - 1, 4).round().astype(int))
            axes.set_yticks(marks, [f"{value:.2f}" for value in microns[marks]])
        light.set_ylabel("Wavelength (µm)")
    for axes, title in ((light, "Starlight, over the channel's median"), (masked, "Masked values (%)")):
        axes.set(xlabel="Exposure", title=title)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))

    edges = np.linspace(-6, 6, 49)
    spread.stairs(np.histogram(snr, edges)[0], edges, fill=True, color=BLANK, edgecolor="C0", linewidth=1)
    spread.plot(edges, snr.size * (edges[1] - edges[0]) * np.exp(-(edges**2) / 2) / (2 * np.pi) ** 0.5, "k:")
    spread.set(xlabel=f"S/N, {printable(template)}", title="Pixels, and a Gaussian (dotted)")
    spread.set_ylim(0.5, snr.size + 1)
    logarithmic(spread)
