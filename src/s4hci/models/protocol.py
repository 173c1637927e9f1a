"""What a speckle model must offer. Everything downstream uses only this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from s4hci.companion import Source
from s4hci.prepare.scene import Scene

MOST_TERMS = 96  # groups times channels: more would cost time, and tell little more of the noise
GROUPS = (4, 24)


@dataclass(frozen=True, eq=False)
class Terms:
    """The scores before they are summed: on the detector, for groups of exposures of like angle.

    They give the local noise and the null maps.

    Attributes:
        scores: (group, bin, y, x).
        information: (bin, y, x): to within a smooth function of separation, what unit contrast in a bin
            adds to its own score.
        angles: Of the field, for each group.
        exposures: Those in each group.
        shares: (bin, channel): each channel's share of the bin in which the model has added it to others.
    """

    scores: np.ndarray
    information: np.ndarray
    angles: np.ndarray
    exposures: list[tuple[int, ...]]
    shares: np.ndarray


def grouping(count: int, channels: int) -> np.ndarray:
    """(group, frame): which of so many frames, in the order of their angles, are in each group of `Terms`."""
    groups = min(count, int(np.clip(MOST_TERMS // channels, *GROUPS)))
    return np.arange(count) * groups // count == np.arange(groups)[:, None]


@dataclass(frozen=True)
class Size:
    """What a model's need for memory follows from.

    Attributes:
        sweep: The pixels that the field turns at the greatest separation.
        references: The other stars' exposures.
    """

    exposures: int
    channels: int
    pixels: int
    separation: float
    resolution: np.ndarray
    sweep: float
    references: int = 0

    def stacks(self, smear: float) -> int:
        """How many images are left if exposures are averaged over so many resolution elements."""
        return min(self.exposures, 1 + int(self.sweep / (smear * self.resolution.mean())))


class Filter(Protocol):
    """A speckle model fitted to one scene. Maps are on the sky, with the frames' shape, scale and centre."""

    @property
    def scores(self) -> np.ndarray:
        """(channel, y, x), finite: the evidence for unit contrast in each channel at each place.

        The matched filter for a template is `template.contrast` dotted with the first axis, so the
        channels must carry their own weights. The scale is free, and may vary smoothly with separation.
        """

    @property
    def terms(self) -> Terms: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the fit had to depart from its settings."""

    def apply(self, sources: Sequence[Source]) -> np.ndarray:
        """(channel, y, x): what these sources add to `scores` while the fit is frozen."""

    def residual(self) -> np.ndarray:
        """(channel, y, x): the data less the speckles, in the data's units, on the sky, mean of exposures."""


class MatchedFilter(Filter, Protocol):
    """A filter that is the inverse of a covariance, and so gives a likelihood.

    With p a source's image and y the data, its scores are p' inv(covariance) y, in units of the noise.
    """

    def evidence(self, sources: Sequence[Source]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each source of any kind, per channel: its score, and what the source would add to that."""

    def jacobian(self, source: Source) -> np.ndarray:
        """(channel, channel): what unit contrast in each channel adds to a source's scores, to about 10 %."""

    def gradient(self) -> np.ndarray:
        """(channel, y, x): the scores of single pixels of light on the sky, in the data's units."""

    def curvature(self, images: np.ndarray) -> np.ndarray:
        """What such light would add to `gradient`. The map is symmetric."""

    def counter_rotating(self) -> np.ndarray:
        """`scores`, had the field turned the other way about its middle angle."""

    def alternating(self) -> np.ndarray | None:
        """If `terms` has one group of several exposures: `scores`, with their signs alternating."""


class Model(Protocol):
    """Settings only: a frozen dataclass."""

    @property
    def default_templates(self) -> tuple[str, ...]: ...

    def fit(self, scene: Scene) -> Filter:
        """Learn the speckles. To keep a companion out of the training, fit `scene.minus([source])`."""

    def memory(self, size: Size) -> tuple[float, float]:
        """The bytes that its fits hold beyond the data: in all, and more for each thread. It is optional."""
