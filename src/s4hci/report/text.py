"""Words that the terminal, the files and the page share."""

from typing import Any

FORMAT = 1  # of every file in a result
ONE_EPOCH = (
    "One epoch cannot tell a planet from a background star: that takes a second epoch, to see whether it "
    "moves with the star."
)


def printable(text: Any) -> str:
    """With control characters, and bytes of a file name that are no text, spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"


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
        cells["rel. flux" if found.relative else "contrast"] = f"{row['contrast']:.2e}"
        rows.append(cells | {"template": printable(row["template"])})
    return rows


def verdict(found: Any) -> str:
    """Is anything there?"""
    count = len(found.detections)
    return f"{counted(count, 'source').capitalize()} detected"
