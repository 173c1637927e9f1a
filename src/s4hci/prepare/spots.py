"""Satellite spots: pairs of the star's images, opposite each other at a distance that grows with wavelength.

A pattern holds one complex offset per pair, in pixels per micron. The pairs that centre the star come first.
"""

import numpy as np
from scipy import ndimage

from s4hci.observation import Observation
from s4hci.prepare.images import (
    as_pairs,
    circles,
    fit_gaussians,
    mean,
    quantile,
    ratio,
    sample,
    shoulders,
    smooth_fill,
    stamps,
)
from s4hci.prepare.raw import frames, typical

# Heights over a ring's speckles, in units of their mean. Speckles are exponential, so a thousand of them
# reach ALONE once in ten thousand stars; two at right angles reach CROSSED about as rarely.
ALONE, CROSSED = 16.0, 7.0


def find_pattern(cube: np.ndarray, wavelengths: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The pairs of spots in a few frames, which may hold NaN. Empty if there are none."""
    middle = np.reshape(center, (-1, 2)).mean(0)
    reach = np.hypot(*np.minimum(middle, np.subtract(cube.shape[:0:-1], 1) - middle))
    blue = wavelengths.min()
    radii, turns = np.arange(6.0, reach), 2 * int(1.2 * reach + 8)
    if len(radii) < 8:
        return np.zeros(0, complex)
    places = circles(radii, 2 * turns) / np.float32(blue)
    rings = np.full((len(cube), len(radii), turns), np.nan, "f4")
    for index, (microns, star) in enumerate(
        zip(wavelengths, np.broadcast_to(center, (len(cube), 2)), strict=True)
    ):
        inside = np.searchsorted(radii, reach * blue / microns)
        ring = sample(cube[index, None], star, places[None, :inside] * np.float32(microns))[0]
        # A companion or a hot pixel has nothing opposite it.
        rings[index, :inside] = np.minimum(ring[:, :turns], ring[:, turns:])
    heights = _over_speckles(rings)
    peaks = np.argwhere(heights > CROSSED)
    peaks = peaks[np.argsort(-heights[tuple(peaks.T)])]

    found: list[tuple[complex, float]] = []
    for radius, turn in peaks[:300]:
        place = complex(places[radius, turn])
        apart = all(min(abs(place - at), abs(place + at)) > 0.08 * abs(at) + 6 / blue for at, _ in found)
        if apart and _compact(heights[:, turn], radius):
            found.append((place, heights[radius, turn]))
    pattern = _chosen(found)
    if len(main_pairs(pattern)) == 1 and _crossed(cube, wavelengths, center, pattern[0]):
        return combined(pattern[0] * np.array([1, 1j]), pattern)
    return pattern


def _crossed(cube: np.ndarray, wavelengths: np.ndarray, center: np.ndarray, arm: complex) -> bool:
    """Whether a spot as bright stands at right angles to a pair, though its partner is off the frame."""
    guesses = expected(arm * np.array([1, 1j]), wavelengths, center).reshape(len(cube), 4)
    cuts, corners, _ = cut_out(cube, guesses, 7)
    height = fit_gaussians(cuts, as_pairs(guesses) - corners, 1.5)[2]
    share = ratio(height[:, 2:].max(1), height[:, :2].mean(1))
    return bool(share.any() and np.median(share[share > 0]) > 0.4)


def _over_speckles(rings: np.ndarray) -> np.ndarray:
    """(radius, angle): the frames' mean height above each ring, in units of the ring's speckles."""
    level = quantile(rings, 0.5)
    light = np.abs(np.nan_to_num(level)).mean(1) + np.abs(np.nan_to_num(rings[:, :, ::7])).mean((1, 2))
    stack = mean(ratio(rings - level[..., None], light[:, None, None]))
    stack -= quantile(stack, 0.5)[:, None]
    # The brightest rings nearby set the unit, so that a dark ring or a short arc cannot flatter a speckle.
    scatter = np.nan_to_num(quantile(stack, 0.8)) / np.log(2.5)
    scatter = np.maximum(scatter, ndimage.median_filter(scatter, 9, mode="mirror"))
    enough = np.count_nonzero(~np.isnan(stack), axis=1) > stack.shape[1] / 8
    return np.nan_to_num(ratio(stack, (scatter * enough)[:, None]))


def _compact(ray: np.ndarray, at: int) -> bool:
    """Whether a peak falls off along the radius, as a spider's diffraction spike does not."""
    reach = 6 + at // 12
    return max(ray[max(at - reach, 0) : at + 1].min(), ray[at : at + reach + 1].min()) < 0.4 * ray[at]


def _chosen(found: list[tuple[complex, float]]) -> np.ndarray:
    """Of the peaks, highest first: the best cross or else the best pair, then others that stand alone."""
    crosses = [
        (first, second)
        for index, (first, _) in enumerate(found)
        for second, height in found[index + 1 :]
        if _square(first, second) and height > 0.3 * found[0][1]  # or faint speckles would oust a bright pair
    ]
    alone = [place for place, height in found if height > ALONE]
    main = list(crosses[0]) if crosses else alone[:1]
    return np.array(main + [place for place in alone if place not in main], complex)


def _square(first: complex, second: complex) -> bool:
    return min(abs(second / first - 1j), abs(second / first + 1j)) < 0.08


def main_pairs(pattern: np.ndarray) -> np.ndarray:
    """The one or two pairs that the instrument makes on purpose."""
    return pattern[: 2 if len(pattern) > 1 and _square(*pattern[:2]) else 1]


def stated(obs: Observation) -> tuple[np.ndarray, np.ndarray] | None:
    """From `obs.spots`: the pattern, and (exposure, channel, pair, 2) complex places of opposite spots."""
    if obs.spots is None or obs.spots.ndim != 4 or obs.spots.shape[2] not in (2, 4):
        return None
    places = np.broadcast_to(obs.spots @ [1, 1j], (*obs.data.shape[:2], obs.spots.shape[2]))
    arms = mean((places - places.mean(2, keepdims=True)) / obs.wavelengths[:, None], (0, 1))
    if np.isnan(arms).any() or not arms.all():
        return None
    order = np.argsort(np.angle(arms)).reshape(2, -1).T
    return (arms[order[:, 0]] - arms[order[:, 1]]) / 2, places[:, :, order]


def pattern_of(obs: Observation) -> np.ndarray:
    """The spots of an observation whose centre is known."""
    if given := stated(obs):
        return given[0]
    exposure, channels = typical(obs, 5)
    return find_pattern(
        frames(obs, exposure, channels), obs.wavelengths[channels], obs.centers[exposure, channels]
    )


def expected(pattern: np.ndarray, wavelengths: np.ndarray, center: np.ndarray) -> np.ndarray:
    """(..., channel, pair, 2): the complex places of opposite spots, about centres (..., channel, 2)."""
    return (center @ [1, 1j])[..., None, None] + np.multiply.outer(np.outer(wavelengths, pattern), [1, -1])


def cut_out(cube: np.ndarray, places: np.ndarray, half: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Clean stamps about (channel, n) places, less their background; their corners; and their noise.

    A stamp whose core is missing is all zeros.
    """
    nearest = as_pairs(places).round().astype(int)
    cuts = stamps(cube, nearest, half).astype(float)
    bad = np.isnan(cuts)
    rim = np.ones(cuts.shape[-2:], bool)
    rim[1:-1, 1:-1] = False
    level = quantile(cuts[..., rim], 0.5)
    noise = 1.48 * np.nan_to_num(quantile(np.abs(cuts[..., rim] - level[..., None]), 0.5))
    cuts = smooth_fill(cuts - np.nan_to_num(level)[..., None, None], bad)
    high, slack = shoulders(cuts), 5 * noise[..., None, None]
    cuts = np.where((cuts > 5 * np.abs(high) + slack) | (cuts < -slack), high, cuts) * ~rim
    lost = bad[..., half - 2 : half + 3, half - 2 : half + 3].sum((-2, -1)) > 3
    return cuts * ~lost[..., None, None], nearest - half, noise


def measure(cube: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (channel, pair, 2) guesses: the spots' places; each pair's height over the noise; and its
    lopsidedness, from -1 to 1."""
    half, flat = 7, guesses.reshape(len(guesses), -1)
    cuts, corners, noise = cut_out(cube, flat, half)
    found, _, height = fit_gaussians(cuts, as_pairs(flat) - corners, 1.5)
    places = ((found + corners) @ [1, 1j]).reshape(guesses.shape)
    height, noise = height.reshape(guesses.shape), noise.reshape(guesses.shape)
    opposite = np.abs((places - guesses) @ [1, -1]) < 2.5 + 0.02 * np.abs(guesses @ [1, -1])
    strength = ratio(height, noise + 0.02 * height).min(-1) * opposite
    return places, strength, ratio(height @ [1, -1], height.sum(-1))


def refined(cube: np.ndarray, wavelengths: np.ndarray, center: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """The pattern, with each pair measured between the pixels."""
    places, strength, _ = measure(cube, expected(pattern, wavelengths, center))
    weight = strength**2
    change = (places[..., 0] - places[..., 1]) / 2 / wavelengths[:, None] - pattern
    return pattern + ratio((weight * change).sum(0), weight.sum(0))


def footprints(obs: Observation, pattern: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """(channel, y, x): within `radius` of the streak that each spot draws across a channel's width."""
    wavelengths, (channels, height, width) = obs.wavelengths, obs.data.shape[1:]
    spacing = np.abs(np.gradient(wavelengths)) if channels > 1 else 0
    smear = np.clip(spacing, wavelengths / 40, wavelengths / 15) / 2
    mask = np.zeros((channels, height, width), bool)
    for arm in (*pattern, *-pattern):
        half = int((radius + smear * abs(arm)).max()) + 2
        places, steps = complex(*obs.center) + wavelengths * arm, np.arange(-half, half + 1)
        x, y = places.real.round()[:, None, None] + steps, places.imag.round()[:, None, None] + steps[:, None]
        turned = (x + 1j * y - places[:, None, None]) * abs(arm) / arm
        along = np.maximum(np.abs(turned.real) - (smear * abs(arm))[:, None, None], 0)
        near = np.hypot(along, turned.imag) <= radius[:, None, None]
        channel, row, column = np.nonzero(near & (x >= 0) & (x < width) & (y >= 0) & (y < height))
        mask[channel, y[channel, row, 0].astype(int), x[channel, 0, column].astype(int)] = True
    return mask


def combined(known: np.ndarray | None, found: np.ndarray) -> np.ndarray:
    """The known pairs, and then those found that are not among them."""
    if known is None:
        return found
    apart = np.minimum(np.abs(found[:, None] - known), np.abs(found[:, None] + known)) > 0.1 * np.abs(known)
    return np.concatenate([known, found[apart.all(1)]])
