"""Everything that `run` learns of one star."""

from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from astropy.table import QTable

from s4hci.detection import Detection
from s4hci.measure.limits import Limits
from s4hci.measure.measurement import Measurement
from s4hci.report.cubes import Cubes, Quality
from s4hci.report.facts import Fact
from s4hci.report.text import verdict
from s4hci.report.vetting import Vetting


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Attributes:
    detection: The maps and the candidates.
    limits: What could have been found.
    measurements: The position and spectrum of each detection, in the order of the candidates.
    vettings: The checks of each detection and of the best other peaks, in the same order.
    cubes: The data, the speckle model and the residual.
    quality: Of each frame.
    facts: What was known of the observation, and where each value came from.
    centring: A picture of it, as PNG.
    warnings: What puts the statistics in doubt, such as extended light.
    settings: The text of `settings.toml`.
    version: Of the s4hci that made it.
    """

    detection: Detection
    limits: Limits
    measurements: tuple[Measurement, ...]
    vettings: tuple[Vetting, ...]
    cubes: Cubes
    quality: Quality
    facts: tuple[Fact, ...]
    centring: bytes
    warnings: tuple[str, ...]
    settings: str
    version: str

    @property
    def candidates(self) -> QTable:
        return self.detection.candidates

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of the search and of the limits. Each measurement has its own."""
        return tuple(dict.fromkeys([*self.detection.notes, *self.limits.notes]))

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `s4hci run` writes. Returns the path of the report."""
        storage = import_module("s4hci.report.storage")
        storage.save(self, place := storage.result_folder(folder, overwrite))
        return place.path / "report.html"

    def plot(self, *args: Any, **options: Any) -> Any:
        """A figure: "significance", "limits", "completeness", "residual", "quality" or "eigenpatches"."""
        return import_module("s4hci.report.figures").plot(self, *args, **options)

    def _repr_html_(self) -> str:
        return import_module("s4hci.report.page").summary(self.detection, self)

    def __repr__(self) -> str:
        return f"<Result: {verdict(self.detection).lower()}>"
