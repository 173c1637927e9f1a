"""What the scores do at the empty angles of a source's ring."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from s4hci.detection import Look
from s4hci.detection.noise import gradient
from s4hci.prepare.scene import Scene

WIDTH = 1.0  # resolution elements: the half-width of the ring that gives the noise
LEVEL_WIDTH = 0.25  # and of the one that gives the mean
REACH = 2 * WIDTH  # and beyond which no place counts


def annulus(scene: Scene, offsets: Iterable[complex]) -> Scene:
    """The scene, searched only on the rings of some places, so that a model need not fit the rest.

    Its greatest separation stays: that sets how finely exposures are stacked, and coarser stacks are noisier.
    """
    radii, separation = np.abs(list(offsets)), np.abs(scene.offsets)
    reach = max(REACH * scene.fwhm, 3.0)  # a place may lie a little off the searched pixels
    inner = max(float(radii.min()) - reach, scene.separations[0])
    searched = scene.searched & (inner <= separation) & (separation <= radii.max() + reach)
    return replace(scene, separations=(inner, scene.separations[1]), searched=searched)


@dataclass(frozen=True, eq=False)
class Ring:
    """Attributes:
    level: Per channel, the scores' mean. It is not zero, as a filter's weights follow the speckles.
    tilt: Per channel, the mean slope outward.
    scores: (channel, place), less their mean.
    slopes: (channel, place): outward, plus i times around.
    weights: Per place; they add up to 1.
    elements: How many independent places lie behind `level`.
    """

    level: np.ndarray
    tilt: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    elements: float

    @classmethod
    def at(cls, look: Look, offset: complex) -> "Ring":
        distance = np.abs(look.separation - abs(offset)) / look.scene.fwhm
        distance -= distance[look.empty].min()
        where = look.empty & (distance < REACH)
        weights, narrow = (np.exp(-0.5 * (distance[where] / width) ** 2) for width in (WIDTH, LEVEL_WIDTH))
        weights, narrow = weights / weights.sum(), narrow / narrow.sum()
        scores = look.filter.scores[:, where].astype(float)
        slopes = gradient(look.filter.scores)[:, where] * np.exp(-1j * np.angle(look.scene.offsets[where]))
        elements = max(1.5 / look.scene.fwhm**2 / (narrow @ narrow), 2)
        level, tilt = scores @ narrow, slopes.real @ narrow
        return cls(level, tilt, scores - (scores @ weights)[:, None], slopes, weights, elements)

    def power(self, values: np.ndarray) -> np.ndarray:
        """The mean square of (..., place) values."""
        return values**2 @ self.weights

    def scaled(self, factors: np.ndarray) -> "Ring":
        """With each channel multiplied by a factor."""
        by_place = factors[:, None] * self.scores, factors[:, None] * self.slopes
        return Ring(factors * self.level, factors * self.tilt, *by_place, self.weights, self.elements)

    @property
    def allowance(self) -> float:
        """The factor on a variance for the noise in `level`, and for Student's law on so few places."""
        freedom = WIDTH / LEVEL_WIDTH * self.elements / 2
        return (1 + 1 / self.elements) * freedom / (freedom - 2)
