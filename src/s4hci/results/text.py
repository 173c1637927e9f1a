"""Words that the terminal, the files and the page share."""

from typing import Any

from s4hci.text import counted, printable

ONE_EPOCH = (
    "One epoch cannot tell a planet from a background star: that takes a second epoch, to see whether it "
    "moves with the star."
)


def chance(row: Any) -> str:
    """A candidate's false-alarm probability."""
    return f"{'≤ ' * bool(row['upper_bound'])}{row['false_alarm_probability']:.2g}"


def peak_rows(found: Any) -> list[dict[str, str]]:
    """The candidates as text, under headings that say which frame and which flux scale they are in."""
    rows = []
    for rank, row in enumerate(found.candidates, 1):
        cells = {"#": f"{rank}{'*' * bool(row['detected'])}", "x": f"{row['x']:.1f}", "y": f"{row['y']:.1f}"}
        cells["sep px"] = f"{row['separation']:.1f}"
        if found.pixel_scale:
            cells["mas"] = f"{row['separation_mas']:.0f}"
        cells["PA °" if found.oriented else "angle °"] = f"{row['position_angle']:.1f}"
        cells["sigma"], cells["false alarm"] = f"{row['significance']:.1f}", chance(row)
        if not (found.relative and "flux_jy" in row.colnames):
            cells["rel. flux" if found.relative else "contrast"] = f"{row['contrast']:.2e}"
        if "flux_jy" in row.colnames:
            cells["Jy"] = f"{row['flux_jy']:.2e}"
        rows.append(cells | {"template": printable(row["template"])})
    return rows


def verdict(found: Any) -> str:
    """Is anything there?"""
    count = len(found.detections)
    return f"{counted(count, 'source').capitalize()} detected"


def place(found: Any, row: Any) -> str:
    """Where a candidate is."""
    mas = f"{row['separation_mas']:.0f} mas ({row['separation']:.1f} px)" if found.pixel_scale else ""
    angle = "position angle {:.1f}°" if found.oriented else "{:.1f}° in the detector's frame"
    return f"{mas or format(row['separation'], '.1f') + ' px'}, {angle.format(row['position_angle'])}"


def depths(limits: Any) -> list[tuple[str, float]]:
    """How deep: the first template's 5 sigma contrast at a few separations across the search."""
    rows = [r for r in limits.curve if r["template"] == limits.templates[0] and r["contrast"] > 0]
    chosen = sorted({round(share * (len(rows) - 1)) for share in (0.1, 0.45, 0.8)}) if rows else []
    column, unit = ("separation_mas", "mas") if limits.pixel_scale else ("separation", "px")
    return [(f"{rows[i][column]:.0f} {unit}", float(rows[i]["contrast"])) for i in chosen]
