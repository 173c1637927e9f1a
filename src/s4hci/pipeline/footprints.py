"""The bytes that each step holds, from the sizes of its arrays.

The sizes follow from the models' own rules. The factors count how many such arrays exist at once, and
`benchmarks/memory.py` checks them against measured peaks.
"""

from dataclasses import dataclass, replace
from math import ceil, pi, prod
from typing import Any, NamedTuple

import numpy as np

from s4hci.models import alignment
from s4hci.models.klip import KLIP
from s4hci.models.loci import LOCI
from s4hci.models.pca import PCA
from s4hci.models.protocol import Model
from s4hci.models.s4 import S4, basis, holdout
from s4hci.models.whitened import WhitenedS4
from s4hci.models.whitened.bins import Bins
from s4hci.models.whitened.frame import REACH, SAMPLING
from s4hci.models.whitened.stacks import stack_exposures
from s4hci.observation import Observation
from s4hci.prepare.psf import diffraction_limit
from s4hci.prepare.scene import Scene
from s4hci.prepare.zone import EDGE, span

USUAL_RESOLUTION = 3.0  # pixels per lambda/D, assumed until it is measured
MAPS = 120  # bytes for each pixel, in the maps that are made of one fit
LATTICE = 80_000  # bytes for each exposure, while their weights are found


@dataclass(frozen=True)
class Outline:
    """A scene's sizes.

    Attributes:
        scene: With frames of one pixel, of which a model can be asked how it groups exposures and channels.
        shape: Of the data.
        planes: The bytes of the variance and the mask.
    """

    scene: Scene
    shape: tuple[int, ...]
    planes: int

    @classmethod
    def of(cls, scene: Scene) -> "Outline":
        return cls._shrunk(scene.obs, scene.resolution, scene.separations)

    @classmethod
    def foreseen(cls, obs: Observation, separations: Any, resolution: np.ndarray | None = None) -> "Outline":
        """Before any value is looked at, as if the field filled the frames."""
        resolution = diffraction_limit(obs) if resolution is None else resolution
        if resolution is None:
            resolution = USUAL_RESOLUTION * obs.wavelengths / obs.wavelengths.mean()
        frame = obs.data.shape[2:]
        if separations is None:  # a ring may run a little past the edge
            edge = 1.02 * (min(frame) / 2 - EDGE * resolution.mean()) + 1
            return cls._shrunk(obs, resolution, (1, max(edge, 2)))
        least, greatest = np.clip(span(obs, separations), 1, np.hypot(*frame) / 2)
        return cls._shrunk(obs, resolution, (least, greatest))

    @classmethod
    def _shrunk(cls, obs: Observation, resolution: np.ndarray, separations: tuple[float, float]) -> "Outline":
        dots = np.ones((*obs.data.shape[:2], 1, 1), "f4")
        small = Observation(dots, obs.wavelengths, dots[0], obs.angles, (0, 0))
        planes = sum(array.nbytes for array in (obs.variance, obs.mask) if array is not None)
        return cls(Scene(small, resolution, separations, np.ones((1, 1), bool)), obs.data.shape, planes)

    @property
    def pixels(self) -> int:
        return prod(self.shape[2:])

    @property
    def exposure(self) -> int:
        return 4 * prod(self.shape[1:])

    @property
    def data(self) -> int:
        return 4 * prod(self.shape)

    def half(self) -> "Outline":
        """With half of the exposures, but as much rotation: either half may have most of it."""
        return replace(self, shape=(ceil(self.shape[0] / 2), *self.shape[1:]), planes=self.planes // 2)


class Footprint(NamedTuple):
    """Of a speckle model."""

    plan: float  # kept with the scene
    fitted: float  # in each filter, and its maps
    passing: float  # while one is fitted
    each: float  # and more on each thread

    def fitting(self, threads: int) -> float:
        return self.passing + threads * self.each


def preparing(obs: Observation, threads: int) -> float:
    """Beyond the data, their flags and any copy: partial sums, and each thread's exposure or channel."""
    exposure, channel, pixels = obs.data[0].nbytes, obs.data[:, 0].nbytes, obs.data[0, 0].size
    sums, each = 2 * min(len(obs.data) // 4 + 1, 8), max(8 * exposure, 1.5 * channel + 300 * pixels)
    return (sums + 2) * exposure + MAPS * pixels + threads * each


def footprint(model: Model, outline: Outline, references: list[Outline]) -> Footprint:
    """A user's own model is taken to need what the default does."""
    if isinstance(model, S4):
        return _s4(model, outline)
    if isinstance(model, KLIP | LOCI | PCA):
        return _differential(model, outline)
    return _whitened(model if isinstance(model, WhitenedS4) else WhitenedS4(), outline, references)


def _whitened(model: WhitenedS4, outline: Outline, references: list[Outline]) -> Footprint:
    scene = Bins.of(outline.scene, model.bin_channels).scene
    bins, stacks = len(scene.resolution), len(stack_exposures(scene))
    sampling = np.interp(bins, *SAMPLING)
    radius = sampling * (scene.separations[1] / scene.resolution.min() + REACH)
    plane, share = (2 * radius + 5) ** 2, bins / outline.shape[1]
    image, exposure = 4 * plane * bins, share * outline.exposure
    zone = 4 * bins * (2 * pi * radius) * min(radius / 3, 10 * sampling)  # the largest, for one stack
    binned = share * sum(star.data + star.planes for star in (outline, *references)) if share < 1 else 0
    stars = len(references)
    return Footprint(
        plan=binned + 520 * plane + (6 + 4 * stars) * image + 6 * exposure,
        fitted=outline.exposure + exposure + MAPS * outline.pixels,
        passing=(stacks + 4 + stars) * image + 6 * outline.exposure + LATTICE * outline.shape[0],
        each=6.5 * zone * max(stacks, stars) + 4 * exposure,
    )


def _differential(model: KLIP | LOCI | PCA, outline: Outline) -> Footprint:
    scene, channels = outline.scene, outline.shape[1]
    margin = getattr(model, "margin", 0) * scene.fwhm
    inner, outer = alignment.radii_of(scene)
    frames = channels * len(alignment.runs_of(scene))
    area = pi * ((outer + margin) ** 2 - max(inner - margin, 0) ** 2)
    table, gram, square = 4 * frames * area, 8 * frames**2, 4 * channels * (2 * (outer + margin) + 3) ** 2
    zones = area / scene.fwhm**2 / getattr(model, "zone_area", np.inf)
    solving = 6 * gram + 12 * frames * alignment.BLOCK
    moving = 6 * outline.exposure + 2 * square + 300 * outline.pixels
    # PCA has one zone, which one thread solves.
    return Footprint(
        plan=table / 4 + gram * (1 + zones / 32) + 3 * outline.exposure + 2 * square + 100 * area,
        fitted=5 * outline.exposure + MAPS * outline.pixels,
        passing=max(table * (2 if margin else 1) + (0 if zones else solving), 14 * outline.exposure),
        each=max(moving, solving if zones else 0),
    )


def _s4(model: S4, outline: Outline) -> Footprint:
    (exposures, channels), (least, greatest) = outline.shape[:2], outline.scene.separations
    places = pi * ((greatest + 1.5) ** 2 - max(least - 1.5, 0) ** 2)
    patches, length = 2 * pi * (greatest + 1) * exposures, model.ring_width * model.patch_width * channels
    # How far the basis must run past the cut depends on the noise, so the longest is allowed for.
    kept = min(1.2 * max(model.counts) + basis.SPARE[-1], patches, length)
    tried = min(basis.OVERSAMPLING * kept, patches, length)
    held = (2 * model.holdout + 1) * exposures
    near, size = held + holdout.BATCH * exposures, max(held, kept) * max(kept, exposures)
    table, vectors = 4 * patches * length, 8 * (patches + length) * tried
    batch = near * (4 * length + 4 * min(near, length) + 8 * kept) + 50 * max(
        min(holdout.BATCH * size, holdout.MOST_VALUES), size
    )
    return Footprint(
        plan=0,
        fitted=4 * places * channels * (channels + 4) * len(model.counts)
        + 2 * outline.exposure
        + MAPS * outline.pixels,
        passing=outline.data + 2 * outline.exposure,
        each=max(
            5 * table / model.patch_width, 1.1 * table + 3 * vectors, 2.1 * table + 1.5 * vectors + batch
        ),
    )
