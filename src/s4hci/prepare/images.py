"""Small operations on stacks of images (..., y, x) that the steps share."""

from typing import Any

import numpy as np
from scipy import ndimage

AIRY_SIGMA = 0.412  # the width of the Gaussian that best matches an Airy core, in lambda/D


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` indices, evenly through `count`."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """top / bottom, and 0 where that is undefined."""
    return top / np.where(bottom == 0, np.inf, bottom)


def square(image: np.ndarray, x: int, y: int, reach: int) -> np.ndarray:
    """The pixels within `reach` of one along each axis; NaN beyond the image."""
    padded = np.pad(image, 2 * reach, constant_values=np.nan)  # the pixel itself may be just beyond it
    return padded[y + reach : y + 3 * reach + 1, x + reach : x + 3 * reach + 1].copy()


def quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """(share, ...): along the last axis, passing over NaN; NaN where there is nothing else."""
    ordered = np.sort(values, -1).reshape(-1, values.shape[-1])
    last = values.shape[-1] - 1
    if np.isnan(ordered[:, -1]).any():
        last = np.maximum(last - np.count_nonzero(np.isnan(ordered), axis=1), 0)
    place, rows = np.array(shares)[:, None] * last, np.arange(len(ordered))
    below, above = ordered[rows, place.astype(int)], ordered[rows, np.ceil(place).astype(int)]
    return (below + (above - below) * (place % 1).astype(values.dtype)).reshape(
        len(shares), *values.shape[:-1]
    )


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    return quantiles(values, share)[0]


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


def shoulders(images: np.ndarray, sign: int = 1) -> np.ndarray:
    """The level that a neighbour of each pixel reaches along both axes, upwards or (`sign` -1) downwards.

    An axis with a neighbour that is NaN, or beyond the border, is left out.
    """
    either, both = (np.maximum, np.fmin) if sign > 0 else (np.minimum, np.fmax)
    flat, width = images.ravel(), images.shape[-1]
    across, down = np.empty((2, *images.shape), images.dtype)
    either(flat[:-2], flat[2:], out=across.ravel()[1:-1])  # rows run on into each other, which is quick
    either(flat[: -2 * width], flat[2 * width :], out=down.ravel()[width:-width])
    across[..., 0] = across[..., -1] = down[..., 0, :] = down[..., -1, :] = np.nan
    corners = np.s_[..., :: images.shape[-2] - 1, :: width - 1]
    down[corners] = images[corners]
    return both(across, down, out=across)


def stamps(cube: np.ndarray, places: np.ndarray, half: int) -> np.ndarray:
    """(channel, n, y, x): squares about (channel, n, 2) whole pixels; NaN beyond the frames."""
    steps = np.arange(-half, half + 1)
    x, y = places[..., 0, None, None] + steps, places[..., 1, None, None] + steps[:, None]
    channels, height, width = cube.shape
    values = cube[np.arange(channels)[:, None, None, None], y.clip(0, height - 1), x.clip(0, width - 1)]
    return np.where((x >= 0) & (x < width) & (y >= 0) & (y < height), values, np.nan)


def fit_gaussians(images: np.ndarray, start: Any, sigma: Any, free: bool = False) -> tuple[np.ndarray, ...]:
    """Place (..., 2), widths (..., 2) and height of the Gaussian that best matches each finite image.

    The widths stay at `sigma` unless they are `free`. An image with no peak gets a height of 0.
    """
    shape, size = (*images.shape[:-2], 2), np.array(images.shape[:-3:-1])
    place, sigma = (np.broadcast_to(value, shape).astype(float) for value in (start, sigma))
    for _ in range(12 if free else 6):
        powers = []
        for axis, count in enumerate(size):
            distance = np.arange(count) - place[..., axis, None]
            window = np.exp(-0.5 * (distance / sigma[..., axis, None]) ** 2)
            powers.append(np.stack([window, window * distance, window * distance**2], -2))
        moments = powers[1] @ images @ powers[0].swapaxes(-1, -2)
        total = np.maximum(moments[..., 0, 0], 0)
        step, square = (ratio(moments[..., [0, n], [n, 0]], total[..., None]) for n in (1, 2))
        place = (place + (1.7 * step).clip(-1, 1)).clip(0, size - 1)
        if free:  # a matched window halves a Gaussian's variance
            sigma = np.sqrt((2 * (square - step**2)).clip(0.2, size**2 / 9))
    return place, sigma, total / (np.pi * sigma.prod(-1))


def as_pairs(places: Any) -> np.ndarray:
    """(..., 2) from complex places."""
    return np.stack([np.real(places), np.imag(places)], -1)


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
