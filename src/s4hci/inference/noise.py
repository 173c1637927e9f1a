"""The noise of the scores: from place to place on the detector, and against separation in a map."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, special

from s4hci.geometry import Rings, local_line, profile_at
from s4hci.inference.fit import MEAN_WIDTH, Fit
from s4hci.inference.peaks import gradient
from s4hci.prepare.images import ratio

LOCAL = 0.7  # resolution elements, over which the terms' scatter is averaged
RING_TERMS = 8  # as many terms as the ring's scatter is worth, beside a place's own
WIDTH = 1.5  # resolution elements of separation, over which a map's variance is averaged
CLIP = 2.2  # sigmas at which values are clipped, so that a source not yet found hardly counts
_CLIPPED_VARIANCE = float(
    special.erf(CLIP / 2**0.5)
    - CLIP * (2 / np.pi) ** 0.5 * np.exp(-(CLIP**2) / 2)
    + CLIP**2 * special.erfc(CLIP / 2**0.5)
)
_EFFICIENCY = 0.7  # of the clipped and iterated variance against a plain one, as random fields show it
_MEAN_LOG = (np.euler_gamma + np.log(2)) / 2  # how far the mean log of a Gaussian's size is below zero


def local_excess(fit: Fit) -> np.ndarray:
    """(y, x) on the detector: the scatter of the exposures' and channels' own scores, over the expected.

    Dead pixels, edges and flickering speckles all raise it. Few terms are drawn to their ring's level.
    """
    scene, terms = fit.scene, fit.filter.terms
    searched = (scene.separation >= scene.separations[0]) & (scene.separation <= scene.separations[1])
    rings = Rings(scene.separation, searched)
    weights = ratio(1, rings.maps(rings.mean(terms.information, MEAN_WIDTH)))
    power = np.einsum("gcyx,gcyx,cyx->yx", terms.scores, terms.scores, weights)
    expected = np.einsum("cyx,cyx->yx", terms.information, weights)
    power, expected = ndimage.gaussian_filter([power, expected], LOCAL * scene.fwhm, axes=(1, 2))
    seen = (power > 0) & (expected > 0.1 * np.median(expected[searched]))
    excess = np.divide(power, expected, np.ones_like(power), where=seen)
    rings = Rings(scene.separation, searched & seen if (searched & seen).any() else searched)
    level = np.exp(rings.maps(rings.trend(np.log(excess)[None], WIDTH * scene.fwhm)))[0]
    count = np.count_nonzero(terms.scores.any((2, 3)))
    return level + seen * (excess - level) * (count / (count + RING_TERMS))


def gaussian_height(height: Any, freedom: Any) -> Any:
    """The Gaussian sigmas that are as rare as a height under Student's law, by Wallace's formula."""
    return np.sign(height) * np.sqrt(freedom * np.log1p(height**2 / freedom)) * _wallace(freedom)


def student_height(sigmas: Any, freedom: Any) -> Any:
    """The inverse, for positive sigmas."""
    return np.sqrt(freedom * np.expm1((sigmas / _wallace(freedom)) ** 2 / freedom))


def _wallace(freedom: Any) -> Any:
    return (8 * freedom + 1) / (8 * freedom + 3)


def ring_moments(maps: np.ndarray, fit: Fit, seen: Any = True) -> tuple[np.ndarray, np.ndarray]:
    """(map, y, x): the clipped mean and deviation of the empty pixels that are `seen` at each separation."""
    rings, seen = fit.rings, (seen & (maps != 0)).astype("f4")
    trend = partial(rings.trend, width=WIDTH * fit.scene.fwhm, counts=rings.sums(seen))
    mean, centred = np.zeros((len(maps), len(rings.radii)), "f4"), maps
    for count in range(3):
        if count < 2:  # a guess that outliers hardly move; and again once a large mean is off
            log_sigma = (trend(np.log(np.abs(centred) + 1e-30) * seen) + _MEAN_LOG).clip(-80, 80)
        sigma = rings.maps(np.exp(log_sigma))
        clipped = np.clip(centred, -CLIP * sigma, CLIP * sigma) * seen
        mean += rings.mean(clipped, MEAN_WIDTH)
        centred = maps - rings.maps(mean)
        if count:
            log_sigma += 0.6 * trend((clipped / sigma) ** 2 / _CLIPPED_VARIANCE - seen).clip(-0.7, 1)
    return (maps - centred) * seen, rings.maps(np.exp(log_sigma))


@dataclass(frozen=True, eq=False)
class Samples:
    """How well `ring_moments` knows the noise, against separation.

    Attributes:
        roughness: (2, separation): the variance of the S/N map's slope, outward and around.
        freedom: The degrees of freedom behind the deviation.
        elements: The independent places round one ring, behind the mean.
    """

    roughness: np.ndarray
    freedom: np.ndarray
    elements: np.ndarray

    @classmethod
    def of(cls, snr: np.ndarray, fit: Fit) -> "Samples":
        rings, fwhm = fit.rings, fit.scene.fwhm
        slope = gradient(snr.clip(-4, 4)) * np.exp(-1j * np.angle(fit.scene.offsets))
        roughness = rings.mean(np.stack([slope.real, slope.imag]) ** 2, 3 * fwhm).clip(0.1 / fwhm**2)
        # A smooth Gaussian field has one independent square in each area of pi over its mean roughness.
        area = np.maximum(np.pi / np.sqrt(roughness.prod(0)), 1)
        pixels = 1 / (local_line(rings.radii, rings.radii, WIDTH * fwhm, rings.counts) ** 2 @ rings.counts)
        elements = np.maximum(rings.counts / np.sqrt(2 * np.pi / roughness[1]), 2)
        return cls(
            roughness,
            np.maximum(_EFFICIENCY * pixels / area, 2),
            elements,
        )

    def significance(self, snr: Any, separation: Any) -> Any:
        """The Gaussian sigmas that are as rare as this S/N (Mawet et al. 2014)."""
        freedom, spread = self._student(separation)
        return gaussian_height(snr / spread, freedom)

    def snr(self, significance: Any, separation: Any) -> Any:
        """The S/N that reaches a positive significance."""
        freedom, spread = self._student(separation)
        return spread * student_height(significance, freedom)

    def _student(self, separation: Any) -> tuple[Any, Any]:
        return profile_at(self.freedom, separation), np.sqrt(1 + 1 / profile_at(self.elements, separation))
