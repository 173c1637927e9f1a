"""Point sources among extended light: the sky is imaged, and searched again without its ridges."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.companion import Source
from s4hci.inference.explanations import values_at_offsets
from s4hci.inference.fit import Fit
from s4hci.inference.imaging import Sky, reconstruct
from s4hci.inference.search import Candidate, Search
from s4hci.models.protocol import Model
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

LENGTH = 3.5  # resolution elements: light is extended if it goes on this far
BENDS = (0, 0.3, 0.6)  # radians for each resolution element, by which it may curve
RIDGE_ERROR = 0.2  # of its brightness: how far a smooth ring may stand above its own ridge, at its ends
ON_A_RIDGE = 0.3  # of a peak: the least that the ridge must explain of one, for the light to be extended
BESIDE = (0.3, 0.45)  # of a peak, one element away on both sides or on one: more than a PSF's errors leave
ABOVE = (3.0, 4.0)  # and the S/N there, which noise seldom reaches in any direction
OPPOSITE = 8.0  # degrees from a straight line through the star, within which two peaks may be a ring's ends
OFFSET = 0.1  # and the share by which their separations may differ, as for an eccentricity of 0.05
TOLD_APART = 10.0  # the S/N from which an arc can be told from a point
AMBIGUOUS = (
    "Two faint peaks lie on opposite sides of the star. Without rotation or reference stars the data cannot "
    "tell two planets from the ends of a ring, so neither is claimed."
)
FITTED = (
    "There is extended light, such as a disk's. It was imaged and taken out, and candidates and limits on it "
    "allow for its error. A clump that is as compact as the PSF cannot be told from a planet."
)


def with_extended_light(found: Search, fitter: Model, search: Callable[[Scene], Search]) -> Search:
    scene = found.scene
    pairs = [one for one in found.detections if _has_opposite(found, one)]
    wide = [*found.clumps, *(one.source for one in found.detections if _is_wide(found, one))]
    # A peak opposite a ridge, at the same separation, is the ring's other end.
    ends = [one.source for one in found.detections if _opposite(one.source, found.clumps)]
    if wide or pairs:
        sky = reconstruct(Fit(fitter, scene))
        image = _in_contrast(sky)
        ridge = ridges(image, scene.fwhm)
        # Only these are asked: a real halo leaves ridges in the image, and any planet may lie on one.
        places = np.array([source.offset for source in (*wide, *(one.source for one in pairs))])
        if ends or np.any(values_at_offsets(ridge - ON_A_RIDGE * image, scene, places) > 0):
            light, error = _smooth_light(sky, image, ridge)
            return replace(search(_noted(scene, FITTED).less(light, error + _doubt(scene, ends))), sky=sky)
    faint = [one.source for one in pairs if one.snr < TOLD_APART]
    if faint and not (
        scene.references or np.radians(scene.obs.field_rotation) * abs(faint[0].offset) > scene.fwhm
    ):
        return search(_noted(scene, AMBIGUOUS).less(None, _doubt(scene, faint)))
    return found


def _smooth_light(sky: Sky, image: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The light to take out, and its error. The image has fitted noise as well, and that must stay in."""
    scene, fwhm = sky.fit.scene, sky.fit.scene.fwhm
    assert scene.obs.psf is not None
    broad = ndimage.gaussian_filter(ndimage.grey_opening(image, 2 * round(LENGTH * fwhm / 2) + 1), fwhm)
    narrow = (ridge - broad).clip(0)
    narrow *= -np.expm1(-((narrow * sky.sensitivity / 3) ** 2))
    peaks = scene.obs.psf.max((1, 2)) * sky.spectrum
    light = sky.light(sky.contrast * ratio(narrow, image), sky.spectrum)
    light += np.multiply.outer(peaks, broad * scene.throughput)
    return light, RIDGE_ERROR * ndimage.maximum_filter(narrow + broad * (narrow > broad / 5), round(fwhm) | 1)


def _doubt(scene: Scene, sources: list[Source]) -> Any:
    """An error about these sources that is half as large as they are."""
    return sum(s.contrast.mean() / 2 * (np.abs(scene.offsets - s.offset) < 2 * scene.fwhm) for s in sources)


def ridges(image: np.ndarray, fwhm: float) -> np.ndarray:
    """What is left of an image without its peaks: its opening by short arcs, the highest of them."""
    along, half = np.linspace(-LENGTH / 2, LENGTH / 2, 9), int(LENGTH / 2 * fwhm) + 2
    opened = np.zeros(image.shape)
    for bend in BENDS:
        arc = fwhm * (np.expm1(1j * bend * along) / (1j * bend) if bend else along)
        for turn in np.exp(2j * np.pi * np.arange(24 if bend else 12) / 24):
            places, footprint = (arc * turn).round(), np.zeros((2 * half + 1,) * 2, bool)
            footprint[half + places.imag.astype(int), half + places.real.astype(int)] = True
            opened = np.maximum(opened, ndimage.grey_opening(image, footprint=footprint, mode="constant"))
    return np.minimum(opened, image)


def _in_contrast(sky: Sky) -> np.ndarray:
    """(y, x): the contrast of the point source whose peak is as bright as the image."""
    psf = sky.fit.scene.obs.psf
    assert psf is not None
    return sky.flux.sum(0, float) / psf.max((1, 2)).sum(dtype=float)


def _is_wide(found: Search, candidate: Candidate) -> bool:
    scene, image, offset = found.scene, found.snr[candidate.spectrum], candidate.source.offset
    around = offset + scene.fwhm * np.exp(2j * np.pi * np.arange(24) / 24)
    (peak, *sides) = values_at_offsets(image * scene.searched, scene, np.array([offset, *around]))
    both = np.minimum(sides[:12], sides[12:]).max()
    return bool(both > max(BESIDE[0] * peak, ABOVE[0]) or max(sides) > max(BESIDE[1] * peak, ABOVE[1]))


def _has_opposite(found: Search, candidate: Candidate) -> bool:
    return _opposite(
        candidate.source, [c.source for c in found.candidates if c.snr > max(4, candidate.snr / 3)]
    )


def _opposite(source: Source, others: Sequence[Source]) -> bool:
    ratios = -np.array([other.offset for other in others], complex) / source.offset
    return bool(
        np.any((np.abs(np.angle(ratios, deg=True)) < OPPOSITE) & (np.abs(np.abs(ratios) - 1) < OFFSET))
    )


def _noted(scene: Scene, note: str) -> Scene:
    return replace(scene, obs=scene.obs.replace(notes=(*scene.obs.notes, note)))
