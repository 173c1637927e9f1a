"""The noise of a map against separation, and the small-sample correction."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage, special

from s4hci.geometry import local_line, local_mean

CLIP = 2.2  # sigmas at which values are clipped, so that a source not yet found hardly counts
MEAN_WIDTH = 0.6  # pixels: a ring's mean can change from one ring to the next
_CLIPPED_VARIANCE = (
    special.erf(CLIP / 2**0.5)
    - CLIP * (2 / np.pi) ** 0.5 * np.exp(-(CLIP**2) / 2)
    + CLIP**2 * special.erfc(CLIP / 2**0.5)
)
_EFFICIENCY = 0.55  # of the clipped and iterated variance against a plain one, as random fields show it
_DERIVATIVE = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60


@dataclass(frozen=True, eq=False)
class RingNoise:
    """Profiles against separation, at each whole pixel from 0.

    Attributes:
        mean: (map, separation).
        sigma: (map, separation).
        roughness: (map, 2, separation): the variance of the normalised map's slope, outward and around.
        freedom: The degrees of freedom behind `sigma`.
        elements: The independent places round one ring, behind `mean`.
        skew: The relative scatter of a gamma law that has the bright tail of the noise; 0 for a Gaussian.
    """

    mean: np.ndarray
    sigma: np.ndarray
    roughness: np.ndarray
    freedom: np.ndarray
    elements: np.ndarray
    skew: np.ndarray = field(default_factory=lambda: np.zeros(2))

    @classmethod
    def measure(cls, maps: np.ndarray, offsets: np.ndarray, empty: np.ndarray, fwhm: float) -> "RingNoise":
        """From the pixels of (map, y, x) that are `empty` of known sources."""
        rings = _Rings(np.abs(offsets[empty]), int(np.abs(offsets).max()) + 2)
        values = maps[:, empty].astype(float)
        width = max(fwhm, 2.0)
        mean = np.zeros((len(maps), rings.size))
        log_sigma = (
            rings.trend(np.log(np.abs(values) + 1e-6 * np.abs(values).mean() + 1e-100), width)[0] + 0.635
        )
        for _ in range(4):
            sigma = np.exp(rings.at(log_sigma))
            clipped = np.clip((values - rings.at(mean)) / sigma, -CLIP, CLIP)
            mean += rings.average(clipped * sigma, MEAN_WIDTH)
            excess, pixels = rings.trend(clipped**2 / _CLIPPED_VARIANCE - 1, width)
            log_sigma += 0.6 * excess.clip(-0.7, 1)

        noise = cls(mean, np.exp(log_sigma), *[np.empty(0)] * 3)
        slope = gradient(noise.normalise(maps, np.abs(offsets)).clip(-4, 4))[:, empty]
        slope = slope * np.exp(-1j * np.angle(offsets[empty]))
        roughness = np.stack([rings.average(part**2, 3 * width) for part in (slope.real, slope.imag)], 1)
        roughness = roughness.clip(0.1 / fwhm**2)
        # A smooth Gaussian field has one independent square in each area of pi over its mean roughness.
        area = np.maximum(np.pi / np.sqrt(roughness.prod(1)).mean(0), 1)
        elements = np.maximum(rings.counts / np.sqrt(2 * np.pi / roughness[:, 1].mean(0)), 2)
        return cls(mean, noise.sigma, roughness, np.maximum(_EFFICIENCY * pixels / area, 2), elements)

    def normalise(self, maps: np.ndarray, separation: np.ndarray) -> np.ndarray:
        return (maps - profile_at(self.mean, separation)) / profile_at(self.sigma, separation)

    def significance(self, snr: Any, separation: Any) -> Any:
        """The Gaussian sigmas that are as rare as this S/N.

        Wilson and Hilferty's cube root takes off the skew, and Wallace's formula the tail of Student's law.
        """
        freedom, spread = self._student(separation)
        root = np.cbrt(1 + profile_at(self.skew, separation) * np.maximum(snr, 0))
        height = 3 * snr / (1 + root + root**2)
        magnitude = np.sqrt(freedom * np.log1p((height / spread) ** 2 / freedom))
        return np.sign(snr) * magnitude * (8 * freedom + 1) / (8 * freedom + 3)

    def snr(self, significance: Any, separation: Any) -> Any:
        """The S/N that reaches a positive significance."""
        freedom, spread = self._student(separation)
        magnitude = significance * (8 * freedom + 3) / (8 * freedom + 1)
        height = spread * np.sqrt(freedom * np.expm1(magnitude**2 / freedom))
        root = 1 + profile_at(self.skew, separation) * height / 3
        return height * (1 + root + root**2) / 3

    def _student(self, separation: Any) -> tuple[Any, Any]:
        return profile_at(self.freedom, separation), np.sqrt(1 + 1 / profile_at(self.elements, separation))


def profile_at(profiles: np.ndarray, separation: Any) -> Any:
    """Profiles (..., whole pixels), interpolated at any array of separations."""
    below = np.clip(np.asarray(separation).astype(int), 0, profiles.shape[-1] - 2)
    low = profiles.take(below, -1)
    return low + (profiles.take(below + 1, -1) - low) * (separation - below)


def ring_profile(maps: np.ndarray, offsets: np.ndarray, where: np.ndarray) -> np.ndarray:
    """(map, separation): the plain mean of some pixels."""
    return _Rings(np.abs(offsets[where]), int(np.abs(offsets).max()) + 2).average(maps[:, where], MEAN_WIDTH)


def ring_means(maps: np.ndarray, offsets: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """(map, y, x): at each pixel, the plain mean of the `empty` pixels at its separation."""
    return profile_at(ring_profile(maps, offsets, empty), np.abs(offsets))


def gradient(maps: np.ndarray) -> np.ndarray:
    """The slope along x, plus i times that along y."""
    return ndimage.correlate1d(maps, _DERIVATIVE, -1) + 1j * ndimage.correlate1d(maps, _DERIVATIVE, -2)


class _Rings:
    """Kernel regression on separation, of values (map, pixel)."""

    def __init__(self, separations: np.ndarray, size: int) -> None:
        self.separations, self.size = separations, size
        self.ring = np.rint(separations).astype(int)
        self.counts = np.bincount(self.ring, minlength=size)
        self.radii = np.arange(size)

    def at(self, profiles: np.ndarray) -> np.ndarray:
        return profile_at(profiles, self.separations)

    def average(self, values: np.ndarray, width: float) -> np.ndarray:
        return self._sums(values) @ local_mean(self.radii, self.radii, width, self.counts).T

    def trend(self, values: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """A local straight line, and the number of pixels that it is worth."""
        weights = local_line(self.radii, self.radii, width, self.counts)
        return self._sums(values) @ weights.T, 1 / (weights**2 @ self.counts)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self.ring, row, self.size) for row in values])
