"""The centre, the wavelengths, the PSF and the star's flux, checked against the speckles.

The angles need a speckle model, so the search checks those.
"""

import math

import numpy as np
from scipy import fft

from s4hci.geometry import Rings, offsets, rescale
from s4hci.observation import Observation
from s4hci.prepare import speckles
from s4hci.prepare.centring import CONVINCING, EXPANSION, WORST, locate
from s4hci.prepare.findings import AGREES, CONTRADICTS, UNKNOWN, USED, Finding
from s4hci.prepare.images import ratio, stamps
from s4hci.prepare.psf import diffraction_limit
from s4hci.prepare.raw import frames, typical
from s4hci.prepare.transparency import transparency

REACH = 9  # resolution elements beyond the mask that are looked at
WIDEST = 64  # pixels: the most that this may be
DITHER = (0.5, 0.2)  # pixels, and resolution elements: a frame that lies further off is moved
BESIDE = 6.0  # pixels from the given centre, within which a bright source is the star itself
SIGMAS = 5.0  # from which a measured centre contradicts the given one
WIDTHS = (0.7, 1.42)  # a PSF's over the speckles': what apodizers, Lyot stops and the noise can give


def checked(obs: Observation, resolution: np.ndarray, found: bool) -> tuple[Observation, list[Finding]]:
    """With each frame's centre and transparency, where those vary. The centre may have been `found`."""
    exposure, channels = typical(obs, 3)
    channel = int(channels[len(channels) // 2])
    fwhm, size = float(resolution[channel]), obs.data.shape[2:]
    half = int(min((obs.mask_radius or 2 * fwhm) + REACH * fwhm, WIDEST, min(size) / 2))
    images = _cut(obs.data[:, channel], obs.centers[:, channel], half)
    fine = speckles.fine_structure(images, fwhm)
    moved = np.zeros((len(images), 2))
    if not found and "center" not in obs.trust:
        moved = _dithers(fine, obs.centers[:, channel], exposure, fwhm)
    given = "({:.2f}, {:.2f})".format(*obs.centers.mean((0, 1)))
    if moved.any():
        obs = obs.replace(center=(obs.centers + moved[:, None]).clip(0, np.subtract(size[::-1], 1)))
        images = _cut(obs.data[:, channel], obs.centers[:, channel], half)
        fine = speckles.fine_structure(images, fwhm)
    cube = _cut(frames(obs, exposure, channels), obs.centers[exposure, channels], half)
    textures, stars = speckles.texture(cube), half + _fraction(obs.centers[exposure, channels])
    if found:
        center = Finding("center", "nothing", f"{given}, from {obs.provenance['center']}", USED)
    else:
        obs, center = _center(obs, exposure, speckles.symmetry(textures), stars.mean(0), given, moved)
    obs, cloud = transparency(obs, images, fine, fwhm)
    findings = [
        center,
        _wavelengths(obs, channels, textures, stars, fwhm),
        _psf(obs, resolution, channels, cube),
    ]
    return obs, [*findings, cloud]


def _cut(cube: np.ndarray, centers: np.ndarray, half: int) -> np.ndarray:
    return stamps(cube, centers.round().astype(int)[:, None], half)[:, 0]


def _fraction(centers: np.ndarray) -> np.ndarray:
    return centers - centers.round()


def _dithers(fine: np.ndarray, centers: np.ndarray, exposure: int, fwhm: float) -> np.ndarray:
    """(exposure, 2): how far each frame's speckles lie from where its centre puts them; 0 if hardly."""
    side = fft.next_fast_len(fine.shape[1] - 1, True)
    spectra = fft.rfft2(np.sign(fine), (side, side))
    matches = fft.fftshift(fft.irfft2(spectra * spectra[exposure].conj(), (side, side)), (1, 2))
    expected, least = (
        side // 2 + _fraction(centers) - _fraction(centers[exposure]),
        max(DITHER[0], DITHER[1] * fwhm),
    )
    moved = np.column_stack(np.divmod(matches.reshape(len(fine), -1).argmax(1), side)[::-1]) - expected
    for index in range(len(moved)):
        place, significance = speckles.summit(matches[index]) if np.abs(moved[index]).max() > 0.5 else (0, 0)
        moved[index] = (place - expected[index]) * (significance > CONVINCING)
    moved -= np.median(moved, 0)
    return moved * (np.hypot(*moved.T) > least).any()


def _center(
    obs: Observation,
    exposure: int,
    symmetry: tuple[np.ndarray, float],
    star: np.ndarray,
    given: str,
    moved: np.ndarray,
) -> tuple[Observation, Finding]:
    """`symmetry` is that of cut-outs in which the given centre is at `star`."""
    gap, error = symmetry[0] - star, 0.0
    dithered = np.mean(np.hypot(*moved.T) > DITHER[0]) > 1 / 3  # then no frame need be at the given centre
    if dithered or math.hypot(*gap) > WORST:
        exposure, channels = typical(obs, 6)
        cube, stated = frames(obs, exposure, channels), obs.centers[exposure, channels].mean(0)
        located, source = locate(cube, obs.wavelengths[channels]), speckles.lone_source(cube)
        if source is not None and min(math.dist(source, at) for at in (stated, stated[::-1])) > BESIDE:
            located = None  # a bright binary has a symmetry of its own
        if located and not dithered and located[2] != EXPANSION:  # a few speckles can pair up about any point
            whole = speckles.envelope(cube)
            there, here = (speckles.mirrored_likeness(whole, at) for at in (located[0], stated))
            located = located if 1 - there < 0.7 * (1 - here) else None
        if located is None and not dithered:
            return obs, Finding("center", given, "the speckles do not fix it", UNKNOWN)
        if located is None:
            measured = f"the star moves over {np.ptp(moved, axis=0).max():.1f} px, and cannot be found"
            return obs, Finding("center", given, measured, CONTRADICTS, "Give a center for each frame.")
        gap, error = located[0] - stated, located[1]
    place = "({:.2f}, {:.2f})".format(*(obs.centers.mean((0, 1)) + gap))
    if not dithered and math.hypot(*gap) > max(WORST, SIGMAS * error):
        swapped = (
            math.dist(obs.centers.mean((0, 1))[::-1], obs.centers.mean((0, 1)) + gap) < math.hypot(*gap) / 2
        )
        remedy = f"Give that center, or none{'; it is (x, y), not (y, x)' * swapped}."
        measured = f"the speckles put the star at {place}, {math.hypot(*gap):.1f} px away"
        return obs, Finding("center", given, measured, CONTRADICTS, remedy)
    if not moved.any():
        return obs, Finding("center", given, place, AGREES)
    if dithered:
        obs = obs.replace(center=obs.center + gap, center_error=error)
    measured = f"about {place}; the star moves over {np.ptp(moved, axis=0).max():.1f} px"
    obs = obs.replace(provenance={**obs.provenance, "center": "the speckles, frame by frame"})
    return obs, Finding("center", given, measured, USED)


def _wavelengths(
    obs: Observation, channels: np.ndarray, textures: np.ndarray, stars: np.ndarray, fwhm: float
) -> Finding:
    """Speckles expand in proportion to the wavelength."""
    microns = obs.wavelengths[channels]
    given = (
        f"{obs.wavelengths[0]:.4g}" + f" to {obs.wavelengths[-1]:.4g}" * (len(obs.wavelengths) > 1) + " µm"
    )
    if len(channels) == 1:
        return Finding("wavelengths", given, "there is only one", UNKNOWN)
    size = textures.shape[1]
    clear = np.abs(offsets((size, size), (size // 2,) * 2)) > (obs.mask_radius or 0) + fwhm

    def likeness(power: int) -> float:
        steps = microns**power / (microns**power).max()
        images = rescale(textures.shape, stars.T[..., None], steps, size)(textures * clear)
        return float(ratio(np.sum(images[1:] * images[:-1]), np.sum(images[1:] ** 2 + images[:-1] ** 2) / 2))

    own, chance = likeness(1), CONVINCING * fwhm / np.sqrt(max(clear.sum(), 1) * (len(channels) - 1))
    if own > 0.5:  # nothing could do twice as well
        return Finding("wavelengths", given, f"the speckles expand so (correlation {own:.2f})", AGREES)
    if (backward := likeness(-1)) > max(2 * own, chance):
        measured = f"the speckles expand the other way (correlation {backward:.2f}, against {own:.2f})"
        return Finding("wavelengths", given, measured, CONTRADICTS, "Give the wavelengths in reverse order.")
    verdict = AGREES if own > chance else UNKNOWN
    return Finding("wavelengths", given, f"the speckles' expansion has a correlation of {own:.2f}", verdict)


def _psf(obs: Observation, resolution: np.ndarray, channels: np.ndarray, cube: np.ndarray) -> Finding:
    """A PSF is as wide as a speckle. Only jitter or seeing widen it, and those also fill its dark ring."""
    assert obs.psf is not None
    origin, width = obs.provenance["psf"], float(resolution[channels].mean())
    if origin.startswith(("an Airy", "the satellite")):
        return Finding("psf", "nothing", origin, USED)
    given, limit = f"{width:.1f} px wide", diffraction_limit(obs)
    if limit is not None and WIDTHS[0] < width / limit[channels].mean() < WIDTHS[1]:
        return Finding("psf", given, f"λ/D is {limit[channels].mean():.1f} px", AGREES)
    factor = float(np.median(resolution[channels] / speckles.grain(cube)))
    measured = f"the speckles are {width / factor:.1f} px wide"
    if WIDTHS[0] < factor < WIDTHS[1]:
        return Finding("psf", given, measured, AGREES)
    middle = channels[len(channels) // 2]
    blurred = factor > 1 and not _has_rings(obs.psf[middle], resolution[middle])
    if obs.relative or blurred or speckles.lone_source(cube) is not None:
        return Finding("psf", given, measured, UNKNOWN)
    return Finding(
        "psf", given, measured, CONTRADICTS, "Give a PSF at the data's pixel scale and wavelengths."
    )


def _has_rings(psf: np.ndarray, width: float) -> bool:
    rings = Rings(np.abs(offsets(psf.shape, (len(psf) // 2,) * 2)) * 5 / width)
    profile = rings.mean(psf[None] / psf.max(), 0.5)[0, :13]
    return bool(np.any(profile > 1.1 * np.minimum.accumulate(profile) + 1e-3))
