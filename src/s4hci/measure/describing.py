"""From a finished search and some places, to measurements."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s4hci.companion import Source
from s4hci.detection import DETECTION_LEVEL, Look, Search
from s4hci.detection.result import NEAR_MASK
from s4hci.detection.search import Peak
from s4hci.geometry import to_polar
from s4hci.measure.equations import NEAR
from s4hci.measure.fitting import Estimate, fit_sources
from s4hci.measure.measurement import Measurement
from s4hci.measure.ring import annulus
from s4hci.models.protocol import Model
from s4hci.prepare.images import square

MATCH = 1.0  # resolution elements, within which a detection is the source that was asked for
BESIDE = 2.0  # and within which the search cannot be trusted to part two sources
UNMISTAKABLE = 12.0  # a S/N that no speckle reaches
POOR_FIT = 2.0  # times the expected variance
SHOWN = 5.0  # sigmas of a source that are put back to picture it: more would bend the speckle model
CUT_OUT = 4.0  # resolution elements: the half-width of the pictures


def measure(
    model: Model,
    search: Search,
    places: Sequence[complex],
    systematics: dict[str, float],
    provenance: dict[str, str],
) -> list[Measurement]:
    """A measurement for each offset from the star, by a model that keeps every channel apart."""
    scene, obs = search.scene, search.scene.obs
    look, estimates, peaks = _fit(model, search, places)
    assert obs.psf is not None
    measurements = []
    pictures = _pictures(look, scene.searched, estimates, peaks)
    for peak, estimate, picture in zip(peaks, estimates, pictures, strict=True):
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
                detected=_detected(peak),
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
                notes=_notes(look, estimate, _detected(peak)),
            )
        )
    return measurements


def _fit(model: Model, search: Search, places: Sequence[complex]) -> tuple[Look, list[Estimate], list[Peak]]:
    """Detections near the places are fitted with them, and the rest are taken out as the search left them."""
    fwhm, detections = search.scene.fwhm, _detections(search)
    matches = _matches(places, detections, MATCH * fwhm)
    others = [peak.source for peak in detections if peak not in matches]
    close = [s for s in others if any(abs(s.offset - place) < NEAR * fwhm for place in places)]
    held = [source for source in others if source not in close]
    starts = _starts(search, places, matches)
    moves = [peak is not None for peak in matches] + [True] * len(close)
    scene = annulus(search.scene, (source.offset for source in starts + close))
    fit = partial(fit_sources, model, scene, search.look.spectra, held)
    look, estimates = fit(starts + close, moves)

    peaks = [
        peak or _forced(search, estimate, detections)
        for peak, estimate in zip(matches, estimates, strict=False)
    ]
    shown = [_detected(peak) for peak in peaks] + [True] * len(close)
    if shown != moves:
        look, estimates = fit([estimate.source for estimate in estimates], shown)
    return look, estimates[: len(places)], peaks


def _detected(peak: Peak) -> bool:
    return peak.false_alarm_probability < DETECTION_LEVEL


def _detections(search: Search) -> list[Peak]:
    """Each with the source that the search took out for it, which is the better start for a fit."""
    peaks = [peak for peak in search.peaks if _detected(peak)]
    out = [-source for source in search.look.scene.added[len(search.scene.added) :]]
    for index, peak in enumerate(peaks):
        for source in out:
            if abs(source.offset - peak.source.offset) < 0.35 * search.scene.fwhm:
                peaks[index] = replace(peak, source=source)
    return peaks


def _matches(places: Sequence[complex], peaks: list[Peak], reach: float) -> list[Peak | None]:
    """The peak at each place, if any. The closest pairs are matched first, and no peak twice."""
    pairs = [(abs(peak.source.offset - place), i, peak) for i, place in enumerate(places) for peak in peaks]
    matches: list[Peak | None] = [None] * len(places)
    for distance, index, peak in sorted(pairs, key=lambda pair: pair[0]):
        if distance < reach and matches[index] is None and peak not in matches:
            matches[index] = peak
    return matches


def _starts(search: Search, places: Sequence[complex], matches: list[Peak | None]) -> list[Source]:
    """Where a detection blends several of the places, they share its light."""
    starts = [peak.source if peak else _guess(search, at) for at, peak in zip(places, matches, strict=True)]
    for peak in filter(None, matches):
        within = np.abs(np.array(places) - peak.source.offset) < MATCH * search.scene.fwhm
        blend = [i for i, match in enumerate(matches) if within[i] and match in (None, peak)]
        for index in blend if len(blend) > 1 else ():
            starts[index] = Source(places[index], peak.source.contrast / len(blend))
    return starts


def _guess(search: Search, place: complex) -> Source:
    """The best template's source at a place, in what the search left."""
    look = search.look
    snr, sensitivity = look.read(look.snr, place), np.abs(look.read(search.sensitivity, place))
    index = int(snr.argmax())
    return Source(place, look.spectra[index] * max(snr[index], 0.1) / (sensitivity[index] or np.inf))


def _forced(search: Search, estimate: Estimate, detections: list[Peak]) -> Peak:
    """The evidence at a place with no detection: the search's, unless it cannot have seen a source there.

    That is beside a detection, or where a source is so bright that the speckle model had learnt it.
    """
    offset, look = estimate.source.offset, search.look
    snr = estimate.snr(look.spectra) / max(float(look.read(search.doubt, offset)), 1)
    beside = any(abs(offset - peak.source.offset) < BESIDE * search.scene.fwhm for peak in detections)
    if not (beside or (estimate.settled and snr.max() > UNMISTAKABLE)):
        snr = look.read(search.snr, offset)
    significance = float(search.noise.significance(snr.max(), abs(offset)))
    chance = float(search.false_alarms.probability(significance))
    return Peak(estimate.source, int(snr.argmax()), float(snr.max()), significance, chance)


def _pictures(
    look: Look, searched: np.ndarray, estimates: Sequence[Estimate], peaks: Sequence[Peak]
) -> list[dict[str, Any]]:
    """Cut-outs of what the speckle model leaves, with and without the sources, as means over the channels."""
    assert look.scene.obs.psf is not None
    star = look.scene.obs.psf.max((1, 2))
    share = SHOWN / max(SHOWN, *(peak.snr for peak in peaks))
    nudges = [Source(e.source.offset, share * e.source.contrast) for e in estimates]
    left = look.filter.residual()
    light = (look.model.fit(look.scene.plus(nudges)).residual() - left) / share
    reach, pictures = round(CUT_OUT * look.scene.fwhm), []
    for estimate, peak in zip(estimates, peaks, strict=True):
        x, y = np.rint(look.pixel(estimate.source.offset)).astype(int)
        shown = searched | (np.abs(look.scene.offsets - estimate.source.offset) < look.scene.fwhm)
        near = shown & (np.abs(look.scene.offsets - estimate.source.offset) < CUT_OUT * look.scene.fwhm)
        # Channels count as a matched filter would have them, so that the eye sees what the fit saw.
        noise = np.mean(left[:, near].astype(float) ** 2, 1)
        signal = look.spectra[peak.template].clip(0) * star * estimate.live
        weights = np.divide(signal, noise, np.zeros_like(noise), where=noise > 0)
        images = (np.tensordot(weights / (weights @ star or 1), cube, 1) for cube in (light, left))
        model, residual = (square(np.where(shown, i, np.nan), x, y, reach) for i in images)
        corner = np.array([x, y]) - reach
        pictures.append({"data": model + residual, "model": model, "residual": residual, "corner": corner})
    return pictures


def _notes(look: Look, estimate: Estimate, detected: bool) -> tuple[str, ...]:
    obs = look.scene.obs
    edge = (obs.mask_radius or 0) + NEAR_MASK * look.scene.fwhm
    cautions = {
        "Nothing is detected here; the position was held, and the spectrum gives limits.": not detected,
        "The fit did not settle, so its errors may be too small.": not estimate.settled,
        "A point source fits poorly, so the errors are enlarged. This may be a blend, or lie on a flaw.": (
            estimate.excess > POOR_FIT
        ),
        "The source is near the coronagraph, whose transmission is unknown: it may be brighter.": (
            obs.transmission is None and abs(estimate.source.offset) < edge
        ),
        f"{np.sum(~estimate.live)} of the channels hold no information here.": not estimate.live.all(),
    }
    return (*obs.notes, *(note for note, applies in cautions.items() if applies))
