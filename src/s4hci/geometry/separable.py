"""Shift and rescaling, which act on rows and columns apart and so are two matrix products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array

LOBES = 6


def lanczos(positions: np.ndarray, size: int, width: Any = 1.0) -> np.ndarray:
    """(..., position, size): interpolates `size` samples, taken as zero beyond their ends.

    A `width` above 1 widens the kernel, which averages what a coarser grid would alias.
    """
    width = np.asarray(width, "f4")[..., None, None]
    reach = int(np.ceil(LOBES * width.max(initial=1)))
    taps = np.floor(positions)[..., None] + np.arange(1 - reach, reach + 1)
    distance = (positions[..., None] - taps).astype("f4") / width
    weights = np.sinc(distance) * np.sinc(distance / LOBES) * (np.abs(distance) < LOBES)
    weights /= weights.sum(-1, keepdims=True)  # or a smooth halo would gain a ripple
    kernel = np.zeros((*weights.shape[:-1], size + 1), "f4")  # the last column takes the taps beyond the ends
    np.put_along_axis(
        kernel, np.where((taps >= 0) & (taps < size) & (weights != 0), taps, size).astype(int), weights, -1
    )
    return np.ascontiguousarray(kernel[..., :size])


@dataclass(frozen=True)
class Separable:
    """The map from images (..., y, x) to `rows @ image @ columns.T`. Leading axes broadcast."""

    rows: Array
    columns: Array

    def __call__(self, images: Array) -> Array:
        xp = array_namespace(images)
        return xp.asarray(self.rows) @ (images @ xp.matrix_transpose(xp.asarray(self.columns)))

    @property
    def T(self) -> "Separable":
        xp = array_namespace(self.rows)
        return Separable(xp.matrix_transpose(self.rows), xp.matrix_transpose(self.columns))


def shift(shape: tuple[int, ...], by: Any, onto: tuple[int, ...] | None = None) -> Separable:
    """Move images by (..., 2) pixels along x and y, onto a grid of their own shape or another."""
    by, onto = np.asarray(by, float), onto or shape
    return Separable(
        lanczos(np.arange(onto[-2]) - by[..., 1, None], shape[-2]),
        lanczos(np.arange(onto[-1]) - by[..., 0, None], shape[-1]),
    )


def rescale(shape: tuple[int, ...], center: Any, steps: Any, size: int, level: bool = False) -> Separable:
    """Resample onto a square with `center` in the middle, and pixels `steps` (...) old ones wide.

    With `level`, images keep their edges' values beyond them, so that an edge does not ring.
    """
    steps = np.asarray(steps, float)
    axis, width = steps[..., None] * (np.arange(size) - (size - 1) / 2), np.maximum(steps, 1)

    def matrix(positions: np.ndarray, count: int) -> np.ndarray:
        kernel = lanczos(positions, count, width)
        if level:
            lost = 1 - kernel.sum(-1)
            kernel[..., 0] += lost * (positions < count / 2)
            kernel[..., -1] += lost * (positions >= count / 2)
        return kernel

    return Separable(matrix(center[1] + axis, shape[-2]), matrix(center[0] + axis, shape[-1]))
