"""The equations that a source's spectrum and place must satisfy.

With the source out of the data, its scores are zero and its map is level there. The unknowns are scaled
to about one sigma each, so that the equations' matrix is close to the identity.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from s4hci.companion import Source
from s4hci.inference.fit import Fit
from s4hci.inference.peaks import with_slopes

DEAD = 1e-6  # of the best channel's weight: a channel with less holds no information
STRAY = 0.3  # of its highest contrast: how far each channel is expected to stray from a template
PACE = 0.33  # resolution elements: the error in the place of a source of one sigma, roughly
LONGEST_MOVE = 0.2  # resolution elements in one step


@dataclass(frozen=True, eq=False)
class Equations:
    """Of one source: one for each spectral mode, then one for x and one for y.

    Attributes:
        modes: (channel, mode): spectra to each of which the frozen filter gives one sigma, in its own mode.
        variance: Of a score, over the response that goes with it.
        prior: (channel, channel): the inverse covariance of the spectrum before the data are seen.
        guide: The spectrum whose map gives the place.
        pace: The pixels that make about one sigma; 0 for a source that is held in place.
    """

    modes: np.ndarray
    variance: float
    prior: np.ndarray
    guide: np.ndarray
    pace: float

    @classmethod
    def of_amplitude(cls, fit: Fit, source: Source, snr: float, variance: float) -> "Equations":
        """For a faint source, which keeps its spectrum."""
        pace = source.on_sky * PACE * fit.scene.fwhm / abs(snr)
        return cls(
            source.contrast[:, None] / snr,
            variance,
            np.zeros((len(source.contrast),) * 2),
            source.contrast,
            pace,
        )

    @classmethod
    def of_channels(
        cls,
        fit: Fit,
        source: Source,
        variance: float,
        template: np.ndarray | None,
        moves: bool,
        seen: Any = True,
    ) -> "Equations":
        """With a contrast for each informative channel that is `seen`, drawn weakly to any `template`."""
        data = fit.filter.jacobian(source) / variance
        prior = np.zeros_like(data)
        if template is not None:
            prior = np.eye(len(data)) - np.outer(template, template) / (template @ template)
            prior /= (STRAY * np.abs(source.contrast).max()) ** 2 or np.inf
        matrix = (data + data.T) / 2 + prior
        live = seen & (np.diag(matrix) > DEAD * max(np.diag(data).max(), 0))
        scale = np.diag(matrix)[live] ** -0.5
        gains, vectors = np.linalg.eigh(matrix[np.ix_(live, live)] * np.outer(scale, scale))
        modes = np.zeros((len(live), live.sum()))
        modes[live] = scale[:, None] * vectors / np.sqrt(gains.clip(DEAD))
        snr = np.sqrt(max(source.contrast @ data @ source.contrast, 1))
        return cls(modes, variance, prior, source.contrast, moves * PACE * fit.scene.fwhm / snr)

    @property
    def size(self) -> int:
        return self.modes.shape[1] + 2 * bool(self.pace)

    @property
    def live(self) -> np.ndarray:
        return np.asarray(self.modes.any(1))

    def sides(self, scores: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(equation, ...), from (channel, ...) scores and their slopes along x plus i times along y."""
        slope = self.pace * (self.guide @ slopes)
        return np.concatenate([self.modes.T @ scores, [slope.real, slope.imag]])[: self.size] / self.variance

    def read(self, fit: Fit, scores: np.ndarray, source: Source) -> np.ndarray:
        """The sides that (channel, y, x) scores give."""
        return self.sides(*with_slopes(scores, *fit.scene.pixel(source.offset)))

    def left(self, source: Source, scores: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The sides for what a fit leaves of the source, with the prior's pull: the frozen filter's step."""
        return self.sides(scores - self.variance * self.prior @ source.contrast, slopes)

    def change(self, step: np.ndarray) -> tuple[np.ndarray, complex]:
        """Of the contrasts and of the place."""
        count = self.modes.shape[1]
        return self.modes @ step[:count], complex(*step[count:]) * self.pace

    def unknowns(self, spectrum: np.ndarray) -> np.ndarray:
        """A spectrum, as amounts of the modes."""
        return np.linalg.lstsq(self.modes, spectrum)[0]
