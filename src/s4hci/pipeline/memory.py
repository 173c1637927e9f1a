"""What a job will need of memory, known before it starts. `benchmarks/memory.py` checks the factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import psutil

from s4hci.compute import free_memory, threads_in_use, using
from s4hci.errors import InputError
from s4hci.models.protocol import Model, Size
from s4hci.models.whitened import WhitenedS4
from s4hci.observation import Observation
from s4hci.prepare import Scene, prepare
from s4hci.prepare.psf import diffraction_limit

GIGABYTE = 1e9
LIBRARIES = 0.2 * GIGABYTE
USUAL_RESOLUTION = 3.0  # pixels per lambda/D, assumed until it is measured
MAPS = 110  # bytes for each pixel of each channel, in the maps of a search
FOLLOW_UP = 1.3  # spectra keep a second fit beside the search's


@dataclass(frozen=True, eq=False)
class Job:
    """A search and what follows it, within `memory` gigabytes or else what is free.

    It is refused as soon as it is known not to fit: from the data's shape, or before a mended copy is made,
    or once the preparation has shown how large the field is.

    Attributes:
        spectra: Whether companions are measured too.
        references: Other stars; `unread` more are still to come.
        beside: Observations that stay in memory all the while.
    """

    memory: float | None
    method: Model
    separations: Any = None
    templates: Any = None
    sector: Any = None
    spectra: bool = False
    references: Sequence[Observation] = ()
    unread: int = 0
    beside: Sequence[Observation] = ()
    near: Any = None

    def __post_init__(self) -> None:
        if self.memory is not None and not (isinstance(self.memory, Real) and self.memory > 0):
            raise InputError(f"memory is {self.memory}; give a positive number of gigabytes.")

    @property
    def fitter(self) -> WhitenedS4:
        """The model with which sources are fitted."""
        return self.method if isinstance(self.method, WhitenedS4) else WhitenedS4()

    def prepare(self, obs: Observation, alone: bool = True) -> Scene:
        """The scene, if there is room to make it."""
        room = self._allowed(obs)  # once made, the copy is no longer free
        with using(self.admit(obs), "cpu"):
            return prepare(obs, self.separations, alone, lambda: self.admit(obs, True, room))

    def admit(self, obs: Observation, mended: bool = False, room: float = 0) -> int:
        """The most threads that can prepare the data. Their values are not looked at."""
        room = room or self._allowed(obs)
        if self.to_prepare(obs, mended, 1) > room:
            rest = self._held(obs) + _copy(obs) + self._working(obs, *_foreseen(obs), 1)
            raise self._refusal(max(self.to_prepare(obs, True, 1), rest), room)
        return _most_threads(lambda threads: self.to_prepare(obs, True, threads) <= room)

    def threads(self, scene: Scene, *given: Observation) -> int:
        """The most that can do the rest of the job on a scene, while the `given` observation is kept."""
        room = self._allowed(scene.obs, *given)
        if (least := self.to_finish(scene, given, 1)) > room:
            raise self._refusal(least, room)
        return _most_threads(lambda threads: self.to_finish(scene, given, threads) <= room)

    def to_prepare(self, obs: Observation, mended: bool, threads: int) -> float:
        """The bytes at the preparation's peak: a copy or only flags, partial sums, and each thread's part."""
        exposure, channel = obs.data[0].nbytes, obs.data[:, 0].nbytes + 200 * obs.data[0, 0].size
        made = _copy(obs) if mended else obs.data.size
        return self._held(obs) + made + 20 * exposure + threads * max(9 * exposure, 2 * channel)

    def to_finish(self, scene: Scene, given: Sequence[Observation], threads: int) -> float:
        """The same for the rest of the job."""
        working = self._working(scene.obs, scene.separations[1], scene.resolution, threads)
        return self._held(scene.obs, *given) + working

    def _working(self, obs: Observation, separation: float, resolution: np.ndarray, threads: int) -> float:
        """The default model fits the sources for every method, and stands in for one that states no need."""
        (exposures, channels), pixels = obs.data.shape[:2], obs.data[0, 0].size
        others = sum(len(star.data) for star in self.references) + self.unread * exposures
        sweep = np.radians(obs.field_rotation) * separation
        size = Size(exposures, channels, pixels, separation, resolution, sweep, others)
        models = [WhitenedS4(), *[self.method] * (not isinstance(self.method, WhitenedS4))]
        shared, each = np.transpose([getattr(model, "memory", models[0].memory)(size) for model in models])
        fits = (shared.sum() + MAPS * channels * pixels) * (FOLLOW_UP if self.spectra else 1)
        return float(fits + threads * each.max() + 2 * others * obs.data[0].nbytes)

    def _held(self, *stars: Observation) -> float:
        return LIBRARIES + _bytes(*stars, *self.references, *self.beside) + self.unread * _bytes(stars[0])

    def _allowed(self, *stars: Observation) -> float:
        mine = min(psutil.Process().memory_info().rss, self._held(*stars))
        return min(free_memory() + mine, (self.memory or np.inf) * GIGABYTE)

    def _refusal(self, need: float, room: float) -> InputError:
        limit = "allowed" if self.memory and room == self.memory * GIGABYTE else "free"
        figure = np.ceil(100 * need / GIGABYTE) / 100  # rounded up, so that it can be given as the limit
        return InputError(
            f"This job needs about {figure:.2f} GB of memory, but only {room / GIGABYTE:.3g} GB is "
            f"{limit}; give it more, or search fewer separations, crop the frames, or give fewer exposures."
        )


def _foreseen(obs: Observation) -> tuple[float, np.ndarray]:
    """The greatest separation and the resolution, as if the field filled the frames."""
    resolution = diffraction_limit(obs)
    usual = USUAL_RESOLUTION * obs.wavelengths / obs.wavelengths.mean()
    return min(obs.data.shape[2:]) / 2, usual if resolution is None else resolution


def _most_threads(fit: Callable[[int], bool]) -> int:
    return next(filter(fit, range(threads_in_use(), 1, -1)), 1)


def _bytes(*stars: Observation) -> int:
    """The bytes of their large arrays, of which those that they share count once."""
    arrays = [a for star in stars for a in (star.data, star.variance, star.mask) if a is not None]
    return sum({(array.ctypes.data, array.shape): array.nbytes for array in arrays}.values())


def _copy(obs: Observation) -> int:
    """A copy of the data and a mask. A variance is copied too, and moves with each frame."""
    varies = obs.variance is not None and obs.variance.shape[-2:] not in ((), (1,), (1, 1))
    return obs.data.size * (9 if varies else 5)
