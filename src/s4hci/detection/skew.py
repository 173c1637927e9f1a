"""How much of the speckles' long bright tail is left in a map."""

import numpy as np

from s4hci.companion import throughput
from s4hci.detection.look import Look
from s4hci.detection.noise import ring_profile
from s4hci.models.protocol import LinearFilter
from s4hci.prepare.flaws import roughness

SKEW = 5.5  # as the false alarms of empty stars with few channels or little rotation show it


def speckle_skew(look: Look) -> np.ndarray:
    """`RingNoise.skew`. The less of the speckles a filter can cancel, the more of their tail it keeps.

    The measure of that is the peak of a source of one sigma, over the light that it stands on. Light below
    the floor of noise counts for less, since the noise of photons and of the detector has no such tail.
    """
    scene, obs = look.scene, look.scene.obs
    assert obs.psf is not None
    cube = obs.data[scene.fullest()[0]]
    floor = np.maximum(roughness(cube), look.filter.floor if isinstance(look.filter, LinearFilter) else 0)
    light = ring_profile(cube, scene.offsets, scene.searched).clip(0)
    weights = light / ((light + floor[:, None]) ** 2 + 1e-100)
    peaks = np.median((look.spectra * obs.psf.max((1, 2)))[..., None] * weights, 1)
    gains = look.sensitivity / np.maximum(throughput(obs, look.separation), 1e-6)
    gains = ring_profile(gains, scene.offsets, scene.searched)
    return SKEW * np.divide(peaks, gains, np.ones_like(peaks), where=gains > peaks).max(0)
