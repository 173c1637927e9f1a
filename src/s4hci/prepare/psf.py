"""The image of a point source, and its width."""

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.geometry import shift
from s4hci.observation import Observation
from s4hci.prepare.images import blocks, blur, fit_gaussians, ratio, smooth_fill

REACH = 4.0  # of the PSF, in lambda/D at the reddest channel
AIRY_SIGMA = 0.425  # the width of the Gaussian that best matches an Airy core, in lambda/D
CENTRED = 0.04  # pixels


def ready(obs: Observation) -> tuple[np.ndarray, np.ndarray]:
    """The given PSF, finite, centred, odd-sized and cropped; and lambda/D in pixels."""
    assert obs.psf is not None
    psf = _finite(obs.psf)
    place, sigma, lit = cores(psf)
    resolution = diffraction_limit(obs)
    if resolution is None:
        widths = np.sqrt(np.maximum(sigma**2 - 1 / 12, 0.05)) / AIRY_SIGMA  # less the pixel's own width
        resolution = obs.wavelengths * np.median((widths / obs.wavelengths)[lit])
    size = np.array(psf.shape[:0:-1])
    half, room = int(np.ceil(REACH * resolution.max())), (size.min() - 1) // 2
    half = half if room > half + 1 else room
    nearest = np.round(place)
    if np.abs(place - nearest).max() < CENTRED and np.all(nearest == nearest[0]):
        x, y = nearest[0].astype(int)
        return np.pad(psf, ((0, 0), (half, half), (half, half)))[
            :, y : y + 2 * half + 1, x : x + 2 * half + 1
        ].copy(), resolution
    return shift(psf.shape, half - place, (2 * half + 1,) * 2)(psf), resolution


def diffraction_limit(obs: Observation) -> np.ndarray | None:
    """Per channel, lambda/D in pixels, if the telescope and the pixel scale are known."""
    if obs.diameter is None or obs.pixel_scale is None:
        return None
    return u.rad.to(u.mas, obs.wavelengths * 1e-6 / obs.diameter) / obs.pixel_scale


def cores(psf: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per channel, the core's place and Gaussian width, and whether it stands clear of the noise."""
    images = ratio(psf, np.abs(psf).max((1, 2), keepdims=True))
    y, x = np.unravel_index(blur(images.sum(0), 1).argmax(), psf.shape[1:])
    place, sigma, height = fit_gaussians(images, (x, y), 1.5, free=True)
    lit = height > 5 * np.median(np.abs(np.diff(images)), (1, 2))
    if not lit.any():
        lit = height >= height.max()
    if not height.any():
        raise InputError("psf has no bright core; give an image of the unocculted star.")
    channels = np.arange(len(psf))
    place = np.column_stack([np.interp(channels, channels[lit], axis[lit]) for axis in place.T])
    return place, sigma, lit


def _finite(psf: np.ndarray) -> np.ndarray:
    bad = ~np.isfinite(psf)
    if not bad.any():
        return psf
    return np.where(blocks(bad, 5), 0, smooth_fill(psf, bad))
