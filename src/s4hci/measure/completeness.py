"""What the search would report of a companion, against its separation and contrast."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from s4hci.companion import throughput
from s4hci.detection import RingNoise, Search
from s4hci.detection.noise import profile_at
from s4hci.detection.suspects import suspicious
from s4hci.measure.response import Response

HALF_RING = 0.75  # pixels: enough for a ring of pixels to have no gaps
QUANTILES = (np.arange(30) + 0.5) / 30  # at which a ring's sensitivity, and the noise, are sampled
MOST_HIDDEN = 0.9  # of its S/N: a source that hides more of itself before it is noticed has no throughput
_SCATTER, _WEIGHTS = special.roots_hermitenorm(5)


def chance_above(threshold: np.ndarray, snr: np.ndarray) -> np.ndarray:
    """That a source of this expected S/N makes a peak above the threshold, in Gaussian noise.

    The peak is sought along two axes, which lifts it a little: its height follows the non-central chi law
    with three degrees of freedom.
    """
    snr = np.maximum(snr, 1e-6)
    lift = np.exp(-0.5 * (threshold - snr) ** 2) * -np.expm1(-2 * threshold * snr) / snr
    return special.ndtr(snr - threshold) + special.ndtr(-snr - threshold) + lift / (2 * np.pi) ** 0.5


@dataclass(frozen=True, eq=False)
class Recovery:
    """A model of the search, ring by ring.

    Attributes:
        sensitivity: (template, separation, quantile): S/N per unit of contrast round each ring; NaN if none.
        scatter: (template, separation): of the true sensitivity's logarithm, about those values.
        saturation: Per separation, as in `Response`.
        coverage: Per separation, the share of the ring that was searched.
    """

    separations: np.ndarray
    noise: RingNoise
    sensitivity: np.ndarray
    scatter: np.ndarray
    saturation: np.ndarray
    coverage: np.ndarray

    @classmethod
    def of(cls, search: Search, response: Response, clear: np.ndarray, separations: np.ndarray) -> "Recovery":
        look, (least, greatest) = search.look, search.scene.separations
        sensitivity = np.full((len(look.spectra), len(separations), len(QUANTILES)), np.nan)
        coverage, directions = np.zeros(len(separations)), np.exp(1j * np.angle(search.scene.offsets))
        inside = (look.separation >= least) & (look.separation <= greatest)
        for index, separation in enumerate(separations):
            ring = inside & (np.abs(look.separation - separation) <= HALF_RING)
            if not (least <= separation <= greatest and clear[ring].any()):
                continue
            coverage[index] = clear[ring].mean() * _share_in_frame(search, separation)
            if not throughput(search.scene.obs, separation) > 0:
                continue
            x, y = look.pixel(separation * directions[ring & clear])
            for kind, image in enumerate(response.sensitivity):
                values = ndimage.map_coordinates(image, [y, x], order=1, mode="nearest")
                if np.median(values) > 0:
                    sensitivity[kind, index] = np.quantile(values, QUANTILES)
        scatter, saturation = (profile_at(p, separations) for p in (response.scatter, response.saturation))
        return cls(separations, search.noise, sensitivity, scatter, saturation, coverage)

    @property
    def noticed(self) -> np.ndarray:
        """Per separation: the S/N from which a source is noticed, and taken out of the fit; NaN if never."""
        shown = suspicious(self.noise, self.separations)
        hidden = self.saturation * shown
        return shown / np.where(hidden < MOST_HIDDEN, 1 - hidden, np.nan)

    def snr(self, significance: float) -> np.ndarray:
        """Per separation: the expected S/N of the sources whose mean reported significance is this."""
        noticed, noise = self.noticed, special.ndtri(QUANTILES)[:, None]

        def reported(snr: np.ndarray) -> np.ndarray:
            height = snr + noise
            shown = np.where(height > noticed, height, height / (1 + self.saturation * height.clip(0)))
            return self.noise.significance(shown, self.separations).mean(0)

        # Where only being noticed lifts a source to this significance, most sources must be.
        return np.maximum(_solve(reported, significance, noticed), noticed)

    def completeness(self, contrast: np.ndarray, significance: float) -> np.ndarray:
        """(template, separation): the share of companions whose peak reaches this significance."""
        wanted = self.noise.snr(significance, self.separations)
        unnoticed = wanted / (1 - self.saturation * wanted).clip(1e-9)
        threshold = np.maximum(wanted, np.minimum(unnoticed, self.noticed))
        scatter = self.scatter[..., None, None]
        snr = (contrast[..., None] * self.sensitivity)[..., None] * np.exp(scatter * (_SCATTER - scatter / 2))
        return (chance_above(threshold[:, None, None], snr).mean(2) @ _WEIGHTS / _WEIGHTS.sum()).clip(0, 1)

    def contrast(self, completeness: float, significance: float) -> np.ndarray:
        """(template, separation): where this completeness is reached; NaN if it never is."""
        start = self.noticed / self.sensitivity.mean(2)
        return _solve(lambda contrast: self.completeness(contrast, significance), completeness, start)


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
