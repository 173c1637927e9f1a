"""A zone with what is known of it before any fit: its gaps, and the speckles that other stars foretell."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.infill import Infill
from s4hci.models.whitened.library import Library
from s4hci.models.whitened.noise import NoiseLaw
from s4hci.models.whitened.zone import Zone


@dataclass(frozen=True, eq=False)
class Site:
    """Attributes:
    level: The typical light.
    stars: (radius, angle, star, channel): other stars' light, and `likeness` that of their conditions.
    """

    zone: Zone
    infill: Infill | None
    level: float
    stars: Array = None
    likeness: np.ndarray | None = None
    _libraries: dict[NoiseLaw, Library] = field(default_factory=dict, init=False)

    @cached_property
    def coverage(self) -> tuple[float, Array]:
        """The share of the zone that any channel sees; and per channel, the share of that which it misses."""
        xp, weights = array_namespace(self.zone.weights), self.zone.weights
        area = self.zone.window[:, None] ** 2 / (xp.sum(self.zone.window**2) * weights.shape[1])
        seen = float(xp.sum(area * xp.astype(xp.any(weights > 0, axis=2), xp.float32)))
        return seen, xp.clip(1 - xp.sum(area[..., None] * weights, axis=(0, 1)) / seen, 0.0, 1.0)

    def speckles(self, light: Array, law: NoiseLaw, depths: Array = 1.0) -> Array:
        """The light with its noise evened out, each ring's mean taken off, and its gaps filled."""
        xp, weights = array_namespace(light), self.zone.weights[:, :, None, :]
        values, coverage = law.stabilise(light), xp.sum(weights, axis=1, keepdims=True)
        values -= xp.sum(values * weights, axis=1, keepdims=True) / (coverage + 1e-6)
        values *= weights
        values *= depths
        return self.infill(values) if self.infill else values

    def with_references(self, stars: Array, likeness: np.ndarray) -> "Site":
        """From other stars' (y, x, star, channel) mean images."""
        return replace(self, stars=self.zone.sampler.leading(stars), likeness=likeness)

    def library(self, law: NoiseLaw) -> Library | None:
        """The other stars' speckles under a law. The last is kept: only a bright source changes the law."""
        if self.likeness is None:
            return None
        if not (library := self._libraries.get(law)):
            self._libraries.clear()
            speckles = self.speckles(self.stars, law)
            library = self._libraries[law] = Library.of(self.zone, speckles, self.likeness, self.coverage)
        return library
