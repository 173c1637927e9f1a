"""Neighbouring channels between which the speckles hardly move, added together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from s4hci.companion import Source
from s4hci.compute import each
from s4hci.prepare.scene import Scene

SMEAR = 0.5  # of a resolution element: how far a speckle at the outermost separation may move in a bin
WIDEST = 0.03  # of the wavelength, so that a T dwarf's bands stay resolved
FEWEST = 12


@dataclass(frozen=True, eq=False)
class Bins:
    """Attributes:
    scene: The binned scene, without any added sources.
    shares: (bin, channel): each channel's share of its bin's starlight.
    """

    scene: Scene
    shares: np.ndarray

    @classmethod
    def of(cls, scene: Scene, wanted: bool) -> "Bins":
        channels = len(scene.resolution)
        step = np.abs(np.diff(np.log(scene.resolution))).mean() if channels > 1 else np.inf
        width = max(int(min(SMEAR * scene.fwhm / scene.separations[1], WIDEST) / step), 1)
        count = max(-(-channels // width), FEWEST)
        if not wanted or count >= channels:
            return cls(replace(scene, added=(), held_out=(), extended=None), np.eye(channels))
        members = np.arange(channels) * count // channels == np.arange(count)[:, None]
        binned, shares = _add_channels(scene, members)
        others = tuple(cls(*_add_channels(other, members)).of_sources(other) for other in scene.references)
        return cls(replace(binned, references=others), shares)

    def of_sources(self, scene: Scene) -> Scene:
        """The binned scene, with the sources that were added to this unbinned one."""
        extended = None if scene.extended is None else self.added(scene.extended)
        return self.scene.plus(self.binned(scene.added), scene.held_out).less(extended)

    def added(self, images: np.ndarray) -> np.ndarray:
        """(channel, y, x) to (bin, y, x), as the data were."""
        return np.tensordot((self.shares > 0).astype("f4"), images.astype("f4"), 1)

    def repeated(self, maps: np.ndarray) -> np.ndarray:
        """The transpose of that."""
        return maps[self.shares.argmax(0)] * (self.shares.max(0) > 0)[:, None, None]

    def binned(self, sources: Iterable[Source]) -> list[Source]:
        return [replace(source, contrast=self.shares @ source.contrast) for source in sources]

    def spread(self, maps: np.ndarray) -> np.ndarray:
        """(bin, y, x) to (channel, y, x): each channel gets its share."""
        if self.shares.shape[0] == self.shares.shape[1]:
            return maps
        return maps[self.shares.argmax(0)] * self.shares.max(0).astype("f4")[:, None, None]


def _add_channels(scene: Scene, members: np.ndarray) -> tuple[Scene, np.ndarray]:
    obs = scene.obs
    assert obs.psf is not None
    mask = np.zeros((1, 1, 1, 1), bool) if obs.mask is None else obs.mask
    mask = np.broadcast_to(mask, (len(mask), members.shape[1], *mask.shape[2:]))
    # A dead channel is left out of its bin, unless that would leave none.
    live = members & ~mask.all((0, 2, 3))
    members = np.where(live.any(1, keepdims=True), live, members)
    light = members * np.maximum(obs.psf.sum((1, 2), float), 1e-30)
    shares = light / light.sum(1, keepdims=True)

    def add(planes: np.ndarray) -> np.ndarray:
        return np.tensordot(members.astype("f4"), np.nan_to_num(planes, copy=True), 1)

    data = np.empty((len(obs.data), len(members), *obs.data.shape[2:]), "f4")
    each(lambda n: np.copyto(data[n], np.tensordot(members.astype("f4"), obs.data[n], 1)), range(len(data)))
    variance = obs.variance
    if variance is not None:
        planes = np.broadcast_to(variance, (len(variance) if variance.ndim == 4 else 1, *obs.data.shape[1:]))
        variance = np.array([add(cube) for cube in planes])
    binned = obs.replace(
        data=data,
        wavelengths=shares @ obs.wavelengths,
        psf=add(obs.psf),
        variance=variance,
        mask=None if obs.mask is None else np.stack([mask[:, row].any(1) for row in members], 1),
        spots=None if obs.spots is None else np.einsum("bc,ec...->eb...", shares, obs.spots),
        spot_ratio=None,
        star_spectrum=None,
    )
    return replace(
        scene, obs=binned, resolution=shares @ scene.resolution, added=(), held_out=(), extended=None
    ), shares
