"""The inverse speckle covariance in one zone, as a linear map from light to weighted residuals."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.covariance import Precision
from s4hci.models.whitened.flow import Flow, Tint
from s4hci.models.whitened.infill import Infill
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.site import Site
from s4hci.models.whitened.zone import Zone, turned_sum
from s4hci.prepare.scene import Scene


@dataclass(frozen=True, eq=False)
class Whitening:
    """Attributes:
    slope: (radius, angle, 1, channel): what a unit of a companion's light becomes, in a typical stack.
    depths: (stack, 1): the root of each stack's weight.
    """

    plan: Plan
    zone: Zone
    slope: Array
    depths: Array
    infill: Infill | None
    tint: Tint | None
    flow: Flow | None
    precision: Precision

    @classmethod
    def fit(cls, plan: Plan, site: Site, cube: Array, scene: Scene) -> tuple["Whitening", Array]:
        """The map, and the data's coefficients that it was learnt from."""
        xp, zone = array_namespace(cube), site.zone
        values = zone.sampler.leading(cube)
        law = plan.law_in(zone, scene, site.level)
        slope = law.slope(xp.mean(values, axis=2, keepdims=True)) * zone.weights[:, :, None, :]
        depths = xp.asarray(np.sqrt(plan.weights, dtype="f4")[:, None])
        values = site.speckles(values, law, depths)
        tint = blend = None
        if library := site.library(law):
            values, tint = library.remove(values, depths)
            values = tint(values) if tint else values
            blend = library.prior.blend if library.prior and len(plan.stacks) == 1 else None
        if flow := Flow.fit(values):
            values = flow(values)
        values = zone.analyse(values)
        precision = Precision.fit(values, zone.cells, *site.coverage, blend)
        return cls(plan, zone, slope, depths, site.infill, tint, flow, precision), values

    def __call__(self, values: Array) -> Array:
        """The inverse covariance, times a little more of the stabilised light."""
        for step in self.infill, self.tint, self.flow:
            values = step(values) if step else values
        return self._back(self.precision(self.zone.analyse(values)))

    def evidence(self, samples: Array) -> tuple[Array, Array]:
        """The weighted residuals, and their weights, summed over stacks with the sky held still."""
        weighted = self._back(self.precision(samples))
        weighted *= self.slope
        return self._sums(weighted, self.slope**2 * self.precision.diagonal)

    def residual(self, samples: Array) -> tuple[Array, Array]:
        """Two such sums whose ratio is the mean residual, in the units of the light."""
        weights = self.zone.weights[:, :, None, :]
        left = self.zone.synthesise(self.precision(samples, as_residual=True))
        return self._sums(left * (weights**2 / (self.slope + 1e-20)), weights)

    def _back(self, values: Array) -> Array:
        """Filled-in values are dropped: passing their weight to their neighbours makes those noisy.

        The tint's transpose is left out too, as it changes the S/N by under 1 %.
        """
        values = self.zone.synthesise(values)
        return self.flow(values) if self.flow else values

    def _sums(self, values: Array, weights: Array) -> tuple[Array, Array]:
        plan, area = self.plan, self.zone.window[:, None, None, None] ** 2
        return (
            turned_sum(values, plan.angles, np.sqrt(plan.weights)),
            turned_sum(weights * area, plan.angles, plan.weights),
        )
