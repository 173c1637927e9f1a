"""Positions and spectra with their errors, at places of a finished search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from s4hci.companion import Source
from s4hci.errors import InputError
from s4hci.inference.covariance import RING, Ring, source_covariances, speckle_covariance
from s4hci.inference.equations import Equations
from s4hci.inference.fit import Fit
from s4hci.inference.fitting import Estimate, fit_sources
from s4hci.inference.jacobian import NEAR, refit_jacobian
from s4hci.inference.maps import LEAST_VARIANCE, SnrMaps
from s4hci.inference.search import PUT_BACK, Candidate, Search
from s4hci.inference.sources import BRIGHT, SETTLED
from s4hci.models.protocol import Model
from s4hci.prepare.images import ratio, square
from s4hci.prepare.scene import Scene

MATCH = 1.0  # resolution elements, within which a detection is the source that was asked for
BESIDE = 2.0  # and within which the search cannot be trusted to part two sources
TOLERANCE = 0.4  # sigmas: a step this small is the last
CUT_OUT = 4.0  # resolution elements: the half-width of the pictures


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A fitted source. Its contrast and covariance mean nothing in the channels that are not `live`.

    `excess` is the factor by which a poor fit has enlarged the covariances.
    """

    source: Source
    live: np.ndarray
    covariance: np.ndarray
    position_covariance: np.ndarray
    excess: float
    settled: bool

    def fitted(self, shape: np.ndarray) -> np.ndarray:
        """The multiple of a shape that fits it best."""
        weights = np.linalg.solve(self.covariance[np.ix_(self.live, self.live)], shape[self.live])
        return shape * ratio(weights @ self.source.contrast[self.live], weights @ shape[self.live])

    def snr(self, spectra: np.ndarray) -> np.ndarray:
        """Of the amount of each of (spectrum, channel) spectra in it."""
        spectra = spectra[:, self.live]
        weights = np.linalg.solve(self.covariance[np.ix_(self.live, self.live)], spectra.T).T
        return ratio(weights @ self.source.contrast[self.live], np.sqrt((weights * spectra).sum(1)))


def measure_spectra(
    model: Model, search: Search, places: Sequence[complex]
) -> tuple[Fit, list[Spectrum], list[Candidate]]:
    """The last fit, and each place's spectrum and evidence, by a model that keeps every channel apart.

    Detections near the places are fitted with them, and the rest are taken out as the search left them.
    """
    fwhm, matches = search.scene.fwhm, _matches(places, search.detections, MATCH * search.scene.fwhm)
    others = [candidate.source for candidate in search.detections if candidate not in matches]
    close = [s for s in others if any(abs(s.offset - place) < NEAR * fwhm for place in places)]
    apart = [
        s
        for s in (*search.blemishes, *search.clumps, *search.outside)
        if all(abs(s.offset - at) > fwhm for at in places)
    ]
    held = [source for source in others if source not in close] + apart
    starts = _starts(search, places, matches) + close
    moves = [match is not None for match in matches] + [True] * len(close)
    fit = Fit(model, annulus(search.scene, [source.offset for source in starts]))
    fit, spectra = _fit(search, fit, starts, moves, held)
    candidates = [
        match or _forced(search, spectrum) for match, spectrum in zip(matches, spectra, strict=False)
    ]
    shown = [candidate.detected for candidate in candidates] + [True] * len(close)
    if shown != moves:
        fit, spectra = _fit(search, fit, [spectrum.source for spectrum in spectra], shown, held)
    return fit, spectra[: len(places)], candidates


def annulus(scene: Scene, offsets: Sequence[complex]) -> Scene:
    """The scene, searched only on the rings of some places, so that a model need not fit the rest.

    Its greatest separation stays: that sets how finely exposures are stacked, and coarser stacks are noisier.
    """
    radii, reach = (
        np.abs(offsets),
        max(RING * scene.fwhm, 3.0),
    )  # a place may lie a little off the searched pixels
    inner = max(float(radii.min()) - reach, scene.separations[0])
    searched = scene.searched & (inner <= scene.separation) & (scene.separation <= radii.max() + reach)
    return replace(scene, separations=(inner, scene.separations[1]), searched=searched)


def _fit(
    search: Search, fit: Fit, sources: list[Source], moves: list[bool], held: list[Source]
) -> tuple[Fit, list[Spectrum]]:
    """First as the search does, with each spectrum drawn to a template; then with every channel free."""
    residual, fit, estimates = search.residual, fit.without([*sources, *held]), []
    for source, free in zip(sources, moves, strict=True):
        template, snr = search.maps.spectra[residual.best_spectrum(source)], residual.snr(source)
        if not snr:
            raise _no_information(fit.scene, source)
        equations = Equations.of_amplitude(fit, source, snr, residual.variance)
        equations = replace(equations, pace=equations.pace * free)
        estimates.append(Estimate(source, template, equations, held_out=abs(snr) > BRIGHT))
    fit, estimates = fit_sources(fit, estimates, SETTLED, held)

    variance = SnrMaps(fit, search.maps.templates).variance(np.eye(len(fit.scores), dtype="f4"))
    typical = fit.rings.maps(fit.rings.mean(variance, fit.scene.fwhm))
    for index, (estimate, free) in enumerate(zip(estimates, moves, strict=True)):
        seen = fit.read(ratio(variance, typical), estimate.source.offset) > LEAST_VARIANCE
        equations = Equations.of_channels(fit, estimate.source, residual.variance, None, free, seen)
        if not equations.live.any():
            raise _no_information(fit.scene, estimate.source)
        estimates[index] = replace(estimate, equations=equations)
    own = [estimate.equations for estimate in estimates]
    matrix = refit_jacobian(fit, fit.sources[: len(own)], own)
    fit, estimates = fit_sources(fit, estimates, TOLERANCE, held, matrix)

    rings = [
        Ring.at(fit, np.maximum(variance, LEAST_VARIANCE * typical), estimate.source.offset)
        for estimate in estimates
    ]
    covariance = speckle_covariance(matrix, own, rings)
    blocks = np.split(np.arange(len(matrix)), np.cumsum([equations.size for equations in own])[:-1])
    return fit, [
        _spectrum(fit, estimate, ring, covariance[np.ix_(block, block)])
        for estimate, ring, block in zip(estimates, rings, blocks, strict=True)
    ]


def _spectrum(fit: Fit, estimate: Estimate, ring: Ring, speckles: np.ndarray) -> Spectrum:
    source, equations = estimate.source, estimate.equations
    covariance, position, excess = source_covariances(fit, source, equations, ring, speckles)
    ridge = fit.read(fit.scene.extended_error + np.zeros(fit.empty.shape), source.offset)
    covariance = covariance + ridge**2
    position = position + (0.3 * fit.scene.fwhm * ratio(ridge, source.contrast.mean())) ** 2 * np.eye(2)
    if not estimate.settled and estimate.last:  # the step that was still to take is an error too
        change, move = estimate.last
        covariance, position = covariance + np.outer(change, change), position + abs(move) ** 2 * np.eye(2)
    return Spectrum(source, equations.live, covariance, position, excess, estimate.settled)


def _no_information(scene: Scene, source: Source) -> InputError:
    x, y = scene.pixel(source.offset)
    return InputError(
        f"The data hold no information at x = {x:.1f}, y = {y:.1f}; give a place that is not masked."
    )


def _matches(places: Sequence[complex], candidates: list[Candidate], reach: float) -> list[Candidate | None]:
    """The candidate at each place, if any. The closest pairs are matched first, and no candidate twice."""
    pairs = [(abs(one.source.offset - place), i, one) for i, place in enumerate(places) for one in candidates]
    matches: list[Candidate | None] = [None] * len(places)
    for distance, index, candidate in sorted(pairs, key=lambda pair: pair[0]):
        if distance < reach and matches[index] is None and candidate not in matches:
            matches[index] = candidate
    return matches


def _starts(search: Search, places: Sequence[complex], matches: list[Candidate | None]) -> list[Source]:
    """A place with no detection starts at one sigma. Places in one detection share its light."""
    spectrum, sensitivity = search.maps.spectra[0], search.residual.sensitivity[0]
    starts = [
        match.source if match else Source(place, ratio(spectrum, abs(search.fit.read(sensitivity, place))))
        for place, match in zip(places, matches, strict=True)
    ]
    for candidate in filter(None, matches):
        within = np.abs(np.array(places) - candidate.source.offset) < MATCH * search.scene.fwhm
        blend = [i for i, match in enumerate(matches) if within[i] and match in (None, candidate)]
        for index in blend if len(blend) > 1 else ():
            starts[index] = Source(places[index], candidate.source.contrast / len(blend))
    return starts


def _forced(search: Search, spectrum: Spectrum) -> Candidate:
    """The evidence where nothing is detected: the search's, unless a detection beside it may hide one."""
    offset, fit = spectrum.source.offset, search.fit
    if any(abs(offset - other.source.offset) < BESIDE * fit.scene.fwhm for other in search.detections):
        return search.judged(
            spectrum.source, spectrum.snr(search.maps.spectra) / max(fit.read(search.excess, offset), 1)
        )
    listed = _matches([offset], list(search.candidates), fit.scene.fwhm / 2)[0]
    return listed or search.judged(spectrum.source, fit.read(search.maps.snr / search.excess, offset))


def cut_outs(
    search: Search, fit: Fit, spectra: Sequence[Spectrum], candidates: Sequence[Candidate]
) -> list[dict[str, np.ndarray]]:
    """What the speckle model leaves, with and without each source, as means over the channels."""
    scene = fit.scene
    assert scene.obs.psf is not None
    star, reach = scene.obs.psf.max((1, 2)), round(CUT_OUT * scene.fwhm)
    share = PUT_BACK / max(PUT_BACK, *(candidate.snr for candidate in candidates))  # more would bend the fit
    left, pictures = fit.filter.residual(), []
    light = (fit.plus(spectrum.source * share for spectrum in spectra).filter.residual() - left) / share
    for spectrum, candidate in zip(spectra, candidates, strict=True):
        x, y = np.rint(scene.pixel(spectrum.source.offset)).astype(int)
        distance = np.abs(scene.offsets - spectrum.source.offset) / scene.fwhm
        shown = search.scene.searched | (distance < 1)
        # Channels count as a matched filter would have them, so that the eye sees what the fit saw.
        noise = np.mean(left[:, shown & (distance < CUT_OUT)].astype(float) ** 2, 1)
        weights = ratio(search.maps.spectra[candidate.spectrum].clip(0) * star * spectrum.live, noise)
        images = (np.tensordot(weights / (weights @ star or 1), cube, 1) for cube in (light, left))
        model, residual = (square(np.where(shown, image, np.nan), x, y, reach) for image in images)
        corner = np.array([x, y]) - reach
        pictures.append({"data": model + residual, "model": model, "residual": residual, "corner": corner})
    return pictures
