"""Which values cannot be trusted: padding, dead frames, saturation, and hot, cold or empty pixels."""

import numpy as np

from s4hci.geometry import offsets
from s4hci.observation import Observation
from s4hci.prepare.images import (
    AIRY_SIGMA,
    as_pairs,
    blocks,
    circles,
    grown,
    quantile,
    quantiles,
    ratio,
    shoulders,
    spread,
)
from s4hci.prepare.raw import flagged, typical

SPIKE = 7.0  # times the roughness around it
PLATEAU = 0.1  # of the top's height above the frame: the width of the two highest bins of values
PILE_UP = 1 / (2**0.5 - 1)  # the first bin over the second for a level ridge, the flattest top that light has
_NEAR = np.array([1, -1, 1j, -1j])
_RING = np.concatenate([_NEAR, _NEAR * (1 + 1j), 2 * _NEAR])
_BOX = np.array([step for step in offsets((7, 7), (3, 3)).ravel() if abs(step) > 1])


def padding(obs: Observation) -> np.ndarray:
    """(y, x): beyond the field, where every frame is flagged or flat."""
    exposures, channels, height, width = obs.data.shape
    flat = np.ones((height, width), bool)
    for exposure in spread(exposures, max(3, 40 // channels)):
        cube, bad = obs.data[exposure], flagged(obs, exposure)
        across = ((cube[:, :, 1:] == cube[:, :, :-1]) | bad[:, :, 1:] & bad[:, :, :-1]).all(0)
        down = ((cube[:, 1:] == cube[:, :-1]) | bad[:, 1:] & bad[:, :-1]).all(0)
        across, down = np.pad(across, ((0, 0), (1, 1))), np.pad(down, ((1, 1), (0, 0)))
        flat &= (across[:, 1:] | across[:, :-1]) & (down[1:] | down[:-1])
        if not flat.any():
            return flat
    return ~blocks(~(flat & grown(blocks(flat, 3), 3)), 3)  # with neither specks nor a ragged edge


def dead_frames(obs: Observation, resolution: np.ndarray) -> np.ndarray:
    """(exposure, channel): frames that are blank, or do not show the speckles that the others show."""
    exposures, channels, height, width = obs.data.shape
    room = np.minimum(obs.centers, (width - 1, height - 1) - obs.centers).mean((0, 1)).min()
    reach = min(max(room, min(height, width) / 4) / resolution.max(), 16)
    places = np.multiply.outer(resolution, circles(reach * np.linspace(0.3, 1, 8), 40).ravel())
    center = obs.center if obs.center.ndim == 1 else obs.center[:, :, None]
    x, y = np.moveaxis((as_pairs(places) + center).round().astype(int), -1, 0)
    index = (
        np.arange(exposures)[:, None, None],
        np.arange(channels)[:, None],
        y.clip(0, height - 1),
        x.clip(0, width - 1),
    )
    values = np.where(flagged(obs, index), np.nan, obs.data[index])
    blank = np.isnan(values).mean(-1)
    low, middle, high = (np.nan_to_num(q)[..., None] for q in quantiles(values, 0.05, 0.5, 0.95))
    contrast = (high - low)[..., 0].astype(float)
    dead = ~(np.fmax.reduce(values, -1) > np.fmin.reduce(values, -1)) | (blank > 0.5 + blank.min() / 2)
    shapes = ratio(np.where(np.isnan(values), middle, values).clip(low, high) - middle, high - low)
    shapes = _unit(shapes - shapes.mean(-1, keepdims=True)) * ~dead[..., None]

    if exposures > 2:
        usual = quantile(np.where(dead, np.nan, contrast).T, 0.5)
        likeness = _best_match(shapes.swapaxes(0, 1)).T
        normal = quantile(np.where(dead, np.nan, likeness).T, 0.5)
        unlike = (normal > 0.6) & (
            (likeness < 0.4 * normal) | (contrast < usual / 6) | (contrast > 6 * usual)
        )
        dead |= unlike | (unlike.mean(1, keepdims=True) > 0.5)
    if channels > 3:
        likeness = _best_match(_unit((shapes * ~dead[..., None]).sum(0)))
        if np.median(likeness) > 0.7:
            dead |= likeness < 0.3
    return dead


def _best_match(shapes: np.ndarray) -> np.ndarray:
    """Each unit vector's greatest correlation with another. One is enough: nights and bands differ."""
    return (shapes @ shapes.swapaxes(-1, -2) - np.eye(shapes.shape[-2], dtype="f4")).max(-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return ratio(vectors, np.sqrt((vectors**2).sum(-1, keepdims=True)))


def saturation(obs: Observation) -> float:
    """The level from which the data are cut off, seen as a plateau at their top; infinite without one."""
    cube = obs.data[typical(obs, 1)[0]]
    # The least of four neighbours, which no hot pixel raises.
    rows = np.minimum(cube[:, 1:], cube[:, :-1])
    squares = np.nan_to_num(np.minimum(rows[..., 1:], rows[..., :-1]), nan=-np.inf, posinf=-np.inf)
    top, frame = squares.max(), cube[squares.max((1, 2)).argmax()]
    if not top > 30 * roughness(cube).min():
        return np.inf
    if top == np.fmax.reduce(cube, None):
        return float(top)
    # A flat field makes the plateau uneven. Its values still pile up, as those of a peak or a ridge do not.
    step = PLATEAU * (top - np.nanmedian(frame))
    plateau, below = (
        frame[np.abs(frame - top) < step],
        np.count_nonzero(np.abs(frame - top + 1.5 * step) < step / 2),
    )
    if len(plateau) <= PILE_UP * (below + 2 * (below + 1) ** 0.5):
        return np.inf
    level = np.median(plateau)
    return float(level - 4 * 1.48 * np.median(np.abs(plateau - level)))


def roughness(cube: np.ndarray) -> np.ndarray:
    """Per frame: the usual step between unequal neighbours, which is the noise, or one count."""
    flat = cube.reshape(len(cube), -1)
    stride = max(flat.shape[1] // 200, 1) | 1
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.abs(flat[:, 1::stride] - flat[:, :-1:stride])
    steps[(steps == 0) | (steps == np.inf)] = np.nan
    return np.nan_to_num(quantile(steps, 0.5), nan=np.inf)


def _around(cube: np.ndarray, pixels: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(step, pixel): the values at complex steps from pixels of the flattened cube."""
    return cube.take(pixels + _moves(cube, steps)[:, None], mode="clip")


def _moves(cube: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return (steps.imag * cube.shape[-1] + steps.real).astype(int)


def empty_pixels(cube: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Zeros that mark missing data, in a cube whose known flaws are NaN. A count of zero is no flaw."""
    zero = cube == 0
    if not zero.any():
        return zero
    values = np.abs(cube[:, ::2, ::3]).reshape(len(cube), -1)
    # One count is the least value that recurs: an injected companion puts a few others below it.
    ranked = np.sort(values, 1)
    least = np.where((ranked[:, 2:] == ranked[:, :-2]) & (ranked[:, 2:] > 0), ranked[:, 2:], np.inf).min(1)
    zeros, lowest = (values == 0).sum(1), (values == least[:, None]).sum(1)
    counted = (lowest > 2) & (5 * lowest > ((values > 0) & (values < 1.5 * least[:, None])).sum(1))
    # Continuous values are never zero by chance, unless the negative ones were clipped.
    faint = ((values > 0) & (values < noise[:, None])).sum(1)
    clipped = (zeros > 0.02 * values.shape[1]) & (faint > 0.2 * zeros) & ~(cube[:, ::2, ::3] < 0).any((1, 2))
    empty = zero & ~counted[:, None, None]
    empty[clipped] &= blocks(zero[clipped] | np.isnan(cube[clipped]), 5)
    pixels = np.flatnonzero(zero & ~empty)
    bar = np.maximum(np.where(counted, 30 * least, 0), 4 * noise)[pixels // cube[0].size]
    lit = np.fmax.reduce(_around(cube, pixels, _RING), 0) > bar
    pixels, around = pixels[lit], _around(cube, pixels[lit], _BOX).T
    empty.ravel()[pixels[quantile(np.where(around == 0, np.nan, around), 0.25) > bar[lit]]] = True
    return empty


def blank(obs: Observation, exposure: int, outside: np.ndarray) -> np.ndarray:
    """(channel, y, x): where only its value shows that a pixel holds no data, given the `padding`."""
    cube = np.where(flagged(obs, exposure) | outside, np.nan, obs.data[exposure])
    return outside | empty_pixels(cube, roughness(cube))


def spikes(cube: np.ndarray, noise: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """Flat indices of hot and cold pixels in a cube whose known flaws are NaN.

    Light that came through the telescope lifts a neighbour along each axis by a share that lambda/D sets.
    A spike is more than twice too sharp for that, however bright, and stands far out of its surroundings.
    """
    share = np.exp(-0.5 / (AIRY_SIGMA * resolution.clip(0.6, 3)) ** 2)
    sharpest = (2 * (1 - share) / share + 1).astype("f4")
    found = []
    for sign in (1, -1):
        level = shoulders(cube, sign)
        excess = np.subtract(cube, level, out=level) if sign > 0 else np.subtract(level, cube, out=level)
        pixels = np.flatnonzero(excess > SPIKE * noise[:, None, None])
        excess, channels = excess.take(pixels), pixels // cube[0].size
        foot = np.fmin.reduce(sign * _around(cube, pixels, _RING), 0)
        shoulder = sign * cube.take(pixels) - excess - foot
        sharp = excess > sharpest[channels] * (shoulder + noise[channels] / 2)
        if sharp.any():
            found.append(_outstanding(cube, pixels[sharp], excess[sharp], sign, noise[channels[sharp]]))
    return np.concatenate([np.zeros(0, int), *found])


def _outstanding(
    cube: np.ndarray, pixels: np.ndarray, excess: np.ndarray, sign: int, noise: np.ndarray
) -> np.ndarray:
    """Those of the sharp pixels that stand far out of their surroundings."""
    box = _around(cube, pixels, np.concatenate([_BOX, _BOX + 1, _BOX + 1j])).reshape(3, len(_BOX), -1)
    steps = np.abs(box[1:] - box[0]).reshape(2 * len(_BOX), -1).T
    count = np.minimum(np.where(steps > 0, steps, np.inf).min(1), noise)  # nothing, unless counts are whole
    y, x = np.divmod(pixels % cube[0].size, cube.shape[2])
    border = (y % (cube.shape[1] - 1) == 0) | (x % (cube.shape[2] - 1) == 0)  # seen from one side only
    beside = np.nan_to_num(sign * _around(cube, pixels, _NEAR), nan=-np.inf)
    over = sign * cube.take(pixels) - beside.max(0)
    # A bright source's rings are narrower than its core, so a line must stand out further than a dot.
    clear = np.maximum(over, excess / 2.5) > SPIKE * (1 + 3 * border) * (quantile(steps, 0.5) + count)
    # The flank of a brighter pixel is a spike only if that one is.
    brighter = pixels + _moves(cube, _NEAR)[beside.argmax(0)]
    return pixels[clear & ((over > -excess / 2) | np.isin(brighter, pixels[clear]))]
