"""The sum of several epochs' S/N maps, in place or along orbits.

On a polar grid, turning an orbit on the sky is a shift, so one sum of rows tries every node. Null stacks turn
each epoch's map at random, and are searched in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats

from s4hci.compute import each
from s4hci.inference.motion import HEAVIEST
from s4hci.inference.orbits import YEAR, random_tracks
from s4hci.star import Star

STEP = 0.3  # resolution elements, between the grid's points
DRAWS = 600_000  # random orbits, of which those with the same track count once
MOST_SUMS = 2.5e8  # in one search
NULLS, LISTED, BLOCK = 60, 10, 1000


@dataclass(frozen=True, eq=False)
class Epoch:
    """Attributes:
    snr: (y, x), North up; NaN where there is nothing to add.
    sensitivity: (y, x): the S/N of the source that is sought, to within a factor that all epochs share.
    center, fwhm: In pixels.
    scale: Mas per pixel.
    """

    mjd: float
    snr: np.ndarray
    sensitivity: np.ndarray
    center: np.ndarray
    fwhm: float
    scale: float

    def read(self, image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """At offsets of East plus i times North, in mas."""
        places = self.center[1] + offsets.imag / self.scale, self.center[0] - offsets.real / self.scale
        known = ndimage.map_coordinates(np.isfinite(image), places, order=0)
        return ndimage.map_coordinates(np.nan_to_num(image), places) * known


@dataclass(frozen=True, eq=False)
class Track:
    """A peak of the stack: its offset at each epoch, and its semi-major axis in au if it follows an orbit."""

    offsets: np.ndarray
    snr: float
    false_alarm_probability: float
    axis: float


def moves(epochs: Sequence[Epoch], star: Star) -> bool:
    """Whether a companion at the inner edge could move by a step of the grid."""
    (parallax,), years = star.need("motion", "parallax"), np.ptp([epoch.mjd for epoch in epochs]) / YEAR
    speed = 2 * np.pi * np.sqrt((star.mass or HEAVIEST) * parallax / _radii(epochs)[0]) * parallax
    return bool(speed * years > _step(epochs))


def stack(epochs: Sequence[Epoch], star: Star | None) -> tuple[list[Track], float, int]:
    """The best tracks, the S/N of a detection, and how many were tried. Without a star, nothing moves."""
    radii, step = _radii(epochs), _step(epochs)
    count = int(2 * np.pi * radii[-1] / step) + 1
    grid = np.multiply.outer(radii, np.exp(2j * np.pi * np.arange(count) / count))
    # The last row stands for all that is off the maps.
    maps = np.pad([epoch.read(epoch.snr, grid) for epoch in epochs], ((0, 0), (0, 1), (0, 0))).astype("f4")
    weights = np.pad(
        [_ring_weights(epoch.read(epoch.sensitivity, grid)) for epoch in epochs], ((0, 0), (0, 1))
    )
    rows, turns, axes = _shapes(epochs, star, radii, count)
    share = np.take_along_axis(weights.T, rows, 0)
    share = (share / np.maximum(np.linalg.norm(share, axis=1, keepdims=True), 1e-30)).astype("f4")
    doubled = np.concatenate([maps, maps], 2)
    windows = sliding_window_view(doubled, count, 2)

    def sums(block: slice, shifts: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows[block]), count), "f4")
        for n, window in enumerate(windows):
            values = window[rows[block, n], (turns[block, n] + shifts[n]) % count]
            values *= share[block, n, None]
            total += values
        return total

    blocks, rng = [slice(n, n + BLOCK) for n in range(0, len(rows), BLOCK)], np.random.default_rng(0)
    shifts = rng.integers(count, size=(NULLS, len(epochs)))
    found = [(total.max(1), total.argmax(1)) for total in (sums(block, 0 * shifts[0]) for block in blocks)]
    heights, nodes = (np.concatenate(part) for part in zip(*found, strict=True))
    offsets = np.append(radii, np.nan)[rows] * np.exp(2j * np.pi * (turns + nodes[:, None]) / count)
    # A source's peaks would line up in null stacks too, so those of the best track are left out of them.
    for n, place in enumerate(offsets[heights.argmax()]):
        doubled[n, :-1][np.tile(np.abs(grid - place) < 0.7 * step / STEP, 2)] = 0
    nulls = each(lambda shift: max(float(sums(b, shift).max()) for b in blocks), shifts, "Null stacks")
    law, spread = stats.gumbel_r(*stats.gumbel_r.fit(nulls)), _spread(doubled[..., :count], weights)
    tracks, left = list[Track](), np.ones(len(rows), bool)
    while left.any() and len(tracks) < LISTED:
        best = int(np.where(left, heights, -np.inf).argmax())
        snr = float(heights[best] / spread)
        tracks.append(Track(offsets[best], snr, float(max(law.sf(snr), 1e-6)), float(axes[best])))
        left &= ~np.any(
            np.abs(offsets - offsets[best]) < 1.5 * step / STEP, 1
        )  # one peak lifts every track through it
        left[best] = False
    return tracks, float(law.isf(0.01)), len(rows) * count


def _step(epochs: Sequence[Epoch]) -> float:
    return STEP * min(epoch.fwhm * epoch.scale for epoch in epochs)


def _radii(epochs: Sequence[Epoch]) -> np.ndarray:
    """In mas, where at least two epochs were searched."""
    spans = [e.scale * np.hypot(*(np.argwhere(np.isfinite(e.snr))[:, ::-1] - e.center).T) for e in epochs]
    inner, outer = sorted(span.min() for span in spans)[1], sorted(span.max() for span in spans)[-2]
    return np.arange(inner, max(outer, inner + 1), _step(epochs))


def _ring_weights(sensitivity: np.ndarray) -> np.ndarray:
    return np.ma.median(np.ma.masked_less_equal(sensitivity, 0), 1).filled(0)


def _spread(maps: np.ndarray, weights: np.ndarray) -> float:
    """Speckles that come back night after night add up in place, and no null stack shows that."""
    total = (
        np.einsum("er,era->ra", weights, maps) / np.maximum(np.linalg.norm(weights, axis=0), 1e-30)[:, None]
    )
    apart = np.einsum("er,era->ra", weights**2, maps**2) / np.maximum((weights**2).sum(0), 1e-30)[:, None]
    return max(float(np.sqrt(np.sum(total.clip(-4, 4) ** 2) / max(apart.clip(0, 16).sum(), 1e-30))), 1.0)


def _shapes(epochs: Sequence[Epoch], star: Star | None, radii: np.ndarray, count: int) -> list[np.ndarray]:
    """Distinct tracks: (track, epoch) rows of the grid, turns from the first epoch, and semi-major axes."""
    if star is None:
        rows = np.repeat(np.arange(len(radii))[:, None], len(epochs), 1)
        return [rows, 0 * rows, np.full(len(rows), np.nan)]
    (parallax, mass), step = star.need("stacking along orbits", "parallax", "mass"), _step(epochs)
    rng, days = np.random.default_rng(0), np.array([epoch.mjd for epoch in epochs])
    axes = np.exp(rng.uniform(np.log(0.7 * radii[0]), np.log(2 * radii[-1]), DRAWS)) / parallax
    masses = mass * np.exp(star.mass_error / mass * rng.standard_normal(DRAWS))
    tracks = parallax * random_tracks(rng, axes, masses, days - days[0])
    rows = np.rint((np.abs(tracks) - radii[0]) / step).astype(int)
    rows[(rows < 0) | (rows >= len(radii))] = len(radii)
    angles, seen = np.angle(tracks / tracks[:, :1]), np.count_nonzero(rows < len(radii), axis=1) > 1
    arcs = np.rint(angles * np.abs(tracks) / step).astype(int) * (rows < len(radii))
    keys = np.column_stack([rows, arcs]) @ rng.integers(2**40, size=2 * len(epochs))
    # In the order of their draws, so that the likeliest tracks are kept if there are too many.
    kept = np.flatnonzero(seen)[np.sort(np.unique(keys[seen], return_index=True)[1])]
    kept = kept[: int(MOST_SUMS / count / len(epochs))]
    return [rows[kept], np.rint(angles[kept] * count / (2 * np.pi)).astype(int), axes[kept]]
