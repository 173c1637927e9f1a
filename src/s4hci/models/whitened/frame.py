"""The frame in which speckles stand still: each channel rescaled to the same pixels per lambda/D."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from s4hci.geometry import Separable, rescale
from s4hci.prepare.scene import Scene

# Channels, and the pixels per lambda/D that they afford. Real PSFs hold light beyond one cycle per lambda/D.
SAMPLING = ((1, 12), (3.6, 2.3))
TAPER = 1.0  # lambda/D
MARGIN = 1  # detector pixels beside a mask or an edge that interpolation spoils
SPOT_REACH = 5.0  # lambda/D
LEAST_SEEN = 0.35  # without rotation, fewer of the channels than this cannot tell a speckle from a companion
REACH = 2.5  # lambda/D: how far from a companion its light still counts


@dataclass(frozen=True, eq=False)
class SpeckleFrame:
    """Attributes:
    center: (2, channel): the speckles' centre in the detector.
    sampling: The pixels here in a resolution element.
    steps: Per channel, the size of a pixel here, in the detector's.
    radii: The least and greatest in use, in pixels here.
    quality: (channel, y, x) in the detector: 1 for a sound pixel, down to 0 for a useless one.
    mask_radius: The coronagraph's, in the detector's pixels.
    spots: The satellite spots, as complex offsets here.
    least_seen: The share of the channels that must see a speckle, for any of them to be used.
    """

    center: np.ndarray
    sampling: float
    steps: np.ndarray
    radii: tuple[float, float]
    quality: np.ndarray
    mask_radius: float
    spots: np.ndarray
    least_seen: float

    @classmethod
    def of(cls, scene: Scene, masked: np.ndarray, spectral_only: bool) -> "SpeckleFrame":
        obs, sampling = scene.obs, float(np.interp(len(scene.resolution), *SAMPLING))
        steps = scene.resolution / sampling
        assert obs.mask_radius is not None
        quality = np.zeros(masked.shape, "f4")
        quality[:, MARGIN:-MARGIN, MARGIN:-MARGIN] = 1
        if masked.any():
            quality *= ~ndimage.maximum_filter(masked, (1, 2 * MARGIN + 1, 2 * MARGIN + 1))
        # Channels that end abruptly at the field's edge would leave a step in each speckle's spectrum.
        inside = ndimage.distance_transform_edt(quality.any(0)) / (TAPER * scene.fwhm)
        quality *= np.minimum(inside, 1).astype("f4")
        if obs.variance is not None:
            quality *= _trust(np.broadcast_to(obs.variance, obs.data.shape), masked, scene.fwhm)
        inner = max(scene.separations[0] / steps.max() - REACH * sampling, obs.mask_radius / steps.max(), 1)
        edge = np.abs(scene.offsets)[quality.any(0)].max(initial=0)
        farthest = min(scene.separations[1], np.abs(scene.offsets[scene.searched]).max() + 1)
        outer = min(farthest / steps.min() + REACH * sampling, edge / steps.min())
        center, spots = np.outer(obs.center, np.ones_like(steps)), np.empty(0, complex)
        if obs.spots is not None:
            tracks = np.ma.masked_invalid((obs.spots - obs.center) @ (1, 1j) / steps[:, None])
            spots = tracks.mean((0, 1)).compressed()
        return cls(
            center,
            sampling,
            steps,
            (inner, outer),
            quality,
            obs.mask_radius,
            spots,
            LEAST_SEEN * spectral_only,
        )

    @property
    def size(self) -> int:
        return 2 * int(self.radii[1]) + 5

    @cached_property
    def zoom(self) -> Separable:
        """From the detector to here."""
        return rescale(self.quality.shape, self.center[..., None], self.steps, self.size, level=True)

    def near(self, offset: complex, radii: np.ndarray, reach: float = REACH) -> np.ndarray:
        """The channels in which a source on the sky comes within `reach` lambda/D of these radii."""
        return np.abs(abs(offset) / self.steps[:, None] - radii).min(1) < reach * self.sampling

    def weights(self, places: np.ndarray) -> np.ndarray:
        """(..., channel): the quality of the data at complex offsets from the star, in pixels here."""
        steps, (channels, height, width) = self.steps.astype("f4"), self.quality.shape
        x, y = (
            (part.astype("f4")[..., None] * steps + (middle + 0.5).astype("f4"))
            .clip(0, size - 1)
            .astype("i4")
            for part, middle, size in zip(
                (places.real, places.imag), self.center, (width, height), strict=True
            )
        )
        clear = np.abs(places)[..., None] > (self.mask_radius + 0.5) / steps
        weights = self.quality.take((np.arange(channels, dtype="i4") * height + y) * width + x) * clear
        # A spot stands still here, so the ragged rim of its masks would stand still too.
        rim = (np.abs(places[..., None] - self.spots) < SPOT_REACH * self.sampling).any(-1)
        seen = (weights > 0).sum(-1) / self.live
        return weights * (seen >= np.where(rim, 1, self.least_seen))[..., None]

    @cached_property
    def live(self) -> int:
        return max(int(self.quality.any((1, 2)).sum()), 1)

    def registered(self, images: np.ndarray, usable: np.ndarray) -> "SpeckleFrame":
        """With each channel's scale and centre fitted to the speckles in (channel, y, x) `images` here.

        Stated wavelengths are a little off, and telluric bands shift the effective ones. Unfitted, that
        jitter from channel to channel looks like a companion.
        """
        channels, axis = len(images), np.arange(self.size, dtype="f4") - (self.size - 1) / 2
        if channels <= 3:
            return self
        roots = np.sqrt(np.maximum(images, 0) + 0.1).reshape(channels, -1)
        levels = halo(roots, np.hypot(axis, axis[:, None]).ravel(), usable.reshape(channels, -1))
        images = (roots / levels - 1).reshape(images.shape)
        pattern = (images * usable).sum(0) / np.maximum(usable.sum(0), 1)
        along_y, along_x = (
            ndimage.correlate1d(pattern, [1 / 12, -2 / 3, 0, 2 / 3, -1 / 12], a) for a in (0, 1)
        )
        outward = along_x * axis + along_y * axis[:, None]
        design = np.stack([along_x, along_y, outward, pattern]).reshape(4, -1)
        inside = usable & ndimage.minimum_filter(usable.sum(0) > channels / 3, 5)
        counted = inside.reshape(channels, -1).astype("f4")
        normal = (counted @ (design[:, None] * design).reshape(16, -1).T).reshape(-1, 4, 4).astype(float)
        shared = (counted * images.reshape(channels, -1)) @ design.T
        fit = (np.linalg.pinv(normal, hermitian=True) @ shared[..., None])[..., 0]
        # A channel that the pattern does not describe keeps its stated place.
        explained = np.einsum("ci,cij,cj->c", fit, normal, fit)
        trusted = (explained > 0.5 * (images**2 * inside).sum((1, 2))) & (fit[:, 3] > 0)
        if trusted.sum() < 3:
            return self
        motion = np.where(trusted[:, None], -fit[:, :3] / np.where(trusted, fit[:, 3], 1)[:, None], 0)
        motion[trusted] -= motion[trusted].mean(0)
        return replace(
            self, center=self.center + motion[:, :2].T * self.steps, steps=self.steps * (1 + motion[:, 2])
        )


def _trust(variance: np.ndarray, masked: np.ndarray, fwhm: float) -> np.ndarray:
    """(channel, y, x): below 1 where the stated variance is far above its surroundings', as no speckle is."""
    typical = np.mean(variance[:: -(-len(variance) // 8)], 0)
    usable = ~masked & np.isfinite(typical) & (typical > 0)
    logs = np.log(typical, np.zeros_like(typical), where=usable)
    box = (1, 2 * round(2 * fwhm) + 1, 2 * round(2 * fwhm) + 1)
    around = ndimage.uniform_filter(logs, box) / ndimage.uniform_filter(usable.astype("f4"), box).clip(1e-3)
    return np.where(usable, np.exp(np.minimum(around + np.log(np.float32(10)) - logs, 0)), 1)


def halo(values: np.ndarray, radii: np.ndarray, usable: Any = True) -> np.ndarray:
    """(channel, pixel): the mean of the usable values in each pixel's ring, or 1 where there are none."""
    ring = np.rint(radii).astype(int)
    members = sparse.csr_matrix(
        (np.ones(len(ring), "f4"), (ring, np.arange(len(ring)))), (ring.max(initial=0) + 1, len(ring))
    )
    weights = np.broadcast_to(usable, values.shape).astype("f4")
    counts, sums = members @ weights.T, members @ (values * weights).T
    return np.where(counts > 0, sums / np.maximum(counts, 1), 1).T[:, ring]
