"""Two linear steps that differ from place to place, and so come before the Fourier transform."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

TRENDS = 5
CAUTION = 3.0  # times the noise that the fit of the trends expects, since outer zones are the noisier
FLOW_MODES = 2
FLOW_RIDGE = 0.5  # of the mean variance of the brightness
FLOW_NEEDS = (8, 4)  # stacks and channels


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
        return values + _times(_times(values, self.trends) @ self.solver, self.trends.T) * self.missing


@dataclass(frozen=True, eq=False)
class Flow:
    """Takes out the changes of colour that follow, at each place, from the changes of brightness nearby.

    A static error out of the pupil makes each speckle drift with wavelength in its own way. Whatever the
    changing speckles do there, their colour is then a fixed mix of their brightness and its gradient, at
    that place and opposite it. The stacks give the mix, by ridge regression. The map is its own transpose.

    Attributes:
        colours: (channel, mode): the spectral modes that follow the brightness.
        predictors: (radius, angle, stack, predictor).
        solver: (radius, angle, predictor, predictor).
    """

    colours: Array
    predictors: Array
    solver: Array

    @classmethod
    def fit(cls, values: Array) -> "Flow | None":
        xp = array_namespace(values)
        radii, angles, stacks, channels = values.shape
        if stacks < FLOW_NEEDS[0] or channels < FLOW_NEEDS[1] or radii < 2:
            return None
        some = values[:, ::3, ...]
        changes = xp.reshape(some - xp.mean(some, axis=2, keepdims=True), (-1, channels))
        modes = xp.flip(xp.linalg.eigh(xp.astype(changes.T @ changes, xp.float64))[1], axis=1)
        modes = xp.astype(modes, xp.float32)
        brightness = _times(values, modes[:, :1])[..., 0]
        brightness = brightness - xp.mean(brightness, axis=2, keepdims=True)
        outward = xp.tensordot(xp.asarray(np.gradient(np.eye(radii, dtype="f4"), axis=0)), brightness, axes=1)
        around = (xp.roll(brightness, 1, axis=1) - xp.roll(brightness, -1, axis=1)) / 2
        here = xp.stack([brightness, outward, around], axis=-1)
        predictors = xp.concat([here, xp.roll(here, angles // 2, axis=1)], axis=-1)
        ridge = (FLOW_RIDGE * stacks * xp.mean(brightness**2) + 1e-20) * xp.eye(6, dtype=xp.float32)
        solver = xp.linalg.inv(xp.matrix_transpose(predictors) @ predictors + ridge)
        return cls(xp.asarray(modes[:, 1 : 1 + FLOW_MODES], copy=True), predictors, solver)

    def __call__(self, values: Array) -> Array:
        xp = array_namespace(values)
        mix = self.solver @ (xp.matrix_transpose(self.predictors) @ _times(values, self.colours))
        return values - _times(self.predictors @ mix, self.colours.T)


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


def _times(values: Array, matrix: Array) -> Array:
    """`values @ matrix` as one large product, which is much faster than a small one at each place."""
    xp = array_namespace(values)
    return xp.reshape(xp.reshape(values, (-1, values.shape[-1])) @ matrix, (*values.shape[:-1], -1))
