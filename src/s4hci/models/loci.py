"""LOCI with non-negative, damped coefficients."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import linalg

from s4hci.models.differential import DifferentialFilter, Zone, check_settings, memory, subtract
from s4hci.prepare.scene import Scene


@dataclass(frozen=True)
class LOCI:
    """A locally optimised combination of images, after Lafreniere et al. (2007).

    For a frame t and references r_k, the coefficients c_k >= 0 minimise, over the optimisation zone,
    `|t - sum c_k r_k|^2 + damping * sum c_k^2 |r_k|^2`.

    Attributes:
        damping: The weight of the second term.
        movement: In lambda/D: how far a companion must have moved in a frame for it to be a reference.
        references: The most for each frame; the best correlated are taken.
        zone_width: Of the annuli that are subtracted, in lambda/D.
        zone_area: Of the optimisation zones, in square lambda/D.
        margin: How far those reach inside and outside their annulus, in lambda/D.
    """

    damping: float = 1e-3
    movement: float = 0.25
    references: int = 60
    zone_width: float = 2.0
    zone_area: float = 100.0
    margin: float = 0.5

    def __post_init__(self) -> None:
        check_settings(
            self, damping=0.0, movement=0.0, references=1, zone_width=0.5, zone_area=1.0, margin=0.0
        )

    default_templates: ClassVar = ("flat",)
    memory = staticmethod(memory)

    def fit(self, scene: Scene) -> DifferentialFilter:
        return subtract("LOCI", scene, self.factors, self.zone_width, self.zone_area, self.margin)

    def factors(self, zone: Zone) -> list[np.ndarray]:
        return [self.coefficients(zone)]

    def coefficients(self, zone: Zone) -> np.ndarray:
        """(frame, frame): the minimum of the cost, as non-negative least squares on a Cholesky factor."""
        from scipy.optimize import nnls  # slow to import, and every search loads this module

        mixing = np.zeros_like(zone.gram)
        for frame, row in enumerate(mixing):
            chosen = zone.references(frame, self.movement)
            likeness = zone.gram[frame, chosen] / np.sqrt(zone.gram[chosen, chosen])
            chosen = chosen[np.argsort(-likeness)[: self.references]]
            if len(chosen):
                gram = zone.gram[np.ix_(chosen, chosen)]
                factor = np.linalg.cholesky(gram + max(self.damping, 1e-10) * np.diag(gram.diagonal()))
                target = linalg.solve_triangular(factor, zone.gram[frame, chosen], lower=True)
                row[chosen] = nnls(factor.T, target, maxiter=100 * len(chosen))[0]
        return mixing
