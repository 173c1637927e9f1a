"""Profiles against separation, tabulated at each whole pixel from 0."""

from typing import Any

import numpy as np
from scipy import sparse

from s4hci.geometry.smoothing import local_mean


class Rings:
    """Kernel regression on separation, over some pixels of (map, y, x) arrays."""

    def __init__(self, separation: np.ndarray, where: Any = True) -> None:
        self.shape, self.radii = separation.shape, np.arange(int(separation.max()) + 2)
        size = len(self.radii), separation.size
        chosen = np.flatnonzero(np.broadcast_to(where, self.shape))
        nearest = np.rint(separation.take(chosen)).astype(int)
        self.counts = np.bincount(nearest, minlength=len(self.radii))
        self._members = sparse.csr_array((np.ones(len(chosen), "f4"), (nearest, chosen)), size)
        self._below = separation.astype(int)
        self._above = (separation - self._below).astype("f4")

    def mean(self, maps: np.ndarray, width: float) -> np.ndarray:
        """(map, separation): Gaussian-weighted, over this many pixels of separation."""
        return self.sums(maps) @ local_mean(self.radii, self.radii, width, self.counts).T

    def trend(self, maps: np.ndarray, width: float, counts: np.ndarray | None = None) -> np.ndarray:
        """The same for a local straight line, which follows a steep profile.

        Maps that are 0 where they hold no data come with the `sums` of where they do, as `counts`.
        """
        distance = self.radii - self.radii.clip(*np.flatnonzero(self.counts)[[0, -1]])[:, None]
        kernel, sums = np.exp(-0.5 * (distance / width) ** 2) + 1e-12, self.sums(maps)
        s0, s1, s2 = (
            (self.counts if counts is None else counts) @ (kernel * distance**n).T for n in range(3)
        )
        s2 = s2 + 0.05 * width**2 * s0  # so that a single ring still gives a level
        return (s2 * (sums @ kernel.T) - s1 * (sums @ (kernel * distance).T)) / (s0 * s2 - s1**2 + 1e-300)

    def maps(self, profiles: np.ndarray) -> np.ndarray:
        """(map, y, x): the profiles at every pixel."""
        values = np.diff(profiles).astype("f4").take(self._below, -1)
        values *= self._above
        values += profiles.astype("f4").take(self._below, -1)
        return values

    def spread(self, profile: np.ndarray) -> np.ndarray:
        """(y, x): the transpose of `sums`."""
        return (self._members.T @ profile).reshape(self.shape)

    def sums(self, maps: np.ndarray) -> np.ndarray:
        return np.array([self._members @ image.ravel() for image in maps])


def profile_at(profiles: np.ndarray, separation: Any) -> Any:
    """Profiles (..., whole pixels), interpolated at any array of separations."""
    below = np.clip(np.asarray(separation).astype(int), 0, profiles.shape[-1] - 2)
    low = profiles.take(below, -1)
    return low + (profiles.take(below + 1, -1) - low) * (separation - below)
