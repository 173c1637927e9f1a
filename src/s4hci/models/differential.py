"""What KLIP, LOCI and PCA share: each frame's speckles are a linear combination of the sequence's frames.

The frames are rescaled so that speckles stand still, and cut into zones. A model only chooses the
coefficients in each zone. The residuals go back onto the sky, and through a matched filter.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import fft, ndimage, sparse

from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.geometry import Separable, lanczos, offsets, rescale, rotation
from s4hci.models.probing import probed_response
from s4hci.models.protocol import Model
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

SMEAR = 0.5  # lambda/D that a companion may move, at the outermost separation, in exposures that are averaged
COVER = 0.8  # the share of a frame's usable pixels in a zone that its references must have too
BLOCK = 1024  # pixels of every frame that are taken at once, so that they stay in the cache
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
        variance = _ring_mean(np.abs(filtered), self.cover, radius, self.scene.fwhm / 2) ** 2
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
    coefficients: Callable[[Zone], np.ndarray],
    width: float = np.inf,
    area: float = np.inf,
    margin: float = 0.0,
) -> DifferentialFilter:
    """Take `coefficients(zone) @ frames` from the frames, in each zone.

    Zones are sectors of annuli `width` lambda/D wide, of about `area` square lambda/D. Their Gram matrices
    reach `margin` lambda/D farther in and out.
    """
    obs, radius = scene.obs, np.abs(scene.offsets)
    frames, usable, angles, shares = _averaged_exposures(scene)
    frames -= _ring_mean(frames * usable, usable, radius, 0.5)
    frames *= usable > 0
    searched = (radius > scene.separations[0] - 1) & (radius < scene.separations[1] + 1)
    level = np.sqrt(np.mean([np.square(cube[:, searched], dtype=float).mean(1) for cube in frames], 0))
    level = level.astype("f4")[:, None, None]

    zoom = obs.wavelengths / obs.wavelengths.mean()
    inner = max(scene.separations[0] - 1.5 * scene.fwhm, obs.mask_radius or 0) / zoom.max()
    outer = (scene.separations[1] + 1.5 * scene.fwhm) / zoom.min()
    size = 2 * int(outer + margin * scene.fwhm) + 3
    there = rescale(frames.shape, obs.center, zoom, size)
    aligned = np.empty((*frames.shape[:2], size, size), "f4")
    for exposure, cube in enumerate(frames):
        aligned[exposure] = there(ratio(cube, level))
    aligned = aligned.reshape(-1, size * size)

    name, unit = type(model).__name__, scene.fwhm
    zones = list(_zones(size, inner, outer, width * unit, area * unit**2, margin * unit))
    if (key := ("zones", width, area, margin)) not in scene.memo:
        known = np.concatenate([there((cube > 0).astype("f4")) > 0.5 for cube in usable])
        known = known.reshape(aligned.shape)
        scene.memo[key] = known, each(lambda zone: _covering(known.take(zone[2], 1)), zones)
    known, covering = scene.memo[key]
    # A companion's places, per pixel of separation.
    places = (np.exp(-1j * np.radians(angles))[:, None] / zoom).ravel()
    motion = np.abs(1 - places / places[:, None]) / scene.fwhm
    residuals = np.zeros(aligned.shape, "f4")

    def clean(index: int) -> bool:
        middle, pixels, fitted = zones[index]
        blocks = (aligned.take(part, 1).astype(float) for part in _parts(fitted))
        gram = sum((block @ block.T for block in blocks), np.zeros(motion.shape))
        serves = np.unpackbits(covering[index], 1, len(gram)).view(bool) & (gram.diagonal() > 0)
        mixing = coefficients(Zone(gram, np.where(serves, middle * motion, -1.0))).astype("f4")
        for part in _parts(pixels):
            values = aligned.take(part, 1)
            residuals[:, part] = (values - mixing @ values) * known.take(part, 1)
        return bool(mixing.any())

    notes = [f"{name} does not use reference stars."] * bool(scene.references)
    if not any(each(clean, range(len(zones)), f"Fitting {name}")):
        notes.append(
            f"A companion moves too little between frames for {name}, so only the halo was subtracted."
        )

    axes = [
        (size - 1) / 2 + (np.arange(n) - c) / zoom[:, None]
        for n, c in zip(radius.shape, obs.center[::-1], strict=True)
    ]
    back = Separable(*(lanczos(axis, size) for axis in axes))
    images, cover = np.zeros((2, *frames.shape[1:]), "f4")
    for cube, seen, angle, share in zip(
        residuals.reshape(*frames.shape[:2], size, size), usable, angles, shares, strict=True
    ):
        to_sky = rotation(radius.shape, obs.center, angle, obs.mirror)
        images += share * to_sky(back(cube) * seen)
        if "cover" not in scene.memo:
            cover += share * to_sky(seen)
    cover = scene.memo.setdefault("cover", cover * (cover > 0.1))
    return DifferentialFilter(model, scene, ratio(images, cover) * level, cover, tuple(notes))


def _parts(pixels: np.ndarray) -> list[np.ndarray]:
    return np.array_split(pixels, len(pixels) // BLOCK + 1)


def _covering(known: np.ndarray) -> np.ndarray:
    """(frame, frame), as packed bits: whether the second has enough of the first's known pixels."""
    seen = known.astype("f4")
    shared = seen @ seen.T
    return np.packbits((shared >= COVER * shared.diagonal()[:, None]) & (shared > 0), 1)


def _averaged_exposures(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Means of runs of exposures that share an angle: frames, their usable shares, angles and weights."""
    obs = scene.obs
    angles = np.unwrap(obs.rotations, period=360)
    step = np.degrees(SMEAR * scene.fwhm / scene.separations[1])
    runs: list[list[int]] = []
    for index in np.argsort(angles, kind="stable"):
        if not runs or angles[index] - angles[runs[-1][0]] > step:
            runs.append([])
        runs[-1].append(index)
    clear = np.abs(scene.offsets) >= (obs.mask_radius or 0)
    frames, usable = np.zeros((2, len(runs), *obs.data.shape[1:]), "f4")
    for frame, count, run in zip(frames, usable, runs, strict=True):
        for index in run:
            good = clear & scene.usable(index)
            frame += scene.exposure(index) * good
            count += good
    sizes = np.array([len(run) for run in runs], "f4")
    means = np.array([angles[run].mean() for run in runs])
    return ratio(frames, usable), usable / sizes[:, None, None, None], means, sizes / len(angles)


def _zones(
    size: int, inner: float, outer: float, width: float, area: float, margin: float
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each zone's middle radius, its pixels, and those within its margin."""
    places = offsets((size, size), [(size - 1) / 2] * 2).ravel()
    radius, turn = np.abs(places), np.angle(places) / (2 * np.pi) % 1
    edges = np.linspace(inner, outer, max(round((outer - inner) / width), 1) + 1)
    for low, high in zip(edges[:-1], edges[1:], strict=True):
        wide = np.flatnonzero((radius >= low - margin) & (radius < high + margin))
        sectors = max(round(len(wide) / area), 1)
        for sector in range(sectors):
            fitted = wide[(turn[wide] * sectors).astype(int) % sectors == sector]
            yield (low + high) / 2, fitted[(radius[fitted] >= low) & (radius[fitted] < high)], fitted


def _ring_mean(weighted: np.ndarray, weights: np.ndarray, radius: np.ndarray, blur: float) -> np.ndarray:
    """At each pixel, the mean on its ring of (..., y, x) images, which are already times their weights."""
    pixels, below = np.arange(radius.size), radius.ravel().astype(int)
    above = (radius.ravel() - below).astype("f4")
    rings = sparse.csr_array((np.r_[1 - above, above], (np.r_[pixels, pixels], np.r_[below, below + 1])))
    total, count = (
        ndimage.gaussian_filter1d(images.reshape(-1, radius.size) @ rings, blur, mode="constant")
        for images in (weighted, weights)
    )
    return (ratio(total, count) @ rings.T).reshape(weighted.shape)


def _correlate(images: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Each image with its own odd-sized kernel."""
    (height, width), (down, across) = images.shape[1:], np.array(kernels.shape[1:]) // 2
    shape = [fft.next_fast_len(n, real=True) for n in (height + 2 * down, width + 2 * across)]
    full = fft.irfft2(
        fft.rfft2(images.astype(float), shape) * fft.rfft2(kernels[:, ::-1, ::-1], shape), shape
    )
    return full[:, down : down + height, across : across + width]
