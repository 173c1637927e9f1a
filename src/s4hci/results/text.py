"""Words and rounded numbers that the terminal and the pages share, so that each quantity has one value."""

import math
from collections.abc import Sequence
from typing import Any

from s4hci.text import counted, printable, scientific, with_error

ONE_EPOCH = (
    "One epoch cannot tell a planet from a background star: that takes a second epoch, to see whether it "
    "moves with the star."
)


def chance(row: Any) -> str:
    """A candidate's false-alarm probability."""
    return f"{'≤ ' * bool(row['upper_bound'])}{row['false_alarm_probability']:.2g}"


def verdict(found: Any) -> str:
    """Is anything there?"""
    count = len(found.detections)
    return f"{counted(count, 'source').capitalize()} detected"


def flux_name(result: Any, table: Any) -> str:
    """What the column `contrast` of a result's table holds."""
    from s4hci.results.tables import in_janskys

    return "Jy" if in_janskys(table, result.relative) else "relative flux" if result.relative else "contrast"


def measured(one: Any, flux: str) -> dict[str, str]:
    """A measurement, with errors that include the calibration's. Fluxes are means over the channels."""
    shared = one.systematics["star_flux"]
    error = math.hypot(one.contrast_error, 0 if math.isnan(shared) else shared * one.contrast)
    if not one.detected:
        return {f"{flux}, 3σ upper limit": scientific(one.band()["upper_limit"])}
    separation, angle = one.polar_covariance().diagonal() ** 0.5
    scale, unit = (one.pixel_scale, "mas") if one.pixel_scale else (1, "px")
    values = {
        "separation": f"{with_error(one.separation * scale, separation * scale)} {unit}",
        _angle_name(one): f"{with_error(one.position_angle, angle)}°",
        flux: with_error(one.contrast, error, exponent=True),
    }
    if not one.relative and one.contrast > 0:
        values["Δmag"] = with_error(
            -2.5 * math.log10(one.contrast), 2.5 / math.log(10) * error / one.contrast
        )
    if one.janskys is not None and flux != "Jy":
        values["Jy"] = with_error(
            one.contrast * one.janskys.mean(), error * one.janskys.mean(), exponent=True
        )
    return values


def quantities(found: Any, index: int, measurements: Sequence[Any] = ()) -> dict[str, str]:
    """Of a candidate: as measured, or else the search's estimates, which have no errors."""
    row, flux = found.candidates[index], flux_name(found, found.candidates)
    if index < len(measurements) and measurements[index].detected:
        return measured(measurements[index], flux) | _physical(row)
    separation = f"{row['separation_mas']:.0f} mas" if found.pixel_scale else f"{row['separation']:.1f} px"
    angle = f"{row['position_angle']:.1f}°"
    return {"separation": separation, _angle_name(found): angle, flux: scientific(row["contrast"])}


def _angle_name(result: Any) -> str:
    return "position angle" if result.oriented else "detector angle"


def _physical(row: Any) -> dict[str, str]:
    """What the star's parallax, magnitude and age add."""
    names = {"separation_au": "au", "apparent_mag": "magnitude", "absolute_mag": "absolute magnitude"}
    values = {label: f"{row[name].value:.1f}" for name, label in names.items() if name in row.colnames}
    if "mass" in row.colnames:
        best, low, high = (_mass(row[name].value) for name in ("mass", "mass_low", "mass_high"))
        values["Jupiter masses"] = best + f" ({low} to {high})" * (low != high)
    return values


def _mass(jupiters: float) -> str:
    return (
        "off the grid" if math.isnan(jupiters) else f"{jupiters:.3g}" if jupiters >= 10 else f"{jupiters:.2g}"
    )


def peak_rows(found: Any, measurements: Sequence[Any] = ()) -> list[dict[str, str]]:
    """The candidates as text, under headings that say which frame and which flux scale they are in."""
    return [
        {"#": f"{index + 1}{'*' * bool(row['detected'])}", "false alarm": chance(row)}
        | dict(list(quantities(found, index, measurements).items())[:3])
        | {"sigma": f"{row['significance']:.1f}", "x": f"{row['x']:.1f}", "y": f"{row['y']:.1f}"}
        | {"template": printable(row["template"])}
        for index, row in enumerate(found.candidates)
    ]


def limit_rows(limits: Any) -> list[dict[str, str]]:
    """The first template's limits, interpolated to round separations."""
    import numpy as np
    from matplotlib.ticker import MaxNLocator

    curve, flux = (
        limits.curve[limits.curve["template"] == limits.templates[0]],
        flux_name(limits, limits.curve),
    )
    column, unit = ("separation_mas", "mas") if limits.pixel_scale else ("separation", "px")
    grid, stated = np.array(curve[column]), np.array(curve["contrast"] > 0)
    if not stated.any():
        return []
    ticks = MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(*grid[stated][[0, -1]])
    ticks = ticks[np.interp(ticks, grid, stated, 0, 0) == 1]
    ticks = ticks if len(ticks) else grid[stated]
    columns: dict[str, Any] = {
        "separation_au": ("au", "{:.1f}".format),
        "contrast": (f"5σ {flux}", scientific),
        "delta_mag": ("Δmag", "{:.1f}".format),
        **({} if flux == "Jy" else {"flux_jy": ("Jy", scientific)}),
        "mass": ("Jupiter masses", _mass),
        "contrast_50": ("half detected", scientific),
        "contrast_95": ("95 % detected", scientific),
    }
    return [
        {"separation": f"{tick:.5g} {unit}"}
        | {
            label: shown(np.interp(tick, grid, np.asarray(curve[name])))
            for name, (label, shown) in columns.items()
            if name in curve.colnames
        }
        for tick in ticks
    ]


def depths(limits: Any) -> list[tuple[str, str]]:
    """How deep: a few of `limit_rows`, each as its separation and its 5 sigma limit."""
    rows, name = limit_rows(limits), f"5σ {flux_name(limits, limits.curve)}"
    chosen = sorted({round(share * (len(rows) - 1)) for share in (0.05, 0.45, 0.85)}) if rows else []
    return [(rows[index]["separation"], rows[index][name]) for index in chosen]


def source_rows(both: Any) -> list[dict[str, str]]:
    """The sources of several epochs, each where it was first seen."""
    return [
        {"#": str(row["source"]), "verdict": str(row["verdict"]), "odds of being bound": _odds(row["odds"])}
        | dict(list(measured(seen[0], "").items())[:2])
        | {"epochs": f"{row['detections']} of {len(both.epochs)}", "missed at MJD": str(row["missed"])}
        for row, seen in zip(both.sources, both.measurements, strict=True)
    ]


def _odds(odds: float) -> str:
    return "> 10⁶" if odds > 1e6 else "< 10⁻⁶" if odds < 1e-6 else f"{float(f'{odds:.2g}'):g}"


def stack_rows(both: Any) -> list[dict[str, str]]:
    return [
        {
            "#": f"{rank}{'*' * bool(row['detected'])}",
            "false alarm": f"{row['false_alarm_probability']:.2g}",
            "separation": f"{row['separation_mas']:.0f} mas",
            "position angle": f"{row['position_angle']:.1f}°",
            "S/N": f"{row['snr']:.1f}",
        }
        for rank, row in enumerate(both.candidates, 1)
    ]
