"""Injected companions, against what the limits and the errors predicted."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from astropy.table import QTable

from s4hci.results.detection import Detection
from s4hci.results.files import stamp, write_ecsv
from s4hci.results.folder import Folder
from s4hci.results.limits import Limits
from s4hci.results.tables import described

FILES = ("recovery.ecsv", "recovery.png", "recovery.pdf")
DEVIATIONS = ("contrast_deviation", "x_deviation", "y_deviation")
_COLUMNS = {
    "separation": (".2f", "pixels"),
    "position_angle": (".2f", "degrees"),
    "contrast": (".3g", "as injected"),
    "expected_significance": (".1f", "from the limit at that place"),
    "probability": (".2f", "of detection, from that"),
    "detected": (None, "by a fresh search"),
    "significance": (".1f", "in that search"),
    "measured_contrast": (".3g", "NaN unless detected"),
    "contrast_error": (".2g", "statistical"),
    **dict.fromkeys(DEVIATIONS, (".2f", "measured less injected, over the stated error")),
}


@dataclass(frozen=True, eq=False, repr=False)
class Recovery:
    """What became of the injected companions.

    Attributes:
        table: A row for each injected companion. Each column has a description.
        limits: Of the data as they are.
    """

    table: QTable
    limits: Limits

    @classmethod
    def of(cls, rows: list[dict[str, Any]], found: Detection, limits: Limits) -> Self:
        table = described(
            {n: ([row.get(n, np.nan) for row in rows], *about) for n, about in _COLUMNS.items()}
        )
        table.meta = stamp(found)
        return cls(table, limits)

    @property
    def summary(self) -> str:
        table, chances = self.table, np.array(self.table["probability"])
        found = table[table["detected"]]
        text = f"{len(found)} of {len(table)} injected companions were detected, where the limits predict "
        text += f"{chances.sum():.1f} ± {np.sqrt(np.sum(chances * (1 - chances))):.1f}."
        if not len(found):
            return text
        flux, *axes = (np.sqrt(np.mean(np.square(found[name]))) for name in DEVIATIONS)
        return (
            f"{text} Their contrasts are off by {flux:.1f} times the stated error (rms), and "
            f"their positions by {np.hypot(*axes) / 2**0.5:.1f}."
        )

    def plot(self, **options: Any) -> Any:
        """What was found against the limit, its significance against the expected, and the errors."""
        from s4hci.plots import curves, draw

        curve = self.limits.curve[self.limits.curve["template"] == self.limits.templates[0]]
        values = self.limits.axis, curve, self.table, self.limits.threshold
        return draw({"recovery": lambda canvas: curves.recovery(canvas, *values)}, **options)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `s4hci recover` writes. Returns the path of the table."""
        from s4hci.plots import pdf, png

        place, figure = Folder.at(folder, "recovery", FILES, overwrite), self.plot()
        with place.writing() as stage:
            write_ecsv(self.table, stage / FILES[0])
            (stage / FILES[1]).write_bytes(png(figure))
            (stage / FILES[2]).write_bytes(pdf(figure))
        return place.path / FILES[0]

    def __repr__(self) -> str:
        return f"<Recovery: {self.summary}>"
