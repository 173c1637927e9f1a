"""Finding the sources of a scene and taking them out, until the maps that are left hold only noise.

A source left in the data teaches the model to subtract sources, itself among them. It also inflates the
noise of its ring, and its side lobes look like further sources.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from s4hci.companion import Source, Template
from s4hci.inference.equations import Equations
from s4hci.inference.explanations import explained, wins
from s4hci.inference.fit import Fit
from s4hci.inference.fitting import Estimate, fit_sources
from s4hci.inference.maps import SnrMaps
from s4hci.inference.peaks import local_maxima, summit
from s4hci.inference.photometry import bright_sources
from s4hci.inference.response import Probes, frozen_response
from s4hci.prepare.images import ratio

CHANCE = 0.05  # that Gaussian noise puts a peak high enough to be taken out
SIDE_LOBE = 0.5  # of the highest peak: lower ones wait until that is out
LOBES = 3.0  # resolution elements, within which a source has its deepest side lobes
SETTLED = 2.5  # sigmas of a source that may stay in the data
MOST_ROUNDS = 10
HOLE = 0.75  # of a source: photometry that is twice too high leaves 0.5, and of no source at all 1
PSF_ERROR = 0.2  # of a source's image in the maps: what a PSF and a flat field that are not quite right leave
BRIGHT = 60.0  # the S/N from which a first guess is too far out for the model not to learn the rest
BENT = 9.0  # the S/N from which a source bends the fit so far that its own peak misleads
WINGS = 0.08  # of its peak, over the cube of the distance in resolution elements: an Airy pattern's rings

Peak: TypeAlias = tuple[Source, int, float]  # with the index of its spectrum, and its S/N


@dataclass(frozen=True, eq=False)
class Residual:
    """The maps of a fit without its sources.

    Attributes:
        response: (spectrum, y, x): the frozen filter's.
        estimates: Of the fit's sources, one step on.
    """

    maps: SnrMaps
    response: np.ndarray
    estimates: Sequence[Estimate] = ()

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """(spectrum, y, x): the frozen filter's S/N for unit contrast."""
        return ratio(self.response, self.maps.sigma)

    @classmethod
    def of(cls, fit: Fit, templates: Sequence[Template], estimates: Sequence[Estimate] = ()) -> "Residual":
        maps = SnrMaps(fit, templates)
        probes = Probes.spiral(maps)
        return cls(maps, frozen_response(maps, [probes], [probes.response()]), estimates)

    @cached_property
    def variance(self) -> float:
        """Of a score, over its response. It would be 1 if the model's covariance were exact."""
        return (
            float(np.median(ratio(self.maps.sigma[0] ** 2, self.response[0])[self.maps.fit.scene.searched]))
            or 1.0
        )

    def best_spectrum(self, source: Source) -> int:
        """The one whose direction is nearest to the source's."""
        spectra = self.maps.spectra
        return int(np.abs(spectra @ source.contrast / np.linalg.norm(spectra, axis=1)).argmax())

    def snr(self, source: Source) -> float:
        """The frozen filter's, roughly."""
        return float(
            source.contrast.mean()
            * self.maps.fit.read(self.sensitivity[self.best_spectrum(source)], source.offset)
        )

    @cached_property
    def image(self) -> np.ndarray:
        """(spectrum, y, x): the S/N that the sources would add to the maps of the frozen filter."""
        return ratio(self.maps.combine(self.maps.fit.light), self.maps.sigma)

    @cached_property
    def excess(self) -> np.ndarray:
        """(y, x): the factor by which what is left of the sources raises the noise."""
        scene = self.maps.fit.scene
        power = np.abs(self.image).max(0) ** 2 * scene.searched
        variance = 1 + PSF_ERROR**2 * ndimage.gaussian_filter(power, scene.fwhm)
        for source in self.maps.fit.sources:  # the PSF's stamp ends, but the rings go on
            snr = source.contrast.mean() * self.sensitivity[self.best_spectrum(source)]
            variance += (WINGS * snr / (1 + (np.abs(scene.offsets - source.offset) / scene.fwhm) ** 3)) ** 2
        return np.sqrt(variance + (scene.extended_error * self.sensitivity[0]) ** 2).astype("f4")

    def peaks(self, heights: np.ndarray, sign: int = 1, avoid: Sequence[complex] = ()) -> Iterator[Peak]:
        """Source, spectrum and S/N at each positive maximum of (spectrum, y, x) heights, highest first."""
        maps, best, places = self.maps, heights.max(0), list(avoid)
        scene = maps.fit.scene
        for row, column in zip(*local_maxima(best, scene.searched & (best > 0)), strict=True):
            index = int(heights[:, row, column].argmax())
            if np.any(np.abs(scene.offsets[row, column] - np.array(places)) < scene.fwhm):
                continue
            x, y, snr = summit(sign * maps.snr[index], column, row)
            response = self.response[index, row, column]
            if response > 0:
                places.append(complex(x, y) - complex(*scene.obs.center))
                contrast = sign * snr * maps.sigma[index, row, column] / response
                yield Source(places[-1], contrast * maps.spectra[index]), index, snr


def take_out_sources(fit: Fit, templates: Sequence[Template]) -> tuple[Residual, bool]:
    """Accept the peaks that stand out, fit all that were accepted together, and repeat.

    It also says whether, in the first fit, something stood out more had the field turned the other way.
    """
    residual, fresh = _start(fit, templates, bright_sources(fit))
    tried, backward = list[complex](), _turns_backward(residual.maps)
    for _ in range(MOST_ROUNDS):
        if not (fresh := fresh or _new_sources(residual, tried)):
            break
        fit, estimates = fit_sources(fit, [*residual.estimates, *fresh], SETTLED)
        kept = _distinct(estimates, fit.scene.fwhm)
        tried += [estimate.source.offset for estimate in estimates if estimate not in kept]
        if len(kept) < len(estimates):
            fit, kept = fit_sources(fit, kept, SETTLED)
        if any(abs(estimate.snr) > 2 * BENT for estimate in kept):
            residual = Residual.of(fit, templates, kept)
        else:  # faint sources hardly change the response
            residual = Residual(SnrMaps(fit, templates), residual.response, kept)
        fresh = []
    return residual, backward


def _least_snr(maps: SnrMaps) -> np.ndarray:
    """(spectrum, 1, 1): the height from which a peak is taken out."""
    scene = maps.fit.scene
    trials = scene.searched.sum() / scene.fwhm**2 * np.bincount(maps.lines)[maps.lines.astype(int)]
    return np.sqrt(2 * np.log(np.maximum(trials, 100) / CHANCE)).astype("f4")[:, None, None]


def _turns_backward(maps: SnrMaps) -> bool:
    scene = maps.fit.scene
    if len(maps.fit.filter.terms.angles) == 1:
        return False
    backward = maps.counter_rotating().max(0) * scene.searched
    ring = np.abs(scene.separation - scene.separation.ravel()[backward.argmax()]) < scene.fwhm
    return bool(backward.max() > max(_least_snr(maps).min() + 1, maps.snr[:, ring & scene.searched].max()))


def _start(
    fit: Fit, templates: Sequence[Template], plain: list[tuple[Source, float]]
) -> tuple[Residual, list[Estimate]]:
    """Without the sources that photometry found. One that leaves a hole as deep as itself was never there."""
    bright, heights = [source for source, _ in plain], {source.offset: height for source, height in plain}
    residual = Residual.of(fit.without(bright, bright), templates)
    if not plain:
        return residual, []
    maps = residual.maps.snr[0], residual.image[0]
    readings = [fit.read(np.array(maps), source.offset) for source in bright]

    real = [
        one for one, (left, light) in zip(plain, readings, strict=True) if left > -max(HOLE * light, SETTLED)
    ]
    if len(real) < len(plain):
        return _start(fit, templates, real)
    fresh = _estimates(residual, residual.maps.fit.plus(bright), bright, True)
    return residual, [
        replace(e, held_out=True, photometry=(e.source, heights[e.source.offset])) for e in fresh
    ]


def _new_sources(residual: Residual, tried: list[complex]) -> list[Estimate]:
    """The peaks of one sign that are too high to be noise, or the side lobes of the strongest."""
    fit, excess = residual.maps.fit, residual.excess
    known = [source.offset for source in fit.sources] + tried
    bright, dark = _strongest(residual, excess, known)
    if bent := [source for source, _, snr in bright + dark if snr > BENT]:
        residual = Residual.of(fit.without(fit.sources, bent), residual.maps.templates)
        bright, dark = _strongest(residual, excess, known)
    # A dark peak may be the side lobe of the brightest place near it, or the other way round.
    rivals = [_brightest_near(residual, source, known) for source, *_ in dark]
    doubtful = [
        (peak, rival) for peak, rival in zip(dark, rivals, strict=True) if not rival or peak[2] > rival[2]
    ]
    pairs = [(peak[0], rival[0] if rival else peak[0] * 0) for peak, rival in doubtful]
    verdicts = wins(residual.maps.fit, pairs, residual.variance)
    dark = [peak for (peak, _), verdict in zip(doubtful, verdicts, strict=True) if verdict]
    higher = [peak for peak in bright if not dark or peak[2] > dark[0][2]]
    sources = [source for source, *_ in higher or dark or filter(None, rivals[:1])]
    return _estimates(residual, residual.maps.fit, sources, bool(bent))


def _brightest_near(residual: Residual, source: Source, known: list[complex]) -> Peak | None:
    scene, maps = residual.maps.fit.scene, residual.maps
    # As the field turns, side lobes spread round the ring.
    arc = source.offset * np.exp(1j * np.radians(scene.obs.field_rotation) * np.linspace(-1, 1, 9))
    near = np.abs(scene.offsets - arc[:, None, None]).min(0) < LOBES * scene.fwhm
    return next(residual.peaks(maps.snr * near * ~maps.lines[:, None, None], 1, known), None)


def _strongest(residual: Residual, excess: np.ndarray, known: list[complex]) -> list[list[Peak]]:
    """The bright peaks and the dark."""
    maps, scene, least = residual.maps, residual.maps.fit.scene, _least_snr(residual.maps)
    snr = maps.snr * (scene.clear_of(known) / excess).astype("f4")
    snr *= (snr > 0) | ~maps.lines[:, None, None]  # dark lines are the lines' null map
    # A dark peak matters only through its bright side lobes.
    if not np.any((snr > least) | (SIDE_LOBE * snr < -least)):
        return [[], []]
    snr *= np.abs(snr) > np.maximum(least, SIDE_LOBE * np.abs(snr).max())
    return [list(residual.peaks(sign * snr, sign, known)) for sign in (1, -1)]


def _estimates(residual: Residual, fit: Fit, sources: list[Source], bent: bool) -> list[Estimate]:
    """The best explanation of each of these peaks, which are in the `fit`, with its equations."""
    estimates = []
    for source in explained(fit, sources, residual.variance):
        template, snr = residual.maps.spectra[residual.best_spectrum(source)], residual.snr(source)
        if snr:
            equations = Equations.of_amplitude(fit, source, snr, residual.variance)
            estimate = Estimate(source, template, equations)
            estimate = estimate.by_channel(fit) if bent and abs(snr) > BENT else estimate
            estimates.append(replace(estimate, held_out=abs(estimate.snr) > BRIGHT))
    return estimates


def _distinct(estimates: list[Estimate], fwhm: float) -> list[Estimate]:
    """Without those that have faded, or have drifted onto a brighter one."""
    kept: list[Estimate] = []
    for estimate in sorted(estimates, key=lambda estimate: -abs(estimate.snr)):
        apart = all(abs(estimate.source.offset - other.source.offset) > fwhm / 2 for other in kept)
        if apart and abs(estimate.snr) > SETTLED:
            kept.append(estimate)
    return [estimate for estimate in estimates if estimate in kept]
