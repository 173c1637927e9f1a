"""Where a companion can be looked for."""

from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.errors import InputError
from s4hci.geometry import offsets, to_detector
from s4hci.observation import Observation
from s4hci.prepare.images import blocks, blur, circles, grown, quantile, sample, spread

EDGE = 1.5  # resolution elements kept from the field's edge
SHADOW, LONG = 0.1, 5.0  # of its ring's light, and resolution elements: what makes a place a shadow
RING_SHARE = 0.75  # of a ring that must be clear of the edge for it to be searched by default


def coronagraph_radius(cube: np.ndarray, center: np.ndarray, fwhm: float) -> float | None:
    """Where the star's light, falling towards the star, is half way down; None if it does not fall."""
    radii = np.arange(0, min(10 * fwhm, min(cube.shape[1:]) / 3), 0.5)
    rings = sample(cube.mean(0)[None], center, circles(radii, 48)[None])[0]
    profile = quantile(rings, 0.5)
    profile = profile[~np.isnan(profile)]
    dip = np.minimum.accumulate(profile)  # a spot of Arago may stand in the middle of the shadow
    rim = int((profile - dip).argmax())
    if profile[rim] - dip[rim] <= 0.15 * np.ptp(profile):
        return None
    return float(radii[np.flatnonzero(profile[:rim] <= (profile[rim] + dip[rim]) / 2)[-1]] + 0.25)


def saturated_radius(unsaturated: np.ndarray | None, center: np.ndarray) -> float:
    """Out to where the star is saturated all round, in most frames."""
    if unsaturated is None:
        return 0.0
    return float(np.abs(offsets(unsaturated.shape, center))[unsaturated > 0.5].min(initial=len(unsaturated)))


def shadows(obs: Observation, image: np.ndarray, outside: np.ndarray, fwhm: float) -> np.ndarray:
    """(y, x): about the long, narrow and nearly black places in the star's halo that no known mask explains.

    Dark speckles are short, and a hole that wavefront control has dug is wide.
    """
    radius, none = np.abs(offsets(image.shape, obs.center)), np.zeros(image.shape, bool)
    if obs.transmission_map is not None:
        return none
    smooth, rings = blur(image, 0.4 * fwhm), np.rint(radius).astype(int)
    around = sample(smooth[None], obs.center, circles(np.arange(rings.max() + 1.0), 64)[None])[0]
    level = np.nan_to_num(quantile(around, 0.5))[rings]
    dark = (smooth < SHADOW * level) & (radius > (obs.mask_radius or 0) + fwhm) & ~grown(outside, 5)
    dark &= level > 10 * np.median(np.abs(image - smooth)[radius > 0.7 * radius.max()]) / max(fwhm, 1)
    if not dark.any():
        return none
    dark &= smooth > -SHADOW * level  # where a background was subtracted, the halo says nothing
    dark &= ~blocks(dark, 2 * round(3 * fwhm) + 1)
    labels = ndimage.label(dark, np.ones((3, 3)))[0]
    spans = np.array([np.hypot(*(s.stop - s.start for s in box)) for box in ndimage.find_objects(labels)])
    return grown(np.isin(labels, 1 + np.flatnonzero(spans > LONG * fwhm)), 2 * round(fwhm) + 1)


def clear_of_edges(outside: np.ndarray, fwhm: float) -> np.ndarray:
    """(y, x): the pixels far enough inside the field."""
    height, width = outside.shape
    if outside.any():
        return ndimage.distance_transform_edt(np.pad(~outside, 1))[1:-1, 1:-1] > EDGE * fwhm
    rows, columns = (np.minimum(np.arange(n) + 1, n - np.arange(n)) > EDGE * fwhm for n in (height, width))
    return rows[:, None] & columns


def span(obs: Observation, wanted: Any) -> tuple[float, float]:
    """The separations that a user gave, in pixels."""
    listed = np.iterable(wanted) and not isinstance(wanted, str)
    pair = [obs.pixels(length) for length in wanted] if listed else []
    if len(pair) != 2 or any(np.ndim(length) for length in pair) or not 0 <= pair[0] < pair[1]:
        raise InputError(f"separations is {wanted}; give the least and the greatest, in that order.")
    return float(pair[0]), float(pair[1])


def search_range(
    obs: Observation, clear: np.ndarray, fwhm: float, wanted: Any, saturated: float
) -> tuple[float, float]:
    """The separations to search: `wanted`, cut to what the frames hold, or else all that they can."""
    assert obs.mask_radius is not None
    radii = np.abs(offsets(clear.shape, obs.center))
    whole = np.arange(1.0, radii.max() + 1)
    share = (sample(clear[None].astype("f4"), obs.center, circles(whole, 90)[None])[0] > 0.5).mean(1)
    # A coronagraph dims what is beside it too, and saturation does not.
    inner = max(obs.mask_radius + 0.5 * fwhm * (obs.mask_radius > saturated), fwhm)
    if wanted is None:
        # A star near an edge has no full ring, so half the share is tried next.
        for needed in (RING_SHARE, RING_SHARE / 2):
            outer = float(whole[share >= needed].max(initial=0))
            if outer >= inner + fwhm:
                return inner, outer
        raise InputError(
            f"The {clear.shape[1]} x {clear.shape[0]} px frames leave nothing to search between the mask "
            f"({obs.mask_radius:.1f} px) and the field's edge; give larger frames, or check the centre, "
            "the mask's radius and the pixel scale."
        )
    pair = span(obs, wanted)
    least, greatest = max(obs.mask_radius, fwhm), float(radii[clear].max(initial=0))
    if pair[1] <= least or pair[0] >= greatest:
        raise InputError(
            f"Separations of {pair[0]:g} to {pair[1]:g} px cannot be searched; give some between the mask "
            f"({least:.1f} px) and the field's edge ({greatest:.1f} px)."
        )
    return float(max(pair[0], least)), float(min(pair[1], greatest))


def on_sky(obs: Observation, usable: np.ndarray, separations: tuple[float, float]) -> np.ndarray:
    """(y, x) on the sky: inside the separations, and on a `usable` detector pixel in most exposures."""
    places = offsets(usable.shape, obs.center)
    searched = (np.abs(places) >= separations[0]) & (np.abs(places) <= separations[1])
    searched[:2] = searched[-2:] = searched[:, :2] = searched[:, -2:] = False  # a peak needs neighbours
    angles = np.unique(obs.rotations) if np.ptp(obs.rotations) == 0 else obs.rotations
    places, votes, padded = places[searched], 0, np.pad(usable, 1)
    angles = angles[spread(len(angles), 15)]
    for angle in angles:
        at = to_detector(places, angle, obs.mirror) + complex(*obs.center) + (1.5 + 1.5j)
        rows, columns = at.imag.clip(0, len(padded) - 1), at.real.clip(0, padded.shape[1] - 1)
        votes = votes + padded[rows.astype(int), columns.astype(int)]
    searched[searched] = votes > len(angles) / 2
    if not searched.any():
        raise InputError(
            f"No usable pixel lies between {separations[0]:g} and {separations[1]:g} px from the star; "
            "give other separations."
        )
    return searched
