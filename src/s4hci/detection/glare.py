"""Sources that outshine the speckles.

A model learns those so well that its map may not show them, and what an imperfect PSF leaves of them is
more than any filter can fit. Plain photometry measures them better.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from s4hci.companion import Source, add_light
from s4hci.detection.noise import RingNoise
from s4hci.detection.peaks import local_maxima, summit
from s4hci.geometry import to_detector
from s4hci.prepare.scene import Scene

GLARING = 15.0  # times the scatter round its ring, in one exposure: more than the brightest speckle
NOTABLE = 7.0  # the same, for a place that may be a speckle, but is a good first guess if it is a source
MOST = 4
EXPOSURES = 8  # at most, for the photometry


class RawSource(NamedTuple):
    source: Source
    height: float  # over the scatter of the raw speckles round its ring
    significance: float


def raw_sources(scene: Scene) -> list[RawSource]:
    """What stands out of the raw speckles, brightest first."""
    exposures = scene.fullest()
    exposures = exposures[:: -(-len(exposures) // EXPOSURES)]
    middle = exposures[len(exposures) // 2]
    found: list[RawSource] = []
    while len(found) < MOST:
        rest = scene.minus(raw.source for raw in found)
        offset, height, significance = _highest(rest, middle, [raw.source.offset for raw in found])
        if height < NOTABLE:
            break
        contrast = np.median([_photometry(rest, exposure, offset) for exposure in exposures], 0)
        # Neither the rings of a brighter source count, nor a speckle that the turning sky leaves behind.
        rings = [
            other.contrast.mean() * _wings(abs(offset - other.offset) / scene.fwhm) for other, *_ in found
        ]
        if contrast.mean() <= max([0.5 * _photometry(rest, middle, offset).mean(), *rings]):
            break
        source = Source(offset, contrast)
        if height >= GLARING:
            significance = max(significance, _beyond_speckles(rest, middle, source))
        found.append(RawSource(source, height, significance))
    return found


def _wings(distance: float) -> float:
    """Generously, the share of a source's peak that its diffraction rings reach, this many lambda/D away."""
    return 0.5 / (1 + distance) ** 2


def _beyond_speckles(scene: Scene, exposure: int, source: Source) -> float:
    """A source's significance if speckles have their longest possible tail, which is exponential.

    Near the star Student's law has so few samples that no source, however bright, could pass it.
    """
    radius = abs(source.offset)
    ring = (np.abs(np.abs(scene.offsets) - radius) < 1) & scene.usable(exposure).any(0)
    whole, rest = (_image(s, exposure) for s in (scene, scene.minus([source])))
    height = (whole - rest).max() / max(rest[ring].std(), 1e-30)
    elements = ring.sum() / (4 * scene.fwhm)  # half of them, as a scatter is less sure than a mean
    return float(-special.ndtri_exp(-elements * np.log1p(height / elements)))


def _image(scene: Scene, exposure: int) -> np.ndarray:
    return ndimage.gaussian_filter(
        (scene.exposure(exposure) * scene.usable(exposure)).sum(0), 0.3 * scene.fwhm
    )


def _highest(scene: Scene, exposure: int, known: list[complex]) -> tuple[complex, float, float]:
    """The place on the sky that most stands out in one exposure, its height, and its significance."""
    obs, usable, separation = scene.obs, scene.usable(exposure), np.abs(scene.offsets)
    turn = to_detector(1, obs.rotations[exposure], False)
    image = _image(scene, exposure)[None]
    sky = to_detector(scene.offsets / turn, 0, obs.mirror)
    places = np.stack([obs.center[1] + sky.imag, obs.center[0] + sky.real])
    searched = ndimage.map_coordinates(scene.searched, places, order=0) & usable.any(0)
    for offset in known:
        searched &= np.abs(sky - offset) > 1.5 * scene.fwhm
    if not searched.any():
        return 0j, 0.0, 0.0
    noise = RingNoise.measure(image, scene.offsets, searched, scene.fwhm)
    snr = noise.normalise(image, separation)[0]
    rows, columns = local_maxima(image[0], searched & (snr > NOTABLE))
    if not len(rows):
        return 0j, 0.0, 0.0
    _, x, y = summit(image, columns[0], rows[0])
    offset = to_detector((complex(x, y) - complex(*obs.center)) / turn, 0, obs.mirror)
    height = float(snr[rows[0], columns[0]])
    return complex(offset), height, float(noise.significance(height, abs(offset)))


def _photometry(scene: Scene, exposure: int, offset: complex) -> np.ndarray:
    """Per channel, the contrast that best fits what stands above the median of the ring."""
    cube, usable = scene.exposure(exposure), scene.usable(exposure)
    light, ring = np.zeros_like(cube), np.abs(np.abs(scene.offsets) - abs(offset)) < 1
    add_light(light, scene.obs, exposure, [Source(offset, np.ones(len(cube)))])
    lit = light.any(0)
    excess, light = (
        cube[:, lit] - np.median(cube[:, ring], 1)[:, None],
        (light * usable)[:, lit].astype(float),
    )
    power = (light**2).sum(1)
    return np.divide((light * excess).sum(1), power, np.zeros(len(cube)), where=power > 0)
