"""The way to a table of frames in which speckles stand still, and back to the sky, for KLIP, LOCI and PCA.

The table is the only array as large as the sequence. All else is done one frame at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, sparse

from s4hci.compute import each
from s4hci.geometry import Separable, group_by_angle, lanczos, offsets, rescale, rotation
from s4hci.models.protocol import grouping
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

SMEAR = 0.5  # lambda/D that a companion may move, at the outermost separation, in exposures that are averaged
COVER = 0.8  # the share of a frame's usable pixels in a zone that its references must have too
BLOCK = 1024  # pixels of every frame that are taken at once, so that they stay in the cache


class Run(NamedTuple):
    """Exposures that share an angle, and are averaged."""

    exposures: list[int]
    angle: float

    def usable(self, scene: Scene) -> np.ndarray:
        """The share of the exposures that see each value of a (channel, y, x) cube; it broadcasts to one."""
        obs = scene.obs
        clear = (np.abs(scene.offsets) >= (obs.mask_radius or 0)).astype("f4")[None]
        if obs.mask is None or len(obs.mask) == 1:
            return clear if obs.mask is None else clear * ~obs.mask[0]
        return clear * (~obs.mask[self.exposures]).mean(0, "f4")

    def total(self, scene: Scene) -> np.ndarray:
        """(channel, y, x): the sum of the exposures that see each value, with the added sources."""
        masked = scene.obs.mask is not None and len(scene.obs.mask) > 1
        total = np.zeros(scene.obs.data.shape[1:], "f4")
        for index in self.exposures:
            cube = scene.exposure(index)
            total += cube * scene.usable(index) if masked else cube
        return total


class Sector(NamedTuple):
    """Where a zone is in the table, in blocks of columns."""

    middle: float  # its radius
    own: list[slice]
    fitted: list[np.ndarray]  # with its margin
    covering: np.ndarray  # (frame, frame), as bits: whether the second has enough of the first's known pixels


@dataclass(frozen=True, eq=False)
class Alignment:
    """All that added sources do not change. The table has a row for each run and channel.

    Attributes:
        there, back: Between the detector and a square on which speckles stand still.
        pixels: Those of the square that are the table's columns, zone after zone.
        known: Which of the table's values are usable.
        motion: (frame, frame): how far a companion moves, in lambda/D per pixel of separation.
        cover: (channel, y, x): the share of the exposures that see each place on the sky.
    """

    runs: list[Run]
    there: Separable
    back: Separable
    pixels: np.ndarray
    known: np.ndarray
    sectors: list[Sector]
    motion: np.ndarray
    cover: np.ndarray
    margin: float

    @classmethod
    def of(cls, scene: Scene, width: float, area: float, margin: float) -> "Alignment":
        """For zones `width` wide, of `area`, and fitted `margin` farther in and out; all in lambda/D."""
        obs, unit, runs, shape = scene.obs, scene.fwhm, runs_of(scene), scene.obs.data.shape[1:]
        zoom = obs.wavelengths / obs.wavelengths.mean()
        inner, outer = radii_of(scene)
        size = 2 * int(outer + margin * unit) + 3
        there = rescale(shape, obs.center, zoom, size)
        axes = [
            (size - 1) / 2 + (np.arange(n) - c) / zoom[:, None]
            for n, c in zip(shape[1:], obs.center[::-1], strict=True)
        ]
        back = Separable(*(lanczos(axis, size) for axis in axes))

        middles, owns, fits = zip(
            *_zones(size, inner, outer, width * unit, area * unit**2, margin * unit), strict=True
        )
        pixels = np.concatenate(owns)
        pixels = np.concatenate([pixels, np.setdiff1d(np.concatenate(fits), pixels)])
        columns, ends = np.zeros(size**2, int), np.cumsum([len(own) for own in owns])
        columns[pixels] = np.arange(len(pixels))
        seen = each(lambda run: _take(there((run.usable(scene) > 0).astype("f4")) > 0.5, pixels), runs)
        known = np.concatenate(seen)
        del seen

        def sector(index: int) -> Sector:
            end, fitted = ends[index], np.array_split(columns[fits[index]], len(fits[index]) // BLOCK + 1)
            own = [
                slice(start, min(start + BLOCK, end)) for start in range(end - len(owns[index]), end, BLOCK)
            ]
            return Sector(middles[index], own, fitted, _covering(known, fitted))

        # A companion's places, per pixel of separation.
        places = (np.exp(-1j * np.radians([run.angle for run in runs]))[:, None] / zoom).ravel()
        motion = np.abs(1 - places / places[:, None]) / unit
        cover = _turned_means(scene, runs, lambda index: 1.0)[0]
        cover = np.broadcast_to(cover * (cover > 0.1), shape)
        return cls(runs, there, back, pixels, known, each(sector, range(len(owns))), motion, cover, margin)

    def frames(self, scene: Scene, level: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The table, without the rings' means; and (channel, 1, 1) the level by which it was divided."""
        radius = np.abs(scene.offsets)
        searched = np.flatnonzero((radius > scene.separations[0] - 1) & (radius < scene.separations[1] + 1))
        members, table = rings(radius), np.empty((len(self.runs), len(self.cover), len(self.pixels)), "f4")

        def fill(index: int) -> np.ndarray:
            run = self.runs[index]
            cube, usable = run.total(scene), run.usable(scene)
            cube *= ratio(usable > 0, usable * len(run.exposures))
            cube -= ring_mean(cube * usable, usable, members, 0.5)
            cube *= usable > 0
            table[index] = _take(self.there(cube), self.pixels)
            return np.square(_take(cube, searched), dtype=float).mean(1)

        own = np.sqrt(np.mean(each(fill, range(len(table))), 0)).astype("f4")[:, None, None]
        level = own if level is None else level
        table *= ratio(1, level[..., 0])
        return table.reshape(self.known.shape), level

    def on_sky(self, scene: Scene, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(channel, y, x): the mean of a table's frames, with North up; and each group's part of it."""
        channels, size = len(self.cover), self.there.rows.shape[1]
        own = np.full(size**2, table.shape[1])  # each pixel's column; a blank one follows the last
        own[self.pixels] = np.arange(len(self.pixels))

        def cube(index: int) -> np.ndarray:
            rows = np.pad(table[index * channels : (index + 1) * channels], ((0, 0), (0, 1)))
            return self.back(rows.take(own, 1).reshape(channels, size, size))

        mean, parts = _turned_means(scene, self.runs, cube)
        return ratio(mean, self.cover), parts


def runs_of(scene: Scene) -> list[Run]:
    angles = np.unwrap(scene.obs.rotations, period=360)
    step = np.degrees(SMEAR * scene.fwhm / scene.separations[1])
    return [Run(run, angles[run].mean()) for run in group_by_angle(np.arange(len(angles)), angles, step)]


def radii_of(scene: Scene) -> tuple[float, float]:
    """The least and greatest that the zones cover, in pixels at the mean wavelength."""
    obs, (least, greatest) = scene.obs, scene.separations
    zoom, reach = obs.wavelengths / obs.wavelengths.mean(), 1.5 * scene.fwhm
    return max(least - reach, obs.mask_radius or 0) / zoom.max(), (greatest + reach) / zoom.min()


def rings(radius: np.ndarray) -> sparse.csr_array:
    """(pixel, ring): each pixel's shares of the two whole radii about it."""
    pixels, below = np.arange(radius.size), radius.ravel().astype(int)
    above = (radius.ravel() - below).astype("f4")
    return sparse.csr_array((np.r_[1 - above, above], (np.r_[pixels, pixels], np.r_[below, below + 1])))


def ring_mean(
    weighted: np.ndarray, weights: np.ndarray, members: sparse.csr_array, blur: float
) -> np.ndarray:
    """At each pixel, the mean on its ring of (..., y, x) images, which are already times their weights."""
    total, count = (
        ndimage.gaussian_filter1d(images.reshape(-1, members.shape[0]) @ members, blur, mode="constant")
        for images in (weighted, weights)
    )
    return (ratio(total, count) @ members.T).reshape(weighted.shape)


def groups_of(scene: Scene, runs: list[Run]) -> list[Run]:
    """The groups of `Terms`. Each lists the indices of its runs."""
    members = grouping(len(runs), len(scene.resolution))
    angles = members @ [run.angle for run in runs] / members.sum(1)
    return [Run(np.flatnonzero(row).tolist(), angle) for row, angle in zip(members, angles, strict=True)]


def _turned_means(scene: Scene, runs: list[Run], cube: Callable[[int], Any]) -> tuple[np.ndarray, np.ndarray]:
    """The mean on the sky, over all exposures, of each run's cube where it is usable and of 0 elsewhere.

    With it comes each group's part of that mean, on the detector at the group's own angle.
    """
    obs = scene.obs

    def in_group(group: Run) -> tuple[Any, Any]:
        on_sky = part = 0
        for index in group.exposures:
            run = runs[index]
            values = cube(index) * run.usable(scene) * (len(run.exposures) / len(obs.data))
            on_sky += rotation(obs.data.shape, obs.center, run.angle, obs.mirror)(values)
            turn = run.angle - group.angle
            part += rotation(obs.data.shape, obs.center, turn)(values) if turn else values
        return on_sky, part

    on_sky, parts = zip(*each(in_group, groups_of(scene, runs)), strict=True)
    return np.ascontiguousarray(sum(on_sky)), np.array(parts)


def _take(cube: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return cube.reshape(len(cube), -1).take(pixels, 1)


def _covering(known: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    parts = (known.take(block, 1).astype("f4") for block in blocks)
    shared = sum((part @ part.T for part in parts), np.zeros((len(known),) * 2, "f4"))
    return np.packbits((shared >= COVER * shared.diagonal()[:, None]) & (shared > 0), 1)


def _zones(
    size: int, inner: float, outer: float, width: float, area: float, margin: float
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each zone's middle radius, its pixels, and those within its margin."""
    places = offsets((size, size), [(size - 1) / 2] * 2).ravel()
    radius, turn = np.abs(places), np.angle(places) / (2 * np.pi) % 1
    edges = np.linspace(inner, outer, max(round((outer - inner) / width), 1) + 1)
    for low, high in zip(edges[:-1], edges[1:], strict=True):
        wide = np.flatnonzero((radius >= low - margin) & (radius < high + margin))
        sectors = max(round(len(wide) / area), 1)
        for sector in range(sectors):
            fitted = wide[(turn[wide] * sectors).astype(int) % sectors == sector]
            yield (low + high) / 2, fitted[(radius[fitted] >= low) & (radius[fitted] < high)], fitted
