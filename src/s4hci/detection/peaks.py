"""Peaks of maps, to a fraction of a pixel."""

from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.geometry import lanczos

_FINE = np.linspace(-1, 1, 21)


def local_maxima(image: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the allowed pixels that top their eight neighbours, highest first."""
    rows, columns = np.nonzero((image == ndimage.maximum_filter(image, 3)) & allowed)
    order = np.argsort(-image[rows, columns], kind="stable")
    return rows[order], columns[order]


def values_at(maps: np.ndarray, x: Any, y: Any) -> np.ndarray:
    """(..., y, x): maps interpolated on the grid of these columns and rows. Scalars give (...)."""
    rows, columns = (
        lanczos(np.atleast_1d(at).astype(float), n) for at, n in zip((y, x), maps.shape[-2:], strict=True)
    )
    down, across = np.flatnonzero(rows.any(0)), np.flatnonzero(columns.any(0))
    values = rows[:, down] @ maps[..., down[:, None], across] @ columns[:, across].T
    return values if np.ndim(x) else values[..., 0, 0]


def summit(maps: np.ndarray, x: float, y: float) -> tuple[int, float, float]:
    """The index, x and y of the highest point of any of (map, y, x) within a pixel of a place."""
    for reach in (1.0, 0.1):
        grid = values_at(maps, x + reach * _FINE, y + reach * _FINE)
        index, row, column = np.unravel_index(grid.argmax(), grid.shape)
        x, y = x + reach * _FINE[column], y + reach * _FINE[row]
    return int(index), x, y
