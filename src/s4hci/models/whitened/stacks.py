"""Exposures between which a companion hardly moves, averaged with the weights that they deserve."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from s4hci.companion import Source
from s4hci.compute import Array, current, to_device
from s4hci.geometry import group_by_angle
from s4hci.models.whitened.noise import ABOVE_SOURCES, NoiseLaw
from s4hci.observation import Observation
from s4hci.prepare.scene import Scene

SMEAR = (0.1, 0.6)  # lambda/D that a companion at the outermost separation may move in a stack
AMPLE_FRAMES = 350  # stacks times channels, which sets the smear between those limits
REFERENCE_FRAMES = 150  # the same for reference stars, beyond which their exposures are averaged
SHARP = 0.05  # lambda/D: a smear that leaves a source as it is
MOST_STACKS = 120  # the cost of each sample grows with their number
TOLERATED = 2.0  # an exposure loses weight once its variance is this many times the median


@dataclass(frozen=True, eq=False)
class Stack:
    """`cubes` are those of the `exposures`, on the device; on the CPU they are no copies."""

    exposures: np.ndarray
    weights: np.ndarray
    angle: float
    cubes: list[Array]

    def image(self, scene: Scene, patch: Array = None, law: NoiseLaw | None = None) -> Array:
        """(channel, y, x) on the device: the weighted mean, with the sources added.

        Where all the exposures are masked it holds `patch`. With a `law`, the mean is of the stabilised
        light: that favours each pixel's dark moments, when a companion shows best.
        """
        xp, obs, sources = current().xp, scene.obs, scene.added
        light = self.light(scene, sources) if sources else 0.0
        if scene.extended is not None:
            light = light - scene.extended_light(self.angle)
        if law and sources:
            law = NoiseLaw(xp.maximum(law.floor, -ABOVE_SOURCES * light))
        total, weight = xp.zeros(obs.data.shape[1:], dtype=xp.float32), 0.0
        shares = (self.weights / self.weights.sum()).tolist()
        for exposure, cube, share in zip(self.exposures, self.cubes, shares, strict=True):
            if patch is not None and obs.mask is not None:
                share = xp.asarray(~obs.mask[exposure], dtype=xp.float32) * share
            total += (law.stabilise(cube + light) if law else cube) * share
            weight = weight + share
        if patch is not None:
            total /= weight + 1e-20
        mean = law.light(total) if law else total + light
        return mean if patch is None else xp.where(weight > 0, mean, patch)

    def light(self, scene: Scene, sources: Sequence[Source]) -> Array:
        """The sources alone. Two angles, one deviation either side of the mean, give them the right smear."""
        turns = (scene.obs.rotations[self.exposures] - self.angle + 180) % 360 - 180
        spread = np.sqrt(np.average(turns**2, weights=self.weights))
        copies, shares = [], self.weights / self.weights.sum()
        for source in sources:
            shown = 1 if source.exposures is None else shares @ np.isin(self.exposures, source.exposures)
            angles = [self.angle - spread, self.angle + spread]
            angles = angles if np.radians(spread) * abs(source.offset) > SHARP * scene.fwhm else [self.angle]
            angles = angles if source.fixed_at is None else [source.fixed_at]
            share = shown / len(angles)
            copies += [Source(source.offset, share * source.contrast, angle) for angle in angles if share]
        return scene.light(copies, self.exposures[0])


def stack_exposures(scene: Scene) -> list[Stack]:
    """The usable exposures, grouped by angle. Without field rotation they make one stack."""
    weights, angles = exposure_weights(scene.obs), np.unwrap(scene.obs.rotations, period=360)
    sweep, element = np.ptp(angles), np.degrees(scene.fwhm / scene.separations[1])
    affordable = sweep * len(scene.resolution) / AMPLE_FRAMES
    width = max(np.clip(affordable, *np.multiply(SMEAR, element)), sweep / MOST_STACKS)
    return [
        _stack(scene.obs, group, weights) for group in group_by_angle(np.flatnonzero(weights), angles, width)
    ]


def stack_references(scene: Scene) -> list[tuple[Scene, Stack]]:
    """Each reference star's exposures: one by one, so that its dithers and drifts show, or else in runs."""
    stacks = []
    for star in scene.references:
        weights = exposure_weights(star.obs)
        room = min(REFERENCE_FRAMES // len(scene.resolution), MOST_STACKS) // len(scene.references)
        runs = np.array_split(np.flatnonzero(weights), np.clip(room, 1, np.count_nonzero(weights)))
        stacks += [(star, _stack(star.obs, run.tolist(), weights)) for run in runs]
    return stacks


def _stack(obs: Observation, group: list[int], weights: np.ndarray) -> Stack:
    angle = float(np.average(np.unwrap(obs.rotations, period=360)[group], weights=weights[group]))
    return Stack(np.array(group), weights[group], angle, [to_device(obs.data[n]) for n in group])


def exposure_weights(obs: Observation) -> np.ndarray:
    """Inverse variances where they are stated, cut down for exposures that stand apart from the rest."""
    count = len(obs.data)
    # A sparse lattice of pixels is plenty for one number an exposure.
    strides = (ceil(n / most) for n, most in zip(obs.data.shape, (count, 8, 24, 24), strict=True))
    lattice = tuple(slice(None, None, stride) for stride in strides)
    masked = np.broadcast_to(False if obs.mask is None else obs.mask, obs.data.shape)
    live = np.ones(count, bool) if obs.mask is None else np.broadcast_to(~obs.mask.all((1, 2, 3)), count)
    usable = ~masked[lattice][live].any(0)
    weights = np.ones(count) if obs.exposure_times is None else obs.exposure_times.copy()
    if usable.sum() < 10 or live.sum() < 3:
        return weights * live
    if obs.variance is not None and obs.variance.ndim == 4 and len(obs.variance) > 1:
        weights[live] = 1 / np.median(
            np.broadcast_to(obs.variance, masked.shape)[lattice][live][:, usable], 1
        )
    values = obs.data[lattice][live][:, usable]
    squares = (values - np.median(values, 0)) ** 2
    scale = np.median(squares, 0) + np.median(squares)
    variance = np.divide(squares, scale, np.zeros_like(squares), where=scale > 0).mean(1) * weights[live]
    limit = TOLERATED * np.median(variance)
    weights[live] *= np.divide(
        limit, variance, np.ones_like(variance), where=(variance > limit) & (limit > 0)
    )
    return weights * live / np.median(weights[live])


def static_mask(obs: Observation) -> tuple[np.ndarray, np.ndarray | None]:
    """(channel, y, x): what is masked in a third of the exposures, and a mean to patch the other holes."""
    shape = obs.data.shape[1:]
    if obs.mask is None or len(obs.mask) == 1:
        return np.broadcast_to(False if obs.mask is None else obs.mask[0], shape), None
    live = np.flatnonzero(~obs.mask.all((1, 2, 3)))
    count = np.broadcast_to(sum((~obs.mask[exposure]).astype("f4") for exposure in live), shape)
    masked = count < 2 / 3 * len(live)
    if np.isin(count, (0, len(live))).all():
        return masked, None
    total = sum(obs.data[exposure] * ~obs.mask[exposure] for exposure in live)
    return masked, np.divide(total, count, obs.data[live[0]].copy(), where=count > 0)
