"""Thin cloud, which dims a companion with its star."""

import numpy as np

from s4hci.geometry import offsets
from s4hci.observation import Observation
from s4hci.prepare.findings import AGREES, UNKNOWN, USED, Finding
from s4hci.prepare.images import ratio

CLOUDY = 0.75  # of the clear level: seeing and the optics move single measures this far, but not all at once
CLEAR = 0.85  # the quantile of the exposures that is taken to be clear
RUINED = 1 / 6  # fainter exposures, or brighter by as much, are masked


def transparency(
    obs: Observation, images: np.ndarray, fine: np.ndarray, fwhm: float
) -> tuple[Observation, Finding]:
    """With `star_flux`, if cloud shows in these cut-outs about the star and in their fine structure.

    Cloud dims the halo and the speckles alike, at every separation. Seeing moves the two opposite ways, and a
    leak of the coronagraph changes only the inner part.
    """
    given = "steady" if obs.star_flux is None else _span(obs.star_flux)
    levels = _levels(obs, images, fine, fwhm)
    if len(images) < 2 or len(levels) < 3:
        return obs, Finding("star_flux", given, "there is nothing to compare", UNKNOWN)
    least = levels.min(0)
    clear = np.abs(least - (top := np.quantile(least, CLEAR, method="nearest"))) <= 0.1 * abs(top)
    levels = ratio(levels, np.median(levels[:, clear], 1, keepdims=True))
    flux = np.median(levels, 0)
    live = (flux > RUINED) & (flux < 1 / RUINED)
    if obs.star_flux is not None or "star_flux" in obs.trust:
        off = np.log(flux[live] / (1 if obs.star_flux is None else obs.star_flux[live]))
        verdict = AGREES if live.any() and off.std() < 1 - CLOUDY else UNKNOWN
        return obs, Finding("star_flux", given, f"the speckles give {_span(flux)}", verdict)
    if not np.any(live & (levels.max(0) < CLOUDY) & (levels.min(0) > CLOUDY * flux)):
        return obs, Finding("star_flux", given, "no exposure is dimmed throughout", AGREES)
    note = (
        f"Thin cloud dims the star to as little as {flux[live].min():.2f}. Each exposure is corrected and "
        "weighted for that, and the PSF is taken to be from a clear moment."
    )
    obs = obs.replace(star_flux=np.where(live, flux, 1), notes=(*obs.notes, note))
    return obs, Finding("star_flux", given, _span(flux[live]), USED)


def _levels(obs: Observation, images: np.ndarray, fine: np.ndarray, fwhm: float) -> np.ndarray:
    """(measure, exposure), with medians of 1: the lasting speckles in three annuli, and the halo's fall."""
    half = images.shape[1] // 2
    radius, inner = np.abs(offsets(images.shape, (half, half))), (obs.mask_radius or fwhm) + fwhm
    if half < inner + 6:
        return np.empty((0, len(images)))
    annuli = np.digitize(radius, np.linspace(inner, half, 4))
    speckles, halo = [], []
    for annulus in (annuli == index for index in (1, 2, 3)):
        values, light = fine[:, annulus], np.sort(images[:, annulus], 1)
        # Only the other exposures' signs, so that neither noise nor a hot pixel adds anything.
        top = np.quantile(np.abs(values), 0.98, axis=1, keepdims=True)
        speckles.append(
            np.mean(values.clip(-top, top) * np.sign(np.sign(values).sum(0) - np.sign(values)), 1)
        )
        halo.append(
            np.nan_to_num(light[np.arange(len(light)), np.isfinite(light).sum(1) // 2], posinf=0, neginf=0)
        )
    levels = np.array([*speckles, *-np.diff(halo, axis=0)], float)
    usual = np.median(levels, 1)
    return levels[usual > 0] / usual[usual > 0, None]


def _span(flux: np.ndarray) -> str:
    return f"{flux.min():.2f} to {flux.max():.2f} of the PSF's"
