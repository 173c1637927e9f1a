"""A filter's response, measured by refitting with faint sources planted."""

import numpy as np
from scipy import ndimage

from s4hci.companion import Source, throughput
from s4hci.geometry import Sampler
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

GOLDEN_TURN = np.pi * (3 - np.sqrt(5))


def probed_response(
    model: Model, scene: Scene, scores: np.ndarray, spectra: np.ndarray, gain: np.ndarray | None = None
) -> np.ndarray:
    """`Filter.response` from one refit. `gain` (template, y, x) is any part of it that is known already."""
    obs, radius = scene.obs, np.abs(scene.offsets)
    assert obs.psf is not None
    gain = np.ones((len(spectra), 1, 1)) * throughput(obs, radius) * (1 if gain is None else gain)
    count = 24 * len(spectra)
    places = np.geomspace(*scene.separations, count) * np.exp(1j * GOLDEN_TURN * np.arange(count))
    kinds = np.arange(count) % len(spectra)
    image = obs.data[0].sum(0)
    level = np.array([image[np.abs(radius - r) < 1].std() for r in np.abs(places)])
    flux = 0.01 * level / (spectra @ obs.psf.max((1, 2)))[kinds]
    probes = [Source(p, f * spectra[k]) for p, f, k in zip(places, flux, kinds, strict=True)]
    change = np.tensordot(spectra, model.fit(scene.plus(probes)).scores - scores, 1)
    at = Sampler.at(obs.center[0] + places.real, obs.center[1] + places.imag, radius.shape)
    ratio = (at(change) / np.maximum(at(gain), 1e-30))[kinds, np.arange(count)] / flux
    profiles = [
        ndimage.gaussian_filter1d(ratio[kinds == k], 1.5, mode="nearest") for k in range(len(spectra))
    ]
    return gain * np.array([np.interp(radius, np.abs(places[kinds == k]), p) for k, p in enumerate(profiles)])
