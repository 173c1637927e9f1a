"""Bring the star to one place in every frame."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from s4hci.compute import each
from s4hci.geometry import shift
from s4hci.geometry.separable import LOBES
from s4hci.prepare.cleaning import Cleaned, compact
from s4hci.prepare.images import spread

TILE = 32  # a shift reaches only a few pixels, so one small matrix serves every strip of a frame


def align(cleaned: Cleaned, shifts: np.ndarray, writable: bool) -> Cleaned:
    """Move each frame by its (exposure, channel, 2) shift. Masks and variances move by whole pixels."""
    source, whole = cleaned.data, shifts.round().astype(int)
    data = source if writable else np.empty_like(source, order="C")
    span, (height, width) = TILE + 2 * LOBES, source.shape[2:]

    def move(exposure: int) -> None:
        tiles = shift((span, span), shifts[exposure] - whole[exposure] - LOBES, (TILE, TILE))
        # With sums of exactly 1, a flat background stays as it is.
        rows, columns = (matrix / matrix.sum(-1, keepdims=True) for matrix in (tiles.rows, tiles.columns))
        for channel, (dx, dy) in enumerate(whole[exposure]):
            image = _down(source[exposure, channel].T, dx, columns[channel])
            data[exposure, channel] = _down(image.T, dy, rows[channel])

    each(move, range(len(data)), "Centring the frames")
    mask, variance = cleaned.mask, cleaned.variance
    if whole.any():
        mask = compact(_carried(np.broadcast_to(mask, (*mask.shape[:2], height, width)), whole, True))
        if variance is not None and (variance := np.array(variance, ndmin=4, copy=None)).shape[2:] != (1, 1):
            variance = _carried(np.broadcast_to(variance, (*variance.shape[:2], height, width)), whole, None)
    chosen = spread(len(data), 5)
    outside = _carried(cleaned.outside[None, None], whole[chosen, ::4], True).mean((0, 1)) > 0.5
    return replace(
        cleaned, data=data, mask=mask, variance=variance, outside=outside, pattern=data[chosen].mean(0)
    )


def _down(image: np.ndarray, whole: int, tile: np.ndarray) -> np.ndarray:
    """Shift along the first axis. The edges continue outwards, so that they do not ring."""
    count = len(image)
    rows = (np.arange(-LOBES, -(-count // TILE) * TILE + LOBES) - whole).clip(0, count - 1)
    strips = sliding_window_view(image[rows], TILE + 2 * LOBES, 0)[::TILE].swapaxes(1, 2)
    return (tile @ strips).reshape(-1, image.shape[1])[:count]


def _carried(planes: np.ndarray, whole: np.ndarray, beyond: bool | None) -> np.ndarray:
    """Planes moved by whole pixels. What comes from beyond the frame is `beyond`, or else left as it was."""
    height, width = planes.shape[2:]
    carried = np.array(np.broadcast_to(planes, (*whole.shape[:2], height, width)), order="C")
    for index in zip(*np.nonzero(whole.any(-1)), strict=True):
        (dx, dy), frame = whole[index], carried[index]
        kept = frame[max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)].copy()
        if beyond is not None:
            frame[:] = beyond
        frame[max(dy, 0) : height - max(-dy, 0), max(dx, 0) : width - max(-dx, 0)] = kept
    return carried
