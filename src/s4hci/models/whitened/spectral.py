"""What a speckle's light in some channels foretells of it in the others. Channels are the last axis."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

TRENDS = 5
CAUTION = 3.0  # times the noise that the fit of the trends expects, since outer zones are the noisier
FLOW_MODES = 4
FLOW_RIDGE = 0.5  # of the mean variance of the brightness
FLOW_NEEDS = (6, 4)  # frames, as many as it has predictors; and channels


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

    def mean_matrix(self, values: Array) -> Array:
        """(channel, channel): the fill as a matrix, with each column averaged over that channel's values."""
        xp, channels = array_namespace(values), self.trends.shape[0]
        power = xp.reshape(xp.sum(values**2, axis=2), (-1, channels))
        shares = (power / (xp.sum(power, axis=0) + 1e-30))[:, None, :] * self.trends.T
        fills = (self.solver @ self.trends.T) * self.missing
        return xp.eye(channels, dtype=xp.float32) + xp.reshape(fills, (-1, channels)).T @ xp.reshape(
            shares, (-1, channels)
        )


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


@dataclass(frozen=True, eq=False)
class Flow:
    """Takes out the changes of colour that follow, at each place, from the changes of brightness nearby.

    A static error out of the pupil makes each speckle drift with wavelength in its own way. Whatever the
    changing speckles do there, their colour is then a fixed mix of their brightness and its gradient, at
    that place and opposite it. The frames give the mix, by ridge regression. The map is its own transpose.

    Attributes:
        colours: (channel, mode): the spectral modes that follow the brightness.
        predictors: (radius, angle, predictor, frame), made orthonormal but for the ridge.
    """

    colours: Array
    predictors: Array

    @classmethod
    def fit(cls, values: Array) -> "Flow | None":
        xp = array_namespace(values)
        radii, _, frames, channels = values.shape
        if frames < FLOW_NEEDS[0] or channels < FLOW_NEEDS[1] or radii < 2:
            return None
        modes = spectral_modes(values[:, ::3, ...])[1]
        brightness = xp.permute_dims(times(values, modes[:, :1])[..., 0], (2, 0, 1))
        brightness -= xp.mean(brightness, axis=0)
        # A frame that is unlike the others would be fitted by itself alone, and lose its companions' colour.
        power = xp.mean(brightness**2, axis=(1, 2), keepdims=True) + 1e-30
        usual = 2 * xp.sort(power, axis=0)[frames // 2, ...]
        predictors = _orthonormal(_surroundings(brightness * (usual / xp.maximum(power, usual))))
        colours = xp.asarray(modes[:, 1 : 1 + min(FLOW_MODES, channels // 2)], copy=True)
        return cls(colours, xp.stack([xp.permute_dims(p, (1, 2, 0)) for p in predictors], axis=2))

    def __call__(self, values: Array) -> Array:
        """Frames beyond those that it was fitted to pass unchanged."""
        xp, frames = array_namespace(values), self.predictors.shape[-1]
        colours = times(values, self.colours)
        colours[:, :, :frames, :] = xp.matrix_transpose(self.predictors) @ (
            self.predictors @ colours[:, :, :frames, :]
        )
        if frames < values.shape[2]:
            colours[:, :, frames:, :] = 0
        left = times(colours, -self.colours.T)
        left += values
        return left


def spectral_modes(values: Array) -> tuple[Array, Array]:
    """Variances and (channel, mode) of the changes between frames of (..., frame, channel), falling."""
    xp = array_namespace(values)
    flat = xp.reshape(values - xp.mean(values, axis=-2, keepdims=True), (-1, values.shape[-1]))
    flat = xp.astype(flat, xp.float64)
    variances, modes = xp.linalg.eigh(flat.T @ flat / flat.shape[0])
    return xp.flip(xp.abs(variances)), xp.astype(xp.flip(modes, axis=1), xp.float32)


def times(values: Array, matrix: Array) -> Array:
    """`values @ matrix` as one large product, which is much faster than a small one at each place."""
    xp = array_namespace(values)
    return xp.reshape(xp.reshape(values, (-1, values.shape[-1])) @ matrix, (*values.shape[:-1], -1))


def _surroundings(brightness: Array) -> list[Array]:
    """Of (frame, radius, angle): the brightness and its gradient, at each place and opposite it."""
    xp = array_namespace(brightness)
    outward = xp.asarray(np.gradient(np.eye(brightness.shape[1], dtype="f4"), axis=0)) @ brightness
    here = [brightness, outward, (xp.roll(brightness, 1, axis=2) - xp.roll(brightness, -1, axis=2)) / 2]
    return here + [xp.roll(values, values.shape[2] // 2, axis=2) for values in here]


def _orthonormal(predictors: list[Array]) -> list[Array]:
    """Gram and Schmidt's method at every place at once. The ridge is one more sample for each predictor."""
    xp, (frames, *places) = array_namespace(predictors[0]), predictors[0].shape
    ridge = xp.sqrt(FLOW_RIDGE * frames * xp.mean(predictors[0] ** 2) + 1e-20)
    done: list[Array] = []
    for index, predictor in enumerate(predictors):
        extra = ridge * xp.eye(len(predictors), dtype=xp.float32)[:, index, None, None]
        vector = xp.concat([predictor, xp.broadcast_to(extra, (len(predictors), *places))])
        for other in done:
            vector -= other * xp.sum(other * vector, axis=0)
        done.append(vector / xp.sqrt(xp.sum(vector**2, axis=0)))
    return [vector[:frames, ...] for vector in done]
