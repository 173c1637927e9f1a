"""What a search found, in the user's terms."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci.companion import STAR_TEMPERATURE
from s4hci.detection.false_alarms import DETECTION_LEVEL, LEAST_PROBABILITY
from s4hci.detection.search import Search
from s4hci.geometry import to_polar

NEAR_MASK = 2.0  # resolution elements beyond the coronagraph's edge, within which it dims a source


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

    @property
    def detections(self) -> QTable:
        """The candidates whose false-alarm probability is below 0.01."""
        return self.candidates[self.candidates["detected"]]

    def plot(self, *args: Any, **options: Any) -> Any:
        """A figure: "significance", "residual" (data, model and residual) or, for S4, "eigenpatches"."""
        return import_module("s4hci.report.figures").plot(self, *args, **options)

    def _repr_html_(self) -> str:
        return import_module("s4hci.report.page").summary(self)

    def __repr__(self) -> str:
        return f"<Detection: {len(self.detections)} detected among {len(self.candidates)} candidates>"


def summarise(search: Search) -> Detection:
    scene, obs = search.scene, search.scene.obs
    maps = np.where(scene.searched, search.snr, np.nan)
    snr, candidates = maps.max(0), _candidates(search)
    notes = [*obs.notes, *search.look.filter.notes]
    shaped = any(t.name not in ("flat", "white") for t in search.templates) and len(obs.wavelengths) > 1
    if shaped and obs.star_spectrum is None and obs.star_temperature is None:
        notes.append(f"The templates take the star for a black body at {STAR_TEMPERATURE:.0f} K.")
    if np.any(candidates["near_mask"] & candidates["detected"]):
        notes.append(
            "A detection is near the coronagraph, whose transmission is unknown: it may be brighter."
        )
    if search.extended:
        notes.append(
            "Some peaks form a chain, as along a disk. The candidates there are judged against that light, "
            "and so are less significant than the map shows; the limits allow for it."
        )
    return Detection(
        snr=snr,
        significance=search.noise.significance(snr, search.look.separation),
        center=np.array(obs.center),
        candidates=candidates,
        templates=tuple(template.name for template in search.templates),
        template_snr=maps,
        threshold=search.false_alarms.threshold(),
        method=repr(search.look.model),
        fwhm=scene.fwhm,
        pixel_scale=obs.pixel_scale,
        oriented=bool(obs.oriented),
        relative=obs.relative,
        name=obs.name,
        provenance=dict(obs.provenance),
        notes=tuple(notes),
        search=search,
    )


def magnitudes(contrast: Any) -> Any:
    """How much fainter than the star; NaN for a contrast that is not positive."""
    return -2.5 * np.log10(np.where(np.asarray(contrast) > 0, contrast, np.nan))


def _candidates(search: Search) -> QTable:
    obs, peaks = search.scene.obs, search.peaks
    offsets = np.array([peak.source.offset for peak in peaks], complex)
    separation, angle = to_polar(offsets)
    chance = np.array([peak.false_alarm_probability for peak in peaks])
    edge = (obs.mask_radius or 0) + NEAR_MASK * search.scene.fwhm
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
        "template": (np.array([search.templates[p.template].name for p in peaks], str), None, "the best one"),
        "near_mask": ((separation < edge) & (obs.transmission is None), None, "dimmed by an unknown amount"),
    }
    if obs.pixel_scale:
        columns["separation_mas"] = (separation * obs.pixel_scale, ".1f", "milliarcseconds")
    if not obs.relative:
        columns["delta_mag"] = (magnitudes(columns["contrast"][0]), ".2f", "magnitudes fainter than the star")
    table = QTable({name: values for name, (values, _, _) in columns.items()})
    for name, (_, style, description) in columns.items():
        table[name].info.format, table[name].info.description = style, description
    return table
