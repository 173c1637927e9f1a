"""The one owner of a speckle model's fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from s4hci.companion import Source
from s4hci.geometry import Rings
from s4hci.inference.peaks import values_at
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

MEAN_WIDTH = 0.6  # pixels: a ring's mean can change from one ring to the next


@dataclass(frozen=True, eq=False)
class Fit:
    """A model of a scene's speckles. It is fitted when it is first needed, and only once.

    A model learns any source that is in its data, and subtracts part of it. So the `sources` that are known
    are taken out first, and those that are not yet well fitted are `held_out` of the training too.
    `probes` are put in.
    """

    model: Model
    scene: Scene
    sources: tuple[Source, ...] = ()
    held_out: tuple[Source, ...] = ()
    probes: tuple[Source, ...] = ()

    def without(self, sources: Iterable[Source], held_out: Iterable[Source] = ()) -> "Fit":
        """With these sources taken out and held out, in place of its own."""
        wanted = tuple(sources), tuple(held_out), ()
        return (
            self
            if wanted == (self.sources, self.held_out, self.probes)
            else Fit(self.model, self.scene, *wanted)
        )

    def plus(self, probes: Iterable[Source]) -> "Fit":
        return replace(self, probes=tuple(probes))

    def with_noise_from(self, empty: np.ndarray) -> "Fit":
        """The same filter, with the noise measured on these pixels."""
        fit = replace(self)
        vars(fit).update(filter=self.filter, empty=empty)
        return fit

    @cached_property
    def filter(self) -> Any:
        return self.model.fit(self.scene.minus(self.sources).plus(self.probes, self.held_out))

    @cached_property
    def empty(self) -> np.ndarray:
        """(y, x): the searched pixels that are clear of sources, and so measure the noise.

        A probe counts as noise, as a peak of a null map does; so does a source that one has put back.
        """
        empty = self.scene.clear_of({s.offset for s in self.sources} - {p.offset for p in self.probes})
        return empty if empty.any() else self.scene.searched

    @cached_property
    def rings(self) -> Rings:
        return Rings(self.scene.separation, self.empty)

    @cached_property
    def scores(self) -> np.ndarray:
        """(channel, y, x), less each ring's mean. That is not zero, as the weights follow the speckles."""
        return self.filter.scores - self.rings.maps(self.rings.mean(self.filter.scores, MEAN_WIDTH))

    @cached_property
    def light(self) -> np.ndarray:
        """(channel, y, x): what the sources would add to the frozen filter's scores."""
        return self.filter.apply(self.sources) if self.sources else np.zeros_like(self.filter.scores)

    def read(self, maps: np.ndarray, offset: complex) -> np.ndarray:
        """Maps (..., y, x) at an offset from the star."""
        return values_at(maps, *self.scene.pixel(offset))
