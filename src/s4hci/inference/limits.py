"""What the search would report of a companion, against its place and contrast."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from s4hci.companion import ring_throughput
from s4hci.compute import counted
from s4hci.inference.maps import SnrMaps
from s4hci.inference.response import Probes, frozen_response, profiles
from s4hci.inference.search import PUT_BACK, Search
from s4hci.prepare.images import ratio

OCTAVES = (0.0, 0.4, 0.15, 0.7)  # from the inner edge to the first bright probe of each refit
WELL_MEASURED, FEWEST_STEPS = 0.04, 5  # the error of the share that a refit shows, and the probes to tell it
FAINT = 0.5  # the S/N of the probes that measure the throughput
HALF_RING = 0.75  # pixels: enough for a ring of pixels to have no gaps
QUANTILES = (np.arange(30) + 0.5) / 30  # at which a ring's sensitivity is sampled
_SCATTER, _WEIGHTS = special.roots_hermitenorm(5)


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Attributes:
    snr: (template, y, x): for unit contrast, of a source at about the threshold. A line's is the median.
    scatter: Of the true values about those maps, as a share of them.
    throughput: (template, separation): the share of a faint source that is left in the residual images.
    """

    snr: np.ndarray
    scatter: float
    throughput: np.ndarray

    @classmethod
    def of(cls, search: Search) -> "Sensitivity":
        """Many probes measure the frozen filter. A few at a time measure what a source hides of itself."""
        maps = search.maps
        rounds = counted(_rounds(search), len(OCTAVES), "Measuring the limits")
        batches, responses, bright, shares = map(list, zip(*rounds, strict=True))
        response = frozen_response(maps, batches, responses)
        errors = np.concatenate(
            [ratio(own, p.at(response)) for p, own in zip(batches, responses, strict=True)]
        )
        frozen = ratio(response, maps.sigma)
        snr = np.array([np.median(frozen[maps.kinds == kind], 0) for kind in range(len(maps.templates))])
        snr *= maps.fit.rings.maps(profiles(maps, bright, shares, pooled=True)) / search.excess
        return cls(snr, float(np.median(np.abs(errors - 1))), _throughput(batches[0], frozen))


def _rounds(search: Search) -> Iterator[tuple[Probes, np.ndarray, Probes, np.ndarray]]:
    """Probes and their frozen responses; then a few of them, and the share of that which a refit shows."""
    maps, measured = search.maps, np.empty((2, 0))
    for turn, first in enumerate(OCTAVES, 1):
        probes = Probes.spiral(maps, turn)
        response = probes.response()
        gain = ratio(response, probes.at(maps.sigma))
        chosen = _by_octaves(probes, gain > probes.at(search.residual.sensitivity) / 2, first)
        refit = SnrMaps(maps.fit.plus(probes[chosen].sources(PUT_BACK / gain[chosen])), maps.templates)
        gained = probes[chosen].at(refit.snr - maps.snr)
        shares = np.where(gained > 1, gained, -1) / PUT_BACK  # any less is lost in the refit's noise
        yield probes, response, probes[chosen], shares
        measured = np.column_stack([measured, [probes[chosen].separations, shares]])
        steps = np.diff(measured[1, measured[0].argsort()])
        if len(steps) >= FEWEST_STEPS and np.sqrt(np.mean(steps**2) / 2 / turn) < WELL_MEASURED:
            return


def _by_octaves(probes: Probes, usable: np.ndarray, first: float) -> np.ndarray:
    """Those nearest to separations that double: nearer ones would add to each other's bending of the fit."""
    lines = probes.maps.lines
    usable = np.flatnonzero(
        usable & (lines[probes.spectra] == lines.all()) & (probes.at(probes.maps.information) > 0)
    )
    if not len(usable):
        return usable
    octaves = np.log2(probes.separations[usable] / probes.separations[usable].min())
    wanted = np.arange(first, max(octaves.max(), first) + 0.01)
    return usable[np.unique(np.abs(octaves - wanted[:, None]).argmin(1))]


def _throughput(probes: Probes, sensitivity: np.ndarray) -> np.ndarray:
    """The least-squares amplitude of faint probes' images in the residual."""
    fit, contrasts = probes.maps.fit, ratio(FAINT * probes.signs, probes.at(sensitivity))
    psf = fit.scene.obs.psf
    assert psf is not None
    psf, (height, width) = psf[..., :: -1 if fit.scene.obs.mirror else 1], psf.shape[1:]
    change = fit.plus(probes.sources(contrasts)).filter.residual() - fit.filter.residual()
    change = np.pad(change, ((0, 0), (height // 2,) * 2, (width // 2,) * 2))
    amplitudes = []
    for spectrum, row, column in zip(
        probes.maps.spectra[probes.spectra], probes.rows, probes.columns, strict=True
    ):
        image = psf * spectrum[:, None, None]
        amplitudes.append(
            np.sum(change[:, row : row + height, column : column + width] * image) / np.sum(image**2)
        )
    return profiles(probes.maps, [probes], [ratio(np.array(amplitudes), contrasts)])


def chance_above(threshold: np.ndarray, snr: np.ndarray) -> np.ndarray:
    """That a source of this expected S/N makes a peak above the threshold, in Gaussian noise.

    The peak is sought along two axes, which lifts it a little: its height follows the non-central chi law
    with three degrees of freedom.
    """
    snr = np.maximum(snr, 1e-6)
    lift = np.exp(-0.5 * (threshold - snr) ** 2) * -np.expm1(-2 * threshold * snr) / snr
    return special.ndtr(snr - threshold) + special.ndtr(-snr - threshold) + lift / (2 * np.pi) ** 0.5


@dataclass(frozen=True, eq=False)
class Completeness:
    """A model of the search, ring by ring.

    Attributes:
        snr: (template, separation, quantile): for unit contrast, round each ring; NaN if there is none.
        coverage: Per separation, the share of the ring that was searched.
    """

    search: Search
    sensitivity: Sensitivity
    separations: np.ndarray
    snr: np.ndarray
    coverage: np.ndarray

    @classmethod
    def of(cls, search: Search, separations: np.ndarray) -> "Completeness":
        scene, clear, sensitivity = search.scene, search.clear, Sensitivity.of(search)
        (least, greatest), directions = scene.separations, np.exp(1j * np.angle(scene.offsets))
        snr, coverage = (
            np.full((len(sensitivity.snr), len(separations), len(QUANTILES)), np.nan),
            0 * separations,
        )
        inside = (scene.separation >= least) & (scene.separation <= greatest)
        for index, separation in enumerate(separations):
            ring = inside & (np.abs(scene.separation - separation) <= HALF_RING)
            if not (least <= separation <= greatest and clear[ring].any()):
                continue
            coverage[index] = clear[ring].mean() * _share_in_frame(search, separation)
            places = scene.pixel(separation * directions[ring & clear])[::-1]
            for kind, image in enumerate(
                sensitivity.snr if ring_throughput(scene.obs, separation) > 1e-9 else ()
            ):
                values = ndimage.map_coordinates(image, places, order=1, mode="nearest")
                if np.median(values) > 0:
                    snr[kind, index] = np.quantile(values, QUANTILES)
        return cls(search, sensitivity, separations, snr, coverage)

    def needed(self, significance: float, separations: np.ndarray) -> np.ndarray:
        """(template, ...): the S/N that has this significance."""
        return np.array(
            [self.search.snr_at(significance, separations, t.line) for t in self.search.maps.templates]
        )

    def at(self, contrast: np.ndarray, significance: float) -> np.ndarray:
        """(template, separation): the share of companions whose peak reaches this significance."""
        threshold, scatter = self.needed(significance, self.separations), self.sensitivity.scatter
        snr = (contrast[..., None] * self.snr)[..., None] * np.exp(scatter * (_SCATTER - scatter / 2))
        return (chance_above(threshold[..., None, None], snr).mean(2) @ _WEIGHTS / _WEIGHTS.sum()).clip(0, 1)

    def contrast(self, completeness: float, significance: float) -> np.ndarray:
        """(template, separation): where this completeness is reached; NaN if it never is."""
        start = self.needed(significance, self.separations) / self.snr.mean(2)
        return _solve(lambda contrast: self.at(contrast, significance), completeness, start)


def _solve(rising: Callable[[np.ndarray], np.ndarray], target: float, start: np.ndarray) -> np.ndarray:
    """Where a rising function reaches a target, by bisection within a factor of 100 of `start`; or NaN."""
    value, step = start, 100.0
    reached = rising(start * step) > target
    while (step := step**0.5) > 1.0005:
        value = value * np.where(rising(value) < target, step, 1 / step)
    return np.where(reached, value, np.nan)


def _share_in_frame(search: Search, separation: float) -> float:
    height, width = search.scene.searched.shape
    places = complex(*search.scene.obs.center) + separation * np.exp(2j * np.pi * np.arange(360) / 360)
    x, y = places.real, places.imag
    return float(np.mean((x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)))
