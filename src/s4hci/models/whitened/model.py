"""WhitenedS4, and its filter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, ClassVar

import numpy as np
from array_api_compat import array_namespace, is_numpy_array

from s4hci.companion import DEFAULT_BANK, Source
from s4hci.compute import Array, current, each, to_device, to_host, using
from s4hci.models.protocol import Size, Terms, grouping
from s4hci.models.whitened.bins import Bins
from s4hci.models.whitened.frame import REACH, SAMPLING
from s4hci.models.whitened.matching import Matcher
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.stacks import AMPLE_FRAMES, MOST_STACKS, REFERENCE_FRAMES, SMEAR
from s4hci.models.whitened.whitening import Whitening
from s4hci.models.whitened.zone import Zone
from s4hci.prepare.scene import Scene


@dataclass(frozen=True)
class WhitenedS4:
    """The default model. The noise law and the covariances come from the data, so there is nothing to tune.

    Attributes:
        bin_channels: Whether to add together channels that are finer than a search needs, which saves time.
            Spectra are always measured without.
    """

    bin_channels: bool = True

    default_templates: ClassVar = DEFAULT_BANK

    def memory(self, size: Size) -> tuple[float, float]:
        sampling, elements = np.interp(size.channels, *SAMPLING), size.sweep / size.resolution.mean()
        stacks = min(size.stacks(np.clip(elements * size.channels / AMPLE_FRAMES, *SMEAR)), MOST_STACKS)
        others = min(
            size.references, max(REFERENCE_FRAMES // size.channels, size.references // size.exposures)
        )
        width = 2 * sampling * (size.separation / size.resolution.min() + REACH)
        image = 4 * width**2 * size.channels  # in the speckle frame
        terms = len(grouping(stacks, size.channels))
        shared = (2 * (stacks + others) + 14 * terms + 20) * image + 1000 * width**2
        return shared, 1.5 * (stacks + others) * image

    def fit(self, scene: Scene) -> "WhitenedFilter":
        bins, plan, matcher = _groundwork(self, scene)
        scene = bins.of_sources(scene)
        cube = plan.data(scene)

        def in_zone(zone: Zone) -> tuple[Whitening, Array]:
            whitening, samples = Whitening.fit(plan, zone, cube, scene)
            return whitening, whitening.sums(whitening.weighted(samples) * whitening.slope, groups=True)

        zones, sums = map(list, zip(*each(in_zone, plan.zones, "Whitening the speckles"), strict=True))
        scores = bins.spread(matcher.scores(plan.from_zones([values[:, :, 0, :] for values in sums])))
        totals = [current().xp.asarray(values[:, :, :2, :], copy=True) for values in sums]
        return WhitenedFilter(scene, bins, plan, matcher, zones, sums, totals, scores)


def _on_its_device(method: Callable[..., Any]) -> Callable[..., Any]:
    """A filter's arrays stay where it was fitted, whichever device the caller is using."""

    @wraps(method)
    def there(self: "WhitenedFilter", *arguments: Any) -> Any:
        transfer = self.matcher.transfer
        with using(device="cpu" if is_numpy_array(transfer) else array_namespace(transfer)):
            return method(self, *arguments)

    return there


@dataclass(frozen=True, eq=False)
class WhitenedFilter:
    """Attributes:
    scene: In the `bins`.
    zones: The inverse covariance in each.
    sums: Of each zone's weighted residuals, until `terms` has been made of them.
    totals: The first two of those, which are kept: over all stacks, and with the sky turning the other way.
    """

    scene: Scene
    bins: Bins
    plan: Plan
    matcher: Matcher
    zones: list[Whitening]
    sums: list[Array]
    totals: list[Array]
    scores: np.ndarray
    notes: tuple[str, ...] = ()

    @cached_property
    def terms(self) -> Terms:
        plan, (members, angles) = self.plan, self.plan.groups
        scores = each(
            lambda group: to_host(
                self.matcher.matched(plan.from_zones([z[:, :, 2 + group, :] for z in self.sums]))
            ),
            range(len(members)),
        )
        self.sums.clear()
        information = to_host(
            self.matcher.blurred(plan.from_zones([zone.information for zone in self.zones]))
        )
        exposures = [
            tuple(n for index in np.flatnonzero(row) for n in plan.stacks[index].exposures.tolist())
            for row in members
        ]
        return Terms(
            np.array(scores), information.clip(0) * len(plan.stacks), angles, exposures, self.bins.shares
        )

    @_on_its_device
    def apply(self, sources: Sequence[Source]) -> np.ndarray:
        return self._scores(self._light(self.bins.binned(sources)), self._near(sources))

    @_on_its_device
    def counter_rotating(self) -> np.ndarray:
        return self.bins.spread(
            self.matcher.scores(self.plan.from_zones([z[:, :, 1, :] for z in self.totals]))
        )

    @_on_its_device
    def gradient(self) -> np.ndarray:
        return self._unmatched([total[:, :, 0, :] for total in self.totals])

    @_on_its_device
    def curvature(self, images: np.ndarray) -> np.ndarray:
        matcher, images = self.matcher, to_device(self.bins.added(images))
        sky = matcher.back.T(matcher.mirror(images) if matcher.mirror else images)
        sky = current().xp.permute_dims(sky, (1, 2, 0))
        return self._unmatched(
            each(lambda zone: zone.sums(zone.weighted(zone.of_sky(sky)) * zone.slope)[:, :, 0, :], self.zones)
        )

    def _unmatched(self, sums: list[Array]) -> np.ndarray:
        return self.bins.repeated(self.matcher.on_sky(self.matcher.back(self.plan.from_zones(sums))))

    @_on_its_device
    def alternating(self) -> np.ndarray | None:
        stack, *others = self.plan.stacks
        if others or len(stack.exposures) < 2:
            return None
        halves = [
            replace(
                stack, exposures=stack.exposures[i::2], weights=stack.weights[i::2], cubes=stack.cubes[i::2]
            )
            for i in (0, 1)
        ]
        even, odd = (half.image(self.bins.scene, self.plan.patch) for half in halves)
        return self._scores(self.plan.cube(lambda _: (even - odd) / 2), self.zones)

    @_on_its_device
    def evidence(self, sources: Sequence[Source]) -> list[tuple[np.ndarray, np.ndarray]]:
        cube, zones = self.plan.data(self.scene), self._near(sources)
        xp = array_namespace(cube)
        residuals = each(lambda zone: zone.weighted(zone.of_data(cube)), zones)

        def of(source: Source) -> tuple[np.ndarray, np.ndarray]:
            unit = self._unit(source)
            light = unit * xp.asarray((self.bins.shares @ source.contrast).astype("f4"))
            sums = np.zeros((2, len(self.bins.shares)))
            for zone, residual in zip(zones, residuals, strict=True):
                image = zone.sampled(unit)
                for total, values in zip(sums, (residual, zone.weighted(zone.of_light(light))), strict=True):
                    total += to_host(xp.sum(image * values, axis=(0, 1, 2)))
            return sums[0] @ self.bins.shares, sums[1] @ self.bins.shares

        return [of(source) for source in sources]

    @_on_its_device
    def jacobian(self, source: Source) -> np.ndarray:
        unit = self._unit(source)
        parts = each(lambda zone: to_host(zone.jacobian(unit)).astype(float), self._near([source]))
        return self.bins.shares.T @ sum(parts, np.zeros((len(self.bins.shares),) * 2)) @ self.bins.shares

    @_on_its_device
    def residual(self) -> np.ndarray:
        plan, matcher, cube = self.plan, self.matcher, self.plan.data(self.scene)
        sums = each(lambda zone: zone.residual(zone.of_data(cube)), self.zones)
        total, weight = (
            matcher.on_sky(matcher.back(plan.from_zones(list(side)))) for side in zip(*sums, strict=True)
        )
        typical = np.quantile(weight[:, self.scene.searched], 0.5, axis=1)[:, None, None]
        mean = np.divide(total, np.maximum(weight, 0.3 * typical), np.zeros_like(total), where=typical > 0)
        return self.bins.spread(mean * plan.levels)

    def _light(self, sources: Sequence[Source]) -> Array:
        return self.plan.cube(lambda stack: stack.light(self.scene, sources))

    def _unit(self, source: Source) -> Array:
        return self._light([replace(source, contrast=np.ones(len(self.bins.shares)))])

    def _near(self, sources: Sequence[Source]) -> list[Whitening]:
        near = self.plan.frame.near
        return [zone for zone in self.zones if any(near(s.offset, zone.zone.radii).any() for s in sources)]

    def _scores(self, light: Array, zones: list[Whitening]) -> np.ndarray:
        """Of some light in the speckle frame that lies in these zones alone."""

        def in_zone(zone: Whitening) -> Array:
            if zone not in zones:
                return 0 * zone.zone.weights
            return zone.sums(zone.weighted(zone.of_light(light)) * zone.slope)[:, :, 0, :]

        return self.bins.spread(self.matcher.scores(self.plan.from_zones(each(in_zone, self.zones))))


def _groundwork(model: WhitenedS4, scene: Scene) -> tuple[Bins, Plan, Matcher]:
    """What added sources do not change, worked out once for each device that is used."""
    if (key := (model, current().xp.__name__)) not in scene.memo:
        with using(device="cpu"):  # and so on all its cores
            bins = Bins.of(scene, model.bin_channels)
        plan = Plan.of(bins.scene)
        scene.memo[key] = bins, plan, Matcher.of(bins.scene, plan)
    return scene.memo[key]
