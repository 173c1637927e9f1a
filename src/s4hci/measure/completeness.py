"""The chance that a companion is detected, against its separation and contrast."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from s4hci.detection import Search
from s4hci.measure.response import Response

QUANTILES = (np.arange(40) + 0.5) / 40  # at which a ring's sensitivity is sampled
_SCATTER, _WEIGHTS = special.roots_hermitenorm(5)


def chance_above(threshold: np.ndarray, snr: np.ndarray) -> np.ndarray:
    """That a source of this expected S/N makes a peak above the threshold, in Gaussian noise.

    The peak is sought along two axes, which lifts it a little: its height follows the non-central chi law
    with three degrees of freedom.
    """
    snr = np.maximum(snr, 1e-6)
    lift = (
        np.exp(-0.5 * (threshold - snr) ** 2) * -np.expm1(-2 * threshold * snr) / (snr * (2 * np.pi) ** 0.5)
    )
    return special.ndtr(snr - threshold) + special.ndtr(-snr - threshold) + lift


@dataclass(frozen=True, eq=False)
class Recovery:
    """Attributes:
    sensitivity: (template, separation, quantile): S/N per unit of contrast round each ring; NaN if none.
    scatter: (template, separation): of the true sensitivity's logarithm, about those values.
    coverage: Per separation, the share of the ring that was searched.
    threshold: Per separation, the S/N of a detection.
    """

    sensitivity: np.ndarray
    scatter: np.ndarray
    coverage: np.ndarray
    threshold: np.ndarray

    @classmethod
    def of(
        cls,
        search: Search,
        response: Response,
        clear: np.ndarray,
        separations: np.ndarray,
        significance: float,
    ) -> "Recovery":
        look, (least, greatest) = search.look, search.scene.separations
        sensitivity = np.full((len(look.spectra), len(separations), len(QUANTILES)), np.nan)
        coverage, offsets = np.zeros(len(separations)), search.scene.offsets
        inside = (look.separation >= least) & (look.separation <= greatest)
        for index, separation in enumerate(separations):
            ring = inside & (np.abs(look.separation - separation) <= 0.75)
            if not (least <= separation <= greatest and clear[ring].any()):
                continue
            places = separation * np.exp(1j * np.angle(offsets[ring & clear]))
            coverage[index] = clear[ring].mean() * _share_in_frame(search, separation)
            x, y = search.scene.obs.center
            for kind, image in enumerate(response.sensitivity):
                values = ndimage.map_coordinates(
                    image, [y + places.imag, x + places.real], order=1, mode="nearest"
                )
                if response.passes(separation)[kind] and np.median(values) > 0:
                    sensitivity[kind, index] = np.quantile(values, QUANTILES)
        return cls(
            sensitivity, response.scatter(separations), coverage, look.noise.snr(significance, separations)
        )

    @property
    def mean_sensitivity(self) -> np.ndarray:
        return self.sensitivity.mean(2)

    def completeness(self, contrasts: np.ndarray) -> np.ndarray:
        """(template, separation, contrast)."""
        shares = np.empty((*self.scatter.shape, len(contrasts)))
        for index, contrast in enumerate(contrasts):
            shares[..., index] = self._share(np.array(contrast))
        return shares

    def contrast(self, completeness: float) -> np.ndarray:
        """(template, separation): where this completeness is reached, by bisection; NaN if it never is."""
        contrast, step = self.threshold / self.mean_sensitivity, 1e3
        reached = self._share(contrast * step) > completeness
        while (step := step**0.5) > 1.001:
            contrast = contrast * np.where(self._share(contrast) < completeness, step, 1 / step)
        return np.where(reached, contrast, np.nan)

    def _share(self, contrast: np.ndarray) -> np.ndarray:
        scatter = self.scatter[..., None, None]
        factors = np.exp(scatter * _SCATTER - scatter**2 / 2)
        snr = (contrast[..., None] * self.sensitivity)[..., None] * factors
        return (chance_above(self.threshold[:, None, None], snr).mean(2) @ _WEIGHTS / _WEIGHTS.sum()).clip(
            0, 1
        )


def _share_in_frame(search: Search, separation: float) -> float:
    height, width = search.scene.searched.shape
    x, y = search.look.pixel(separation * np.exp(2j * np.pi * np.arange(360) / 360))
    return float(np.mean((x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)))
