"""KLIP: a principal component analysis of each frame's references, zone by zone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from s4hci.models.differential import DifferentialFilter, Zone, check_settings, memory, subtract
from s4hci.prepare.scene import Scene

SPAN = 3  # the zone's components that are kept, for each one that is subtracted


@dataclass(frozen=True)
class KLIP:
    """Karhunen-Loeve image projection, after Soummer, Pueyo & Larkin (2012).

    Attributes:
        components: The most that are subtracted from a frame.
        movement: In lambda/D: how far a companion must have moved in a frame for it to be a reference.
        zone_width: Of the annuli, in lambda/D.
        zone_area: Of their sectors, in square lambda/D.
    """

    components: int = 30
    movement: float = 0.25
    zone_width: float = 2.0
    zone_area: float = 100.0

    def __post_init__(self) -> None:
        check_settings(self, components=1, movement=0.0, zone_width=0.5, zone_area=1.0)

    default_templates: ClassVar = ("flat",)
    memory = staticmethod(memory)

    def fit(self, scene: Scene) -> DifferentialFilter:
        return subtract("KLIP", scene, self.factors, self.zone_width, self.zone_area)

    def factors(self, zone: Zone) -> list[np.ndarray]:
        return [self.coefficients(zone)]

    def coefficients(self, zone: Zone) -> np.ndarray:
        """(frame, frame): each frame's projection on its references' first components."""
        values, vectors = np.linalg.eigh(zone.gram)
        # Every frame's references are decomposed within the zone's leading components, which keeps it small.
        coordinates = (vectors * np.sqrt(values.clip(0)))[:, -SPAN * self.components :]
        mixing = np.zeros_like(zone.gram)
        for frame, row in enumerate(mixing):
            chosen = zone.references(frame, self.movement)
            references = coordinates[chosen]
            values, vectors = np.linalg.eigh(references.T @ references)
            kept = np.flatnonzero(values > 1e-10 * values[-1])[-self.components :]
            row[chosen] = references @ (
                vectors[:, kept] @ (coordinates[frame] @ vectors[:, kept] / values[kept])
            )
        return mixing
