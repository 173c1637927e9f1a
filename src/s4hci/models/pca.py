"""One principal component analysis of the whole field."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from s4hci.errors import InputError
from s4hci.models.differential import DifferentialFilter, Zone, check_settings, memory, subtract
from s4hci.prepare.scene import Scene

OVERLAP = 0.85  # lambda/D apart at which two images of a companion overlap by 1/e


@dataclass(frozen=True)
class PCA:
    """Whole-field PCA of all the frames, after Amara & Quanz (2012). Nothing is held out.

    Attributes:
        components: How many are subtracted. By default, a quarter of the geometric mean of the number of
            frames and the number of distinct places that a companion takes in them.
    """

    components: int | None = None

    def __post_init__(self) -> None:
        if self.components is not None:
            check_settings(self, components=1)

    default_templates: ClassVar = ("flat",)
    memory = staticmethod(memory)

    def fit(self, scene: Scene) -> DifferentialFilter:
        return subtract("PCA", scene, self.factors)

    def factors(self, zone: Zone) -> tuple[np.ndarray, np.ndarray]:
        """(frame, component) and its transpose, whose product is the projection on the first components."""
        frames = len(zone.gram)
        places = frames**2 / max(np.sum(np.exp(-((zone.moved[zone.moved >= 0] / OVERLAP) ** 2))), frames)
        count = self.components or round(np.sqrt(frames * places) / 4)
        if count >= frames:
            raise InputError(
                f"PCA's {count} components would leave nothing of the {frames} frames that remain once "
                "exposures at one angle are averaged; give fewer."
            )
        vectors = np.linalg.eigh(zone.gram)[1][:, frames - count :]
        return vectors, vectors.T
