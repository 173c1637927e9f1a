"""One fit of a scene, with known sources taken out, as maps of signal over noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from s4hci.companion import Source
from s4hci.detection.noise import RingNoise, profile_at
from s4hci.detection.peaks import values_at
from s4hci.models.protocol import Filter, Model
from s4hci.prepare.scene import Scene


@dataclass(frozen=True, eq=False)
class Look:
    """Attributes:
    scene: With the sources taken out.
    spectra: (template, channel).
    empty: (y, x): the searched pixels that are clear of those sources, and so measure the noise.
    """

    model: Model
    scene: Scene
    spectra: np.ndarray
    filter: Filter
    empty: np.ndarray

    @classmethod
    def at(cls, model: Model, scene: Scene, spectra: np.ndarray, sources: Sequence[Source] = ()) -> "Look":
        empty = scene.searched.copy()
        for source in sources:
            empty &= np.abs(scene.offsets - source.offset) > scene.fwhm
        scene = scene.minus(sources)
        return cls(model, scene, spectra, model.fit(scene), empty if empty.any() else scene.searched)

    @cached_property
    def separation(self) -> np.ndarray:
        return np.abs(self.scene.offsets)

    @cached_property
    def scores(self) -> np.ndarray:
        """(template, y, x)."""
        return self.combine(self.filter.scores)

    @cached_property
    def noise(self) -> RingNoise:
        return RingNoise.measure(self.scores, self.scene.offsets, self.empty, self.scene.fwhm)

    @cached_property
    def sigma(self) -> np.ndarray:
        """(template, y, x): the noise of `scores`."""
        return profile_at(self.noise.sigma, self.separation)

    @cached_property
    def snr(self) -> np.ndarray:
        """(template, y, x), finite everywhere but meaningful only where searched."""
        return self.noise.normalise(self.scores, self.separation)

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """(template, y, x): the S/N that a faint source gains per unit of contrast."""
        return self.filter.response(self.spectra) / self.sigma

    def correlation(self, separation: float | None = None) -> np.ndarray:
        """(template, template): of the noise, near one separation or over the whole search."""
        near = self.empty & (separation is None or np.abs(self.separation - separation) < 3 * self.scene.fwhm)
        values = self.snr[:, near if near.any() else self.empty].clip(-4, 4)
        products = values @ values.T + 1e-12 * np.eye(len(values))
        return products / np.sqrt(np.outer(np.diag(products), np.diag(products)))

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """A filter's scores by channel, to scores by template."""
        return np.tensordot(self.spectra, scores, 1)

    def read(self, maps: np.ndarray, offset: complex) -> np.ndarray:
        """Maps (..., y, x) at an offset from the star."""
        return values_at(maps, *self.pixel(offset))

    def pixel(self, offset: complex) -> tuple[float, float]:
        x, y = self.scene.obs.center
        return x + offset.real, y + offset.imag

    def offset(self, x: float, y: float) -> complex:
        return complex(x, y) - complex(*self.scene.obs.center)
