"""How the noise grows with the light, and the transform that evens it out."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

GROUPS = 16  # of brightness, in the fit
SPECKLE_MODES = 3  # the leading modes, which any filter rejects, say nothing of the noise that is left


@dataclass(frozen=True)
class NoiseLaw:
    """Variance in proportion to (I + floor) (1 + (I + floor) / knee), with I in units of a frame's level.

    Read and sky noise rule below the floor, photons and speckles above it, and errors of calibration,
    which multiply the light, above the knee.
    """

    floor: float = 1.0
    knee: float = 1e3

    def stabilise(self, light: Array) -> Array:
        """The integral of `slope`. It is linear below zero, so that background-subtracted data survive."""
        xp = array_namespace(light)
        positive = xp.maximum(light, xp.zeros((), dtype=light.dtype))
        curved = xp.asinh(xp.sqrt((positive + self.floor) * (1 / self.knee))) * (2 * self.knee**0.5)
        return curved + (light - positive) * (self.floor * (1 + self.floor / self.knee)) ** -0.5

    def slope(self, light: Array) -> Array:
        """One over the noise: what a little more light becomes."""
        xp = array_namespace(light)
        lifted = xp.maximum(light, xp.zeros((), dtype=light.dtype)) + self.floor
        return 1 / xp.sqrt(lifted * (1 + lifted * (1 / self.knee)))

    @classmethod
    def fit(cls, frames: np.ndarray) -> "NoiseLaw":
        """From (frame, pixel) values that share their speckles, by what the leading modes leave.

        The next modes are used, and not the last: they vary as slowly from frame to frame as a companion.
        """
        count = len(frames)
        if count < 2 or frames.shape[1] < 20 * GROUPS:
            return cls()
        light = frames.mean(0)
        even = (frames - light) / np.sqrt(np.abs(light) + 1)
        modes = np.linalg.eigh((even @ even.T).astype(float))[1][:, ::-1]
        first = min(SPECKLE_MODES, (count - 1) // 3)
        energy = ((modes[:, first : max(first + 1, count // 3)].T.astype("f4") @ (frames - light)) ** 2).sum(
            0
        )
        groups = np.argsort(light)[: len(light) // GROUPS * GROUPS].reshape(GROUPS, -1)
        level, variance = np.median(light[groups], 1).clip(0), np.median(energy[groups], 1)
        if not np.all(variance > 0):
            return cls()
        floors, knees = (grid.reshape(-1, 1) for grid in np.meshgrid(*[np.geomspace(0.03, 300, 33)] * 2))
        misfit = np.log(variance / ((level + floors) * (1 + (level + floors) / knees))).var(1)
        return cls(floors[misfit.argmin()].item(), knees[misfit.argmin()].item())
