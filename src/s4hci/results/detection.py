"""What a search found, in the user's terms."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from astropy.table import QTable

from s4hci.companion import STAR_TEMPERATURE
from s4hci.compute import using
from s4hci.errors import InputError
from s4hci.geometry import to_polar
from s4hci.inference.cubes import Cubes
from s4hci.inference.false_alarms import DETECTION_LEVEL, LEAST_PROBABILITY
from s4hci.inference.search import Search
from s4hci.inference.vetting import FEWEST
from s4hci.prepare.findings import TRUSTED, Finding
from s4hci.results.measurement import Measurement
from s4hci.results.tables import described, in_other_units, sky_facts


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """Maps and candidates. Maps have the frames' shape and scale, and are NaN where nothing was searched.

    Attributes:
        snr: (y, x): signal over noise, for the best template at each place.
        significance: The same in Gaussian sigmas, after the small-sample correction.
        center: The star in the maps, (x, y).
        candidates: Every detection and at least the ten best peaks, best first.
        templates: Their names.
        template_snr: (template, y, x).
        threshold: The significance from which a peak is a detection.
        method: The speckle model and its settings.
        fwhm: The width of a resolution element, in pixels.
        pixel_scale: Milliarcseconds per pixel, where known.
        oriented: Whether North is up and East left. If not, angles are in the detector's frame.
        relative: Whether contrasts are only relative, for want of the star's flux.
        name: Of the star.
        provenance: Where each fact about the observation came from.
        notes: What was assumed, mended or left in doubt.
        findings: What the data say of the values that were given.
        parallax: Of the star in mas, where it was given.
        measurement: For a search `near` a place: the source there, or upper limits if there is none.
        search: The fitted model behind all this. It is not saved.
    """

    snr: np.ndarray
    significance: np.ndarray
    center: np.ndarray
    candidates: QTable
    templates: tuple[str, ...]
    template_snr: np.ndarray
    threshold: float
    method: str
    fwhm: float
    pixel_scale: float | None
    oriented: bool
    relative: bool
    name: str
    provenance: dict[str, str]
    notes: tuple[str, ...]
    search: Search | None = field(default=None)
    findings: tuple[Finding, ...] = ()
    parallax: float | None = None
    measurement: Measurement | None = None

    @property
    def detections(self) -> QTable:
        """The candidates whose false-alarm probability is below 0.01."""
        return self.candidates[self.candidates["detected"]]

    @property
    def has_eigenpatches(self) -> bool:
        return self.search is not None and hasattr(self.search.fit.filter, "eigenpatches")

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A figure: "significance", "residual" (data, model and residual) or, for S4, "eigenpatches"."""
        from s4hci.plots import draw, maps, style

        grid = style.Field(
            self.center,
            self.fwhm,
            self.pixel_scale,
            self.oriented,
            np.isfinite(self.significance),
            self.parallax,
        )

        def significance(canvas: Any) -> None:
            marked = self.candidates[: max(len(self.detections), FEWEST)]
            maps.significance(canvas, grid, self.significance, marked, self.threshold, self.name)

        def residual(canvas: Any, channel: int | None = None, cubes: Cubes | None = None) -> None:
            with using():
                cubes = cubes or Cubes.of(self._search("residual"))
            maps.residual(canvas, grid, cubes, self.snr, self.detections, channel)

        def eigenpatches(canvas: Any, separation: float | None = None, count: int = 6) -> None:
            search = self._search("eigenpatches")
            if not self.has_eigenpatches:
                raise InputError(f"{self.method} has no eigen-patches; detect with method=s4hci.S4().")
            scene, ring = (
                search.scene,
                round(float(np.mean(search.scene.separations)) if separation is None else separation),
            )
            with using():
                variances, patches = search.fit.filter.eigenpatches(ring)
            cuts = patches[: max(count, 1), :, :, patches.shape[3] // 2]
            maps.eigenpatches(canvas, variances / scene.scale**2, cuts, scene.obs.wavelengths, ring)

        return draw(
            {"significance": significance, "residual": residual, "eigenpatches": eigenpatches},
            kind,
            **options,
        )

    def _search(self, kind: str) -> Search:
        if self.search is None:
            raise InputError(f"The figure {kind!r} needs the fitted model, which is not saved; detect again.")
        return self.search

    def __repr__(self) -> str:
        return f"<Detection: {len(self.detections)} detected among {len(self.candidates)} candidates>"

    @classmethod
    def of(cls, search: Search, findings: tuple[Finding, ...] = ()) -> Self:
        scene, maps = search.scene, search.maps
        snr = np.where(scene.searched & scene.sector, search.snr, np.nan)
        significance = search.significance(snr, scene.separation, maps.lines[:, None, None])
        best, candidates = np.nan_to_num(significance).argmax(0)[None], _candidates(search)
        return cls(
            snr=np.take_along_axis(snr, best, 0)[0],
            significance=significance.max(0),
            center=np.array(scene.obs.center),
            candidates=candidates,
            templates=tuple(template.name for template in maps.templates),
            template_snr=np.array([snr[maps.kinds == kind].max(0) for kind in range(len(maps.templates))]),
            threshold=search.false_alarms.threshold(),
            method=repr(search.fit.model),
            provenance=dict(scene.obs.provenance),
            notes=_notes(search)
            + tuple(
                f"The data contradict the {one.name} that you trust: {one.measured}."
                for one in findings
                if one.verdict == TRUSTED
            ),
            findings=findings,
            search=search,
            **sky_facts(scene),
        )


def _notes(search: Search) -> tuple[str, ...]:
    scene, obs = search.scene, search.scene.obs
    shaped = (
        any(t.name not in ("flat", "white", "line") for t in search.maps.templates)
        and len(obs.wavelengths) > 1
    )
    places = "; ".join(
        "x = {:.1f}, y = {:.1f}".format(*scene.pixel(source.offset)) for source in search.blemishes
    )
    cautions = {
        f"The templates take the star for a black body at {STAR_TEMPERATURE:.0f} K.": (
            shaped and obs.star_spectrum is None and obs.star_temperature is None
        ),
        "A detection is near the coronagraph, whose transmission is unknown: it may be brighter.": any(
            scene.near_mask(abs(candidate.source.offset)) for candidate in search.detections
        ),
        "Some peaks lie on a ridge, as along a disk. The candidates there are judged against that light, "
        "and so are less significant than the map shows; the limits allow for it.": search.clumps,
        "Peaks that are dark, that stay on the detector or that only some exposures show were taken out, and "
        f"are no candidates: {places}.": search.blemishes,
    }
    return (*obs.notes, *search.fit.filter.notes, *(note for note, applies in cautions.items() if applies))


def _candidates(search: Search) -> QTable:
    obs, peaks, maps = search.scene.obs, search.candidates, search.maps
    offsets = np.array([peak.source.offset for peak in peaks], complex)
    separation, angle = to_polar(offsets)
    chance = np.array([peak.false_alarm_probability for peak in peaks])
    names = [maps.templates[maps.kinds[peak.spectrum]].name for peak in peaks]
    columns = {
        "x": (obs.center[0] + offsets.real, ".2f", "pixel column in the maps, from 0"),
        "y": (obs.center[1] + offsets.imag, ".2f", "pixel row in the maps, from 0"),
        "separation": (separation, ".2f", "pixels"),
        "position_angle": (
            angle,
            ".2f",
            f"degrees from {'North through East' if obs.oriented else '+y through -x'}",
        ),
        "snr": ([peak.snr for peak in peaks], ".1f", "signal over noise"),
        "significance": ([peak.significance for peak in peaks], ".1f", "Gaussian sigmas"),
        "false_alarm_probability": (chance, ".2g", "over all places and templates"),
        "upper_bound": (chance <= LEAST_PROBABILITY, None, "the probability is this or less"),
        "detected": (chance < DETECTION_LEVEL, None, f"the probability is below {DETECTION_LEVEL}"),
        "contrast": (
            [peak.source.contrast.mean() for peak in peaks],
            ".3g",
            "mean over channels" + ", relative: the star's flux is unknown" * obs.relative,
        ),
        "template": (np.array(names, str), None, "the best one"),
        "near_mask": (search.scene.near_mask(separation), None, "dimmed by an unknown amount"),
    }
    return described(columns | in_other_units(obs, separation, columns["contrast"][0]))
