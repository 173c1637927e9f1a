"""Light that is no point source. A disk, taken out peak by peak, leaves a chain of them."""

import numpy as np
from scipy.sparse.csgraph import connected_components

LINK = 2.2  # resolution elements between neighbours in a chain
LEAST_LINK = 3.5  # the significance of a link: noise seldom puts two so high beside a source
ALIKE = 3.0  # the ratio of S/N within which peaks can be linked, so that a planet stands out of its disk
FEWEST = 3  # two may be a binary
LEVEL = 0.5  # of a link's S/N: the noise that it stands for


def chain_noise(places: np.ndarray, snr: np.ndarray, offsets: np.ndarray, fwhm: float) -> np.ndarray:
    """(y, x): in sigmas, the clumpiness of any extended light that these peaks trace."""
    noise = np.zeros(offsets.shape)
    if len(snr) < FEWEST:
        return noise
    lower, higher = np.minimum(snr, snr[:, None]), np.maximum(snr, snr[:, None])
    linked = (np.abs(places - places[:, None]) < LINK * fwhm) & (higher < ALIKE * lower)
    chains = connected_components(linked)[1]
    for link in np.flatnonzero(np.bincount(chains)[chains] >= FEWEST):
        distance = np.abs(offsets - places[link]) / (LINK * fwhm / 2)
        noise = np.maximum(noise, LEVEL * snr[link] * np.exp(-(distance**2) / 2))
    return noise
