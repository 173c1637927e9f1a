"""All that the fit needs and that a faint source does not change, worked out once for a scene."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse

from s4hci.compute import Array, current, each, to_device
from s4hci.errors import InputError
from s4hci.geometry import Sampler, Separable, offsets, rotation
from s4hci.models.whitened.frame import SpeckleFrame
from s4hci.models.whitened.local import Infill
from s4hci.models.whitened.noise import NoiseLaw
from s4hci.models.whitened.stacks import Stack, stack_exposures, static_mask
from s4hci.models.whitened.zone import Zone, zones
from s4hci.prepare.scene import Scene

NOISE_FRAMES = 24  # the fewest that the noise law would like to see


@dataclass(frozen=True, eq=False)
class Plan:
    """Attributes:
    stacks: Of the star itself.
    patch: What stands in for holes that are in some exposures only.
    levels: Per channel, the typical light. The speckle frame holds data in these units.
    references: Each other star's mean, (channel, y, x) in the speckle frame.
    psf: (channel, y, x): the mean PSF, turned as the sky is before any mirror.
    """

    stacks: list[Stack]
    patch: np.ndarray | None
    frame: SpeckleFrame
    levels: np.ndarray
    law: NoiseLaw
    references: list[Array]
    psf: np.ndarray

    @classmethod
    def of(cls, scene: Scene) -> "Plan":
        obs, stacks = scene.obs, stack_exposures(scene)
        assert obs.psf is not None
        if len(stacks) == 1 and len(obs.wavelengths) == 1 and not scene.references:
            raise InputError(
                "With one wavelength and no field rotation, a companion cannot be told from a speckle; "
                "give the exposures' angles, or reference stars."
            )
        masked, patch = static_mask(obs)
        for other in scene.references:  # a star with other spots or another field would spoil the rest
            masked = masked | (static_mask(other.obs)[0] & (len(scene.references) < 3))
        frame = SpeckleFrame.of(scene, masked, spectral_only=len(stacks) == 1)
        places = offsets((frame.size,) * 2, ((frame.size - 1) / 2,) * 2)
        usable = np.moveaxis(frame.weights(places) > 0.5, -1, 0) & (np.abs(places) < frame.radii[1])

        some = stacks[len(stacks) // 2 :][:1] if len(usable) > NOISE_FRAMES / 2 else stacks
        some = some[:: -(-len(some) * len(usable) // (2 * NOISE_FRAMES))]
        images = np.array([frame.zoom(stack.image(obs, (), patch)) for stack in some])
        live = usable.sum((1, 2)) > 0.2 * usable.sum((1, 2)).max()
        common = usable[live].all(0)
        levels = _levels(images.mean(0), usable, common)
        images /= levels[:, None, None]
        if len(usable) > 3:
            frame = frame.registered(_contrasts(images.mean(0), usable, np.abs(places)), usable)
            images = np.array([frame.zoom(s.image(obs, (), patch)) / levels[:, None, None] for s in some])
        law = NoiseLaw.fit(images[:, live][..., common].reshape(len(some) * live.sum(), -1))

        references = []
        for other in scene.references:
            image = frame.zoom(stack_exposures(other, smear=np.inf)[0].image(other.obs, other.added, None))
            references.append(to_device(image / _levels(image, usable, common)[:, None, None]))
        middle = (np.array(obs.psf.shape[:0:-1]) - 1) / 2
        turns = stacks[:: -(-len(stacks) // 6)]
        psf = np.mean([rotation(obs.psf.shape, middle, stack.angle)(obs.psf) for stack in turns], 0)
        return cls(stacks, patch, frame, levels, law, references, psf)

    @cached_property
    def zones(self) -> list[tuple[Zone, Infill | None]]:
        return [(zone, Infill.of(zone.weights, self.frame.steps)) for zone in zones(self.frame)]

    @cached_property
    def gather(self) -> Sampler:
        """The transpose of the sampling of all zones, from their places set end to end."""
        matrix = sparse.vstack([zone.sampler.matrix for zone, _ in self.zones], "csr")
        return Sampler(matrix, (self.frame.size,) * 2, matrix.shape[:1]).T

    @cached_property
    def zoom(self) -> Separable:
        """From the detector to the speckle frame and its units, on the device."""
        zoom = replace(self.frame.zoom, rows=self.frame.zoom.rows / self.levels[:, None, None])
        return Separable(to_device(zoom.rows), to_device(zoom.columns))

    @property
    def angles(self) -> np.ndarray:
        return np.array([stack.angle for stack in self.stacks])

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([stack.weights.sum() for stack in self.stacks])
        return weights / weights.mean()

    def cube(self, image: Callable[[Stack], np.ndarray], references: bool = True) -> Array:
        """(y, x, stack, channel) in the speckle frame, from each stack's image; the other stars come last."""
        xp, zoom, own = current().xp, self.zoom, len(self.stacks)
        shape = (self.frame.size, self.frame.size, own + len(self.references), len(self.levels))
        cube = xp.zeros(shape, dtype=xp.float32)

        def fill(index: int) -> None:
            zoomed = (
                zoom(xp.asarray(image(self.stacks[index]))) if index < own else self.references[index - own]
            )
            cube[:, :, index, :] = xp.permute_dims(zoomed, (1, 2, 0))

        each(fill, range(shape[2] if references else own))
        return cube

    def to_detector(self, values: Array) -> Array:
        """The transpose of the zoom, from (y, x, channel) to (channel, y, x)."""
        xp = array_namespace(values)
        by_channel = xp.reshape(
            xp.reshape(xp.permute_dims(values, (2, 0, 1)), (-1,)), (-1, *values.shape[:2])
        )
        return self.zoom.T(by_channel)


def _levels(images: np.ndarray, usable: np.ndarray, common: np.ndarray) -> np.ndarray:
    """Each channel's mean light, over the same speckles in all channels where there are enough of those."""
    where = usable & common if common.sum() > 100 else usable
    levels = (np.abs(images) * where).sum((1, 2)) / np.maximum(where.sum((1, 2)), 1)
    return np.where(levels > 0, levels, levels.max() or 1).astype("f4")


def _contrasts(images: np.ndarray, usable: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The speckles in (channel, y, x) images, less the halo and evened out over radius."""
    ring = np.rint(radius).astype(int).ravel()
    roots = np.sqrt(np.maximum(images, 0) + 0.1)
    counts = np.array([np.bincount(ring, where.ravel()) for where in usable])
    sums = np.array([np.bincount(ring, values.ravel()) for values in roots * usable])
    halo = np.where(counts > 0, sums / np.maximum(counts, 1), 1).astype("f4")
    return roots / halo[:, ring].reshape(images.shape) - 1
