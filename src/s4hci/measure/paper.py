"""The measures of Fergus et al. (2014), section III.

The paper states a source's brightness as a share of the speckles: its mean over a 5 by 5 window, over the
data's mean there, both averaged over channels and exposures.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from s4hci.companion import Companion, add_light
from s4hci.compute import using
from s4hci.errors import InputError
from s4hci.geometry import offsets, to_detector
from s4hci.inference.limits import HALF_RING, Sensitivity
from s4hci.inference.peaks import local_maxima
from s4hci.inference.search import Search
from s4hci.observation import Observation
from s4hci.prepare import centred, with_psf
from s4hci.results.detection import Detection

__all__ = ["absolute_contrast", "companion_at_share", "sensitivity_map", "shot_noise", "sigmas_and_rank"]

WINDOW = 5  # pixels


class AbsoluteContrast(NamedTuple):
    separations: np.ndarray  # pixels
    wavelengths: np.ndarray  # microns
    before: np.ndarray  # (channel, separation)
    after: np.ndarray  # (channel, separation)


def companion_at_share(
    obs: Observation, separation: Any, position_angle: Any, share: float, spectrum: Any = "flat"
) -> Companion:
    """The companion that is this share of the speckles at its place: 0.02 for the paper's 2 %."""
    obs, unit = with_psf(centred(obs)), Companion(separation, position_angle, 1.0, spectrum)
    source, centers = unit.source(obs), obs.centers
    masks = np.broadcast_to(False if obs.mask is None else obs.mask, obs.data.shape)
    speckles = light = 0.0
    for exposure, cube in enumerate(obs.data):
        place = to_detector(source.offset, obs.rotations[exposure], obs.mirror)
        image = np.zeros_like(cube)
        add_light(image, obs, exposure, [source])
        for channel, (x, y) in enumerate(np.rint(centers[exposure] + (place.real, place.imag)).astype(int)):
            box = (channel, *(slice(max(n - WINDOW // 2, 0), max(n + WINDOW // 2 + 1, 0)) for n in (y, x)))
            usable = np.isfinite(cube[box]) & ~masks[exposure][box]
            speckles += cube[box][usable].sum(dtype=float)
            light += image[box][usable].sum(dtype=float)
    if speckles <= 0 or light <= 0:
        raise InputError(
            f"At a separation of {separation} and an angle of {position_angle} there is no starlight, or no "
            "companion could be seen; give a place in the field and outside the mask."
        )
    return replace(unit, contrast=float(share * speckles / light))


def sigmas_and_rank(
    image: np.ndarray, x: float, y: float, radius: float, others: Iterable[tuple[float, float]] = ()
) -> tuple[float, float]:
    """How far the peak within `radius` of a pixel stands above the rest of a map, and its rank among peaks.

    The rest is every finite pixel beyond two radii of it and of `others`, which are further sources' (x, y).
    Both are NaN if there is no peak, for which the paper's tables have a dash.
    """
    distance, known = np.abs(offsets(image.shape, (x, y))), np.isfinite(image)
    rest = known & (distance > 2 * radius)
    for other in others:
        rest &= np.abs(offsets(image.shape, other)) > 2 * radius
    peaks = local_maxima(np.where(known, image, -np.inf), known)
    heights, own = image[peaks], distance[peaks] <= radius
    if not own.any() or rest.sum() < 2:
        return np.nan, np.nan
    height = heights[own].max()
    rank = 1 + np.sum(heights[rest[peaks]] > height)
    return float((height - image[rest].mean()) / image[rest].std()), float(rank)


def sensitivity_map(found: Detection) -> np.ndarray:
    """(template, y, x): the share of the speckles at which a source's signal equals the largest noise peak.

    That peak is of either sign, and detected companions do not count. NaN where no share can be stated.
    """
    search = _search(found)
    obs, clear = search.scene.obs, search.clear
    with using():
        sensitivity = Sensitivity.of(search).snr
    largest = np.abs(found.template_snr[:, clear]).max(1, initial=0)[:, None, None]
    contrast = largest / np.where(clear & (sensitivity > 0), sensitivity, np.nan)
    light = ([template.contrast for template in search.maps.templates] @ _star(obs))[
        :, None, None
    ] * search.scene.throughput
    speckles = _windowed(_on_sky(search).sum(0))
    return contrast * light / np.where(speckles > 0, speckles, np.nan)


def absolute_contrast(found: Detection, template: int = 0) -> AbsoluteContrast:
    """The speckles over the unocculted star, as means round each ring: alone, and times the sensitivity."""
    search = _search(found)
    obs, (least, greatest) = search.scene.obs, search.scene.separations
    star, share = _star(obs), sensitivity_map(found)[template]
    ratio = _windowed(_on_sky(search)) / np.where(star > 0, star, np.nan)[:, None, None]
    separations = np.arange(np.ceil(least), np.floor(greatest) + 1)
    before, after = np.full((2, len(star), len(separations)), np.nan)
    for index, separation in enumerate(separations):
        ring = np.isfinite(share) & (np.abs(search.scene.separation - separation) <= HALF_RING)
        if ring.any():
            before[:, index], after[:, index] = ratio[:, ring].mean(1), (ratio * share)[:, ring].mean(1)
    return AbsoluteContrast(separations, obs.wavelengths, before, after)


def shot_noise(found: Detection) -> np.ndarray:
    """(y, x): equation 2, the root of the electrons that the whole sequence puts under the PSF's core.

    The core is where the PSF, averaged over channels, is above half its peak. As a share of the speckles,
    the noise is 1 over this.
    """
    search = _search(found)
    obs = search.scene.obs
    if not obs.gain:
        raise InputError("The shot noise needs the electrons per unit of the data; give the gain.")
    assert obs.psf is not None
    psf = obs.psf.mean(0)[:, :: -1 if obs.mirror else 1]
    electrons = ndimage.correlate(_on_sky(search).sum(0), psf > psf.max() / 2) * obs.gain * len(obs.data)
    return np.sqrt(np.where(search.scene.searched & (electrons > 0), electrons, np.nan))


def _search(found: Detection) -> Search:
    if not isinstance(found, Detection) or found.search is None:
        raise InputError(
            "This measure needs the fitted model; give what `detect` returned, not a saved copy."
        )
    return found.search


def _on_sky(search: Search) -> np.ndarray:
    """(channel, y, x): the mean of the exposures with North up, from their usable pixels; 0 if none."""
    return np.nan_to_num(search.scene.mean_on_sky()).astype(float)


def _windowed(images: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter(images, WINDOW, axes=(-2, -1))


def _star(obs: Observation) -> np.ndarray:
    """Per channel: the unocculted star's mean over the window."""
    assert obs.psf is not None
    return _windowed(obs.psf)[:, obs.psf.shape[1] // 2, obs.psf.shape[2] // 2]
