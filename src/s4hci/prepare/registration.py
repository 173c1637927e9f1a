"""Bring the star to one place in every frame, on square pixels."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from s4hci.compute import each
from s4hci.geometry import Separable, lanczos, shift
from s4hci.geometry.separable import LOBES
from s4hci.observation import Observation
from s4hci.prepare.images import spread
from s4hci.prepare.repair import Cleaned, compact, workspace

TILE = 32  # a shift reaches only a few pixels, so one small matrix serves every strip of a frame


def align(cleaned: Cleaned, shifts: np.ndarray, given: Observation) -> Cleaned:
    """Move each frame by its (exposure, channel, 2) shift. Masks and variances move by whole pixels.

    What is a copy already, and not the `given` array, is moved in place.
    """
    source, whole = cleaned.data, shifts.round().astype(int)
    data = workspace(source, not np.may_share_memory(source, given.data))
    span = TILE + 2 * LOBES

    def move(exposure: int) -> None:
        tiles = shift((span, span), shifts[exposure] - whole[exposure] - LOBES, (TILE, TILE))
        for channel, (dx, dy) in enumerate(whole[exposure]):
            image = _down(source[exposure, channel].T, dx, tiles.columns[channel])
            data[exposure, channel] = _down(image.T, dy, tiles.rows[channel])

    each(move, range(len(data)), "Centring the frames")
    mask, variance = cleaned.mask, cleaned.variance
    if whole.any():
        mask = mask if mask.shape == data.shape else np.broadcast_to(mask, data.shape).copy()
        mask = compact(_carry(mask, whole, True))
        if variance is not None and np.prod(variance.shape[-2:]) > 1:
            own = variance.shape == data.shape and not np.may_share_memory(variance, given.variance)
            variance = workspace(variance, True) if own else np.broadcast_to(variance, data.shape).copy()
            variance = _carry(variance, whole, None)
    chosen = spread(len(data), 5)
    some = whole[chosen, ::4]
    outside = _carry(np.tile(cleaned.outside, (*some.shape[:2], 1, 1)), some, True).mean((0, 1)) > 0.5
    return replace(
        cleaned, data=data, mask=mask, variance=variance, outside=outside, pattern=data[chosen].mean(0)
    )


def _down(image: np.ndarray, whole: int, tile: np.ndarray) -> np.ndarray:
    """Shift along the first axis. The edges continue outwards, so that they do not ring."""
    count = len(image)
    rows = (np.arange(-LOBES, -(-count // TILE) * TILE + LOBES) - whole).clip(0, count - 1)
    strips = sliding_window_view(image[rows], TILE + 2 * LOBES, 0)[::TILE].swapaxes(1, 2)
    return (tile @ strips).reshape(-1, image.shape[1])[:count]


def _carry(planes: np.ndarray, whole: np.ndarray, beyond: bool | None) -> np.ndarray:
    """Move planes by whole pixels, in place. The strip left behind becomes `beyond`, if that is given."""
    height, width = planes.shape[2:]
    for index in zip(*np.nonzero(whole.any(-1)), strict=True):
        (dx, dy), frame = whole[index], planes[index]
        kept = frame[max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)].copy()
        if beyond is not None:
            frame[:] = beyond
        frame[max(dy, 0) : height - max(-dy, 0), max(dx, 0) : width - max(-dx, 0)] = kept
    return planes


def rectify(
    cleaned: Cleaned, obs: Observation, center: np.ndarray, given: Observation
) -> tuple[Cleaned, Observation]:
    """Resample onto square pixels, about the star. Masks and variances take the nearest pixel's value."""
    assert obs.distortion is not None
    back, (height, width) = np.linalg.inv(obs.distortion)[::-1, ::-1], cleaned.outside.shape
    star = center[::-1]
    places = np.tensordot(back, np.indices((height, width)) - star[:, None, None], 1) + star[:, None, None]
    nearest = places.round().astype(int).clip(0, [[[height - 1]], [[width - 1]]])
    stretch = Separable(
        *(
            lanczos((at + step * (np.arange(n) - at)).clip(0, n - 1), n)
            for at, step, n in zip(star, back.diagonal(), (height, width), strict=True)
        )
    )

    def resampled(images: np.ndarray, order: int = 0) -> np.ndarray:
        if images.shape[-2:] != (height, width):
            return images
        if order and not (back[0, 1] or back[1, 0]):
            return stretch(images)
        if not order:
            return images[..., nearest[0], nearest[1]]
        planes = [
            ndimage.affine_transform(image, back, star - back @ star, order=order, mode="nearest")
            for image in images.reshape(-1, height, width)
        ]
        return np.reshape(planes, images.shape)

    data = workspace(cleaned.data, not np.may_share_memory(cleaned.data, given.data))
    each(lambda n: np.copyto(data[n], resampled(cleaned.data[n], 5)), range(len(data)), "Squaring the pixels")
    planes = {name: getattr(cleaned, name) for name in ("mask", "variance", "outside", "unsaturated")}
    moved: dict[str, Any] = {name: resampled(value) for name, value in planes.items() if value is not None}
    cleaned = replace(cleaned, data=data, pattern=resampled(cleaned.pattern, 5), **moved)
    transmission = obs.transmission if obs.transmission_map is None else resampled(obs.transmission_map, 1)
    return cleaned, obs.replace(distortion=None, transmission=transmission)
