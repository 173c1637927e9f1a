"""From images to a ring's polar patches, and from values on rings back to a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array, to_device
from s4hci.geometry import Sampler, to_detector, to_sky
from s4hci.models.protocol import grouping
from s4hci.observation import Observation
from s4hci.prepare.scene import Scene

ORIENTATIONS = 12  # over which the PSF is averaged, since one companion model serves the whole ring


def angle_count(separation: int) -> int:
    return ceil(2 * np.pi * separation)


def exposure_groups(scene: Scene) -> np.ndarray:
    """(group, exposure): the members of each group of `Terms`."""
    distinct, ranks = np.unique(np.unwrap(scene.obs.rotations, period=360), return_inverse=True)
    return grouping(len(distinct), len(scene.resolution))[:, ranks]


def masked_data(scene: Scene) -> Array:
    """The data on the device, NaN where masked."""
    data, mask = scene.data(), scene.obs.mask
    if mask is not None:
        data = data.copy() if data is scene.obs.data else data  # with sources they are a copy already
        np.copyto(data, np.nan, where=mask)
    return to_device(data)


@dataclass(frozen=True, eq=False)
class Ring:
    """The polar grid, fixed on the sky, that tests one separation. Patches are (offset, channel, radius)."""

    obs: Observation
    separation: int
    width: int
    patch_width: int

    @property
    def angles(self) -> int:
        return angle_count(self.separation)

    @property
    def radii(self) -> np.ndarray:
        """Clipped at the coronagraph, and at the farthest edge of the frames."""
        radii = self.separation - self.width // 2 + np.arange(self.width)
        center, size = self.obs.center, np.array(self.obs.data.shape[:1:-1])
        inner, outer = max(self.obs.mask_radius or 0, 1), max(*center, *(size - 1 - center)) - 1
        return radii[(radii >= min(inner, self.separation)) & (radii <= max(outer, self.separation))]

    @property
    def offsets(self) -> np.ndarray:
        """Of a patch's columns from its middle one, in steps of angle."""
        return np.arange(self.patch_width) - self.patch_width // 2

    def polar(self, data: Array) -> tuple[Array, Array]:
        """(angle, exposure, channel, radius): the data less their mean, 0 if unknown; and where known."""
        xp, obs = array_namespace(data), self.obs
        height, width = data.shape[2:]

        @lru_cache(1)
        def sampler(rotation: float) -> tuple[Sampler, Array]:
            places = to_detector(self._places(np.arange(self.angles)), rotation, obs.mirror)
            x, y = obs.center[0] + places.real, obs.center[1] + places.imag
            within = (x >= 1) & (x <= width - 2) & (y >= 1) & (y <= height - 2)
            jacobian = np.where(within, self.radii / self.separation, np.nan)
            return Sampler.at(x, y, data.shape), xp.asarray(jacobian.astype("f4"))

        grids = map(sampler, obs.rotations)
        values = xp.stack([at(data[n, ...]) * jacobian for n, (at, jacobian) in enumerate(grids)])
        values = xp.permute_dims(values, (2, 0, 1, 3))
        known, zero = xp.isfinite(values), xp.zeros((), dtype=xp.float32)
        total = xp.sum(xp.where(known, values, zero), axis=(0, 1), dtype=xp.float64)
        count = xp.astype(xp.count_nonzero(known, axis=(0, 1)), xp.float64)
        mean = xp.astype(total / xp.clip(count, min=1.0), xp.float32)
        return xp.where(known, values - mean, zero), known

    def patches(self, polar: Array) -> Array:
        """(angle * exposure, dimension): the window slid round the ring."""
        xp = array_namespace(polar)
        angles, exposures, channels, radii = polar.shape
        patches = xp.empty((angles, exposures, self.patch_width, channels, radii), dtype=polar.dtype)
        for column, offset in enumerate(self.offsets):
            patches[:, :, column, ...] = xp.roll(polar, -int(offset), axis=0)
        return xp.reshape(patches, (angles * exposures, -1))

    def companion(self) -> np.ndarray:
        """(offset, channel, radius): a source of unit contrast in the middle of a patch."""
        psf = self.obs.psf
        assert psf is not None
        turns = np.exp(2j * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS)
        places = np.multiply.outer(turns, self._places(self.offsets) - self.separation)
        at = Sampler.at(psf.shape[2] // 2 + places.real, psf.shape[1] // 2 + places.imag, psf.shape)
        return (at(psf).mean(1) * self.radii / self.separation).swapaxes(0, 1)

    def _places(self, steps: np.ndarray) -> np.ndarray:
        return np.multiply.outer(np.exp(2j * np.pi * steps / self.angles), self.radii)


def to_map(scene: Scene, first: int, rings: Sequence[np.ndarray], angle: float | None = None) -> np.ndarray:
    """The inverse polar transform of (..., angle) values on rings from `first` outwards. It is 0 off them.

    The map is on the sky or, given the field's `angle`, on the detector.
    """
    places = scene.offsets if angle is None else to_sky(scene.offsets, angle, scene.obs.mirror)
    row, turn = np.abs(places) - first, np.angle(places) / (2 * np.pi)
    image = np.zeros((*rings[0].shape[:-1], *row.shape))
    spread = np.pad(np.eye(len(rings), dtype="f4"), [(0, 0), (1, 2)], "edge")  # the end rings stand in beyond
    for index, ring in enumerate(rings):
        near = (np.abs(row - index) < 2) & (row > -1) & (row < len(rings))
        across = _cubic(spread[index], 1 + row[near].clip(0, len(rings) - 1))
        image[..., near] += across * _cubic(ring, turn[near] * ring.shape[-1])
    return image


def _cubic(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolate along the last axis, which wraps round."""
    return Sampler.at(places, np.zeros(1), (1, values.shape[-1]), wrap=True)(values[..., None, :])
