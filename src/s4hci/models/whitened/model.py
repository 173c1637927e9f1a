"""WhitenedS4, and its filter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from array_api_compat import array_namespace

from s4hci.companion import DEFAULT_BANK, Source
from s4hci.compute import Array, current, each, to_host, using
from s4hci.models.probing import probed_response
from s4hci.models.whitened.bins import Bins
from s4hci.models.whitened.matching import Matcher
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.site import Site
from s4hci.models.whitened.whitening import Whitening
from s4hci.prepare.scene import Scene

FAINT = 0.005  # of the light that it stands on: a source for which the model is linear
LEAST_INFORMATION = 0.05  # of its ring's mean: where there is less, the scores fade out


@dataclass(frozen=True)
class WhitenedS4:
    """The default model. The noise law and the covariances come from the data, so there is nothing to tune.

    Attributes:
        bin_channels: Whether to add together channels that are finer than a search needs, which saves time.
            Spectra are always measured without.
    """

    bin_channels: bool = True

    default_templates: ClassVar = DEFAULT_BANK
    holds_out: ClassVar = False

    def fit(self, scene: Scene) -> "WhitenedFilter":
        bins, plan, matcher = _groundwork(self, scene)
        weighted, weights = _over_zones(plan, bins.of_sources(scene), Whitening.evidence)
        information = matcher.information(weights)
        information /= _ring_means(information.sum(0), np.abs(scene.offsets))
        norm = np.sqrt(np.maximum(information.sum(0), LEAST_INFORMATION))
        return WhitenedFilter(self, scene, bins.spread(matcher.scores(weighted) / norm), information, norm)


@dataclass(frozen=True, eq=False)
class WhitenedFilter:
    """Attributes:
    information: (bin, y, x): how the weight of a source varies round each ring, with speckles and masks.
    norm: (y, x): what the scores were divided by, to give them one variance round each ring.
    """

    model: WhitenedS4
    scene: Scene
    scores: np.ndarray
    information: np.ndarray
    norm: np.ndarray
    notes: tuple[str, ...] = ()

    def response(self, spectra: np.ndarray) -> np.ndarray:
        bins = _groundwork(self.model, self.scene)[0]
        gain = np.tensordot((spectra @ bins.shares.T) ** 2, self.information, 1) / self.norm
        return probed_response(self.model, self.scene, self.scores, spectra, gain)

    def residual(self) -> np.ndarray:
        bins, plan, matcher = _groundwork(self.model, self.scene)
        sums = _over_zones(plan, bins.of_sources(self.scene), Whitening.residual)
        total, weight = (matcher.on_sky(matcher.back(part)) for part in sums)
        typical = np.quantile(weight[:, self.scene.searched], 0.5, axis=1)[:, None, None]
        mean = np.divide(total, np.maximum(weight, 0.3 * typical), np.zeros_like(total), where=typical > 0)
        return bins.spread(mean * plan.levels)

    def jacobian(self, offset: complex, spectra: np.ndarray) -> np.ndarray:
        bins, plan, _ = _groundwork(self.model, self.scene)
        scene, spectra = bins.of_sources(self.scene), spectra @ bins.shares.T
        assert scene.obs.psf is not None
        cube, peaks = plan.cube(scene), scene.obs.psf.max((1, 2))
        xp = array_namespace(cube)
        # Stacking need not be linear, so the source's light is what a little of it changes.
        faint = np.divide(FAINT * plan.levels.ravel(), peaks, np.ones(len(peaks)), where=peaks > 0)
        light = plan.cube(scene.plus([Source(offset, faint)]))
        light -= cube
        light /= xp.asarray(faint.astype("f4"))

        def in_zone(site: Site) -> np.ndarray:
            near = plan.frame.near(offset, site.zone.radii)
            rows = np.zeros(spectra.shape)
            if near.any():
                whitening, unit = Whitening.fit(plan, site, cube, scene)[0], site.zone.sampler.leading(light)
                unit = unit * whitening.slope * whitening.depths
                for index in np.flatnonzero((spectra * near).any(1)):
                    weighted = whitening(unit * xp.asarray(spectra[index].astype("f4")))
                    rows[index] = to_host(xp.sum(weighted * unit, axis=(0, 1, 2)))
            return rows

        nearest = np.rint(scene.obs.center + (offset.real, offset.imag)).astype(int)
        x, y = nearest.clip(0, np.array(self.norm.shape[::-1]) - 1)
        return np.sum(each(in_zone, plan.sites), 0) @ bins.shares / self.norm[y, x]

    @property
    def floor(self) -> np.ndarray:
        bins, plan, _ = _groundwork(self.model, self.scene)
        return bins.spread(plan.fitted_floor * plan.levels).ravel()


def _groundwork(model: WhitenedS4, scene: Scene) -> tuple[Bins, Plan, Matcher]:
    """What added sources do not change, worked out once for each device that is used."""
    if (key := (model, current().xp.__name__)) not in scene.memo:
        with using(device="cpu"):  # and so on all its cores
            bins = Bins.of(scene, model.bin_channels)
        plan = Plan.of(bins.scene)
        scene.memo[key] = bins, plan, Matcher.of(bins.scene, plan)
    return scene.memo[key]


def _over_zones(plan: Plan, scene: Scene, sums: Callable[..., tuple[Array, Array]]) -> list[Array]:
    """Each of two `sums` over the stacks, gathered from every zone into the speckle frame."""
    cube = plan.cube(scene)
    parts = each(
        lambda site: sums(*Whitening.fit(plan, site, cube, scene)), plan.sites, "Whitening the speckles"
    )
    return [plan.from_zones(list(side)) for side in zip(*parts, strict=True)]


def _ring_means(image: np.ndarray, separation: np.ndarray) -> np.ndarray:
    """At each pixel, the mean of a non-negative image at that separation; never zero."""
    ring = np.rint(separation).astype(int).ravel()
    filled = np.unique(ring)
    radii, means = (
        np.bincount(ring, v.ravel())[filled] / np.bincount(ring)[filled] for v in (separation, image)
    )
    return np.exp(np.interp(separation, radii, np.log(means + 1e-9 * means.max() + 1e-30))).astype("f4")
