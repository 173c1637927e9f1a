"""Everything that `run` learns of one star."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci.errors import InputError
from s4hci.geometry import offsets
from s4hci.inference.cubes import Cubes, Quality
from s4hci.inference.vetting import Vetting
from s4hci.results.detection import Detection
from s4hci.results.facts import Fact
from s4hci.results.limits import Limits
from s4hci.results.measurement import Measurement
from s4hci.results.picture import Picture
from s4hci.results.text import verdict
from s4hci.star import Star


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The search of one star, with its measurements and limits.

    Attributes:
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
        picture: The sky with the star removed, if the search found extended light.
        star: What was given of it, with the coordinates in the headers.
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
    picture: Picture | None = None
    star: Star = Star()

    def fact(self, name: str) -> str:
        return next((fact.value for fact in self.facts if fact.name == name), "")

    @property
    def epoch(self) -> float | None:
        """The modified Julian date, where known."""
        return float(date.removeprefix("MJD ")) if (date := self.fact("epoch")) else None

    @property
    def candidates(self) -> QTable:
        return self.detection.candidates

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of the search and of the limits. Each measurement has its own."""
        return tuple(dict.fromkeys([*self.detection.notes, *self.limits.notes]))

    def plot(self, kind: str = "significance", **options: Any) -> Any:
        """A figure: "significance", "limits", "completeness", "residual", "quality" or "eigenpatches".

        With a grid of masses there is also "chance", and with extended light "image".
        """
        found = self.detection
        kinds: dict[str, tuple[Any, dict[str, Any]]] = {
            "significance": (found.plot, {}),
            "limits": (self.limits.plot, {"detections": found.detections}),
            "completeness": (self.limits.plot, {}),
            "residual": (found.plot, {"cubes": self.cubes}),
            "quality": (self._plot_quality, {}),
            "eigenpatches": (found.plot, {}),
        }
        if self.limits.chance is not None:
            kinds["chance"] = (self.limits.plot, {})
        if picture := self.picture:
            kinds["image"] = (lambda _, **more: picture.plot(**more), {})
        if (kind := kind or "significance") not in kinds:
            raise InputError(f"The figure {kind!r} is unknown; give one of {', '.join(kinds)}.")
        return kinds[kind][0](kind, **kinds[kind][1], **options)

    def _plot_quality(self, kind: str, **options: Any) -> Any:
        from s4hci.plots import curves, draw

        found, quality = self.detection, self.quality
        clear = np.isfinite(found.template_snr[0])
        for row in found.detections:
            clear &= np.abs(offsets(clear.shape, (row["x"], row["y"]))) > 2 * found.fwhm
        values = (
            quality.starlight,
            quality.masked,
            self.cubes.wavelengths,
            found.template_snr[0][clear],
            found.templates[0],
        )
        return draw({kind: lambda canvas: curves.quality(canvas, *values)}, **options)

    def __repr__(self) -> str:
        return f"<Result: {verdict(self.detection).lower()}>"
