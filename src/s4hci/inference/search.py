"""The whole search of one scene: the sources out, the noise calibrated, and each source judged against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from s4hci.companion import Source, Template
from s4hci.inference.explanations import in_half_the_exposures, ridge_level
from s4hci.inference.false_alarms import DETECTION_LEVEL, FalseAlarms
from s4hci.inference.fit import Fit
from s4hci.inference.maps import SnrMaps
from s4hci.inference.noise import WIDTH
from s4hci.inference.sources import PSF_ERROR, Residual, take_out_sources
from s4hci.models.protocol import Model
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

LISTED = 10  # the fewest peaks of the residual that are listed
QUIET = 1.1  # the most that sources may raise the noise where its tail is measured
PUT_BACK = 7.0  # the frozen filter's S/N for a source at about the threshold


@dataclass(frozen=True, eq=False)
class Candidate:
    """A peak, as a point source. `spectrum` is the index of the maps' spectrum that shows it best."""

    source: Source
    spectrum: int
    snr: float
    significance: float = np.nan
    false_alarm_probability: float = np.nan

    @property
    def detected(self) -> bool:
        return self.false_alarm_probability < DETECTION_LEVEL


@dataclass(frozen=True, eq=False)
class Search:
    """Attributes:
    residual: The method's, without the sources.
    snr: (spectrum, y, x): its filter, applied to the data with the sources on the sky left in.
    excess: (y, x): the factor, 1 or more, by which sources' remains and extended light raise the noise.
    candidates: Best first.
    clumps, blemishes: The peaks that are part of extended light; the sources that cannot be companions.
    outside: The sources beyond the scene's sector.
    backward: Whether there are signs of a source that turns against the angles.
    sky: The image, if extended light was found and taken out of the scene.
    """

    residual: Residual
    false_alarms: FalseAlarms
    snr: np.ndarray
    excess: np.ndarray
    candidates: tuple[Candidate, ...] = ()
    clumps: tuple[Source, ...] = ()
    blemishes: tuple[Source, ...] = ()
    outside: tuple[Source, ...] = ()
    backward: bool = False
    sky: Any = None

    @property
    def maps(self) -> SnrMaps:
        return self.residual.maps

    @property
    def fit(self) -> Fit:
        return self.maps.fit

    @property
    def scene(self) -> Scene:
        return self.fit.scene

    @property
    def detections(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.detected]

    @property
    def clear(self) -> np.ndarray:
        """(y, x): the searched places at which a further source could be told from the detected ones."""
        return self.scene.clear_of(one.source.offset for one in self.detections) & self.scene.sector

    def significance(self, snr: Any, separation: Any, line: Any) -> Any:
        """The Gaussian sigmas that are as rare as this S/N, for a `line` among its many channels."""
        sigmas = self.maps.samples.significance(snr, separation)
        return (
            np.where(line, np.interp(sigmas, *self.false_alarms.line_scale), sigmas)
            if np.any(line)
            else sigmas
        )

    def snr_at(self, significance: Any, separation: Any, line: Any) -> Any:
        """The inverse of `significance`."""
        sigmas = np.where(line, np.interp(significance, *self.false_alarms.line_scale[::-1]), significance)
        return self.maps.samples.snr(sigmas, separation)

    def judged(self, source: Source, snr: np.ndarray) -> Candidate:
        """From a source's S/N in each spectrum's map."""
        significances = self.significance(snr, abs(source.offset), self.maps.lines)
        index = int(significances.argmax())
        chance = float(self.false_alarms.probability(significances[index]))
        return Candidate(source, index, float(snr[index]), float(significances[index]), chance)


def search(method: Model, fitter: Model, scene: Scene, templates: Sequence[Template]) -> Search:
    """Search with any `method`. Sources are fitted with the `fitter`, which must give a `MatchedFilter`."""
    first = Fit(fitter, scene)
    residual, backward = take_out_sources(first, templates)
    fit, estimates = residual.maps.fit, residual.estimates
    lit = [e for e in estimates if e.source.on_sky and e.snr > 0]
    scores = [e.snr**2 * e.equations.variance for e in lit]
    events = in_half_the_exposures(fit, [e.source for e in lit], scores)
    points = [estimate for estimate, event in zip(lit, events, strict=True) if not event]
    taken = [source for source, estimate in zip(fit.sources, estimates, strict=True) if estimate in points]
    if method != fitter:
        residual = Residual.of(Fit(method, scene, fit.sources), templates)
    maps, excess = residual.maps, residual.excess
    heights, snr, evened = _put_back(residual, taken)
    for height, estimate in zip(heights, points, strict=True):
        best = residual.best_spectrum(estimate.source)
        # What is left of a source that outshines the speckles may swamp the maps.
        height[best] = max(height[best], estimate.raw_snr)
    alarms = FalseAlarms.of(maps, maps.fit.empty & (excess <= max(QUIET, np.median(excess[scene.searched]))))
    found = Search(residual, alarms, snr, excess)

    peaks = [(estimate.source, height) for estimate, height in zip(points, heights, strict=True)]
    sigmas = found.significance(maps.snr / excess, scene.separation, maps.lines[:, None, None])
    count = LISTED + int(np.count_nonzero(sigmas.max(0)[scene.searched] > alarms.threshold()))
    others = islice(
        residual.peaks(sigmas * scene.sector, avoid=[source.offset for source in fit.sources]), count
    )
    peaks += [(source, fit.read(maps.snr, source.offset)) for source, *_ in others]

    # A bright source's side lobes are ridges too, but not once all sources are evened out.
    images = [image[maps.lines == maps.lines.all()].max(0) * scene.searched for image in (snr, evened)]
    candidates, clumps, outside, raised = [], [], [], excess
    for index, (source, height) in enumerate(peaks):
        level = ridge_level(images, scene, source.offset)
        if level and index < len(points):
            clumps.append(source)
            raised = np.maximum(raised, np.hypot(1, level * _beam(scene, source.offset, 3)))
        x, y = np.rint(scene.pixel(source.offset)).astype(int).clip(0, np.array(excess.shape[::-1]) - 1)
        if not np.broadcast_to(scene.sector, excess.shape)[y, x]:
            outside += [source] * (index < len(points) and not level)
            continue
        own = PSF_ERROR * residual.snr(source) * (index < len(points))  # no cause for doubt
        candidates.append(
            found.judged(source, height / np.sqrt(max(excess[y, x] ** 2 - own**2, 1) + level**2))
        )
    return replace(
        found,
        excess=raised,
        backward=backward,
        candidates=tuple(sorted(candidates, key=lambda candidate: -candidate.significance)),
        clumps=tuple(clumps),
        outside=tuple(outside),
        blemishes=tuple(estimate.source for estimate in estimates if estimate not in points),
    )


def _put_back(residual: Residual, sources: list[Source]) -> tuple[np.ndarray, ...]:
    """The (source, spectrum) S/N of sources that are out; and the maps with them in, whole and evened out.

    A peak of a null map bends the fit and so hides part of itself. A source must be judged alike, so
    each is put back, up to the brightness at which that matters, and the model is refitted. Beyond that
    brightness the S/N goes on in proportion.
    """
    maps, fit, image = residual.maps, residual.maps.fit, residual.image
    if not sources:
        return np.zeros((0, len(maps.spectra))), maps.snr, maps.snr
    best = [residual.best_spectrum(source) for source in sources]
    shares = PUT_BACK / np.maximum([residual.snr(source) for source in sources], PUT_BACK)
    refit = SnrMaps(
        fit.plus(source * share for source, share in zip(sources, shares, strict=True)), maps.templates
    )
    left, shown, light = (
        np.array([fit.read(m, s.offset) for s in sources]) for m in (maps.snr, refit.snr, image)
    )
    radii = np.abs([source.offset for source in sources]) / (WIDTH * fit.scene.fwhm)
    crowd = np.exp(-0.5 * (radii - radii[:, None]) ** 2).sum(1)[:, None]
    if crowd.max() > 1.1:  # each answers only for its own share of the noise that they add to a ring
        apart = SnrMaps(refit.fit.with_noise_from(fit.empty), maps.templates)
        rise = np.array([fit.read(ratio(refit.sigma, apart.sigma), s.offset) for s in sources]).clip(1) ** 2
        shown = shown * np.sqrt(rise / (1 + (rise - 1) / crowd))
    gained = (shown - left) / shares[:, None]
    # The frozen filter shows more of a source than a refit does, by a factor that is the source's own.
    own = np.arange(len(sources)), best
    factors = (gained[own] / np.maximum(light[own], 1)).clip(0.1, 2)
    nearest = np.argmin([np.abs(fit.scene.offsets - source.offset) for source in sources], 0)
    return left + gained, maps.snr + factors[nearest].astype("f4") * image, refit.snr


def _beam(scene: Scene, offset: complex, width: float) -> np.ndarray:
    """(y, x): a Gaussian of unit height, so many resolution elements wide."""
    return 0.5 ** ((2 * np.abs(scene.offsets - offset) / (width * scene.fwhm)) ** 2)
