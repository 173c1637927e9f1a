"""How the noise grows with the light, and the transform that evens it out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

SPECKLE_MODES = 3  # the leading modes, which any filter rejects, say nothing of the noise that is left
LINEAR_RANGE = 8.0  # sigmas of that noise over which the transform is close to a straight line


@dataclass(frozen=True)
class NoiseLaw:
    """Noise in proportion to the light plus a floor, both in units of a channel's level.

    What a filter leaves of bright speckles grows with their light, as errors of calibration do. Below the
    floor the noise of photons and of the detector rules.
    """

    floor: Any = 1.0

    def stabilise(self, light: Array) -> Array:
        """The integral of `slope`. It is linear below zero, so that background-subtracted data survive."""
        xp = array_namespace(light)
        positive = xp.maximum(light, xp.zeros((), dtype=light.dtype))
        values = light - positive
        positive += self.floor
        values *= 1 / self.floor
        positive *= 1 / self.floor
        values += xp.log(positive)
        return values

    def light(self, values: Array) -> Array:
        """The inverse of `stabilise`."""
        xp = array_namespace(values)
        return xp.where(values > 0, xp.expm1(values), values) * self.floor

    def slope(self, light: Array) -> Array:
        """One over the noise: what a little more light becomes."""
        xp = array_namespace(light)
        return 1 / (xp.maximum(light, xp.zeros((), dtype=light.dtype)) + self.floor)

    @classmethod
    def fit(cls, frames: np.ndarray) -> "NoiseLaw":
        """From (frame, pixel) values that share their speckles, by what the leading modes leave."""
        count, pixels = frames.shape
        if count < 2 or pixels < 4 * count:
            return cls()
        changes = frames - frames.mean(0)
        even = changes / np.sqrt(np.abs(frames.mean(0)) + 1)
        modes = np.linalg.eigh((even @ even.T).astype(float))[1][:, ::-1].astype("f4")
        # The next modes, and not the last: they vary as slowly from frame to frame as a companion does.
        first = min(SPECKLE_MODES, (count - 1) // 3)
        left = modes[:, first : max(first + 1, count // 3)].T @ changes
        return cls(max(LINEAR_RANGE * float(np.sqrt(np.median((left**2).mean(0)))), 0.01))
