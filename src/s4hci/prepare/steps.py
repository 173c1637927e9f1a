"""From an observation to a scene."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.compute import using
from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare import spots, zone
from s4hci.prepare.centring import centred
from s4hci.prepare.checks import (
    may_be_radians,
    named,
    require_diversity,
    require_milliarcseconds,
    require_speckles,
)
from s4hci.prepare.consistency import checked
from s4hci.prepare.findings import Finding, accepted
from s4hci.prepare.images import as_pairs, grown, spread
from s4hci.prepare.psf import FROM_SPOTS, with_psf_and_resolution
from s4hci.prepare.raw import brightness, typical
from s4hci.prepare.registration import align, rectify
from s4hci.prepare.repair import Cleaned, clean, compact, workspace
from s4hci.prepare.scene import Scene

SPOT_MASK = 2.2  # lambda/D: to the far side of a spot's first ring
SPOT_TRACK = 1.5  # lambda/D kept from a spot's path through the channels
LEAST_MOTION = 0.6  # lambda/D
OPAQUE = 0.1  # the transmission below which nothing is searched
EVERYDAY = (2.0**-10, 2.0**20)  # speckle levels that need no rescaling


def prepare(
    obs: Observation,
    separations: Any = None,
    alone: bool = True,
    copying: Callable[[], object] = lambda: None,
) -> Scene:
    """Make an observation ready for a speckle model.

    `separations` are the least and greatest to search. A star that is not `alone` has others to learn from.
    `copying` is called before the data or their variance are copied to be mended, and may refuse that.
    """
    with using():
        obs = _without_void_variance(obs.with_one_band())
        require_milliarcseconds(obs)
        require_speckles(obs)
        if alone:
            require_diversity(obs)
        obs, resolution, findings = measured(obs)
        given, centers, judged = obs, obs.centers, accepted(obs, findings)
        obs, scale = _in_everyday_units(obs, copying)
        stated = spots.stated(obs)
        cleaned = clean(obs, resolution, scale != 1, copying)
        center = centers.mean((0, 1)) if (moves := np.any(centers != centers[0, 0])) else centers[0, 0]
        if moves or obs.distortion is not None or obs.star_flux is not None:
            copying()
        if moves:
            cleaned = align(cleaned, center - centers, given)
        if obs.distortion is not None:
            cleaned, obs = rectify(cleaned, obs, center, given)
        if obs.star_flux is not None:
            cleaned, obs = _under_a_clear_sky(cleaned, obs, given)
        obs = obs.replace(data=cleaned.data, variance=cleaned.variance, mask=None, center=center, spots=None)
        scene = _scene(obs, cleaned, resolution, stated[0] if stated else None, separations, scale)
        scene = replace(scene, findings=judged)
        return _where_sources_move(scene) if alone else scene


def measured(obs: Observation) -> tuple[Observation, np.ndarray, list[Finding]]:
    """The same data with their centres, PSF and transparency; the resolution; and what the checks found."""
    ready, resolution = with_psf_and_resolution(centred(obs))
    ready, findings = checked(ready, resolution, not obs.has_center)
    return ready, resolution, findings


def _under_a_clear_sky(cleaned: Cleaned, obs: Observation, given: Observation) -> tuple[Cleaned, Observation]:
    """Each exposure over the star's flux in it. A dim one then counts as a short one."""
    assert obs.star_flux is not None
    times = obs.star_flux * (1 if obs.exposure_times is None else obs.exposure_times)
    if np.any(obs.star_flux != 1):
        flux = obs.star_flux.astype("f4")[:, None, None, None]
        space = workspace(cleaned.data, not np.may_share_memory(cleaned.data, given.data))
        variance = None if cleaned.variance is None else cleaned.variance / flux**2
        cleaned = replace(cleaned, data=np.divide(cleaned.data, flux, space), variance=variance)
    return cleaned, obs.replace(star_flux=None, exposure_times=times)


def _scene(
    obs: Observation,
    cleaned: Cleaned,
    resolution: np.ndarray,
    stated: np.ndarray | None,
    wanted: Any,
    scale: float,
) -> Scene:
    fwhm, mask, notes = float(resolution.mean()), cleaned.mask, list(cleaned.notes)
    shape = obs.data.shape[2:]
    live = np.broadcast_to(~mask.all((2, 3)), obs.data.shape[:2])
    lit = np.flatnonzero(live.any(0))
    edge, core = _edge_and_core(cleaned.outside, obs.center)
    saturated = zone.saturated_radius(cleaned.unsaturated, obs.center)
    if obs.mask_radius is None:
        cube = np.where(core, 0, cleaned.pattern[lit[spread(len(lit), 8)]])
        obs, note = _with_mask_radius(obs, cube, fwhm, saturated)
        notes.append(note)
    obs = obs.replace(mask_radius=max(obs.mask_radius or 0, saturated))
    clear = zone.clear_of_edges(edge, fwhm)
    separations = zone.search_range(obs, clear, fwhm, wanted, saturated)
    if (shadow := zone.shadows(obs, cleaned.pattern[lit].mean(0), cleaned.outside, fwhm)).any():
        mask = mask | shadow
        notes.append(f"An opaque bar or strut hides {shadow.mean():.1%} of the field, which is not searched.")
    usable = clear & ~grown(_mostly_masked(mask, live, shape) & ~cleaned.outside, 2 * round(fwhm) + 1)

    if obs.transmission_map is not None:
        usable &= obs.transmission_map > OPAQUE

    channels = np.intersect1d(typical(obs, 5)[1], lit)
    channels = channels if len(channels) else lit[:1]
    cube = np.where(cleaned.outside, np.nan, cleaned.pattern[channels])
    pattern = spots.combined(stated, spots.find_pattern(cube, obs.wavelengths[channels], obs.center))
    places = None
    if len(pattern):
        pattern = spots.refined(cube, obs.wavelengths[channels], obs.center, pattern)
        mask = np.logical_or(
            mask,
            spots.footprints(obs, pattern, SPOT_MASK * resolution),
            out=mask if mask.shape == obs.data.shape else None,
        )
        usable &= ~spots.footprints(obs, pattern, SPOT_TRACK * resolution)[lit].any(0)
        places = as_pairs(spots.expected(spots.main_pairs(pattern), obs.wavelengths, obs.centers))
        places = places.reshape(*live.shape, -1, 2)
        notes.append(f"{2 * len(pattern)} satellite spots are masked, and their tracks are not searched.")
    if not obs.relative and _outshines_star(obs, cleaned.pattern[lit]):
        notes.append("The PSF is fainter than the speckles, so it cannot be the star in the data's units.")
        obs = obs.replace(relative=True)
    notes += _cautions(obs, separations[1], fwhm)
    obs = obs.replace(
        mask=compact(mask) if mask.any() else None,
        spots=places,
        notes=tuple(dict.fromkeys([*obs.notes, *notes])),
    )
    searched = zone.on_sky(obs, usable, separations)
    return Scene(
        obs, resolution, separations, searched, scale=scale, unsaturated=cleaned.unsaturated, detector=usable
    )


def _where_sources_move(scene: Scene) -> Scene:
    """Without the separations at which a companion stays on one speckle, and so cannot be told from it."""
    obs = scene.obs
    turn = np.radians(obs.field_rotation)
    least = LEAST_MOTION * scene.fwhm / np.hypot(turn, np.ptp(np.log(obs.wavelengths)))
    if least <= scene.separations[0]:
        return scene
    searched = scene.searched & (np.abs(scene.offsets) >= least)
    if least > scene.separations[1] - scene.fwhm or not searched.any():
        raise InputError(
            f"In {named(obs)} a companion moves too little against the speckles to be told from them inside "
            f"{least:.0f} px. Give more field rotation, a wider band, or reference stars."
            + " The angles are degrees: if yours are radians, convert them."
            * may_be_radians(obs)
        )
    note = (
        f"Inside {least:.1f} px a companion moves too little against the speckles, and nothing is searched."
    )
    return replace(
        scene,
        obs=obs.replace(notes=(*obs.notes, note)),
        separations=(least, scene.separations[1]),
        searched=searched,
    )


def _outshines_star(obs: Observation, pattern: np.ndarray) -> bool:
    """Whether the PSF was normalised, as many are: without a coronagraph the two peaks are merely equal."""
    assert obs.psf is not None
    return bool(np.nanquantile(pattern[:: -(-len(pattern) // 4)], 0.99) > 2 * obs.psf.max())


def _without_void_variance(obs: Observation) -> Observation:
    """A variance with no usable value says nothing; tiny or huge units leave one so in float32."""
    if obs.variance is None or any(((v > 0) & (v < np.inf)).any() for v in np.atleast_1d(obs.variance)):
        return obs
    return obs.replace(
        variance=None, notes=(*obs.notes, "The variance holds no usable value, and is ignored.")
    )


def _in_everyday_units(obs: Observation, copying: Callable[[], object]) -> tuple[Observation, float]:
    level = brightness(obs, np.array([typical(obs, 1)[0]])).max()
    if level == 0 or EVERYDAY[0] < level < EVERYDAY[1]:
        return obs, 1.0
    assert obs.psf is not None
    copying()
    power = 8 - int(np.log2(level))
    with np.errstate(over="ignore"):  # a flaw may be huge, and is as much a flaw when infinite
        return obs.replace(
            data=np.ldexp(obs.data, power),
            psf=np.ldexp(obs.psf, power),
            variance=None if obs.variance is None else np.ldexp(obs.variance, 2 * power),
            gain=obs.gain and obs.gain / 2.0**power,
        ), 2.0**power


def _edge_and_core(outside: np.ndarray, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the pixels without data: those beyond the field's edge, and those blanked out about the star."""
    if not outside.any():
        return outside, outside
    labels, _ = ndimage.label(np.pad(outside, 1, constant_values=True))
    rim, labels = labels[0, 0], labels[1:-1, 1:-1]
    star = labels[round(center[1]), round(center[0])]
    return labels == rim, (labels == star) & (star not in (0, rim))


def _with_mask_radius(
    obs: Observation, cube: np.ndarray, fwhm: float, saturated: float
) -> tuple[Observation, str]:
    radius, origin = zone.coronagraph_radius(cube, obs.center, fwhm), "the star's radial profile"
    if saturated:
        radius, origin = saturated, "the star's saturated core"
    elif radius is None or radius < fwhm:
        radius, origin = fwhm, "one lambda/D, as no coronagraph's shadow is wider"
    note = f"The mask's radius was not given. It is taken as {radius:.1f} px, from {origin}."
    return obs.replace(mask_radius=radius, provenance={**obs.provenance, "mask_radius": origin}), note


def _mostly_masked(mask: np.ndarray, live: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(y, x): masked in most of the frames that are not masked whole."""
    if mask.shape[2:] == (1, 1):
        return np.zeros(shape, bool)
    frames = np.argwhere(live)
    exposures, channels = frames[spread(len(frames), 41)].T
    return np.broadcast_to(mask, (*live.shape, *shape))[exposures, channels].mean(0) > 0.5


def _cautions(obs: Observation, farthest: float, fwhm: float) -> list[str]:
    notes = []
    if len(obs.angles) > 2:
        # Exposures follow each other closely, so the field turns in one by at most the step to the next.
        steps = np.abs((np.diff(obs.angles) + 180) % 360 - 180)
        turn = np.quantile(np.minimum(steps[1:], steps[:-1]), 0.9)
        if (smear := np.radians(turn) * farthest) > fwhm:
            notes.append(
                f"The field turns {turn:.1f} degrees from one exposure to the next. If it turns as much "
                f"within one, a companion beyond {farthest * fwhm / smear:.0f} px is smeared by more than "
                "its width, and its contrast comes out too low."
            )
    if not obs.oriented:
        notes.append("North is unknown, so position angles are in the detector's frame.")
    if obs.relative and obs.psf_flux is not None:
        notes.append("The star's flux is unknown, so there are flux densities but no contrasts.")
    elif obs.relative:
        notes.append(
            "The star's flux is unknown, so contrasts are relative to the PSF that stands in for it."
        )
    elif obs.provenance["psf"].startswith(FROM_SPOTS):
        notes.append(
            "The star's flux comes from the satellite spots, which speckles can bias by a fifth or more."
        )
    return notes
