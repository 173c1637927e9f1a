"""Small operations on stacks of images (..., y, x) that the steps share."""

from typing import Any

import numpy as np
from scipy import ndimage


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` indices, evenly through `count`."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """top / bottom, and 0 where that is undefined."""
    return top / np.where(bottom == 0, np.inf, bottom)


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Along the last axis, passing over NaN; NaN where there is nothing else."""
    ordered = np.sort(values, -1)
    place = share * np.maximum(np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True) - 1, 0)
    below, above = (np.take_along_axis(ordered, f(place).astype(int), -1) for f in (np.floor, np.ceil))
    return (below + (above - below) * (place % 1).astype(ordered.dtype))[..., 0]


def mean(values: np.ndarray, axis: Any = 0) -> np.ndarray:
    """Passing over NaN; NaN where there is nothing else."""
    known = ~np.isnan(values)
    count = known.sum(axis, values.dtype)
    return np.where(known, values, 0).sum(axis) / np.where(count > 0, count, np.nan)


def blur(images: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(images, sigma, mode="nearest", truncate=3, axes=(-2, -1))


def grown(mask: np.ndarray, size: int) -> np.ndarray:
    """True within a square of odd `size` about each True pixel."""
    for _ in range(size // 2):
        rows = mask.copy()
        rows[..., 1:, :] |= mask[..., :-1, :]
        rows[..., :-1, :] |= mask[..., 1:, :]
        mask = rows.copy()
        mask[..., 1:] |= rows[..., :-1]
        mask[..., :-1] |= rows[..., 1:]
    return mask


def blocks(mask: np.ndarray, size: int) -> np.ndarray:
    """The parts of a mask that hold a square of odd `size`."""
    return grown(~grown(~mask, size), size)


def smooth_fill(images: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """A copy in which bad pixels continue their surroundings, taken from ever coarser grids."""
    images, good = np.where(bad, 0, images), np.broadcast_to(~bad, images.shape)
    height, width = images.shape[-2:]
    if not bad.any() or height * width == 1:
        return images

    def halved(stack: np.ndarray) -> np.ndarray:
        stack = np.pad(stack, [(0, 0)] * (stack.ndim - 2) + [(0, height % 2), (0, width % 2)])
        rows = stack[..., ::2, :] + stack[..., 1::2, :]
        return rows[..., ::2] + rows[..., 1::2]

    count = halved(good.astype(images.dtype))
    coarse = smooth_fill(ratio(halved(images), count), count == 0)
    fine = _doubled(_doubled(coarse.swapaxes(-1, -2)).swapaxes(-1, -2))
    np.copyto(images, fine[..., :height, :width], where=bad)
    return images


def _doubled(images: np.ndarray) -> np.ndarray:
    """Twice the rows, by linear interpolation."""
    fine = np.repeat(0.75 * images, 2, -2)
    quarter = 0.25 * images
    fine[..., 2::2, :] += quarter[..., :-1, :]
    fine[..., 1:-1:2, :] += quarter[..., 1:, :]
    fine[..., [0, -1], :] += quarter[..., [0, -1], :]
    return fine


def shoulders(images: np.ndarray) -> np.ndarray:
    """For the pixels inside the border: the level that a neighbour reaches along both axes."""
    across = np.maximum(images[..., 1:-1, :-2], images[..., 1:-1, 2:])
    return np.minimum(across, np.maximum(images[..., :-2, 1:-1], images[..., 2:, 1:-1]), out=across)


def stamps(cube: np.ndarray, places: np.ndarray, half: int) -> np.ndarray:
    """(channel, n, y, x): squares about (channel, n, 2) whole pixels; NaN beyond the frames."""
    steps = np.arange(-half, half + 1)
    x, y = places[..., 0, None, None] + steps, places[..., 1, None, None] + steps[:, None]
    channels, height, width = cube.shape
    values = cube[np.arange(channels)[:, None, None, None], y.clip(0, height - 1), x.clip(0, width - 1)]
    return np.where((x >= 0) & (x < width) & (y >= 0) & (y < height), values, np.nan)


def fit_gaussians(images: np.ndarray, start: Any, sigma: Any, free: bool = False) -> tuple[np.ndarray, ...]:
    """Place (..., 2), width and height of the Gaussian that best matches each finite image.

    The width stays at `sigma` unless it is `free`. An image with no peak gets a height of 0.
    """
    place = np.broadcast_to(start, (*images.shape[:-2], 2)).astype(float)
    sigma = np.broadcast_to(sigma, images.shape[:-2]).astype(float)
    size = images.shape[:-3:-1]
    for _ in range(12):
        offsets = [np.arange(n) - place[..., axis, None] for axis, n in enumerate(size)]
        windows = [np.exp(-0.5 * (d / sigma[..., None]) ** 2) for d in offsets]
        across, down = (np.stack([w, w * d, w * d * d], -2) for w, d in zip(windows, offsets, strict=True))
        moments = down @ images @ across.swapaxes(-1, -2)
        total = np.maximum(moments[..., 0, 0], 0)
        moments = ratio(moments, total[..., None, None])
        step = np.stack([moments[..., 0, 1], moments[..., 1, 0]], -1)
        place = (place + (1.7 * step).clip(-1, 1)).clip(0, np.subtract(size, 1))
        if free:  # a matched window halves a Gaussian's variance
            variance = moments[..., 0, 2] + moments[..., 2, 0] - (step**2).sum(-1)
            sigma = np.sqrt(variance.clip(0.2, min(size) ** 2 / 9))
    return place, sigma, total / (np.pi * sigma**2)


def sample(cube: np.ndarray, center: Any, places: np.ndarray) -> np.ndarray:
    """Bilinear values of each frame at its own (frame, ...) complex offsets; NaN beyond the edge."""
    count, height, width = cube.shape
    lead = (-1,) + (1,) * (places.ndim - 1)
    center = np.broadcast_to(np.asarray(center, "f4"), (count, 2))
    x, y = places.real + center[:, 0].reshape(lead), places.imag + center[:, 1].reshape(lead)
    left, low = np.floor(x).clip(0, width - 2), np.floor(y).clip(0, height - 2)
    index = (low * width + left).astype(int) + (np.arange(count) * height * width).reshape(lead)
    x, y, flat = x - left, y - low, cube.ravel()
    a, b, c, d = (flat[step:].take(index) for step in (0, 1, width, width + 1))
    a, c = a + x * (b - a), c + x * (d - c)
    return np.where((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1), a + y * (c - a), np.nan)


def circles(radii: np.ndarray, count: int) -> np.ndarray:
    """(radius, angle): complex offsets."""
    return np.multiply.outer(radii, np.exp(2j * np.pi * np.arange(count) / count)).astype("c8")
