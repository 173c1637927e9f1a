"""What a search could have found, in the user's terms."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci.companion import throughput
from s4hci.detection import DETECTION_LEVEL, Detection, Search
from s4hci.detection.noise import profile_at
from s4hci.detection.result import NEAR_MASK, magnitudes
from s4hci.measure.completeness import Recovery
from s4hci.measure.response import Response, measure_response
from s4hci.measure.starlight import photon_noise, raw_contrast, starlight

SIGMAS = 5.0
STEPS_PER_DECADE = 20  # of the contrasts at which completeness is given


@dataclass(frozen=True, eq=False, repr=False)
class Limits:
    """Detection limits. A contrast is the mean over channels, and is NaN where no limit can be stated.

    Attributes:
        curve: A row for each template and separation. `contrast` is where the significance reaches 5, on
            average round the ring; `reason` says why it is NaN. Each column has a description.
        maps: (template, y, x): the same contrast at each place, on the grid of the detection's maps. It
            is NaN where nothing was searched, on a detected companion, and where there is no throughput.
        completeness: (template, separation, contrast): the share of companions that would be detected,
            of those at searched places.
        templates: Their names.
        separations: Those of the curve and the completeness, in pixels.
        contrasts: Those of the completeness.
        false_alarm_probability: Over the whole search, at which the completeness holds.
        threshold: The significance that has this probability.
        center: The star in the maps, (x, y).
        mask_radius: Of the coronagraph, in pixels.
        method: The speckle model and its settings.
        fwhm: The width of a resolution element, in pixels.
        pixel_scale: Milliarcseconds per pixel, where known.
        oriented: Whether North is up and East left in the maps.
        relative: Whether contrasts are only relative, for want of the star's flux.
        name: Of the star.
        notes: What a reader of the limits should know, beyond the detection's own notes.
    """

    curve: QTable
    maps: np.ndarray
    completeness: np.ndarray
    templates: tuple[str, ...]
    separations: np.ndarray
    contrasts: np.ndarray
    false_alarm_probability: float
    threshold: float
    center: np.ndarray
    mask_radius: float
    method: str
    fwhm: float
    pixel_scale: float | None
    oriented: bool
    relative: bool
    name: str
    notes: tuple[str, ...]

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the limits, with `s4hci.report.figures.plot`."""
        return import_module("s4hci.report.figures").plot(self, *args, **options)

    def __repr__(self) -> str:
        stated = self.curve["contrast"][np.isfinite(self.curve["contrast"])]
        depth = f"down to a contrast of {stated.min():.2g}" if len(stated) else "none can be stated"
        return f"<Limits for {', '.join(self.templates)}: {depth}>"


def measure_limits(
    found: Detection, span: tuple[float, float], false_alarm_probability: float = DETECTION_LEVEL
) -> Limits:
    """The limits of a search, from the least to the greatest separation in `span`."""
    search = found.search
    assert search is not None
    scene, radius = search.scene, search.look.separation
    separations = np.arange(np.ceil(span[0]), np.floor(span[1]) + 1)
    separations = separations if len(separations) else np.array([np.mean(span)])
    threshold = search.false_alarms.threshold(false_alarm_probability)

    clear = clear_of_companions(found)
    response = measure_response(search, clear)
    recovery = Recovery.of(search, response, clear, separations)
    curve = _curve(search, response, recovery, threshold)
    contrasts = _grid(curve["contrast_50"])
    stated = clear & (radius >= span[0]) & (radius <= span[1]) & (response.sensitivity > 0)
    needed = np.interp(radius, separations, recovery.snr(SIGMAS))
    completeness = [recovery.completeness(contrast, threshold) for contrast in contrasts[:, None, None]]
    return Limits(
        curve=curve,
        maps=needed / np.where(stated, response.sensitivity, np.nan),
        completeness=np.stack(completeness, 2) if completeness else np.empty((*recovery.scatter.shape, 0)),
        templates=found.templates,
        separations=separations,
        contrasts=contrasts,
        false_alarm_probability=float(false_alarm_probability),
        threshold=float(threshold),
        center=found.center,
        mask_radius=float(scene.obs.mask_radius or 0),
        method=found.method,
        fwhm=found.fwhm,
        pixel_scale=found.pixel_scale,
        oriented=found.oriented,
        relative=found.relative,
        name=found.name,
        notes=_notes(curve, len(found.detections)),
    )


def clear_of_companions(found: Detection) -> np.ndarray:
    """(y, x): the searched places at which a further source could be told from the detected ones."""
    assert found.search is not None
    scene, clear = found.search.scene, found.search.scene.searched.copy()
    for row in found.detections:
        clear &= np.abs(scene.offsets - found.search.look.offset(row["x"], row["y"])) > scene.fwhm
    return clear


def _curve(search: Search, response: Response, recovery: Recovery, threshold: float) -> QTable:
    separations = recovery.separations
    scene, obs, light = search.scene, search.scene.obs, starlight(search.scene.obs, separations)
    contrast = recovery.snr(SIGMAS) / recovery.sensitivity.mean(2)
    stated = np.isfinite(contrast)
    mask_radius = obs.mask_radius or 0
    reasons = {
        "": stated,
        "under the mask": separations < mask_radius,
        "too near the mask to search": separations < min(scene.separations[0], mask_radius + scene.fwhm),
        "not searched": recovery.coverage == 0,
    }
    near_mask = (separations < mask_radius + NEAR_MASK * scene.fwhm) & (obs.transmission is None)
    meaning = "mean over channels" + ", relative: the star's flux is unknown" * obs.relative
    columns = {
        "template": (np.array([[template.name] for template in search.templates]), None, "the spectrum"),
        "separation": (separations, ".1f", "pixels"),
        "contrast": (contrast, ".3g", f"at which the significance is {SIGMAS:g}; {meaning}"),
        "contrast_50": (
            recovery.contrast(0.5, threshold),
            ".3g",
            "at which half of all companions are detected",
        ),
        "contrast_95": (recovery.contrast(0.95, threshold), ".3g", "at which 95 % are detected"),
        "throughput": (
            np.where(stated, profile_at(response.throughput, separations), np.nan),
            ".2f",
            "the share of a faint source that the coronagraph and the model leave in the residual images",
        ),
        "coverage": (recovery.coverage, ".2f", "the share of the ring for which the limits hold"),
        "raw_contrast": (raw_contrast(obs, light), ".3g", "the median starlight, over the PSF's peak"),
        "near_mask": (near_mask, None, "the coronagraph dims a source by an unknown amount"),
        "reason": (np.select(list(reasons.values()), list(reasons), "no throughput"), None, "for a NaN"),
    }
    if obs.gain:
        floor = SIGMAS * photon_noise(obs, light, search.look.spectra)
        floor /= np.where(stated, throughput(obs, separations), np.nan)
        columns["photon_limit"] = (floor, ".3g", "the contrast if only the star's photon noise were left")
    if obs.pixel_scale:
        columns["separation_mas"] = (separations * obs.pixel_scale, ".1f", "milliarcseconds")
    if not obs.relative:
        columns["delta_mag"] = (magnitudes(contrast), ".2f", "magnitudes fainter than the star")
    table = QTable({name: np.broadcast_to(c[0], contrast.shape).ravel() for name, c in columns.items()})
    for name, (_, style, description) in columns.items():
        table[name].info.format, table[name].info.description = style, description
    return table


def _grid(halfway: np.ndarray) -> np.ndarray:
    """Contrasts from well below the deepest limit to well above the shallowest."""
    if not np.isfinite(halfway).any():
        return np.empty(0)
    low, high = STEPS_PER_DECADE * np.log10([np.nanmin(halfway) / 4, np.nanmax(halfway) * 4])
    return 10 ** (np.arange(np.floor(low), np.ceil(high) + 1) / STEPS_PER_DECADE)


def _notes(curve: QTable, companions: int) -> tuple[str, ...]:
    notes = []
    stated = curve[np.isfinite(curve["contrast"])]
    if companions:
        notes.append("The detected companions were taken out before the limits were measured.")
    if stated["near_mask"].any():
        notes.append(
            f"The coronagraph's transmission is unknown, so the limits out to "
            f"{stated['separation'][stated['near_mask']].max():.0f} px may be too deep."
        )
    if np.any(stated["coverage"] < 0.9):
        least = stated["coverage"].min()
        notes.append(f"The limits hold for searched places, which are as little as {least:.0%} of a ring.")
    return tuple(notes)
