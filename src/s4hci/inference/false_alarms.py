"""The chance that noise alone puts a peak this high anywhere in the search."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from s4hci.inference.maps import SnrMaps
from s4hci.inference.noise import gaussian_height
from s4hci.inference.peaks import peak_heights

DETECTION_LEVEL = 0.01
LEAST_PROBABILITY = 1e-6  # no star's own data can vouch for less
LINES = 0.1  # the share of the false alarms that goes to lines
LOWEST = 2.0  # the significance below which peaks say nothing of the tail
POOLED = 60  # of the null maps' highest peaks: enough to fix the tail, and so few that its far end counts
HEAVINESS = np.linspace(0.002, 0.7, 50) ** 2  # the tails that are considered, as 1 over Student's freedom
USUAL_HEAVINESS = 0.05  # the mean of an exponential prior, which matters only where the peaks are few
_HEIGHTS = np.geomspace(1, 1e4, 500)


@dataclass(frozen=True, eq=False)
class Tail:
    """The peaks of a smooth random field whose values follow Student's law.

    Attributes:
        lowest: The height from which peaks were counted.
        count: Of those in one map.
        belief: The posterior probability of each `HEAVINESS`.
    """

    lowest: float
    count: float
    belief: np.ndarray

    @classmethod
    def of(cls, maps: np.ndarray, where: np.ndarray) -> "Tail":
        """From the pooled peaks of (null, y, x) maps of significance. Maps that are alike count for less."""
        heights = np.sort(np.concatenate([peak_heights(image, where & (image > 1)) for image in maps]))

        values = maps[:, where].clip(-3, 3)
        values -= values.mean(1, keepdims=True)
        values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-30
        repeats = max(np.sum((values @ values.T).clip(0) ** 2) / len(maps), 1)

        pooled = round(POOLED * repeats)
        heights = heights[heights > LOWEST][-pooled:]
        lowest = float(heights[0]) if len(heights) == pooled else LOWEST
        shares, higher = _log_share(heights, lowest), _log_share(heights * 1.001, lowest)
        belief = special.softmax(
            np.sum(shares + np.log(shares - higher), 0) / repeats - HEAVINESS / USUAL_HEAVINESS
        )
        return cls(lowest, (len(heights) + 1) / len(maps), belief)

    def peaks(self, significance: Any) -> Any:
        """How many are higher. It is a mean over the tails that the data allow, so far out it is cautious."""
        return self.count * np.exp(_log_share(np.maximum(significance, 1.5), self.lowest)) @ self.belief


def _log_share(heights: Any, lowest: float) -> np.ndarray:
    """(..., heaviness): of the peaks above `lowest`, those above these heights (Euler characteristic)."""
    high, low = (gaussian_height(np.asarray(h, float)[..., None], 1 / HEAVINESS) for h in (heights, lowest))
    return np.log(high / low) - (high**2 - low**2) / 2


@dataclass(frozen=True, eq=False)
class FalseAlarms:
    """The expected number of false peaks in the whole search, against their significance.

    The null maps have the best template at each place, so their peaks count the trials over both. A flaw in
    one channel looks like a line, so lines have a tail of their own, from the worse side of their own maps:
    flaws may be dark, and speckles are skewed to the bright. A line gets the significance that is as rare
    among the other templates.

    Attributes:
        log_peaks: (2, height): for the other templates and for lines, each over its share of false alarms.
    """

    log_peaks: np.ndarray

    @classmethod
    def of(cls, maps: SnrMaps, quiet: np.ndarray) -> "FalseAlarms":
        """From the `quiet` pixels, which hold nothing of any source."""
        scene, lines = maps.fit.scene, maps.snr[maps.lines]

        def higher(snr: np.ndarray) -> np.ndarray:
            return Tail.of(maps.samples.significance(snr, scene.separation), quiet).peaks(_HEIGHTS)

        families = [] if maps.lines.all() else [(higher(maps.nulls().max(1)), 1 - LINES)]
        if len(lines):
            families.append((np.maximum(higher(lines.max(0)[None]), higher(-lines.min(0)[None])), LINES))
        trials = np.sum(scene.searched & scene.sector) / scene.searched.sum()
        peaks = [trials * count / (share if len(families) > 1 else 1) for count, share in families]
        return cls(np.log(np.maximum([peaks[0], peaks[-1]], 1e-300)))

    def probability(self, significance: Any) -> Any:
        peaks = np.exp(np.interp(significance, _HEIGHTS, self.log_peaks[0]))
        return np.maximum(-np.expm1(-peaks), LEAST_PROBABILITY)

    def threshold(self, probability: float = DETECTION_LEVEL) -> float:
        """The significance that has this false-alarm probability."""
        return float(np.interp(-np.log(-np.log1p(-probability)), -self.log_peaks[0], _HEIGHTS, right=np.inf))

    @cached_property
    def line_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Heights of a line, and their significances. Below the threshold they differ by a constant."""
        level = -np.log(DETECTION_LEVEL)
        own, line = (np.interp(level, -log_peaks, _HEIGHTS) for log_peaks in self.log_peaks)
        heights = np.concatenate([[-1e4], _HEIGHTS])
        equal = np.interp(-np.interp(heights, _HEIGHTS, self.log_peaks[1]), -self.log_peaks[0], _HEIGHTS)
        shifted = heights - max(line - own, 0)
        return heights, np.where(heights > line, np.minimum(equal, shifted), shifted)
