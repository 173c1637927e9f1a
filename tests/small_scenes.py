"""Small speckled scenes that take milliseconds to make, for tests of the speckle models."""

import numpy as np
from scipy import ndimage

from s4hci.companion import Source
from s4hci.geometry import offsets
from s4hci.observation import Observation
from s4hci.prepare.scene import Scene

PUPIL = 32
PIXELS_PER_MICRON = 2.4  # lambda/D


def small_scene(
    exposures=4, channels=8, size=51, rotation=0.0, separations=(11, 15), noise=0.01, seed=0, **attributes
):
    """Speckles of mean level 1 from a static and a drifting phase screen, with noise, about the middle."""
    rng = np.random.default_rng(seed)
    wavelengths = np.linspace(1.0, 1.6, channels)
    u = (np.arange(PUPIL) - (PUPIL - 1) / 2) / PUPIL
    pupil = np.hypot(u, u[:, None]) < 0.5

    def image(field, width):
        axis = (np.arange(width) - (width - 1) / 2) / (PIXELS_PER_MICRON * wavelengths[:, None])
        transform = np.exp(-2j * np.pi * axis[..., None] * u)
        return np.abs(transform @ field @ transform.swapaxes(1, 2)) ** 2 / wavelengths[:, None, None] ** 2

    static = rng.standard_normal(pupil.shape)
    data = np.array(
        [image(pupil * (static + 0.2 * rng.standard_normal(pupil.shape)), size) for _ in range(exposures)]
    )
    psf = image(pupil, 17)
    data = data / data.mean() + noise * rng.standard_normal(data.shape)
    attributes = {"center": ((size - 1) / 2,) * 2, "mask_radius": 5, "psf": psf / psf.max()} | attributes
    obs = Observation(data, wavelengths, angles=np.linspace(0, rotation, exposures), **attributes)
    radius = np.abs(offsets(data.shape, obs.center))
    searched = (radius >= separations[0]) & (radius <= separations[1])
    return Scene(obs, PIXELS_PER_MICRON * wavelengths, separations, searched)


def flat_source(scene, offset, contrast):
    return Source(offset, np.full(len(scene.obs.wavelengths), contrast))


def value_at(scene, image, offset):
    x, y = scene.obs.center + (offset.real, offset.imag)
    return ndimage.map_coordinates(image, [[y], [x]])[0]


def strongest(scene, image):
    """The offset of the highest searched pixel."""
    return scene.offsets[scene.searched][image[scene.searched].argmax()]
