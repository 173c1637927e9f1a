"""Bicubic sampling at arbitrary places: the polar transform and the rotation onto the sky."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse

from s4hci.compute import Array, Sparse
from s4hci.geometry.sky import offsets, to_detector


@dataclass(frozen=True)
class Sampler:
    """A sparse linear map from arrays (..., *source) to arrays (..., *target)."""

    matrix: Any
    source: tuple[int, ...]
    target: tuple[int, ...]

    @classmethod
    def at(cls, x: np.ndarray, y: np.ndarray, shape: tuple[int, ...], wrap: bool = False) -> "Sampler":
        """Bicubic values at (x, y) of images that are zero beyond their edges, or `wrap` around in x."""
        x, y = np.broadcast_arrays(x, y)
        height, width = shape[-2:]
        columns, across = _cubic_taps(x.ravel(), width, wrap)
        rows, down = _cubic_taps(y.ravel(), height, False)
        weights = (down[:, :, None] * across[:, None]).ravel()
        pixels = (rows[:, :, None] * width + columns[:, None]).ravel()
        starts = np.arange(0, len(pixels) + 1, 16, dtype="i4")
        matrix = sparse.csr_matrix((weights, pixels, starts), (x.size, height * width))
        return cls(matrix, (height, width), x.shape)

    def __call__(self, images: Array) -> Array:
        xp = array_namespace(images)
        stack = images.shape[: images.ndim - len(self.source)]
        columns = xp.matrix_transpose(xp.reshape(images, (prod(stack), prod(self.source))))
        return xp.reshape(xp.matrix_transpose(self._product(columns)), (*stack, *self.target))

    def leading(self, values: Array) -> Array:
        """The same map from (*source, ...) to (*target, ...), which needs no transposed copies."""
        xp = array_namespace(values)
        stack = values.shape[len(self.source) :]
        columns = xp.reshape(values, (prod(self.source), prod(stack)))
        return xp.reshape(self._product(columns), (*self.target, *stack))

    @cached_property
    def _product(self) -> Sparse:
        return Sparse(self.matrix)

    @property
    def T(self) -> "Sampler":
        return Sampler(self.matrix.T, self.target, self.source)


def polar(shape: tuple[int, ...], center: Any, radii: np.ndarray, angles: np.ndarray) -> Sampler:
    """Images to (radius, angle), with angles in radians from +x towards +y."""
    places = np.multiply.outer(radii, np.exp(1j * angles))
    return Sampler.at(center[0] + places.real, center[1] + places.imag, shape)


def rotation(shape: tuple[int, ...], center: Any, angle: float, mirror: bool = False) -> Sampler:
    """An exposure to the sky: `angle` degrees counter-clockwise about `center`, and then the mirror."""
    places = to_detector(offsets(shape, center), angle, mirror)
    return Sampler.at(center[0] + places.real, center[1] + places.imag, shape)


def _cubic_taps(positions: np.ndarray, size: int, wrap: bool) -> tuple[np.ndarray, np.ndarray]:
    """The four samples about each position, and their weights under Keys's kernel (a = -1/2)."""
    below = np.floor(positions)
    t = (positions - below).astype("f4")
    weights = np.stack(
        [((2 - t) * t - 1) * t, (3 * t - 5) * t * t + 2, ((4 - 3 * t) * t + 1) * t, (t - 1) * t * t], 1
    )
    taps = below.astype("i4")[:, None] + np.arange(-1, 3, dtype="i4")
    if wrap:
        return taps % size, weights / 2
    return taps.clip(0, size - 1), weights * ((taps >= 0) & (taps < size)) / 2
