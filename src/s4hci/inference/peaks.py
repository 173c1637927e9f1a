"""Values, slopes and peaks of maps, to a fraction of a pixel."""

from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.geometry import lanczos

STEP = 0.1  # pixels, for derivatives
_FINE = np.linspace(-1, 1, 21)
_DERIVATIVE = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60


def local_maxima(image: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the allowed pixels that top their eight neighbours, highest first."""
    rows, columns = np.nonzero((image == ndimage.maximum_filter(image, 3)) & allowed)
    order = np.argsort(-image[rows, columns], kind="stable")
    return rows[order], columns[order]


def peak_heights(image: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Of those maxima, between the pixels, by a parabola along each axis."""
    (rows, columns), padded = local_maxima(image, allowed), np.pad(image, 1, "reflect")
    top = image[rows, columns]
    sides = [
        (padded[rows + 1 - dy, columns + 1 - dx], padded[rows + 1 + dy, columns + 1 + dx])
        for dy, dx in ((0, 1), (1, 0))
    ]
    return top + sum(
        (after - before) ** 2 / (8 * (2 * top - before - after) + 1e-9) for before, after in sides
    )


def values_at(maps: np.ndarray, x: Any, y: Any) -> np.ndarray:
    """(..., y, x): maps interpolated on the grid of these columns and rows. Scalars give (...)."""
    rows, columns = (
        lanczos(np.atleast_1d(at).astype(float), n) for at, n in zip((y, x), maps.shape[-2:], strict=True)
    )
    down, across = np.flatnonzero(rows.any(0)), np.flatnonzero(columns.any(0))
    values = rows[:, down] @ maps[..., down[:, None], across] @ columns[:, across].T
    return values if np.ndim(x) else values[..., 0, 0]


def with_slopes(maps: np.ndarray, x: float, y: float) -> tuple[np.ndarray, np.ndarray]:
    """Maps (..., y, x) at a place, and their slopes along x plus i times those along y."""
    near = np.array([-STEP, 0, STEP])
    grid = values_at(maps, x + near, y + near).astype(float)
    slopes = grid[..., 1, 2] - grid[..., 1, 0] + 1j * (grid[..., 2, 1] - grid[..., 0, 1])
    return grid[..., 1, 1], slopes / (2 * STEP)


def gradient(maps: np.ndarray) -> np.ndarray:
    """The same slopes at every pixel."""
    return ndimage.correlate1d(maps, _DERIVATIVE, -1) + 1j * ndimage.correlate1d(maps, _DERIVATIVE, -2)


def summit(image: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """The x, y and height of the highest point within a pixel of a place."""
    for reach in (1.0, 0.1):
        grid = values_at(image, x + reach * _FINE, y + reach * _FINE)
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        x, y = x + reach * _FINE[column], y + reach * _FINE[row]
    return x, y, float(grid.max())
