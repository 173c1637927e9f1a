"""The chance that noise alone puts a peak this high anywhere in the search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, special

from s4hci.detection.look import Look
from s4hci.detection.noise import CLIP, profile_at

DETECTION_LEVEL = 0.01
LEAST_PROBABILITY = 1e-6  # no star's own data can vouch for less
HEAVINESS = np.linspace(0.002, 0.2, 34)  # the tails that are considered, as 1 over Student's freedom
SHADOW = 6.0  # sigmas
USUAL_HEAVINESS = 0.013  # the mean of the exponential prior on it


@dataclass(frozen=True, eq=False)
class FalseAlarms:
    """Counts peaks as in a smooth random field (Adler's Euler characteristic), under a fitted tail.

    Attributes:
        resels: Per template, the searched area times the root of the roughness's determinant.
        likeness: Per template, its noise's greatest correlation with an earlier template's.
        belief: The posterior probability of each tail in `HEAVINESS`.
    """

    resels: np.ndarray
    likeness: np.ndarray
    belief: np.ndarray

    @classmethod
    def of(cls, look: Look, quiet: np.ndarray) -> "FalseAlarms":
        """The tail is fitted on the `quiet` pixels, which hold nothing of any source."""
        density = np.sqrt(look.noise.roughness.prod(1))
        resels = profile_at(density, look.separation[look.scene.searched]).sum(1)
        correlation = look.correlation()
        likeness = np.array([row[:i].max(initial=-1) for i, row in enumerate(correlation)])
        return cls(resels, likeness.clip(-1, 1), _tail_belief(look, correlation, quiet))

    def probability(self, significance: Any) -> Any:
        """Averaged over the tails that the data allow, so that a far extrapolation is a cautious one."""
        height = np.maximum(np.asarray(significance, float), 1)[..., None]
        tail = special.stdtr(1 / HEAVINESS, -height / _SCALES)
        gaussian = -special.ndtri(np.maximum(tail, 1e-300))
        # A template adds the peaks that the one most like it has not already counted.
        novel = special.erf(gaussian[..., None] * np.tan(np.arccos(self.likeness) / 2) / 2**0.5)
        peaks = (novel @ self.resels) * gaussian * np.exp(-(gaussian**2) / 2) / (2 * np.pi) ** 1.5
        return np.clip(-np.expm1(-np.maximum(peaks, tail)) @ self.belief, LEAST_PROBABILITY, 1)

    def threshold(self, probability: float = DETECTION_LEVEL) -> float:
        """The significance that has this false-alarm probability."""
        low, high = 1.0, 1e4
        if not self.probability(high) < probability < self.probability(low):
            return low if probability >= self.probability(low) else np.inf
        for _ in range(4):  # by grids, as importing SciPy's root finders takes longer than a small search
            heights = np.geomspace(low, high, 17)
            above = np.argmax(self.probability(heights) < probability)
            low, high = heights[above - 1], heights[above]
        return float(np.interp(probability, self.probability([high, low]), [high, low]))


def _tail_belief(look: Look, correlation: np.ndarray, quiet: np.ndarray) -> np.ndarray:
    """From the negative side of each template's map, which has the noise and none of the companions."""
    quiet = quiet & ~_shadow(np.where(quiet, look.snr.min(0), 0), look.scene.fwhm)
    counts = np.histogram((-look.snr[:, quiet]).clip(max=_EDGES[-1] - 0.01), _EDGES)[0]
    # Neighbouring pixels and like templates repeat each other, and count for less.
    area = np.maximum(np.pi / np.sqrt(look.noise.roughness.prod(1)).mean(), 1)
    repeats = 2 * area * (correlation**2).sum() / len(correlation)
    return special.softmax(_LOG_SHARES @ counts / repeats - HEAVINESS / USUAL_HEAVINESS)


def _shadow(snr: np.ndarray, fwhm: float) -> np.ndarray:
    """The darkest feature, if it is too dark for noise: dust or dead lenslets, which have no bright twin."""
    dark = ndimage.label(ndimage.maximum_filter(snr < -SHADOW / 2, 2 * round(fwhm) + 1))[0]
    return (dark == dark.flat[snr.argmin()]) & (snr.min() < -SHADOW)


def _unit_scales(freedoms: np.ndarray) -> np.ndarray:
    """The scales of Student's laws at which the clipped variance that normalises a map comes to 1."""
    quantiles = (np.arange(200) + 0.5) / 400
    student, normal = special.stdtrit(freedoms[:, None], quantiles), special.ndtri(quantiles)
    scales = np.ones(len(freedoms))
    for _ in range(15):
        variances = np.mean((scales[:, None] * student).clip(-CLIP) ** 2, 1)
        scales *= np.sqrt(np.mean(normal.clip(-CLIP) ** 2) / variances)
    return scales


_SCALES = _unit_scales(1 / HEAVINESS)
_EDGES = np.arange(0, 6.01, 0.25)
_LOG_SHARES = np.log(
    -np.diff(special.stdtr(1 / HEAVINESS[:, None], -np.append(_EDGES[:-1], np.inf) / _SCALES[:, None]))
)
