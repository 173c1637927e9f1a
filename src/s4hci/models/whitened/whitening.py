"""The inverse speckle covariance in one zone, as a linear map from light to weighted residuals."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.covariance import Precision
from s4hci.models.whitened.local import Flow, Infill
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.zone import Zone


@dataclass(frozen=True, eq=False)
class Whitening:
    """Attributes:
    slope: (radius, angle, 1, channel): what a unit of a companion's light becomes, in a typical stack.
    depths: (stack, 1): the root of each stack's weight.
    steps: The local steps, in their order on the way in.
    """

    zone: Zone
    slope: Array
    depths: Array
    steps: tuple[Infill | Flow, ...]
    precision: Precision

    @classmethod
    def fit(cls, plan: Plan, zone: Zone, infill: Infill | None, cube: Array) -> tuple["Whitening", Array]:
        """The map, and the data's coefficients that it was learnt from."""
        xp = array_namespace(cube)
        light = zone.sampler.leading(cube)
        weights = zone.weights[:, :, None, :]
        coverage = xp.sum(weights, axis=1, keepdims=True) + 1e-6

        def ring_mean(values: Array) -> Array:
            return xp.sum(values * weights, axis=1, keepdims=True) / coverage

        typical = xp.mean(light[:, :, : len(plan.stacks), :], axis=2, keepdims=True)
        # Speckles get one amplitude at every radius, even where the coronagraph's edge dims them.
        level = xp.abs(ring_mean(typical)) + plan.law.floor
        scale = weights / (level * plan.law.slope(level - plan.law.floor))
        depths = xp.asarray(np.sqrt([*plan.weights, *[1] * len(plan.references)], dtype="f4")[:, None])
        values = plan.law.stabilise(light)
        values -= ring_mean(values)
        values *= scale
        values *= depths

        steps: list[Infill | Flow] = []
        if infill:
            steps.append(infill)
            values = infill(values)
        if flow := Flow.fit(values):
            steps.append(flow)
            values = flow(values)
        samples = zone.analyse(values)
        precision = Precision.fit(samples, zone.cells, 1 - xp.mean(zone.weights, axis=(0, 1)))
        return cls(zone, plan.law.slope(typical) * scale, depths, tuple(steps), precision), samples

    def forward(self, light: Array) -> Array:
        """The coefficients of a little more light."""
        values = light * self.slope * self.depths
        for step in self.steps:
            values = step(values)
        return self.zone.analyse(values)

    def backward(self, samples: Array) -> Array:
        """The transpose of `forward`, but for the slope and the depths, which the caller applies."""
        values = self.zone.synthesise(samples)
        for step in reversed(self.steps):
            values = step.transposed(values)
        return values
