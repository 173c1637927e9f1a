"""How the noise grows with the light, and the transform that evens it out."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

SPECKLE_MODES = 3  # the leading modes, which any filter rejects, say nothing of the noise that is left
FLOORS = (0.06, 0.15, 0.3, 0.6, 1.2, 3.0, 10.0, 50.0)
ABOVE_SOURCES = 3.0  # times a source's peak: the least floor where it has been taken out
ABOUT_AS_WELL = 0.97
ANNULI, PIXELS = 4, 600  # what the fit looks at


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
        zero = xp.zeros((), dtype=light.dtype)
        values = xp.maximum(light, zero)
        values += self.floor
        values *= 1 / self.floor
        values = xp.log(values)
        negative = xp.minimum(light, zero)
        negative *= 1 / self.floor
        values += negative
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
    def fit(cls, frames: np.ndarray, radii: np.ndarray) -> "NoiseLaw":
        """From (frame, pixel) values that share their speckles: the floor that would show a source best.

        Of floors that do about as well, the lowest is taken: the test leaves out the speckles' own
        changes of colour, which grow with their light.
        """
        if len(frames) < 2 or len(radii) < ANNULI * 2 * len(frames):
            return cls()
        order = np.argsort(radii)[:: ceil(len(radii) / (ANNULI * PIXELS))]
        annuli = frames[:, order[: len(order) // ANNULI * ANNULI]].reshape(len(frames), ANNULI, -1)
        merits = np.array([cls(floor)._merit(annuli.swapaxes(0, 1)) for floor in FLOORS])
        return cls(FLOORS[np.argmax(merits >= merits.max() + np.log(ABOUT_AS_WELL))])

    def _merit(self, annuli: np.ndarray) -> float:
        """The mean log S/N of a uniform signal, in (annulus, frame, pixel), once the speckles are out."""
        count, values = annuli.shape[1], self.stabilise(annuli)
        values -= values.mean(2, keepdims=True)
        modes = np.linalg.eigh((values @ values.swapaxes(1, 2)).astype(float))[1][..., ::-1].astype("f4")
        # The next modes, and not the last: they vary as slowly from frame to frame as a companion does.
        first = min(SPECKLE_MODES, (count + 1) // 3)
        variance = ((modes[..., first : max(first + 1, count // 2)].swapaxes(1, 2) @ values) ** 2).mean(1)
        weights = self.slope(annuli.mean(1)) ** 2
        return float(np.log(weights.sum(1) / np.sqrt((weights * variance).sum(1) + 1e-30)).mean())
