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

from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.models.alignment import Alignment, Sector, ring_mean, rings
from s4hci.models.probing import probed_response
from s4hci.models.protocol import Model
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


@dataclass(frozen=True, eq=False)
class DifferentialFilter:
    """Residual images, and the matched filter that weights each channel by its inverse variance."""

    model: Model
    scene: Scene
    images: np.ndarray  # (channel, y, x), on the sky
    cover: np.ndarray  # (channel, y, x): the share of the exposures that see each place
    notes: tuple[str, ...]

    @property
    def scores(self) -> np.ndarray:
        return self._matched[0]

    def response(self, spectra: np.ndarray) -> np.ndarray:
        """From one refit with faint sources planted."""
        gain = np.tensordot(spectra**2, self._matched[1], 1)
        return probed_response(self.model, self.scene, self.scores, spectra, gain)

    def residual(self) -> np.ndarray:
        return self.images

    @cached_property
    def _matched(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and what unit contrast would add to them if the subtraction took none of it."""
        psf, radius = self.scene.obs.psf, np.abs(self.scene.offsets)
        assert psf is not None
        blurred = [
            ndimage.gaussian_filter(image, SURROUND * width, mode="reflect")
            for image, width in zip(psf, self.scene.resolution, strict=True)
        ]
        kernel = psf.astype(float) - blurred
        signal = np.sum(kernel * psf, (1, 2), keepdims=True)
        filtered = _correlate(self.images * self.cover, kernel)
        # The mean absolute value, unlike the mean square, is little moved by a companion on the ring.
        variance = ring_mean(np.abs(filtered), self.cover, rings(radius), self.scene.fwhm / 2) ** 2
        weight = ratio(signal, variance)
        return filtered * weight, signal * weight * self.cover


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
    model: Model,
    scene: Scene,
    factors: Callable[[Zone], Sequence[np.ndarray]],
    width: float = np.inf,
    area: float = np.inf,
    margin: float = 0.0,
) -> DifferentialFilter:
    """Take `coefficients @ frames` from the frames in each zone, where `factors(zone)` multiply to those.

    Zones are sectors of annuli `width` lambda/D wide, of about `area` square lambda/D. Their Gram matrices
    reach `margin` lambda/D farther in and out.
    """
    if (key := (Alignment, width, area, margin)) not in scene.memo:
        scene.memo[key] = Alignment.of(scene, width, area, margin)
    alignment = scene.memo[key]
    frames, level = alignment.frames(scene)
    residuals = np.zeros_like(frames) if margin else frames  # zones that do not overlap can be overwritten

    def clean(sector: Sector) -> bool:
        blocks = (frames.take(part, 1).astype(float) for part in sector.fitted)
        gram = sum((block @ block.T for block in blocks), np.zeros(alignment.motion.shape))
        serves = np.unpackbits(sector.covering, 1, len(gram)).view(bool) & (gram.diagonal() > 0)
        zone = Zone(gram, np.where(serves, sector.middle * alignment.motion, -1.0))
        mixing = [factor.astype("f4") for factor in factors(zone)]
        for part in sector.own:
            left = frames[:, part] - np.linalg.multi_dot([*mixing, frames[:, part]])
            residuals[:, part] = left * alignment.known[:, part]
        return bool(mixing[0].any())

    name = type(model).__name__
    notes = [f"{name} does not use reference stars."] * bool(scene.references)
    if not any(each(clean, alignment.sectors, f"Fitting {name}")):
        notes.append(
            f"A companion moves too little between frames for {name}, so only the halo was subtracted."
        )
    images = alignment.on_sky(scene, residuals) * level
    return DifferentialFilter(model, scene, images, alignment.cover, tuple(notes))


def _correlate(images: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Each image with its own odd-sized kernel."""
    (height, width), (down, across) = images.shape[1:], np.array(kernels.shape[1:]) // 2
    shape = [fft.next_fast_len(n, real=True) for n in (height + 2 * down, width + 2 * across)]
    full = fft.irfft2(
        fft.rfft2(images.astype(float), shape) * fft.rfft2(kernels[:, ::-1, ::-1], shape), shape
    )
    return full[:, down : down + height, across : across + width]
