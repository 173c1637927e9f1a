"""Fill small flaws well enough for a model that cancels speckles to a hundredth.

A missing pixel takes its expected value, given the 5 x 5 pixels around it and the same pixels of a guide
that shows the same speckles. The covariance is learnt from the channel's own intact pixels.
"""

import numpy as np

from s4hci.geometry import Separable, lanczos
from s4hci.prepare.images import blocks, blur, ratio, smooth_fill

SIDE = 5
_MIDDLE = SIDE**2 // 2
_TRAINING = 3000  # patches
_EXPOSURES = 12  # filled at once, which bounds the memory
_BATCH = 20_000  # pixels solved at once


def krige(images: np.ndarray, guides: np.ndarray, bad: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Values for the `wanted` pixels of (n, y, x) images, whose `bad` ones hold any finite number."""
    border = ((0, 0), (SIDE // 2,) * 2, (SIDE // 2,) * 2)
    images, guides = np.pad(images, border), np.pad(guides, border, "edge")
    bad, targets = np.pad(bad, border, constant_values=True), np.flatnonzero(np.pad(wanted, border))
    steps = np.arange(SIDE) - SIDE // 2
    steps = (steps[:, None] * images.shape[-1] + steps).ravel()

    def patches(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(pixel, 2 x 25) values less their level, the level, and (pixel, 25) which are missing."""
        index = pixels[:, None] + steps
        own, guide, missing = images.take(index), guides.take(index), bad.take(index)
        known = ratio(~missing, (~missing).sum(1, "f4", keepdims=True))
        level, guide_level = (np.einsum("pi,pi->p", known, values)[:, None] for values in (own, guide))
        return np.hstack([(own - level) * ~missing, guide - guide_level]), level[:, 0], missing

    pixels = np.random.default_rng(0).integers(steps[-1], images.size - steps[-1], 2 * _TRAINING)
    values, _, missing = patches(pixels[~bad.take(pixels)])
    precision = _precision(values[~missing.any(1)][:_TRAINING].astype(float))
    filled = guides.take(targets)
    for start in range(0, len(targets), _BATCH):
        values, level, missing = patches(targets[start : start + _BATCH])
        pull, counts = values @ precision[:, : SIDE**2], missing.sum(1)
        for count in np.unique(counts[counts < SIDE**2 - 2]):
            rows = np.flatnonzero(counts == count)
            which = np.nonzero(missing[rows])[1].reshape(len(rows), count)
            block = precision[which[:, :, None], which[:, None]]
            solved = np.linalg.solve(block, np.take_along_axis(pull[rows], which, 1)[..., None])[..., 0]
            filled[start + rows] = level[rows] - solved[which == _MIDDLE]
    return filled


def _precision(patches: np.ndarray) -> np.ndarray:
    """The inverse covariance of patches, in which the image's and the guide's own levels are free."""
    size = np.sqrt((patches**2).mean(1, keepdims=True))
    # Bright patches count most, since an error there matters most, but no few of them may decide.
    patches = ratio(patches, np.maximum(size, np.quantile(size, 0.8) if len(size) else 1))
    y, x = np.divmod(np.arange(SIDE**2), SIDE)
    # With few intact patches, this prior says that speckles are smooth and resemble the guide's.
    smooth = np.exp(-((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2) / 4) + 0.05 * np.eye(SIDE**2)
    prior = np.kron([[1, 0.8], [0.8, 1]], smooth)
    covariance = (patches.T @ patches + 0.5 * prior) / (len(patches) + 1)
    return np.linalg.inv(covariance + np.kron(np.eye(2), np.full((SIDE**2,) * 2, 100.0)))


def fill_mean(cube: np.ndarray, wavelengths: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The mean exposure without its NaN. Each channel's guide is its neighbours, rescaled to match it."""
    bad = np.isnan(cube)
    rough = smooth_fill(cube, bad)
    small, live = bad & ~blocks(bad, 5), np.flatnonzero(bad.mean((1, 2)) < 0.5 + bad.mean((1, 2)).min() / 2)
    size = np.array([np.abs(frame[::2, ::2]).mean() for frame in rough])
    for _ in range(2):  # the guides gain from the first pass
        for channel in np.flatnonzero(small.any((1, 2))):
            others = live[np.argsort(np.abs(live - channel), kind="stable")]
            others = others[others != channel][:4]
            guide = blur(rough[channel], 3)
            if len(others):
                growth = (wavelengths[others] / wavelengths[channel])[:, None]
                rows, columns = (
                    lanczos((at + growth * (np.arange(n) - at)).clip(0, n - 1), n)
                    for at, n in zip(center[::-1], guide.shape, strict=True)
                )
                resize = Separable(rows, columns)
                lost = resize(bad[others].astype("f4"))
                weight = (1.02 - np.abs(lost).clip(0, 1)) ** 2 / np.abs(others - channel).astype("f4")[
                    :, None, None
                ] ** 2
                scaled = resize(rough[others]) * ratio(size[channel], size[others])[:, None, None]
                guide = (weight * scaled).sum(0) / weight.sum(0)
            rough[channel][small[channel]] = krige(
                rough[channel, None], guide[None], bad[channel, None], small[channel, None]
            )
    return rough


def fill_channel(images: np.ndarray, bad: np.ndarray, small: np.ndarray, pattern: np.ndarray) -> None:
    """Fill one channel's (exposure, y, x) in place: `small` flaws from the other exposures and the
    neighbouring pixels, and the rest with the mean `pattern`."""
    np.copyto(images, 0, where=bad)
    seen, some = ~bad[:, ::3, ::3] * pattern[::3, ::3], np.abs(pattern[::3, ::3]).mean()
    seen = ratio(seen, np.abs(seen) + some)  # so that no bright place decides a frame's gain
    gain = ratio(
        np.einsum("eyx,eyx->e", seen, images[:, ::3, ::3]), np.einsum("eyx,yx->e", seen, pattern[::3, ::3])
    )
    gain = np.where((gain > 0.1) & (gain < 10), gain, 1)[:, None, None]
    total, weight = images.sum(0), np.einsum("e,eyx->yx", gain[:, 0, 0], ~bad)
    for start in range(0, len(images), _EXPOSURES):
        some = slice(start, start + _EXPOSURES)
        frames, values = images[some], None
        if len(images) > 1 and small[some].any():
            others = weight - ~bad[some] * gain[some]
            guides = np.where(others > 0.05, (total - frames) / np.maximum(others, 0.05), pattern)
            values = krige(frames, guides * gain[some], bad[some], small[some])
        np.copyto(frames, pattern * gain[some], where=bad[some])
        if values is not None:
            frames[small[some]] = values
