"""Finding sources and taking them out of the data, until the map that is left holds only noise.

A source left in the data teaches the model to subtract sources, itself among them. It also inflates the
noise of its ring, and its side lobes look like further sources.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s4hci.companion import Source
from s4hci.detection.glare import GLARING, RawSource, raw_sources
from s4hci.detection.look import Look
from s4hci.detection.noise import RingNoise, profile_at
from s4hci.detection.peaks import local_maxima, summit
from s4hci.detection.refining import BRIGHT, Suspect, refine
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

WORTH_A_ROUND = 4.3  # the S/N of a newcomer that alone calls for another fit
CLEARED = 2.5  # the S/N below which it is put back
SETTLED = 2.0  # sigmas of a source that may stay in the data
SIDE_LOBE = 0.4  # of the highest peak: lower ones wait until that is out
MOST_ROUNDS = 12
MOST_SUSPECTS = 24


def take_out_sources(model: Model, scene: Scene, spectra: np.ndarray) -> tuple[Look, list[Suspect], Look]:
    """The last look, the suspects that are out of it, and the look whose sensitivity still holds."""
    raw = raw_sources(scene)
    glare = [found for found in raw if found.height >= GLARING]
    look = gauge = Look.at(model, scene, spectra, [found.source for found in glare])
    fixed = [_glaring(look, found) for found in glare]
    look = _doubting(look, gauge, fixed)
    suspects: list[Suspect] = []
    tried: list[complex] = []
    for _ in range(MOST_ROUNDS // 3 if model.holds_out else MOST_ROUNDS):
        if any(suspect.bright for suspect in suspects):
            gauge = look  # a bright source bends the fit, and with it the sensitivity
        refined = [_reseeded(s, raw, scene.fwhm) or refine(look, gauge, s) for s in suspects]
        unsettled = max((suspect.change for suspect in refined), default=0.0)
        peaks = _new_suspects(look, gauge, fixed + suspects, tried, unsettled)
        fresh = [s for s in (refine(look, gauge, peak) for peak in peaks) if s.snr > CLEARED]
        if unsettled < SETTLED and all(peak.snr < WORTH_A_ROUND * bool(suspects) for peak in fresh):
            break
        tried += [suspect.source.offset for suspect in refined if suspect.snr <= CLEARED]
        suspects = _distinct([suspect for suspect in refined if suspect.snr > CLEARED] + fresh, scene.fwhm)
        look = _doubting(Look.at(model, scene, spectra, [s.source for s in fixed + suspects]), gauge, fixed)
    return look, fixed + suspects, gauge


def suspicious(noise: RingNoise, separation: np.ndarray) -> np.ndarray:
    """The S/N from which a peak is taken out: lower near the star, where a model soon learns a source."""
    return np.interp(profile_at(noise.freedom, separation), (70, 170, 300, 500), (2.8, 3.6, 3.7, 4.5))


def leftovers(gauge: Look, suspects: Sequence[Suspect]) -> np.ndarray:
    """(y, x): the sigmas that an imperfect PSF leaves of these sources.

    Close by it is a tenth of a source's S/N. Its diffraction rings reach farther, into quieter places.
    """
    variance = np.zeros(gauge.separation.shape)
    for suspect in suspects:
        distance = np.abs(gauge.scene.offsets - suspect.source.offset) / (1.5 * gauge.scene.fwhm)
        rings = (
            0.015 * suspect.source.contrast.mean() * gauge.sensitivity[suspect.template] / (1 + distance) ** 2
        )
        variance += (0.1 * suspect.snr) ** 2 / (1 + distance**2) ** 3 + rings**2
    return np.sqrt(variance)


def _reseeded(suspect: Suspect, raw: list[RawSource], fwhm: float) -> Suspect | None:
    """A suspect that the raw image shows to be far brighter, because the model had learnt most of it."""
    for source, *_ in raw:
        near, taken = abs(source.offset - suspect.source.offset) < fwhm / 2, suspect.source.contrast.mean()
        if near and not suspect.by_channel and source.contrast.mean() > 1.5 * taken:
            return replace(suspect, source=source, by_channel=True, change=np.inf)
    return None


def _glaring(look: Look, found: RawSource) -> Suspect:
    source = found.source
    index = int(np.argmax(look.spectra @ source.contrast / np.linalg.norm(look.spectra, axis=1)))
    # What is left of it has bent the fit near its ring, so the sensitivity farther out stands in.
    beyond = look.scene.searched & (look.separation > abs(source.offset) - look.scene.fwhm)
    snr = source.contrast.mean() * np.median(look.sensitivity[index][beyond])
    return Suspect(source, index, max(float(snr), found.height), glare=found)


def _doubting(look: Look, gauge: Look, glaring: list[Suspect]) -> Look:
    """The look, with its noise measured away from what is left of these sources, if that leaves enough."""
    if not glaring:
        return look
    remains = leftovers(gauge, glaring)
    return replace(look, empty=look.empty & (remains <= max(3, np.median(remains[look.empty]))))


def _new_suspects(
    look: Look, gauge: Look, known: list[Suspect], tried: list[complex], unsettled: float
) -> list[Suspect]:
    """The peaks worth taking out, as yet with no flux."""
    fwhm, found = look.scene.fwhm, list(known)
    least = np.maximum(suspicious(look.noise, look.separation), BRIGHT * look.model.holds_out)
    best = look.snr.max(0) / np.hypot(1, leftovers(gauge, known))
    rows, columns = local_maxima(best, look.scene.searched & (best > 0.9 * least))
    for row, column in zip(rows, columns, strict=True):
        lobe = SIDE_LOBE * max(best[rows[0], columns[0]], unsettled)
        if len(found) >= MOST_SUSPECTS or best[row, column] < lobe:
            break
        index, x, y = summit(look.snr, column, row)
        offset = look.offset(x, y)
        snr = float(look.read(look.snr[index], offset))
        doubted = snr * best[row, column] / look.snr[:, row, column].max()
        taken = [other.source.offset for other in found] + tried * (snr < BRIGHT / 2)
        if all(abs(offset - place) > fwhm for place in taken) and doubted > least[row, column]:
            found.append(Suspect(Source(offset, 0 * look.spectra[index]), index, snr))
    return found[len(known) :]


def _distinct(suspects: list[Suspect], fwhm: float) -> list[Suspect]:
    """Without those that have drifted onto a brighter one."""
    kept: list[Suspect] = []
    for suspect in sorted(suspects, key=lambda s: -s.snr):
        if all(abs(suspect.source.offset - other.source.offset) > 0.7 * fwhm for other in kept):
            kept.append(suspect)
    return kept
