"""Speckles' spectra, continued into the channels that do not see them."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.spectral import times

TRENDS = 5
CAUTION = 3.0  # times the noise that the fit of the trends expects, since outer zones are the noisier


@dataclass(frozen=True, eq=False)
class Infill:
    """Continues each speckle's smooth spectrum into the channels in which it is masked or off the field.

    Attributes:
        trends: (channel, trend): the speckles' spectral modes, each as strong as it is over the noise.
        solver: (radius, angle, trend, trend): the inverse normal matrix of the fit at each place.
        missing: (radius, angle, 1, channel).
    """

    trends: Array
    solver: Array
    missing: Array

    @classmethod
    def of(cls, weights: Array, trends: np.ndarray) -> "Infill | None":
        xp, (channels, count) = array_namespace(weights), trends.shape
        if channels == 1 or xp.all(weights == 1):
            return None
        pairs = xp.asarray((trends[:, :, None] * trends[:, None]).reshape(channels, -1))
        normal = xp.reshape(xp.astype(weights, xp.float64) @ pairs, (*weights.shape[:2], count, count))
        solver = xp.astype(xp.linalg.inv(normal + xp.eye(count, dtype=xp.float64)), xp.float32)
        return cls(xp.asarray(trends.astype("f4")), solver, 1 - weights[:, :, None, :])

    def __call__(self, values: Array) -> Array:
        filled = times(times(values, self.trends) @ self.solver, self.trends.T)
        filled *= self.missing
        filled += values
        return filled


def speckle_trends(values: np.ndarray, live: np.ndarray) -> np.ndarray:
    """`Infill.trends`, from (channel, pixel) speckles that all the `live` channels see."""
    count = min(TRENDS, int(live.sum()) // 2)
    if values.shape[1] < 3 * live.sum() or not count:
        return np.full((len(live), 1), 10.0)
    powers, modes = np.linalg.eigh(np.cov(values[live]))
    noise = CAUTION * powers[:-count].mean() + 1e-6 * powers[-1] + 1e-30
    trends = np.zeros((len(live), count))
    trends[live] = modes[:, -count:] * np.sqrt(np.maximum(powers[-count:] / noise - 1 / CAUTION, 0))
    return trends
