"""Sums of detector maps along a source's track through the exposures and channels, or along a null track.

Against the speckles, a source circles the star with the field and nears it with wavelength. A null track
is that motion turned through an angle. It meets the same noise in the same way, but no source can follow it.
"""

from dataclasses import dataclass

import numpy as np

from s4hci.geometry import Sampler, polar, to_detector
from s4hci.models.protocol import Terms
from s4hci.prepare.scene import Scene

SAMPLING = 2.5  # for each resolution element, at the greatest separation


@dataclass(frozen=True, eq=False)
class Tracks:
    """A grid in log radius and angle, on which turning and rescaling are shifts.

    Attributes:
        sample: From the detector to the grid.
        on_sky: From the grid, at the middle group's angle, to the sky.
        turns: Of each group from that angle, in steps of the grid.
        growths: Of the speckles in each bin, in the same steps.
    """

    sample: Sampler
    on_sky: Sampler
    turns: np.ndarray
    growths: np.ndarray

    @classmethod
    def of(cls, scene: Scene, terms: Terms) -> "Tracks":
        if (key := (cls, terms.angles.tobytes(), len(terms.shares))) not in scene.memo:
            inner, outer = scene.separations
            count = int(2 * np.pi * outer * SAMPLING / scene.fwhm) + 1
            step, middle = 2 * np.pi / count, terms.angles[len(terms.angles) // 2]
            logs = np.arange(np.log(inner) - 2 * step, np.log(outer) + 3 * step, step)
            sample = polar(scene.searched.shape, scene.obs.center, np.exp(logs), step * np.arange(count))
            places = to_detector(scene.offsets, middle, scene.obs.mirror)
            rows = ((np.log(np.maximum(scene.separation, 1)) - logs[0]) / step).clip(1, len(logs) - 2)
            on_sky = Sampler.at(np.angle(places) / step, rows, sample.target, wrap=True)
            # The middle group and bin stay in place, so that no null track leaves the field altogether.
            sizes = terms.shares @ scene.resolution
            growths = np.log(sizes / sizes[len(sizes) // 2])
            scene.memo[key] = cls(sample, on_sky, np.radians(terms.angles - middle) / step, growths / step)
        return scene.memo[key]

    def sum(self, maps: np.ndarray, direction: complex = 1) -> np.ndarray:
        """(bin, radius, angle), from the grid's (group, bin, ...); the motion turned in this direction."""
        total = np.zeros(maps.shape[1:], "f4")
        for group, turn in zip(
            np.broadcast_to(maps, (len(self.turns), *total.shape)), self.turns, strict=True
        ):
            _add(total, group, -1j * direction * turn)
        if direction == 1:
            return total
        moved = np.zeros_like(total)
        for image, values, growth in zip(moved, total, self.growths, strict=True):
            _add(image, values, (1 - direction) * growth)
        return moved


def _add(total: np.ndarray, maps: np.ndarray, shift: complex) -> None:
    """Add the maps' values that lie this many steps outward, plus i times around."""
    (radii, angles), outward = total.shape[-2:], round(shift.real)
    low, high, around = max(-outward, 0), min(radii - outward, radii), round(shift.imag) % angles
    if low < high:
        total, maps = total[..., low:high, :], maps[..., low + outward : high + outward, :]
        total[..., : angles - around] += maps[..., around:]
        total[..., angles - around :] += maps[..., :around]
