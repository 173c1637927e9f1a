"""The whole search of one scene: sources out, the noise measured, and the sources put back on the map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from s4hci.companion import Source, Template
from s4hci.detection.extended import LEAST_LINK, chain_noise
from s4hci.detection.false_alarms import FalseAlarms
from s4hci.detection.look import Look
from s4hci.detection.noise import RingNoise, ring_means
from s4hci.detection.peaks import local_maxima, summit
from s4hci.detection.refining import Suspect
from s4hci.detection.skew import speckle_skew
from s4hci.detection.suspects import leftovers, take_out_sources
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

LISTED = 10  # the fewest peaks that are listed
QUIET = 1.1  # the most that sources may raise the noise where its tail is measured
NUDGE = 0.3  # sigmas of each source that are put back to measure its response


@dataclass(frozen=True, eq=False)
class Peak:
    source: Source
    template: int
    snr: float
    significance: float
    false_alarm_probability: float


@dataclass(frozen=True, eq=False)
class Search:
    """Attributes:
    scene: As it was given.
    look: The last fit, with every suspicious peak taken out.
    noise: Its noise, with the bright tail that a peak must stand above.
    snr: (template, y, x), with the sources put back; finite, but meaningful only where searched.
    sensitivity: (template, y, x): the S/N per unit of contrast.
    doubt: (y, x): the factor, 1 or more, by which sources' remains and extended light raise the noise.
    extended: Whether any peaks were found to be clumps of extended light.
    peaks: Best first.
    """

    scene: Scene
    templates: tuple[Template, ...]
    look: Look
    noise: RingNoise
    snr: np.ndarray
    sensitivity: np.ndarray
    doubt: np.ndarray
    extended: bool
    false_alarms: FalseAlarms
    peaks: tuple[Peak, ...]


def search(model: Model, scene: Scene, templates: Sequence[Template]) -> Search:
    look, suspects, gauge = take_out_sources(model, scene, np.array([t.contrast for t in templates]))
    remains = [leftovers(gauge, [suspect]) ** 2 for suspect in suspects]
    variance = sum(remains, np.ones(scene.searched.shape))
    doubt = np.sqrt(variance)
    false_alarms = FalseAlarms.of(look, look.empty & (doubt < QUIET))
    # It is taking a speckle out that lifts it so high, which a model that holds places out does not need.
    noise = look.noise if model.holds_out else replace(look.noise, skew=speckle_skew(gauge))

    def judged(source: Source, index: int, snr: float, variance: np.ndarray) -> Peak:
        snr /= np.sqrt(max(float(look.read(variance, source.offset)), 1))
        significance = float(noise.significance(snr, abs(source.offset)))
        return Peak(source, index, snr, significance, float(false_alarms.probability(significance)))

    peaks, restored, around = [], look.snr.copy(), np.ones_like(doubt)
    for suspect, image, own in zip(suspects, _images(look, suspects), remains, strict=True):
        window = _window(np.abs(scene.offsets - suspect.source.offset) / scene.fwhm)
        around += (1 - window) ** 2 * own  # a source does not cast doubt on itself
        restored += window * (image - look.snr if suspect.glare else image)
        if suspect.glare:  # the filter's tail says nothing of it
            source, height, significance = suspect.glare
            chance = FalseAlarms.of(look, np.zeros_like(look.empty)).probability(significance)
            peaks.append(Peak(source, suspect.template, height, significance, float(chance)))
        else:
            peaks.append(judged(*_remeasure(look, gauge, suspect, image), variance - own))

    best = noise.significance(look.snr.max(0) / doubt, look.separation)
    for row, column in zip(*local_maxima(best, look.empty), strict=True):
        if len(peaks) >= len(suspects) + LISTED:
            break
        source, index, snr = _measure(look, gauge, look.snr, column, row)
        if all(abs(source.offset - other.source.offset) > scene.fwhm for other in peaks):
            peaks.append(judged(source, index, snr, variance))
    links = [peak for peak in peaks if peak.significance > LEAST_LINK]
    places, heights = np.array([p.source.offset for p in links]), np.array([p.snr for p in links])
    extended = chain_noise(places, heights, scene.offsets, scene.fwhm)
    for number, peak in enumerate(peaks if extended.any() else ()):
        if look.read(extended, peak.source.offset) > 0.1:
            peaks[number] = judged(peak.source, peak.template, peak.snr, 1 + extended**2)
    doubt = np.hypot(doubt, extended)
    peaks.sort(key=lambda peak: -peak.significance)
    sensitivity = gauge.sensitivity / doubt
    return Search(
        scene,
        tuple(templates),
        look,
        noise,
        restored / np.sqrt(around),
        sensitivity,
        doubt,
        bool(extended.any()),
        false_alarms,
        tuple(peaks),
    )


def _measure(look: Look, gauge: Look, maps: np.ndarray, x: float, y: float) -> tuple[Source, int, float]:
    """The source, template and S/N of the summit near a place."""
    index, x, y = summit(maps, x, y)
    offset = look.offset(x, y)
    snr, sensitivity = look.read(np.stack([maps[index], gauge.sensitivity[index]]), offset)
    return (
        Source(offset, look.spectra[index] * (snr / sensitivity if sensitivity > 0 else np.nan)),
        index,
        snr,
    )


def _remeasure(look: Look, gauge: Look, suspect: Suspect, image: np.ndarray) -> tuple[Source, int, float]:
    """The same for a suspect, whose own `image` gives its response better than the sensitivity map."""
    maps, source = look.snr + image, suspect.source
    if suspect.bright:  # its place and spectrum are fitted already
        index = int(look.read(maps, source.offset).argmax())
    else:
        found, index, snr = _measure(look, gauge, maps, *look.pixel(source.offset))
        if index != suspect.template:
            return found, index, snr
        source = Source(found.offset, source.contrast)
    snr, taken = float(look.read(maps[index], source.offset)), look.read(image[index], suspect.source.offset)
    return Source(source.offset, source.contrast * (snr / taken if taken > 0 else np.nan)), index, snr


def _images(look: Look, suspects: list[Suspect]) -> list[np.ndarray]:
    """For each suspect, the (template, y, x) S/N that it would add near its place if it did not bend the fit.

    A little of each is put back and the model refitted, so that this holds for any model.
    """
    nudges = [Source(s.source.offset, NUDGE / s.snr * s.source.contrast) for s in suspects if not s.glare]
    if nudges:
        change = (look.combine(look.model.fit(look.scene.plus(nudges)).scores) - look.scores) / look.sigma
        change -= ring_means(change, look.scene.offsets, look.empty)  # the others on its ring pull it down

    def image(suspect: Suspect) -> np.ndarray:
        if not suspect.glare:
            return change * (suspect.snr / NUDGE)
        distance = np.abs(look.scene.offsets - suspect.source.offset) / look.scene.fwhm
        return suspect.glare.height * np.exp(-4 * np.log(2) * distance**2)

    return [image(suspect) for suspect in suspects]


def _window(distance: np.ndarray) -> np.ndarray:
    """1 out to one resolution element, and 0 from two: a source's peak without its outer lobes."""
    return np.cos(np.pi / 2 * np.clip(distance - 1, 0, 1)) ** 2
