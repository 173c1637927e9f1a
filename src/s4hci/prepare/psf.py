"""The image of a point source, and its width."""

import numpy as np
from astropy import units as u
from scipy import ndimage, special

from s4hci.compute import each, using
from s4hci.errors import InputError
from s4hci.geometry import offsets, shift
from s4hci.observation import FLUX_UNIT, Observation
from s4hci.prepare import flaws, speckles, spots
from s4hci.prepare.centring import centred
from s4hci.prepare.checks import require_speckles
from s4hci.prepare.images import (
    AIRY_SIGMA,
    as_pairs,
    blocks,
    blur,
    circles,
    fit_gaussians,
    mean,
    quantile,
    ratio,
    sample,
    smooth_fill,
    spread,
)
from s4hci.prepare.raw import frames, typical

REACH = 4.0  # of the PSF, in lambda/D at the reddest channel
FROM_SPOTS = "the satellite spots, "
CENTRED = 0.04  # pixels
SHARPEST = 0.8  # pixels for each lambda/D


def with_psf(obs: Observation) -> Observation:
    """The same data, with the PSF that detection will use: finite, odd-sized, centred and cropped."""
    with using():
        return with_psf_and_resolution(obs)[0]


def with_psf_and_resolution(obs: Observation) -> tuple[Observation, np.ndarray]:
    """As `with_psf`, and its width in pixels for each channel."""
    obs = obs.with_one_band()
    if obs.psf is None:
        require_speckles(obs)
        obs = _modelled(centred(obs))
    assert obs.psf is not None
    psf, notes = _finite(obs.psf), list(obs.notes)
    if not obs.relative and "psf" not in obs.trust and (kind := _normalisation(psf)):
        notes.append(
            f"The PSF's {kind} is 1, so it is taken to be normalised. If "
            "the data are in those units too, give "
            "--trust psf (in Python, trust='psf')."
        )
        obs = obs.replace(relative=True)
    if (hot := _hot_pixels(obs, psf)).any():
        psf = smooth_fill(psf, hot)
        notes.append(f"Hot and cold pixels in the PSF were filled in: {hot.sum()}.")
    psf, resolution = _ready(obs, psf)
    obs = obs.replace(psf=psf, provenance={"psf": "given", **obs.provenance}, notes=tuple(notes))
    return _as_the_star(obs), resolution


def _normalisation(psf: np.ndarray) -> str:
    """What is 1 in every channel, or in the brightest."""
    measures = {"peak": psf.max((1, 2)), "sum": psf.sum((1, 2), float)}
    return next((name for name, values in measures.items() if abs(values.max() - 1) < 1e-5), "")


def _hot_pixels(obs: Observation, psf: np.ndarray) -> np.ndarray:
    """First those that no telescope could make, since they may outshine the core that gives the width."""
    hot, widths = np.zeros(psf.shape, bool), np.full(len(psf), SHARPEST)
    if min(psf.shape[1:]) < 9:
        return hot
    noise = np.maximum(flaws.roughness(psf), 1e-3 * psf.max((1, 2)))  # its own rings are no flaws
    for _ in range(2):
        hot.ravel()[flaws.spikes(np.ascontiguousarray(psf), noise, widths)] = True
        widths = _airy_width(cores(smooth_fill(psf, hot))[1]) / 1.5
    return hot


def _as_the_star(obs: Observation) -> Observation:
    """A PSF of a known flux density becomes the star if the star's is known too, and else one jansky."""
    if not obs.relative or obs.psf is None or obs.psf_flux is None:
        return obs
    janskys = np.ones_like(obs.psf_flux)
    if obs.star_spectrum is not None:
        janskys = FLUX_UNIT.to(u.Jy, obs.star_spectrum, u.spectral_density(obs.wavelengths * u.um))
    psf = obs.psf * (janskys / obs.psf_flux)[:, None, None]
    return obs.replace(psf=psf, psf_flux=janskys, relative=obs.star_spectrum is None)


def _ready(obs: Observation, psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    place, sigma, lit = cores(psf)
    if obs.provenance.get("psf", "").startswith(FROM_SPOTS):  # spots sit on a halo, which widens them
        resolution = _speckle_size(obs) if (limit := diffraction_limit(obs)) is None else limit
    else:
        resolution = obs.wavelengths * np.median((_airy_width(sigma) / obs.wavelengths)[lit])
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
    if min(psf.shape[1:]) < 3 or not np.any(psf.max((1, 2)) > np.maximum(psf.min((1, 2)), 0)):
        raise InputError(
            f"psf, of shape {psf.shape}, has no bright core; give an image of the unocculted star."
        )
    images = ratio(psf, np.abs(psf).max((1, 2), keepdims=True))
    y, x = np.unravel_index(blur(images.sum(0), 1).argmax(), psf.shape[1:])
    place, sigma, height = fit_gaussians(images, (x, y), 1.5, free=True)
    for channel in np.flatnonzero(sigma.max(1) < 0.8):
        place[channel], sigma[channel] = _narrow_core(images[channel], place[channel])
    lit = height > 5 * np.median(np.abs(np.diff(images)), (1, 2))
    if not lit.any():
        lit = height >= height.max()

    channels = np.arange(len(psf))
    place = np.column_stack([np.interp(channels, channels[lit], axis[lit]) for axis in place.T])
    return place, np.sqrt(sigma.prod(-1)), lit


def _narrow_core(image: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Place and widths of the Gaussian through the middle pixels, where too few are lit for moments."""
    x, y = near.round().astype(int)
    padded = np.pad(image, 1)
    before, top, after = np.log(np.transpose([padded[y + 1, x : x + 3], padded[y : y + 3, x + 1]]).clip(0.01))
    curvature = np.maximum(2 * top - before - after, 1.0)
    return (x, y) + (after - before) / (2 * curvature), curvature**-0.5


def _finite(psf: np.ndarray) -> np.ndarray:
    bad = ~np.isfinite(psf)
    if not bad.any():
        return psf
    return np.where(blocks(bad, 5), 0, smooth_fill(psf, bad))


def _airy_width(sigma: np.ndarray) -> np.ndarray:
    """lambda/D from a core's Gaussian width, less that of a pixel."""
    return np.sqrt(np.maximum(sigma**2 - 1 / 12, 0.05)) / AIRY_SIGMA


def airy(resolution: np.ndarray, widening: float = 1.0) -> np.ndarray:
    """(channel, y, x): Airy patterns of unit flux, averaged over each pixel."""
    half = int(np.ceil(REACH * resolution.max()))
    size, resolution = 2 * half + 1, widening * resolution
    radii = np.abs(offsets((3 * size,) * 2, (3 * half + 1,) * 2)) / 3
    phase = np.pi * np.maximum(radii, 1e-6) / resolution[:, None, None]
    fine = np.pi * (special.j1(phase) / phase / resolution[:, None, None]) ** 2
    return fine.reshape(-1, size, 3, size, 3).mean((2, 4))


def _modelled(obs: Observation) -> Observation:
    """With a PSF made from the satellite spots, or else from lambda/D."""
    resolution, origin = diffraction_limit(obs), "the telescope's lambda/D"
    if resolution is None:
        resolution, origin = _speckle_size(obs), "the speckles' size"
    pattern = spots.main_pairs(spots.pattern_of(obs))
    light = _starlight(obs, resolution)
    if len(pattern) and (psf := _from_spots(obs, pattern, resolution, light)) is not None:
        relative = obs.spot_ratio is None or not np.all(obs.spot_ratio > 0)
        if obs.spot_ratio is not None and not relative:
            psf = psf / obs.spot_ratio[:, None, None]
        origin = FROM_SPOTS + ("with one spot's flux" if relative else "and their ratio to the star")
    else:
        psf, relative = airy(resolution) * light[:, None, None], True
        origin = f"an Airy pattern of {origin}, with the flux of the star's halo"
    return obs.replace(psf=psf, relative=relative, provenance={**obs.provenance, "psf": origin})


def _speckle_size(obs: Observation) -> np.ndarray:
    exposure, channels = typical(obs, 6)
    return obs.wavelengths * np.median(
        speckles.grain(frames(obs, exposure, channels)) / obs.wavelengths[channels]
    )


def _starlight(obs: Observation, resolution: np.ndarray) -> np.ndarray:
    """Per channel, the halo's flux over one range of lambda/D: a measure of the star's spectrum."""
    reach = min(min(obs.data.shape[2:]) / 2 / resolution.max(), 16)
    places = np.multiply.outer(resolution, circles(reach * np.linspace(0.5, 0.9, 6), 60)).astype("c8")
    levels = []
    for exposure in spread(len(obs.data), 5):
        cube = frames(obs, exposure)
        rings = quantile(sample(cube, obs.centers[exposure], places), 0.5).astype(float)
        sky = quantile(cube[:, ::3, ::3].reshape(len(cube), -1), 0.02).astype(float)
        levels.append(mean(rings, 1) - np.maximum(sky, 0))
    level = np.nan_to_num(quantile(np.array(levels).T, 0.5)).clip(0)
    if not level.any():
        level = np.ones_like(level)
    # Wavefront errors scatter a share of the light that falls as the square of the wavelength.
    return level * np.pi * (reach * resolution) ** 2 * (resolution / resolution.mean()) ** 2


def _from_spots(
    obs: Observation, pattern: np.ndarray, resolution: np.ndarray, light: np.ndarray
) -> np.ndarray | None:
    """Airy cores with the spots' flux and their width across the radius, along which they are smeared."""
    half = int(np.ceil(4 * resolution.max())) + 2

    def registered(exposure: int) -> np.ndarray:
        places = spots.expected(pattern, obs.wavelengths, obs.centers[exposure]).reshape(len(resolution), -1)
        cuts, corners, _ = spots.cut_out(frames(obs, exposure), places, half)
        moved = shift(cuts.shape, half - (as_pairs(places) - corners))(cuts)
        return np.where(cuts.any((2, 3), keepdims=True), moved, np.nan)

    cuts = np.array(each(registered, spread(len(obs.data), 9)))
    # Exposures far from the usual flux are ruined ones.
    flux = np.moveaxis(cuts[..., half - 1 : half + 2, half - 1 : half + 2].sum((-2, -1)), 0, -1)
    usual = np.abs(ratio(flux, quantile(flux, 0.5)[..., None]) - 1) < 0.7
    cuts = np.nan_to_num(mean(np.where(np.moveaxis(usual, -1, 0)[..., None, None], cuts, np.nan)))
    directions = np.repeat(pattern / np.abs(pattern), 2)
    turned = np.stack([_turned(cuts[:, spot], way) for spot, way in enumerate(directions)], 1)
    # The halo changes quickly with radius, so each radius takes its level from both sides of the spot.
    aside = np.abs(np.abs(np.arange(-half, half + 1)) / resolution[:, None] - 2.8) < 0.7
    turned -= ratio(aside, aside.sum(1, keepdims=True))[:, None, None] @ turned
    _, sigma, height = fit_gaussians(turned, half, AIRY_SIGMA * resolution[:, None, None], free=True)
    width = _airy_width(sigma[..., 1]) / resolution[:, None]
    good = (height > 0) & (width > 0.5) & (width < 2)
    if not (lit := good.any(1) & (light > 0)).any():
        return None
    model = airy(resolution, float(np.median(width[good])))
    _, model_sigma, model_height = fit_gaussians(model, model.shape[1] // 2, 1.5, free=True)
    flux = mean(np.where(good, height * sigma.prod(-1), np.nan), 1) / (model_height * model_sigma.prod(-1))
    # Where the spots have left the frame, the halo carries their flux on.
    channels = np.arange(len(lit))
    flux = light * np.interp(channels, channels[lit], flux[lit] / light[lit])
    return model * flux[:, None, None]


def _turned(images: np.ndarray, direction: complex) -> np.ndarray:
    """Square images, turned so that x runs along `direction`."""
    half = images.shape[-1] // 2
    places = offsets(images.shape, (half, half)) * direction + half * (1 + 1j)
    return np.array([ndimage.map_coordinates(image, [places.imag, places.real], order=5) for image in images])
