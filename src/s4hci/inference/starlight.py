"""The star's own light against separation, and the limit that its photons set."""

import numpy as np

from s4hci.geometry import offsets
from s4hci.observation import Observation


def mean_cube(obs: Observation) -> np.ndarray:
    """(channel, y, x): the mean of the exposures, on the detector; NaN where every one is masked."""
    if obs.mask is None:
        return obs.data.mean(0)
    usable = np.broadcast_to(~obs.mask, obs.data.shape)
    counts = usable.sum(0, "f4")
    return obs.data.sum(0, where=usable) / np.where(counts > 0, counts, np.nan)


def starlight(obs: Observation, separations: np.ndarray) -> np.ndarray:
    """(channel, separation): the median round each ring, which a companion hardly moves."""
    cube, radius = mean_cube(obs), np.abs(offsets(obs.data.shape, obs.center))
    light = np.full((len(cube), len(separations)), np.nan)
    for index, separation in enumerate(separations):
        ring = np.sort(cube[:, np.abs(radius - separation) <= 0.75])  # NaNs go last
        if ring.size:
            light[:, index] = ring[np.arange(len(ring)), np.isfinite(ring).sum(1) // 2]
    return light


def raw_contrast(obs: Observation, light: np.ndarray) -> np.ndarray:
    """Per separation: starlight (channel, separation) over the PSF's peak, both summed over channels."""
    assert obs.psf is not None
    total, peak = np.nansum(light, 0), obs.psf.max((1, 2)) @ np.isfinite(light)
    return total / np.where((total > 0) & (peak > 0), peak, np.nan)


def photon_noise(obs: Observation, light: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """(template, separation): the error of an ideal matched filter's contrast, on this even starlight."""
    assert obs.psf is not None and obs.gain
    weights = obs.gain * len(obs.data) / np.where(light > 0, light, np.inf)
    information = (spectra**2 * np.square(obs.psf, dtype=float).sum((1, 2))) @ weights
    return np.where(information > 0, information, np.nan) ** -0.5
