"""Sources that outshine the speckles. A noise law flattens those, so plain photometry finds them first."""

import numpy as np
from scipy import ndimage

from s4hci.companion import Source
from s4hci.compute import to_host
from s4hci.geometry import to_detector
from s4hci.inference.fit import Fit
from s4hci.inference.noise import ring_moments
from s4hci.inference.peaks import local_maxima, summit
from s4hci.prepare.images import ratio, spread
from s4hci.prepare.scene import Scene

ABOVE_SPECKLES = 12.0  # deviations: speckles are exponential, and one in 100,000 is as high
EXPOSURES = 3


def bright_sources(fit: Fit) -> list[tuple[Source, float]]:
    """What stands out of the raw speckles in most exposures, and by how many deviations. It fits nothing."""
    scene, obs = fit.scene, fit.scene.obs
    exposures = (fullest := scene.fullest())[spread(len(fullest), EXPOSURES)].tolist()

    def on_sky(exposure: int) -> np.ndarray:
        image = ndimage.gaussian_filter(scene.exposure(exposure).sum(0), 0.3 * scene.fwhm)
        places = scene.pixel(to_detector(scene.offsets, obs.rotations[exposure], obs.mirror))
        return ndimage.map_coordinates(image, places[::-1], order=1, mode="nearest")

    image = np.sort([on_sky(exposure) for exposure in exposures], 0)[None, (len(exposures) - 1) // 2]
    radii, rings = fit.rings.radii, np.where(scene.searched, np.rint(scene.separation), -1).astype(int)
    held = radii[fit.rings.counts > 0]
    image -= fit.rings.maps(np.interp(radii, held, ndimage.median(image[0], rings, held))[None])
    mean, sigma = ring_moments(image, fit)
    found: list[tuple[complex, float, float]] = []
    for row, column in zip(
        *local_maxima(image[0], scene.searched & (image - mean > ABOVE_SPECKLES * sigma)[0]), strict=True
    ):
        x, y, height = summit(image[0], column, row)
        offset = complex(x, y) - complex(*obs.center)
        # It must top the diffraction rings of brighter ones, generously reckoned.
        if all(height > peak / 2 / (1 + abs(offset - other) / scene.fwhm) ** 2 for other, peak, _ in found):
            found.append((offset, height, float(sigma[0, row, column])))
    contrasts = [np.median([_contrast(scene, n, offset) for n in exposures], 0) for offset, *_ in found]
    return [
        (Source(at, c), height / noise)
        for (at, height, noise), c in zip(found, contrasts, strict=True)
        if c.mean() > 0
    ]


def _contrast(scene: Scene, exposure: int, offset: complex) -> np.ndarray:
    """Per channel, the contrast that best fits what stands above the median of the ring."""
    cube, ring = scene.exposure(exposure), np.abs(scene.separation - abs(offset)) < 1
    light = to_host(scene.light([Source(offset, np.ones(len(cube)))], exposure)) * scene.usable(
        exposure
    ).astype(float)
    return ratio(
        np.sum(light * (cube - np.median(cube[:, ring], 1)[:, None, None]), (1, 2)), np.sum(light**2, (1, 2))
    )
