"""What a peak is, if not a companion: an event, a blemish on the detector, or part of extended light."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from s4hci.companion import Source
from s4hci.inference.fit import Fit
from s4hci.prepare.scene import Scene

MARGIN = 3.0  # sigmas by which another explanation must win, so that a companion loses once in 700 at worst
RING_ERROR = 0.15  # of a deviation that is measured on one ring
PLACE_ERROR = 0.05  # of its chi-square: what a source loses because its place is not yet fitted
RIDGE = 2.5  # resolution elements of the reddest channel, along which extended light must go on
RIDGE_SHARE = 1 / 3  # of a peak: the dip between equal point sources 1.6 resolution elements apart
RIDGE_SNR = 1.5  # noise stays above this along a ridge beside about one peak in a hundred


def explained(fit: Fit, sources: list[Source], variance: float) -> list[Source]:
    """Each source, or the event or blemish that is more likely to have made its peak in this fit."""
    if len(fit.filter.terms.angles) == 1:
        return sources
    rivals = [_rival(fit, source) for source in sources]
    close = [index for index, rival in enumerate(rivals) if not rival.on_sky]
    verdicts = dict(zip(close, wins(fit, [(rivals[i], sources[i]) for i in close], variance), strict=True))
    return [rivals[index] if verdicts.get(index) else source for index, source in enumerate(sources)]


def wins(fit: Fit, pairs: list[tuple[Source, Source]], variance: float) -> list[bool]:
    """Whether the first of each pair explains the data clearly better than the second.

    Under one covariance, each explanation's log likelihood is half the square of its own S/N.
    """
    sources = [source for pair in pairs for source in pair]
    gains = [
        max(source.contrast @ scores, 0) ** 2 / (variance * source.contrast @ response or np.inf)
        for source, (scores, response) in zip(
            sources, fit.filter.evidence(sources) if pairs else (), strict=True
        )
    ]
    return [
        rival > (1 + PLACE_ERROR) * own + MARGIN**2
        for rival, own in zip(gains[::2], gains[1::2], strict=True)
    ]


def _rival(fit: Fit, source: Source) -> Source:
    """The best event or blemish by the ring's scatter, if it is worth an exact test; else the source."""
    scene, terms = fit.scene, fit.filter.terms
    images = np.tensordot(terms.shares @ source.contrast, terms.scores, (0, 1))
    ring = np.abs(scene.separation - abs(source.offset)) < scene.fwhm
    on_sky = np.tensordot(source.contrast, fit.scores, 1)
    snr = fit.read(on_sky, source.offset) / _deviation(on_sky[ring & scene.searched])

    places = source.on_detector(scene.obs, terms.angles)
    alone = [fit.read(image, at) / _deviation(image[ring]) for image, at in zip(images, places, strict=True)]
    angles, summed = np.linspace(terms.angles[0], terms.angles[-1], 4 * len(places) + 1), images.sum(0)
    fixed = values_at_offsets(summed, scene, source.on_detector(scene.obs, angles)) / _deviation(summed[ring])
    if (1 + RING_ERROR) * max(*alone, *fixed) < np.hypot(snr, MARGIN):
        return source
    if max(alone) > max(fixed):
        return replace(source, exposures=terms.exposures[int(np.argmax(alone))])
    return replace(source, fixed_at=float(angles[fixed.argmax()]))


def in_half_the_exposures(fit: Fit, sources: list[Source], scores: list[float]) -> list[bool]:
    """Without rotation, an event looks like a companion in the mean, but odd and even exposures differ.

    The sources are out of the fit, and had these scores for their own contrasts.
    """
    difference = fit.filter.alternating() if sources else None
    if difference is None:
        return [False] * len(sources)
    verdicts = []
    for source, score in zip(sources, scores, strict=True):
        image = np.tensordot(source.contrast, difference, 1)
        ring = fit.empty & (np.abs(fit.scene.separation - abs(source.offset)) < 2 * fit.scene.fwhm)
        # A companion gives no difference, and an event as much as its score.
        verdicts.append(
            bool(abs(fit.read(image, source.offset)) > max(score / 2, MARGIN * _deviation(image[ring])))
        )
    return verdicts


def ridge_level(images: list[np.ndarray], scene: Scene, offset: complex) -> float:
    """The S/N in the first of these maps of the extended light that explains a peak in all of them; or 0.

    Between point sources the light dips. Along a disk it does not, on some line that holds the peak.
    """
    steps = np.linspace(0, 1, 11) - np.array([0, 0.25, 0.5])[:, None]
    length = RIDGE * scene.fwhm * max(scene.obs.wavelengths) / np.median(scene.obs.wavelengths)
    lines = offset + np.multiply.outer(np.exp(2j * np.pi * np.arange(36) / 36), length * steps)
    levels = [float(values_at_offsets(image, scene, lines).min(-1).max()) for image in images]
    peaks = [values_at_offsets(image, scene, np.array([offset]))[0] for image in images]
    return levels[0] * all(
        level > max(RIDGE_SHARE * peak, RIDGE_SNR) for level, peak in zip(levels, peaks, strict=True)
    )


def values_at_offsets(image: np.ndarray, scene: Scene, offsets: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, scene.pixel(offsets)[::-1], order=1)


def _deviation(values: np.ndarray) -> float:
    """From the median size of those that hold data."""
    values = np.abs(values[values != 0])
    return 1.48 * float(np.median(values)) if len(values) else np.inf
