"""Exposures between which a companion hardly moves, averaged with the weights that they deserve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s4hci.companion import Source, add_light
from s4hci.observation import Observation
from s4hci.prepare.scene import Scene

SMEAR = 0.3  # of a resolution element: how far a companion at the outermost separation may move in a stack
MOST_STACKS = 120  # the cost of each sample grows with their number
TOLERATED = 2.0  # an exposure loses weight once its variance is this many times the median


@dataclass(frozen=True, eq=False)
class Stack:
    exposures: np.ndarray
    weights: np.ndarray
    angle: float

    def image(self, obs: Observation, sources: Sequence[Source], patch: np.ndarray | None) -> np.ndarray:
        """(channel, y, x): the weighted mean, with `patch` where all of its exposures are masked."""
        if patch is None:
            return self._mean(obs) + self.light(obs, sources) if sources else self._mean(obs)
        assert obs.mask is not None
        total, weight = np.zeros((2, *patch.shape), "f4")
        for exposure, share in zip(self.exposures, self.shares, strict=True):
            cube, usable = obs.data[exposure].copy(), share * ~obs.mask[exposure]
            add_light(cube, obs, exposure, sources)
            total += usable * cube
            weight += usable
        return np.divide(total, weight, patch.copy(), where=weight > 0)

    def light(self, obs: Observation, sources: Sequence[Source]) -> np.ndarray:
        """(channel, y, x): the sources alone."""
        cube = np.zeros(obs.data.shape[1:], "f4")
        _, first, same = np.unique(obs.rotations[self.exposures], return_index=True, return_inverse=True)
        for exposure, share in zip(self.exposures[first], np.bincount(same, self.shares), strict=True):
            add_light(cube, obs, exposure, [Source(s.offset, share * s.contrast) for s in sources])
        return cube

    @property
    def shares(self) -> np.ndarray:
        return (self.weights / self.weights.sum()).astype("f4")

    def _mean(self, obs: Observation) -> np.ndarray:
        total = self.shares[0] * obs.data[self.exposures[0]]
        for exposure, share in zip(self.exposures[1:], self.shares[1:], strict=True):
            total += share * obs.data[exposure]
        return total


def stack_exposures(scene: Scene, smear: float | None = None) -> list[Stack]:
    """The usable exposures, grouped by angle. Without field rotation they make one stack."""
    weights = exposure_weights(scene.obs)
    live = np.flatnonzero(weights)
    angles = np.unwrap(scene.obs.rotations, period=360)
    width = max(
        np.degrees((smear or SMEAR) * scene.fwhm / scene.separations[1]), np.ptp(angles) / MOST_STACKS
    )
    groups: list[list[int]] = []
    for exposure in live[np.argsort(angles[live], kind="stable")]:
        if not groups or angles[exposure] - angles[groups[-1][0]] > width:
            groups.append([])
        groups[-1].append(exposure)
    return [Stack(np.array(g), weights[g], float(np.average(angles[g], weights=weights[g]))) for g in groups]


def exposure_weights(obs: Observation) -> np.ndarray:
    """Inverse variances where they are stated, cut down for exposures that stand apart from the rest."""
    count = len(obs.data)
    # A sparse lattice of pixels is plenty for one number an exposure.
    lattice = np.s_[
        :, :: -(-obs.data.shape[1] // 8), :: -(-obs.data.shape[2] // 24), :: -(-obs.data.shape[3] // 24)
    ]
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
    total, count = np.zeros((2, *shape), "f4")
    for exposure in live:
        total += obs.data[exposure] * ~obs.mask[exposure]
        count += ~obs.mask[exposure]
    patch = np.divide(total, count, obs.data[live[0]].copy(), where=count > 0)
    return count < 2 / 3 * len(live), None if np.isin(count, (0, len(live))).all() else patch
