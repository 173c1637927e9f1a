"""All that the fit needs and that a faint source does not change, worked out once for a scene."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse

from s4hci.compute import Array, current, each, to_device, to_host
from s4hci.errors import InputError
from s4hci.geometry import Sampler, Separable, offsets
from s4hci.models.whitened.frame import SpeckleFrame, halo
from s4hci.models.whitened.infill import Infill, speckle_trends
from s4hci.models.whitened.library import conditions_likeness
from s4hci.models.whitened.noise import ABOVE_SOURCES, NoiseLaw
from s4hci.models.whitened.site import Site
from s4hci.models.whitened.stacks import Stack, stack_exposures, static_mask
from s4hci.models.whitened.zone import Zone, zones
from s4hci.prepare.flaws import roughness
from s4hci.prepare.scene import Scene

NOISE_FRAMES = 48  # about as many as the noise law is fitted on, where one cube has few channels
FEW_FRAMES = 8
STEPS_IN_FLOOR = 4.0  # times the usual step between pixels


@dataclass(frozen=True, eq=False)
class Plan:
    """Attributes:
    stacks: Of the star itself.
    patch: What stands in for holes that are in some exposures only.
    levels: Per channel, the typical light. The speckle frame holds data in these units.
    fitted_floor: The floor of noise that the data show, which the `law` may exceed for safety.
    """

    stacks: list[Stack]
    patch: Array
    frame: SpeckleFrame
    levels: np.ndarray
    law: NoiseLaw
    fitted_floor: float
    sites: list[Site]

    @classmethod
    def of(cls, scene: Scene) -> "Plan":
        obs, stacks = scene.obs, stack_exposures(scene)
        channels = len(obs.wavelengths)
        if len(stacks) == channels == 1 and not scene.references:
            raise InputError(
                "With one wavelength and no field rotation, a companion cannot be told from a speckle; "
                "give the exposures' angles, or reference stars."
            )
        masked, patch = static_mask(obs)
        patch = None if patch is None else to_device(patch)
        frame = SpeckleFrame.of(scene, masked, spectral_only=len(stacks) == 1)
        places = offsets((frame.size,) * 2, ((frame.size - 1) / 2,) * 2)
        usable = np.moveaxis(frame.weights(places) > 0.5, -1, 0) & (np.abs(places) < frame.radii[1])
        live = usable.sum((1, 2)) > 0.2 * usable.sum((1, 2)).max()
        common = usable[live].all(0)

        some = [stacks[len(stacks) // 2]] if channels > 8 else stacks
        some = some[:: ceil(len(some) * channels / NOISE_FRAMES)]
        images = np.array([to_host(frame.zoom(stack.image(obs, (), patch))) for stack in some])
        levels = _levels(images.mean(0), usable, common)
        frame = frame.registered(images.mean(0) / levels, usable)
        alike = list(images / levels)
        if len(some) * channels == 1:  # then only other stars share the speckles
            for star in scene.references[:NOISE_FRAMES]:
                image = to_host(frame.zoom(stack_exposures(star)[0].image(star.obs, ())))
                alike.append(image / _levels(image, usable, common))
        frames = np.array(alike)[:, live][..., common].reshape(len(alike) * live.sum(), -1)
        law = fitted = NoiseLaw.fit(frames, np.abs(places)[common])
        if len(frames) < FEW_FRAMES:  # they cannot tell the noise from the speckles' changes, but pixels can
            law = NoiseLaw(max(law.floor, _pixel_floor(to_host(some[0].image(obs, (), patch)) / levels)))

        speckles = law.stabilise((images[0] / levels)[:, common][:, ::3])
        trends = speckle_trends(speckles - halo(speckles, np.abs(places)[common][::3]), live)
        light = (images[0] / levels * usable).sum(0) / np.maximum(usable.sum(0), 1)

        def site(zone: Zone) -> Site:
            level = float(np.median(zone.sampler(light.astype("f4"))).clip(0))
            return Site(zone, Infill.of(zone.weights, trends), level)

        sites = each(site, zones(frame))
        plan = cls(stacks, patch, frame, levels, law, fitted.floor, sites)
        if not plan.sites:
            raise InputError("No part of the field is seen in enough channels to search; give larger frames.")
        return plan._with_references(scene, usable, common) if scene.references else plan

    def _with_references(self, scene: Scene, usable: np.ndarray, common: np.ndarray) -> "Plan":
        def mean_image(star: Scene) -> Array:
            parts = stack_exposures(star)
            image = sum(float(part.weights.sum()) * self.image(star, part, len(parts)) for part in parts)
            zoomed = to_host(self.frame.zoom(image))
            levels = _levels(zoomed, usable, common)
            # Each star has its own errors of wavelength.
            return to_host(self.frame.registered(zoomed / levels, usable).zoom(image)) / levels

        stars = to_device(np.moveaxis(np.array(each(mean_image, scene.references)), (0, 1), (2, 3)).copy())
        likeness = np.array([conditions_likeness(scene.obs, other.obs) for other in scene.references])
        return replace(self, sites=each(lambda site: site.with_references(stars, likeness), self.sites))

    @cached_property
    def gather(self) -> Sampler:
        """The transpose of the sampling of all zones, from their places set end to end."""
        matrix = sparse.vstack([site.zone.sampler.matrix for site in self.sites], "csr")
        return Sampler(matrix, (self.frame.size,) * 2, matrix.shape[:1]).T

    @cached_property
    def zoom(self) -> Separable:
        """From the detector to the speckle frame and its units, on the device."""
        return Separable(to_device(self.frame.zoom.rows / self.levels), to_device(self.frame.zoom.columns))

    @property
    def angles(self) -> np.ndarray:
        return np.array([stack.angle for stack in self.stacks])

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([stack.weights.sum() for stack in self.stacks])
        return weights / weights.mean()

    def law_in(self, zone: Zone, scene: Scene, level: float) -> NoiseLaw:
        """The law, with its floor raised above any source taken out that rivals the zone's `level` of light.

        The filter is then linear in that source's flux, so that its fit converges; and the dark place
        that a speckle leaves when it is mistaken for a source gets no great weight.
        """
        assert scene.obs.psf is not None
        peaks, floor = scene.obs.psf.max((1, 2)) / self.levels.ravel(), self.law.floor
        for source in scene.added:
            near = self.frame.near(source.offset, zone.radii, 1.0)
            floor = max(floor, ABOVE_SOURCES * (-source.contrast * peaks)[near].max(initial=0) - level / 3)
        return NoiseLaw(float(floor))

    def image(self, scene: Scene, stack: Stack, stacks: int | None = None) -> Array:
        """(channel, y, x): one stack on the detector. Another star's comes with its number of `stacks`."""
        law = None
        if (stacks or len(self.stacks)) == 1 and len(stack.exposures) > 1:
            # One exposure is noisier than the stack that the floor was fitted on.
            law = NoiseLaw(
                to_device(self.levels * (self.law.floor * max(len(stack.exposures) / 4, 1) ** 0.5))
            )
        return stack.image(scene.obs, scene.added, None if stacks else self.patch, law)

    def cube(self, scene: Scene) -> Array:
        """(y, x, stack, channel): the data and the added sources, in the speckle frame."""
        xp, zoom, size = current().xp, self.zoom, self.frame.size
        cube = xp.empty((size, size, len(self.stacks), len(self.levels)), dtype=xp.float32)

        def fill(index: int) -> None:
            cube[:, :, index, :] = xp.permute_dims(zoom(self.image(scene, self.stacks[index])), (1, 2, 0))

        each(fill, range(len(self.stacks)))
        return cube

    def from_zones(self, parts: list[Array]) -> Array:
        """Each zone's (radius, angle, channel), gathered into (channel, y, x) in the speckle frame."""
        xp = array_namespace(parts[0])
        values = self.gather.leading(xp.concat([xp.reshape(part, (-1, part.shape[-1])) for part in parts]))
        by_channel = xp.reshape(xp.permute_dims(values, (2, 0, 1)), (-1,))  # a copy, in BLAS's order
        return xp.reshape(by_channel, (-1, *values.shape[:2]))


def _pixel_floor(image: np.ndarray) -> float:
    """The floor that the steps between pixels call for, in a (channel, y, x) image on the detector."""
    return STEPS_IN_FLOOR * float(np.median(np.nan_to_num(roughness(image), posinf=0)))


def _levels(images: np.ndarray, usable: np.ndarray, common: np.ndarray) -> np.ndarray:
    """(channel, 1, 1): the mean light, over the same speckles in all channels if there are enough."""
    where = usable & common if common.sum() > 100 else usable
    levels = (np.abs(images) * where).sum((1, 2)) / np.maximum(where.sum((1, 2)), 1)
    return np.where(levels > 0, levels, levels.max() or 1).astype("f4")[:, None, None]
