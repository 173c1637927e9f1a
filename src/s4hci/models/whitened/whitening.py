"""The inverse speckle covariance in one zone, as a linear map from light to weighted residuals.

Its frames are the star's stacks, and then any of reference stars. Those hold speckles and no companion.
"""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.covariance import Precision
from s4hci.models.whitened.noise import NoiseLaw
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.spectral import Flow, times
from s4hci.models.whitened.zone import Zone, turned_copies, turned_sums
from s4hci.prepare.scene import Scene

STEADINESS = (0.5, 0.7)  # lambda/D: the finest changes of a place count, and are averaged over the second
STEADINESS_NEEDS = 4  # frames


@dataclass(frozen=True, eq=False)
class Whitening:
    """Attributes:
    steadiness: (radius, angle, 1, 1): each place's weight, beyond what its light implies.
    slope: (radius, angle, 1, channel): what a unit of a companion's light becomes, in a typical stack.
    """

    plan: Plan
    zone: Zone
    law: NoiseLaw
    steadiness: Array
    slope: Array
    flow: Flow | None
    precision: Precision

    @classmethod
    def fit(cls, plan: Plan, zone: Zone, cube: Array, scene: Scene) -> tuple["Whitening", Array]:
        """The map, and the data's coefficients that it was learnt from."""
        xp, law, light = array_namespace(cube), plan.law_in(zone, scene), zone.sampler.leading(cube)
        values = _speckles(plan, zone, law, light)
        steadiness = _steadiness(zone, values, plan.frame.sampling)
        values *= steadiness
        slope = law.slope(xp.mean(light, axis=2, keepdims=True)) * zone.weights[:, :, None, :] * steadiness
        if flow := Flow.fit(values[:, :, : len(plan.stacks), :]):  # other stars have other errors
            values = flow(values)
        samples, taper, (covered, missing) = zone.analyse(values), plan.training(zone, scene), zone.coverage
        training = zone.analyse(values * xp.asarray(taper[:, None, None])) if taper.min() < 1 else samples
        precision = Precision.fit(training, zone.cells, covered * float(np.mean(taper**2)), missing)
        return cls(plan, zone, law, steadiness, slope, flow, precision), samples

    def of_data(self, cube: Array) -> Array:
        """The coefficients that `fit` gave, made again: they are too large to keep."""
        values = _speckles(self.plan, self.zone, self.law, self.zone.sampler.leading(cube)) * self.steadiness
        return self.zone.analyse(self.flow(values) if self.flow else values)

    def of_light(self, light: Array) -> Array:
        """The coefficients of a little more light, as (y, x, stack, channel) in the speckle frame."""
        values = self.sampled(light)
        values = self._with_references(self.zone.infill(values) if self.zone.infill else values)
        return self.zone.analyse(self.flow(values) if self.flow else values)

    def of_sky(self, sky: Array) -> Array:
        """The same for light that turns with the field, as (y, x, channel). Gaps stay empty, for symmetry."""
        values = turned_copies(self.zone.sampler.leading(sky), self.plan.angles, np.sqrt(self.plan.weights))
        values *= self.slope
        values = self._with_references(values)
        return self.zone.analyse(self.flow(values) if self.flow else values)

    def sampled(self, light: Array) -> Array:
        """What that light adds to the stabilised values."""
        values = self.zone.sampler.leading(light)
        values *= self.slope
        values *= self.plan.depths
        return values

    def weighted(self, samples: Array) -> Array:
        """(radius, angle, stack, channel): the inverse covariance, times the values with these coefficients.

        Filled-in values are dropped: passing their weight to their neighbours makes those noisy.
        """
        values = self.zone.synthesise(self.precision(samples))
        return (self.flow(values) if self.flow else values)[:, :, : len(self.plan.stacks), :]

    def sums(self, values: Array, groups: bool = False) -> Array:
        """(radius, angle, sum, channel): over the stacks with the sky held still.

        With `groups`, then with the sky turning the other way, and within each group.
        """
        plan, (members, angles) = self.plan, self.plan.groups
        turns, weights = plan.angles[None], np.sqrt(plan.weights)[None]
        if groups:
            turns = np.concatenate([turns, turns.min() + turns.max() - turns, turns - angles[:, None]])
            weights = np.concatenate([weights, weights, weights * members])
        return turned_sums(values, turns, weights)

    @property
    def information(self) -> Array:
        """(radius, angle, channel): the weight of light there, in a typical stack."""
        return (self.slope**2 * self.precision.diagonal * self._area)[:, :, 0, :]

    def jacobian(self, light: Array) -> Array:
        """(channel, channel): of the image of a source of unit contrast.

        It takes one pass for all channels, by leaving out the small steps that mix them from place to place.
        """
        values, infill = self.sampled(light), self.zone.infill
        samples = self.zone.analyse(self._with_references(values))
        return self.precision.products(samples, infill.mean_matrix(values) if infill else None)

    def residual(self, samples: Array) -> tuple[Array, Array]:
        """Two sums on the sky whose ratio is the mean residual, in the units of the light."""
        weights, plan = self.zone.weights[:, :, None, :], self.plan
        left = self.zone.synthesise(self.precision(samples, as_residual=True))[:, :, : len(plan.stacks), :]
        cover = turned_sums(weights * self._area, plan.angles[None], plan.weights[None])
        return self.sums(left * (weights**2 / (self.slope + 1e-20)))[:, :, 0, :], cover[:, :, 0, :]

    @property
    def _area(self) -> Array:
        return self.zone.window[:, None, None, None] ** 2

    def _with_references(self, values: Array) -> Array:
        xp, (radii, angles, stacks, channels) = array_namespace(values), values.shape
        others = self.precision.modes.shape[0] - stacks
        return (
            xp.concat([values, xp.zeros((radii, angles, others, channels), dtype=xp.float32)], axis=2)
            if others
            else values
        )


def _speckles(plan: Plan, zone: Zone, law: NoiseLaw, light: Array) -> Array:
    """All the frames with their noise evened out, each ring's mean taken off, and their gaps filled."""
    xp, weights = array_namespace(light), zone.weights[:, :, None, :]
    values = law.stabilise(light)
    values *= plan.depths
    if plan.references is not None:
        values = xp.concat([values, law.stabilise(zone.sampler.leading(plan.references))], axis=2)
    values -= xp.sum(values * weights, axis=1, keepdims=True) / (
        xp.sum(weights, axis=1, keepdims=True) + 1e-6
    )
    values *= weights
    return zone.infill(values) if zone.infill else values


def _steadiness(zone: Zone, values: Array, sampling: float) -> Array:
    """One over the rms of each place's changes between the frames, in units of its ring's.

    Real speckles are not alike at every angle: spiders, wind and the detector's flaws make some flicker more.
    """
    xp, (fine, wide) = array_namespace(values), np.multiply(STEADINESS, sampling).tolist()
    if values.shape[2] < STEADINESS_NEEDS:
        return xp.ones((1, 1, 1, 1), dtype=xp.float32)
    changes = times(values, xp.ones((values.shape[3], 1), dtype=xp.float32))[..., 0]
    changes -= xp.mean(changes, axis=2, keepdims=True)
    power = xp.mean((changes - zone.smooth(changes, fine)) ** 2, axis=2)
    power = zone.smooth(power / (xp.mean(power, axis=1, keepdims=True) + 1e-30), wide)
    return ((xp.abs(power) + 0.1) ** -0.5)[:, :, None, None]
