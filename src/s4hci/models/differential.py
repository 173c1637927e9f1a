"""What KLIP, LOCI and PCA share: each frame's speckles are a linear combination of the sequence's frames.

The frames are rescaled so that speckles stand still, and cut into zones. A model only chooses the
coefficients in each zone. The residuals go back onto the sky, and through a matched filter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import fft, ndimage

from s4hci.companion import Source
from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.models.alignment import SMEAR, Alignment, Sector, groups_of, ring_mean, rings
from s4hci.models.protocol import Size, Terms
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

SURROUND = 0.5  # lambda/D: the sigma of the surroundings that the matched filter takes off


@dataclass(frozen=True)
class Zone:
    """What a model knows of one zone.

    Attributes:
        gram: (frame, frame): the frames' products over the zone.
        moved: (frame, frame): how far a companion in one is from its place in the other, in lambda/D;
            negative where the second frame has too few usable pixels to model the first.
    """

    gram: np.ndarray
    moved: np.ndarray

    def references(self, frame: int, movement: float) -> np.ndarray:
        """The other frames in which a companion has moved by at least `movement`."""
        allowed = np.flatnonzero(self.moved[frame] >= movement)
        return allowed[allowed != frame]


Factors = Callable[[Zone], Sequence[np.ndarray]]  # they multiply to a zone's (frame, frame) coefficients


@dataclass(frozen=True, eq=False)
class DifferentialFilter:
    """Residual images, and the matched filter that weights each channel by its inverse variance."""

    scene: Scene
    alignment: Alignment
    factors: Factors
    images: np.ndarray  # (channel, y, x), on the sky
    parts: np.ndarray  # (group, channel, y, x), on the detector
    notes: tuple[str, ...]

    @cached_property
    def scores(self) -> np.ndarray:
        return self._matched(self.images * self.alignment.cover)

    @cached_property
    def terms(self) -> Terms:
        runs, groups = self.alignment.runs, groups_of(self.scene, self.alignment.runs)
        cover = sum(run.usable(self.scene) for run in runs) / len(runs)
        return Terms(
            np.array([self._matched(part) for part in self.parts], "f4"),
            (self._kernel[1] * self._weight * cover).astype("f4"),
            np.array([group.angle for group in groups]),
            [tuple(n for index in group.exposures for n in runs[index].exposures) for group in groups],
            np.eye(len(self.images)),
        )

    def apply(self, sources: Sequence[Source]) -> np.ndarray:
        # The coefficients are found again, as those of all zones can outweigh the data.
        images = _residuals(self.scene, self.alignment, self.factors, "", self.scene.only(sources))[0]
        return self._matched(images * self.alignment.cover)

    def residual(self) -> np.ndarray:
        return self.images

    def _matched(self, images: np.ndarray) -> np.ndarray:
        return _correlate(images, self._kernel[0]) * self._weight

    @cached_property
    def _kernel(self) -> tuple[np.ndarray, np.ndarray]:
        """The PSF less its surroundings, and its product with the PSF."""
        psf = self.scene.obs.psf
        assert psf is not None
        blurred = [
            ndimage.gaussian_filter(image, SURROUND * width, mode="reflect")
            for image, width in zip(psf, self.scene.resolution, strict=True)
        ]
        kernel = psf.astype(float) - blurred
        return kernel, np.sum(kernel * psf, (1, 2), keepdims=True)

    @cached_property
    def _weight(self) -> np.ndarray:
        (kernel, signal), cover = self._kernel, self.alignment.cover
        filtered = _correlate(self.images * cover, kernel)
        # The mean absolute value, unlike the mean square, is little moved by a companion on the ring.
        return ratio(
            signal, ring_mean(np.abs(filtered), cover, rings(self.scene.separation), self.scene.fwhm / 2) ** 2
        )


def check_settings(model: Any, **least: float) -> None:
    """Each named setting is at least its bound, and a whole number if the bound is one."""
    for name, bound in least.items():
        value, whole = getattr(model, name), isinstance(bound, int)
        if not (isinstance(value, Integral if whole else Real) and bound <= float(value) < np.inf):
            kind = "whole number" if whole else "number"
            raise InputError(
                f"{type(model).__name__}'s {name} is {value!r}; give a {kind} of {bound} or more."
            )


def subtract(
    name: str,
    scene: Scene,
    factors: Factors,
    width: float = np.inf,
    area: float = np.inf,
    margin: float = 0.0,
) -> DifferentialFilter:
    """Take `coefficients @ frames` from the frames in each zone.

    Zones are sectors of annuli `width` lambda/D wide, of about `area` square lambda/D. Their Gram matrices
    reach `margin` lambda/D farther in and out.
    """
    if (key := (Alignment, width, area, margin)) not in scene.memo:
        scene.memo[key] = Alignment.of(scene, width, area, margin)
    alignment = scene.memo[key]
    images, parts, moved = _residuals(scene, alignment, factors, f"Fitting {name}")
    notes = [f"{name} does not use reference stars."] * bool(scene.references)
    if not moved:
        notes.append(
            f"A companion moves too little between frames for {name}, so only the halo was subtracted."
        )
    return DifferentialFilter(scene, alignment, factors, images, parts, tuple(notes))


def _residuals(
    scene: Scene, alignment: Alignment, factors: Factors, stage: str, other: Scene | None = None
) -> tuple[np.ndarray, np.ndarray, bool]:
    """What the scene's coefficients leave of its frames or an `other`'s; and whether they take anything."""
    frames, level = alignment.frames(scene)
    targets = alignment.frames(other, level)[0] if other else frames
    # Zones that do not overlap can be overwritten.
    residuals = np.zeros_like(frames) if alignment.margin else targets

    def clean(sector: Sector) -> bool:
        blocks = (frames.take(part, 1).astype(float) for part in sector.fitted)
        gram = sum((block @ block.T for block in blocks), np.zeros(alignment.motion.shape))
        serves = np.unpackbits(sector.covering, 1, len(gram)).view(bool) & (gram.diagonal() > 0)
        zone = Zone(gram, np.where(serves, sector.middle * alignment.motion, -1.0))
        mixing = [factor.astype("f4") for factor in factors(zone)]
        for part in sector.own:
            left = targets[:, part] - np.linalg.multi_dot([*mixing, targets[:, part]])
            residuals[:, part] = left * alignment.known[:, part]
        return bool(mixing[0].any())

    moved = any(each(clean, alignment.sectors, stage))
    images, parts = alignment.on_sky(scene, residuals)
    return images * level, parts * level, moved


def _correlate(images: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Each image with its own odd-sized kernel."""
    (height, width), (down, across) = images.shape[1:], np.array(kernels.shape[1:]) // 2
    shape = [fft.next_fast_len(n, real=True) for n in (height + 2 * down, width + 2 * across)]
    full = fft.irfft2(
        fft.rfft2(images.astype(float), shape) * fft.rfft2(kernels[:, ::-1, ::-1], shape), shape
    )
    return full[:, down : down + height, across : across + width]


def memory(size: Size) -> tuple[float, float]:
    """The rescaled frames, twice; and the matrices of their products."""
    frames = size.channels * size.stacks(SMEAR)
    radius = (size.separation + 2 * size.resolution.mean()) * size.resolution.mean() / size.resolution.min()
    return 8 * frames * np.pi * radius**2 + 16 * frames**2, 48 * frames**2 + 120 * size.channels * size.pixels
