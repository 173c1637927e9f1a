"""Turn flawed data into finite data and a mask."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare import flaws
from s4hci.prepare.checks import named
from s4hci.prepare.images import blocks, grown, smooth_fill
from s4hci.prepare.kriging import fill_channel, fill_mean
from s4hci.prepare.raw import flagged


@dataclass(frozen=True, eq=False)
class Cleaned:
    """Finite data on the detector's pixels. They are the caller's own array if nothing had to change."""

    data: np.ndarray
    mask: np.ndarray  # broadcasts to the data
    variance: np.ndarray | None
    outside: np.ndarray  # (y, x): beyond the field
    pattern: np.ndarray  # (channel, y, x): the mean exposure
    notes: tuple[str, ...]
    unsaturated: np.ndarray | None = None  # as in `Scene`


def clean(obs: Observation, resolution: np.ndarray, writable: bool, copying: Callable[[], object]) -> Cleaned:
    """Fill small flaws and mask the rest. `writable` data are a copy, and may be changed in place.

    `copying` is called before they or their variance are copied.
    """
    outside, dead = flaws.padding(obs), flaws.dead_frames(obs, resolution)
    if dead.all():
        raise InputError(
            f"No frame of {named(obs)} shows the star at the stated centre; check the centre and the files."
        )
    ceiling = flaws.saturation(obs)
    bad, pattern = _survey(obs, resolution, outside, dead)
    # What is faint in one frame, but always on the same pixel, stands out of a mean.
    lasting = np.zeros(pattern.shape, bool)
    if len(obs.data) > 1:
        lasting.ravel()[flaws.spikes(pattern, flaws.roughness(pattern), resolution)] = True
    if len(pattern) > 1:
        image = np.where(lasting, np.nan, pattern)[~dead.all(0)].mean(0)[None]
        lasting.reshape(len(pattern), -1)[
            :, flaws.spikes(image, flaws.roughness(image), resolution.min(keepdims=True))
        ] = True

    data, mask, filled = obs.data, np.zeros((1, 1, 1, 1), bool), 0
    if bad is not None or lasting.any():
        copying()
        bad = np.zeros(data.shape, bool) if bad is None else bad
        bad |= lasting
        pattern = np.where(lasting, np.nan, pattern)
        lines = _lasting_lines(np.isnan(pattern[~dead.all(0)]) & ~outside, resolution)
        pattern = fill_mean(pattern, obs.wavelengths, obs.centers.mean((0, 1)))
        data = workspace(data, writable)

        def repair(channel: int) -> int:
            data[:, channel], flawed = obs.data[:, channel], bad[:, channel]
            holes = flawed & (blocks(flawed, 3) | outside | grown(outside, 3) & flawed.all(0))
            small = flawed & ~holes
            fill_channel(data[:, channel], flawed, small, pattern[channel])
            bad[:, channel] = holes | lines
            return int(np.count_nonzero(small & ~lines))

        filled, mask = sum(each(repair, range(len(pattern)), "Filling flaws")), compact(bad)
    notes = _notes(obs, dead, filled, mask, outside)
    unsaturated = None
    if ceiling < np.inf:
        unsaturated = _saturated_star(data, ceiling, obs.centers.mean((0, 1)))
        mask = np.zeros(data.shape, bool) if bad is None else bad
        for flags, cube in zip(mask, data, strict=True):
            flags |= (cube >= ceiling) & (unsaturated is None or unsaturated == 1)
        mask = compact(mask)
        notes.append(
            "The data are saturated. Pixels at the top level show no companion's light; "
            "a PSF or spots that reach it give wrong contrasts."
        )
    variance = _usable_variance(obs.variance, copying)
    return Cleaned(data, mask, variance, outside, pattern, tuple(notes), unsaturated)


def _saturated_star(data: np.ndarray, ceiling: float, center: np.ndarray) -> np.ndarray | None:
    """`Scene.unsaturated`, if the star's own core is saturated.

    The core is not masked: a level plateau does no harm, and a companion on its rim would go with it.
    """
    share = sum((cube >= ceiling).all(0).astype("f4") for cube in data) / len(data)
    patches = ndimage.label(share > 0)[0]
    core = patches[round(center[1]), round(center[0])]
    return 1 - share * (patches == core) if core else None


def _survey(
    obs: Observation, resolution: np.ndarray, outside: np.ndarray, dead: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Every flawed value, or None if there is none; and the mean exposure, NaN where it has no value."""
    exposures = len(obs.data)
    bad = np.zeros(obs.data.shape, bool)  # costs nothing until it is written to

    def inspect(group: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        total, lost = np.zeros(obs.data.shape[1:], "f4"), 0
        for exposure in group:
            cube, flawed = np.ascontiguousarray(obs.data[exposure]), flagged(obs, exposure)
            flawed[dead[exposure]] = True
            flawed |= outside
            if flawed.any():
                cube = np.where(flawed, np.nan, cube)
            noise = flaws.roughness(cube)
            if (empty := flaws.empty_pixels(cube, noise)).any():
                cube, flawed = np.where(empty, np.nan, cube), flawed | empty
            flawed.ravel()[flaws.spikes(cube, noise, resolution)] = True
            if flawed.any():
                bad[exposure], cube, lost = flawed, np.where(flawed, 0, cube), lost + flawed.astype("f4")
            total += cube
        return total, lost

    # A fixed split makes the sums the same on any number of threads.
    totals, losses = zip(
        *each(inspect, np.array_split(np.arange(exposures), min(exposures // 4 + 1, 8))), strict=True
    )
    total, lost = sum(totals[1:], totals[0]), sum(losses)
    if not np.any(lost):
        return None, total / np.float32(exposures)
    return bad, total / np.where(lost < exposures, exposures - lost, np.nan)


def _lasting_lines(gaps: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """(y, x): stripes that no exposure and few channels show. A fill would err alike in all of them."""
    lost = (gaps.mean(0) > 0.5).astype(int)
    neighbours = ndimage.correlate(lost, np.ones((3, 3), int), mode="constant") - lost
    return (lost > 0) & (neighbours >= (2 if resolution.min() < 3 else 4))


def workspace(data: np.ndarray, writable: bool) -> np.ndarray:
    """Where changed data go: over the old ones if those are a copy, so that there is never a second."""
    space = data.view() if writable else np.empty_like(data, order="C")
    space.flags.writeable = True
    return space


def compact(mask: np.ndarray) -> np.ndarray:
    """A 4-D mask, of length 1 along the axes on which it does not vary."""
    for axis in range(4):
        layers = np.moveaxis(mask, axis, 0)
        if len(layers) > 1 and all(np.array_equal(layer, layers[0]) for layer in layers[1:]):
            mask = mask.take([0], axis)
    return mask


def _usable_variance(variance: np.ndarray | None, copying: Callable[[], object]) -> np.ndarray | None:
    if variance is None or (variance.min() > 0 and variance.max() < np.inf):
        return variance
    copying()
    mended = np.array(variance, ndmin=4, order="C")

    def mend(planes: np.ndarray) -> None:
        planes[:] = smooth_fill(planes, ~((planes > 0) & (planes < np.inf)))

    each(mend, mended)
    largest = mended.max()
    for planes in mended:  # frames with no value at all
        if planes.min() <= 0:
            planes[planes <= 0] = planes.max() or largest
    return mended


def _notes(
    obs: Observation, dead: np.ndarray, filled: int, mask: np.ndarray, outside: np.ndarray
) -> list[str]:
    notes = []
    channels, exposures = np.array(dead.all(0)), np.array(dead.all(1))
    for name, which in (("channels", channels), ("exposures", exposures)):
        if which.any():
            listed = ", ".join(map(str, np.flatnonzero(which)))
            notes.append(f"These {name}, counted from 0, are blank or ruined, and are masked: {listed}.")
    if frames := np.count_nonzero(dead & ~channels & ~exposures[:, None]):
        notes.append(f"Single frames that are blank or ruined are masked: {frames} of {dead.size}.")
    if filled:
        notes.append(
            f"Missing, hot and cold pixels were filled in: {filled:,} values, "
            f"or {100 * filled / obs.data.size:.2g} % of the data."
        )
    masked = np.broadcast_to(mask.mean((2, 3)), dead.shape)[~dead].mean()
    if outside.any():
        notes.append(f"Pixels that hold no data, {100 * outside.mean():.2g} % of each frame, are masked.")
    if (holes := masked - outside.mean()) > 1e-9:
        notes.append(f"Holes too large to fill, {100 * holes:.2g} % of the data, are masked.")
    return notes
