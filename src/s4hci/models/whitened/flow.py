"""A speckle's colour, foretold by the brightness around it in a way that differs from place to place."""

from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.spectral import spectral_modes, times

FLOW_MODES = 2
FLOW_RIDGE = 0.5  # of the mean variance of the brightness
FLOW_NEEDS = (8, 4)  # stacks and channels
TINT_MODES = 8
TINT_RIDGE = 0.2
TINT_BORNE_OUT = 0.75  # a slope this near to 1 is chance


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
        radii, _, stacks, channels = values.shape
        if stacks < FLOW_NEEDS[0] or channels < FLOW_NEEDS[1] or radii < 2:
            return None
        some = values[:, ::3, ...]
        modes = spectral_modes(some - xp.mean(some, axis=2, keepdims=True))[1]
        brightness = times(values, modes[:, :1])[..., 0]
        predictors = _surroundings(brightness - xp.mean(brightness, axis=2, keepdims=True))
        colours = xp.asarray(modes[:, 1 : 1 + FLOW_MODES], copy=True)
        return cls(colours, predictors, _ridge_solver(predictors, FLOW_RIDGE))

    def __call__(self, values: Array) -> Array:
        xp = array_namespace(values)
        mix = self.solver @ (xp.matrix_transpose(self.predictors) @ times(values, self.colours))
        left = times(self.predictors @ mix, -self.colours.T)
        left += values
        return left


@dataclass(frozen=True, eq=False)
class Tint:
    """Takes out the colour that follows, at each place, from a star's excess of brightness nearby.

    A star's own errors beat with the field that all stars share, so the mix is fixed as in `Flow`. Other
    stars give it, and so it also holds for a single stack.

    Attributes:
        modes: (channel, mode): the brightness, and then the colours.
        mix: (radius, angle, predictor, colour).
        noise: Per colour, the rms that it leaves.
    """

    modes: Array
    mix: Array
    noise: Array

    @classmethod
    def fit(cls, differences: Array) -> tuple["Tint | None", Array]:
        """From (radius, angle, star, channel); and what a fit on the others leaves of each star."""
        xp = array_namespace(differences)
        radii, _, _, channels = differences.shape
        if channels < FLOW_NEEDS[1] or radii < 2:
            return None, differences
        modes = spectral_modes(differences)[1][:, : min(1 + TINT_MODES, channels)]
        parts = times(differences, modes)
        predictors, colours = _surroundings(parts[..., 0]), parts[..., 1:]
        solver = _ridge_solver(predictors, TINT_RIDGE)
        mix = solver @ (xp.matrix_transpose(predictors) @ colours)
        leverage = xp.sum((predictors @ solver) * predictors, axis=-1, keepdims=True)
        foretold = (predictors @ mix - leverage * colours) / (1 - leverage)
        # Each colour is corrected only as far as the stars that were left out bear that out.
        slopes = xp.clip(_slope(colours, foretold, (0, 1, 2)), 0.0, 1.5)
        noise = xp.sqrt(xp.mean((colours - foretold * slopes) ** 2, axis=(0, 1, 2))) + 1e-15
        return cls(modes, mix * slopes, noise), differences - times(foretold * slopes, modes[:, 1:].T)

    def borne_out(self, values: Array) -> "Tint":
        """Weakened if these values do not follow it, as when the stars are like each other alone."""
        colours = times(values, self.modes[:, 1:])
        slope = _slope(colours / self.noise, self._colours(values) / self.noise, None)
        return replace(self, mix=self.mix * min(max(float(slope) / TINT_BORNE_OUT, 0.0), 1.0))

    def __call__(self, values: Array) -> Array:
        return values - times(self._colours(values), self.modes[:, 1:].T)

    def _colours(self, values: Array) -> Array:
        return _surroundings(times(values, self.modes[:, :1])[..., 0]) @ self.mix


def _slope(values: Array, predictor: Array, axis: tuple[int, ...] | None) -> Array:
    xp = array_namespace(values)
    return xp.sum(values * predictor, axis=axis) / (xp.sum(predictor**2, axis=axis) + 1e-20)


def _surroundings(brightness: Array) -> Array:
    """(radius, angle, stack, 6): the brightness and its gradient, at each place and opposite it."""
    xp = array_namespace(brightness)
    derivative = xp.asarray(np.gradient(np.eye(brightness.shape[0], dtype="f4"), axis=0))
    around = (xp.roll(brightness, 1, axis=1) - xp.roll(brightness, -1, axis=1)) / 2
    here = xp.stack([brightness, xp.tensordot(derivative, brightness, axes=1), around], axis=-1)
    return xp.concat([here, xp.roll(here, here.shape[1] // 2, axis=1)], axis=-1)


def _ridge_solver(predictors: Array, share: float) -> Array:
    """At each place the inverse normal matrix, with a `share` of the first predictor's mean power added."""
    xp, (stacks, count) = array_namespace(predictors), predictors.shape[2:]
    ridge = (share * stacks * xp.mean(predictors[..., 0] ** 2) + 1e-20) * xp.eye(count, dtype=xp.float32)
    return xp.linalg.inv(xp.matrix_transpose(predictors) @ predictors + ridge)
