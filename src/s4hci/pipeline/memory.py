"""What a job will need of memory, known before it starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import psutil

from s4hci.compute import threads_in_use, using
from s4hci.errors import InputError
from s4hci.inference.search import Search
from s4hci.models.protocol import Model
from s4hci.models.whitened import WhitenedS4
from s4hci.observation import Observation
from s4hci.pipeline.footprints import Outline, footprint, preparing
from s4hci.prepare import Scene, prepare
from s4hci.prepare.checks import lacks_diversity

GIGABYTE = 1e9
LIBRARIES = 0.14 * GIGABYTE
FIGURES = 0.08 * GIGABYTE
TEMPLATE = 100  # bytes for each pixel, in the maps of one template
SLACK = 1.15  # on the arrays that come and go, since the allocator does not return all that is freed


@dataclass(frozen=True, eq=False)
class Job:
    """A search and what follows it, within `memory` gigabytes or else what is free.

    It is refused as soon as it is known not to fit: from the data's shape, or before a mended copy is made,
    or once the preparation has shown how large the field is.

    Attributes:
        spectra: Whether companions are measured too.
        vetting, figures: Whether they are checked; whether anything is drawn.
        references: Other stars; `unread` more are still to come.
        beside: Observations that stay in memory all the while, as does an `earlier` search.
        lets_go: Whether nothing holds on to the data once they are prepared.
    """

    memory: float | None
    method: Model
    separations: Any = None
    templates: Any = None
    spectra: bool = False
    vetting: bool = False
    figures: bool = False
    references: Sequence[Observation] = ()
    unread: int = 0
    beside: Sequence[Observation] = ()
    earlier: Search | None = None
    lets_go: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None and not (isinstance(self.memory, Real) and self.memory > 0):
            raise InputError(f"memory is {self.memory}; give a positive number of gigabytes.")

    def prepare(self, obs: Observation, alone: bool = True) -> Scene:
        """The scene, if there is room to make it."""
        copying = cache(lambda: self.admit(obs, mended=True))  # once made, the copy is no longer free
        with using(self.admit(obs), "cpu"):
            return prepare(obs, self.separations, alone, copying)

    def admit(self, obs: Observation, mended: bool = False) -> int:
        """The most threads that can prepare the data. Their values are not looked at."""
        allowed = self._allowed(obs)
        mended = mended or (obs.has_center and bool(np.ptp(obs.centers, (0, 1)).any()))
        if self.to_prepare(obs, mended, 1) > allowed:
            least, most = (_gigabytes(self._foreseen(obs, copied)) for copied in (mended, True))
            raise self._refusal(least, allowed, f" ({most} if the data have flaws to mend)" * (most != least))
        return _most_threads(lambda threads: self.to_prepare(obs, True, threads) <= allowed)

    def threads(self, scene: Scene, *given: Observation) -> int:
        """The most that can do the rest of the job on a scene, while the `given` observation is kept."""
        allowed = self._allowed(scene.obs, *given)
        if (least := self.to_finish(scene, given, 1)) > allowed:
            raise self._refusal(_gigabytes(least), allowed)
        return _most_threads(lambda threads: self.to_finish(scene, given, threads) <= allowed)

    def to_prepare(self, obs: Observation, mended: bool, threads: int) -> float:
        """The bytes at the preparation's peak, the data and the libraries included."""
        made = _copy(obs) if mended else obs.data.size  # or only flags
        return self._held(obs) + self._fits() + made + SLACK * preparing(obs, threads)

    def to_finish(self, scene: Scene, given: Sequence[Observation], threads: int) -> float:
        """The same for the rest of the job."""
        others = 0 if self.earlier and self.earlier.scene is scene else self._fits()
        stars = self.references or [star.obs for star in scene.references]
        return self._held(scene.obs, *given) + others + self._working(Outline.of(scene), stars, threads)

    def _foreseen(self, obs: Observation, mended: bool) -> float:
        """The whole job's need on one thread, as far as the data's shape tells."""
        outline, copy = Outline.foreseen(obs, self.separations), mended * _copy(obs)
        if mended:
            outline = replace(outline, planes=copy - outline.data)
        held = self._held(obs) + (max(copy - _bytes(obs), 0) if self.lets_go else copy)
        rest = held + self._working(outline, [*self.references, *[obs] * self.unread], 1)
        return self.unread * _bytes(obs) + max(self.to_prepare(obs, mended, 1), rest)

    def _held(self, *stars: Observation) -> float:
        earlier = [self.earlier.scene.obs] if self.earlier else []
        return LIBRARIES + FIGURES * self.figures + _bytes(*stars, *self.references, *self.beside, *earlier)

    def _fits(self) -> float:
        """What the earlier search keeps, beyond its data."""
        if not self.earlier:
            return 0
        stars = [Outline.of(star) for star in self.earlier.scene.references]
        kept = footprint(self.earlier.fit.model, Outline.of(self.earlier.scene), stars)
        return kept.plan + 2 * kept.fitted + sum(star.data + star.planes for star in stars)

    def _working(self, outline: Outline, references: Sequence[Observation], threads: int) -> float:
        """All but the libraries, the data as they were given, and the star's own mended copy."""
        stars = [Outline.foreseen(star, None, outline.scene.resolution) for star in references]
        own = footprint(self.method, outline, stars)
        kept = own.plan + 2 * own.fitted  # the first fit and the latest
        peaks = [kept + own.fitted + own.fitting(threads)]
        for star, obs in zip(stars, references, strict=True):  # each is prepared and searched on one thread
            alone = footprint(self.method, star, [])
            searching = alone.plan + 3 * alone.fitted + alone.fitting(1)
            if lacks_diversity(obs):  # against copies of all the others
                searching += 2 * sum(other.data for other in stars)
            peaks.append(min(threads, len(stars)) * (_copy(obs) + max(preparing(obs, 1), searching)))
        if self.spectra:
            default, fine = (footprint(WhitenedS4(binned), outline, stars) for binned in (True, False))
            if not isinstance(self.method, WhitenedS4):
                kept += default.plan + 2 * default.fitted
            kept += fine.plan
            peaks.append(kept + 3 * fine.fitted + fine.fitting(threads))
        if self.vetting:
            half = footprint(self.method, outline.half(), stars)
            peaks.append(kept + 4 * outline.exposure + half.plan + 3 * own.fitted + own.fitting(threads))
        moved = sum(star.data * outline.pixels / star.pixels + star.planes for star in stars)
        templates = len(self.templates) if isinstance(self.templates, list | tuple | Mapping) else 3
        return moved + SLACK * (TEMPLATE * templates * outline.pixels + max(peaks))

    def _allowed(self, *stars: Observation) -> float:
        mine = min(psutil.Process().memory_info().rss, self._held(*stars) + self._fits())
        return min(psutil.virtual_memory().available + mine, (self.memory or np.inf) * GIGABYTE)

    def _refusal(self, figure: str, allowed: float, aside: str = "") -> InputError:
        limit = "allowed" if self.memory and allowed == self.memory * GIGABYTE else "free"
        return InputError(
            f"This job needs about {figure} of memory{aside}, but only {allowed / GIGABYTE:.3g} GB is "
            f"{limit}; give it more, or search fewer separations, crop the frames, or give fewer exposures."
        )


def _most_threads(fit: Callable[[int], bool]) -> int:
    return next(filter(fit, range(threads_in_use(), 1, -1)), 1)


def _gigabytes(count: float) -> str:
    """Rounded up, so that the figure can be given as the limit."""
    return f"{np.ceil(100 * count / GIGABYTE) / 100:.2f} GB"


def _bytes(*stars: Observation) -> int:
    """The bytes of their large arrays, of which those that they share count once."""
    arrays = [a for star in stars for a in (star.data, star.variance, star.mask) if a is not None]
    return sum({(array.ctypes.data, array.shape): array.nbytes for array in arrays}.values())


def _copy(obs: Observation) -> int:
    """A copy of the data and a mask. A variance is copied too, and moves with each frame."""
    varies = obs.variance is not None and obs.variance.shape[-2:] not in ((), (1,), (1, 1))
    return obs.data.size * (9 if varies else 5)
