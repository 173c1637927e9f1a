"""From a finished search and some places, to measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy.nddata import extract_array

from s4hci.companion import Source
from s4hci.detection import DETECTION_LEVEL, Look, Search
from s4hci.detection.result import NEAR_MASK
from s4hci.detection.search import Peak
from s4hci.geometry import to_polar
from s4hci.measure.equations import NEAR, NUDGE
from s4hci.measure.fitting import Estimate, fit_sources
from s4hci.measure.measurement import Measurement

MATCH = 1.0  # resolution elements, within which a detection is the source that was asked for
CUT_OUT = 4.0  # resolution elements: the half-width of the pictures


def measure(
    search: Search, places: Sequence[complex], systematics: dict[str, float], provenance: dict[str, str]
) -> list[Measurement]:
    """A measurement for each offset from the star."""
    scene, obs = search.scene, search.scene.obs
    detections = [peak for peak in search.peaks if peak.false_alarm_probability < DETECTION_LEVEL]
    matches = _matches(places, detections, MATCH * scene.fwhm)
    asked = [
        _forced(search, place) if peak is None else peak for place, peak in zip(places, matches, strict=True)
    ]
    others = [peak.source for peak in detections if peak not in matches]
    close = [s for s in others if any(abs(s.offset - p.source.offset) < NEAR * scene.fwhm for p in asked)]
    look, estimates = fit_sources(
        search,
        [peak.source for peak in asked] + close,
        [peak is not None for peak in matches] + [True] * len(close),
        [source for source in others if source not in close],
    )
    assert obs.psf is not None
    measurements = []
    pictures = _pictures(look, estimates[: len(asked)], [peak.snr for peak in asked])
    for peak, match, estimate, picture in zip(asked, matches, estimates, pictures, strict=False):
        offset, gaps = estimate.source.offset, np.where(estimate.live, 1, np.nan)
        (x, y), (separation, angle) = look.pixel(offset), to_polar(offset)
        measurements.append(
            Measurement(
                x=float(x),
                y=float(y),
                separation=float(separation),
                position_angle=float(angle),
                position_covariance=estimate.position_covariance,
                wavelengths=np.array(obs.wavelengths),
                spectrum=estimate.source.contrast * gaps,
                spectrum_covariance=estimate.spectrum_covariance * np.outer(gaps, gaps),
                systematics=dict(systematics),
                detected=match is not None,
                significance=peak.significance,
                template=search.templates[peak.template].name,
                **picture,
                star_counts=obs.psf.sum((1, 2), float).clip(0) / scene.scale,
                star_spectrum=None if obs.star_spectrum is None else np.array(obs.star_spectrum),
                fwhm=scene.fwhm,
                pixel_scale=obs.pixel_scale,
                epoch=obs.epoch,
                oriented=bool(obs.oriented),
                relative=bool(obs.relative),
                name=obs.name,
                instrument=obs.instrument,
                provenance=dict(provenance),
                notes=_notes(look, estimate, match is not None),
            )
        )
    return measurements


def _matches(places: Sequence[complex], peaks: list[Peak], reach: float) -> list[Peak | None]:
    """The peak at each place, if any. The closest pairs are matched first, and no peak twice."""
    pairs = [(abs(peak.source.offset - place), i, peak) for i, place in enumerate(places) for peak in peaks]
    matches: list[Peak | None] = [None] * len(places)
    for distance, index, peak in sorted(pairs, key=lambda pair: pair[0]):
        if distance < reach and matches[index] is None and peak not in matches:
            matches[index] = peak
    return matches


def _forced(search: Search, place: complex) -> Peak:
    """What the search shows at a place where it detected nothing."""
    look = search.look
    snr = look.read(search.snr, place)
    index = int(snr.argmax())
    significance = float(look.noise.significance(snr[index], abs(place)))
    contrast = look.spectra[index] * max(snr[index], 0.1) / abs(look.read(search.sensitivity[index], place))
    chance = float(search.false_alarms.probability(significance))
    return Peak(Source(place, contrast), index, float(snr[index]), significance, chance)


def _pictures(look: Look, estimates: Sequence[Estimate], heights: Sequence[float]) -> list[dict[str, Any]]:
    """Cut-outs of what the speckle model leaves, with and without the sources, as means over the channels."""
    psf = look.scene.obs.psf
    assert psf is not None
    share = NUDGE / max(*heights, NUDGE)
    nudges = [Source(e.source.offset, share * e.source.contrast) for e in estimates]
    left = look.filter.residual()
    light = (look.model.fit(look.scene.plus(nudges)).residual() - left) / share
    size, pictures = 2 * round(CUT_OUT * look.scene.fwhm) + 1, []
    for estimate in estimates:
        x, y = np.rint(look.pixel(estimate.source.offset)).astype(int)
        peak = psf[estimate.live].max((1, 2)).sum()
        model, residual = (
            extract_array(cube[estimate.live].sum(0) / peak, (size, size), (y, x)) for cube in (light, left)
        )
        corner = np.array([x, y]) - size // 2
        pictures.append({"data": model + residual, "model": model, "residual": residual, "corner": corner})
    return pictures


def _notes(look: Look, estimate: Estimate, detected: bool) -> tuple[str, ...]:
    obs = look.scene.obs
    edge = (obs.mask_radius or 0) + NEAR_MASK * look.scene.fwhm
    cautions = {
        "Nothing is detected here, so the position was held and the spectrum gives upper limits.": not detected,
        "The fit did not settle, so its errors may be too small.": not estimate.settled,
        "The source is near the coronagraph, whose transmission is unknown: it may be brighter.": (
            obs.transmission is None and abs(estimate.source.offset) < edge
        ),
        f"{np.sum(~estimate.live)} of the channels hold no information here.": not estimate.live.all(),
    }
    return (*obs.notes, *(note for note, applies in cautions.items() if applies))
