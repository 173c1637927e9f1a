"""What several epochs of one star show together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci.errors import InputError
from s4hci.inference.motion import Motions, Position
from s4hci.results.measurement import Measurement
from s4hci.text import counted


@dataclass(frozen=True, eq=False, repr=False)
class Combination:
    """The sources of several epochs, and their stack.

    Attributes:
        sources: A row for each object that any epoch detected. `verdict` is "companion", "background" or
            "undecided", and `odds` are those of being bound.
        positions: A row for each detection of each of those.
        candidates: What only the stack of all epochs shows, best first.
        epochs: A row for each result, in the order of time.
        threshold: The S/N from which a peak of the stack is a detection.
        name: Of the star.
        notes: What was assumed or left in doubt.
    """

    sources: QTable
    positions: QTable
    candidates: QTable
    epochs: QTable
    threshold: float
    name: str
    notes: tuple[str, ...]
    motions: Motions
    tracks: tuple[list[Position], ...]
    measurements: tuple[list[Measurement], ...]

    @property
    def detections(self) -> QTable:
        """The candidates of the stack whose false-alarm probability is below 0.01."""
        return self.candidates[self.candidates["detected"]]

    @property
    def verdict(self) -> str:
        kinds = {"companion": "companion", "background": "background star", "undecided": "undecided source"}
        counts = {noun: int(np.sum(self.sources["verdict"] == kind)) for kind, noun in kinds.items()}
        counts["source"] = len(self.detections)
        parts = [
            counted(n, noun) + " in the stack alone" * (noun == "source") for noun, n in counts.items() if n
        ]
        return f"{', '.join(parts) or 'No sources'} in {len(self.epochs)} epochs"

    def plot(self, source: int = 1, **options: Any) -> Any:
        """A source's measured positions, against the track of a background star. Sources count from 1."""
        from s4hci.plots import draw, epochs

        if source not in range(1, len(self.tracks) + 1):
            raise InputError(f"source is {source!r}; give 1 to {len(self.tracks)}.")
        track, dates = self.tracks[source - 1], self.motions.epochs
        days = np.union1d(np.linspace(dates[0], dates[-1], 300), dates)
        path = self.motions.background_track(days) if self.motions.known else np.zeros((len(days), 2))
        path += track[0].offset - path[np.searchsorted(days, dates[track[0].epoch])]
        seen = [(dates[one.epoch], one.offset, one.covariance) for one in track]
        title = f"Source {source}: {self.sources['verdict'][source - 1]}"
        return draw({"track": lambda canvas: epochs.track(canvas, days, path, seen, title)}, **options)

    def __repr__(self) -> str:
        return f"<Combination: {self.verdict.lower()}>"
