"""All that the fit needs and that a faint source does not change, worked out once for a scene."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil, prod

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse

from s4hci.compute import Array, current, each, to_device, to_host
from s4hci.errors import InputError
from s4hci.geometry import Sampler, Separable, offsets
from s4hci.models.protocol import grouping
from s4hci.models.whitened.frame import SpeckleFrame, halo
from s4hci.models.whitened.noise import ABOVE_SOURCES, NoiseLaw
from s4hci.models.whitened.spectral import speckle_trends
from s4hci.models.whitened.stacks import Stack, stack_exposures, stack_references, static_mask
from s4hci.models.whitened.zone import Zone, zones
from s4hci.prepare.flaws import roughness
from s4hci.prepare.scene import Scene

NOISE_FRAMES = 48  # about as many as the noise law is fitted on, where one cube has few channels
HELD_OUT = (1.5, 3.0)  # lambda/D from a held-out source, over which the training data fade in
LEAST_TRAINING = 0.25  # of a zone
FEW_FRAMES = 8
STEPS_IN_FLOOR = 4.0  # times the usual step between pixels


@dataclass(frozen=True, eq=False)
class Plan:
    """Attributes:
    stacks: Of the star itself.
    patch: What stands in for holes that are in some exposures only.
    levels: Per channel, the typical light. The speckle frame holds data in these units.
    references: (y, x, frame, channel): the other stars in the speckle frame, or None.
    """

    stacks: list[Stack]
    patch: Array
    frame: SpeckleFrame
    levels: np.ndarray
    law: NoiseLaw
    zones: list[Zone]
    references: Array = None

    @classmethod
    def of(cls, scene: Scene) -> "Plan":
        obs, stacks, others = scene.obs, stack_exposures(scene), stack_references(scene)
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
        images = np.array([to_host(frame.zoom(stack.image(scene, patch))) for stack in some])
        levels = _levels(images.mean(0), usable, common)
        frame = frame.registered(images.mean(0) / levels, usable)
        alike = list(images / levels)
        match = partial(_matched, images.mean(0) / levels, np.abs(places), usable)
        if len(some) * channels < FEW_FRAMES:  # other stars share the speckles too
            for star, stack in others[:NOISE_FRAMES]:
                image = to_host(frame.zoom(stack.image(star)))
                sky, gain = match(image)
                alike.append((image - sky) / gain)
        frames = np.array(alike)[:, live][..., common].reshape(len(alike) * live.sum(), -1)
        law = NoiseLaw.fit(frames, np.abs(places)[common])
        if len(some) * live.sum() < FEW_FRAMES:  # they cannot tell their noise from changes, but pixels can
            law = NoiseLaw(max(law.floor, _pixel_floor(to_host(some[0].image(scene, patch)) / levels)))

        speckles = law.stabilise((images[0] / levels)[:, common][:, ::3])
        trends = speckle_trends(speckles - halo(speckles, np.abs(places)[common][::3]), live)
        light = (images[0] / levels * usable).sum(0) / np.maximum(usable.sum(0), 1)
        plan = cls(stacks, patch, frame, levels, law, zones(frame, trends, light.astype("f4")))
        if not plan.zones:
            raise InputError("No part of the field is seen in enough channels to search; give larger frames.")

        def reference(star: Scene, stack: Stack) -> np.ndarray:
            image = stack.image(star, None, plan._stack_law(stack))
            zoomed = to_host(frame.zoom(image))
            sky, gain = match(zoomed)
            # Each star has its own errors of wavelength.
            return (to_host(frame.registered((zoomed - sky) / gain, usable).zoom(image)) - sky) / gain

        if not others:
            return plan
        stars = np.array(each(lambda pair: reference(*pair), others))
        return replace(plan, references=to_device(np.moveaxis(stars, (0, 1), (2, 3)).copy()))

    @cached_property
    def gather(self) -> Sampler:
        """The transpose of the sampling of all zones, from their places set end to end."""
        matrix = sparse.vstack([zone.sampler.matrix for zone in self.zones], "csr")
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

    @cached_property
    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """(group, stack): the members of each group of `Terms`; and its mean angle."""
        members = grouping(len(self.stacks), len(self.levels))
        return members, members @ (self.weights * self.angles) / (members @ self.weights)

    @cached_property
    def depths(self) -> Array:
        """(stack, 1): the root of each one's weight."""
        return to_device(np.sqrt(self.weights, dtype="f4")[:, None])

    def law_in(self, zone: Zone, scene: Scene) -> NoiseLaw:
        """The law, with its floor raised above any source taken out that rivals the zone's light.

        The filter is then linear in that source's flux, so that its fit converges; and the dark place
        that a speckle leaves when it is mistaken for a source gets no great weight.
        """
        assert scene.obs.psf is not None
        peaks, floor = scene.obs.psf.max((1, 2)) / self.levels.ravel(), self.law.floor
        for source in scene.added:
            near = self.frame.near(source.offset, zone.radii, 1.0)
            floor = max(
                floor, ABOVE_SOURCES * (-source.contrast * peaks)[near].max(initial=0) - zone.level / 3
            )
        return NoiseLaw(float(floor))

    def training(self, zone: Zone, scene: Scene) -> np.ndarray:
        """Per angle of a zone: a taper that leaves out held-out sources' tracks, while enough remains."""
        count = zone.sampler.target[1]
        taper, directions = np.ones(count, "f4"), np.exp(2j * np.pi * np.arange(count) / count)
        for source in scene.held_out:
            if self.frame.near(source.offset, zone.radii).any():
                track = np.atleast_1d(source.on_detector(scene.obs, self.angles))
                gap = np.abs(np.angle(directions / track[:, None])).min(0) * abs(source.offset) / scene.fwhm
                narrower = taper * np.sin(np.pi / 2 * np.interp(gap, HELD_OUT, (0, 1)), dtype="f4") ** 2
                taper = narrower if np.mean(narrower**2) > LEAST_TRAINING else taper
        return taper

    def data(self, scene: Scene) -> Array:
        """The `cube` of the data and the added sources."""
        return self.cube(lambda stack: stack.image(scene, self.patch, self._stack_law(stack)))

    def _stack_law(self, stack: Stack) -> NoiseLaw | None:
        """Without rotation, exposures are averaged under the law. One is noisier than the whole stack."""
        if len(self.stacks) > 1 or len(stack.exposures) == 1:
            return None
        return NoiseLaw(to_device(self.levels * (self.law.floor * max(len(stack.exposures) / 4, 1) ** 0.5)))

    def cube(self, image: Callable[[Stack], Array]) -> Array:
        """(y, x, stack, channel) in the speckle frame, from each stack's image on the detector."""
        xp, zoom, size = current().xp, self.zoom, self.frame.size
        cube = xp.empty((size, size, len(self.stacks), len(self.levels)), dtype=xp.float32)

        def fill(index: int) -> None:
            cube[:, :, index, :] = xp.permute_dims(zoom(image(self.stacks[index])), (1, 2, 0))

        each(fill, range(len(self.stacks)))
        return cube

    def from_zones(self, parts: list[Array]) -> Array:
        """Each zone's (radius, angle, ..., channel), as (..., channel, y, x) in the speckle frame."""
        xp, others = array_namespace(parts[0]), parts[0].shape[2:]
        values = self.gather.leading(xp.concat([xp.reshape(part, (-1, prod(others))) for part in parts]))
        by_channel = xp.reshape(xp.permute_dims(values, (2, 0, 1)), (-1,))  # a copy, in BLAS's order
        return xp.reshape(by_channel, (*others, *values.shape[:2]))


def _pixel_floor(image: np.ndarray) -> float:
    """The floor that the steps between pixels call for, in a (channel, y, x) image on the detector."""
    return STEPS_IN_FLOOR * float(np.median(np.nan_to_num(roughness(image), posinf=0)))


def _levels(images: np.ndarray, usable: np.ndarray, common: np.ndarray) -> np.ndarray:
    """(channel, 1, 1): the mean light, over the same speckles in all channels if there are enough."""
    where = usable & common if common.sum() > 100 else usable
    levels = (np.abs(images) * where).sum((1, 2)) / np.maximum(where.sum((1, 2)), 1)
    return np.where(levels > 0, levels, levels.max() or 1).astype("f4")[:, None, None]


def _matched(own: np.ndarray, radii: np.ndarray, usable: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(2, channel, 1, 1): the background and the gain that give another star's image this one's halo."""
    fits = []
    for mine, theirs, where in zip(own, other, usable, strict=True):
        x, y = (halo(image[where][None], radii[where])[0].astype(float) for image in (mine, theirs))
        gain = np.mean((x - x.mean()) * y) / x.var() if where.any() and x.var() > 0 else 0
        fits.append(
            (y.mean() - gain * x.mean(), gain) if gain > 0 else (0, np.abs(y).sum() / max(len(y), 1) or 1)
        )
    return np.transpose(fits).astype("f4")[..., None, None]
