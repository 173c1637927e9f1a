"""S4's settings, the fit of one ring, and the fitted filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from s4hci.companion import Source
from s4hci.compute import Array, each, to_device, to_host
from s4hci.errors import InputError
from s4hci.models.protocol import Size, Terms
from s4hci.models.s4.basis import SPARE, basis_past, principal_components
from s4hci.models.s4.holdout import held_out_projections
from s4hci.models.s4.probes import Probes
from s4hci.models.s4.rings import Ring, angle_count, exposure_groups, masked_data, to_map
from s4hci.prepare.images import spread
from s4hci.prepare.scene import Scene


class RingMaps(NamedTuple):
    """Round one ring, for one number of components."""

    terms: np.ndarray  # (angle, group, channel): of equation 1
    weights: np.ndarray  # (angle, exposure): one over the norm of each residual patch
    responses: np.ndarray  # (angle, channel, channel): what a source in one channel adds to another's score
    residual: np.ndarray  # (angle, channel)
    model: np.ndarray  # (channel, dimension): what the whole ring's components leave of the companion model

    @property
    def scores(self) -> np.ndarray:
        """(angle, channel)."""
        return self.terms.sum(1)


class RingFit(NamedTuple):
    maps: dict[int, RingMaps]
    cap: int
    holdout: int
    accurate: bool


@dataclass(frozen=True)
class S4:
    """The paper's model: at each place, a PCA of polar patches from the other angles at that separation.

    Attributes:
        components: K, the number of principal components. Several are fitted in one pass: the filter is
            for the first, and its `at` gives the others.
        ring_width: R, a patch's extent in radius, in pixels.
        patch_width: Phi, its extent in angle, in pixels along the ring.
        holdout: Delta theta: patches within this many pixels along the ring are kept out of the training.
    """

    components: int | Sequence[int] = 100
    ring_width: int = 30
    patch_width: int = 3
    holdout: int = 10

    def __post_init__(self) -> None:
        if np.ndim(self.components):
            object.__setattr__(self, "components", tuple(self.components))  # type: ignore[arg-type]
        settings: list[tuple[str, Any, int]] = [("components", k, 1) for k in self.counts or [()]]
        settings += [("ring_width", self.ring_width, 1), ("patch_width", self.patch_width, 1)]
        for name, value, least in [*settings, ("holdout", self.holdout, 0)]:
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"S4's {name} is {value!r}; give a whole number of {least} or more.")

    default_templates: ClassVar = ("white",)

    @property
    def counts(self) -> tuple[int, ...]:
        """Every number of components asked for."""
        return tuple(self.components) if isinstance(self.components, Sequence) else (self.components,)

    def memory(self, size: Size) -> tuple[float, float]:
        """Each place's response; and on each thread, the outermost ring's patches and their basis."""
        patches, length = 2 * np.pi * size.separation * size.exposures, self.ring_width * self.patch_width
        responses = 4 * np.pi * size.separation**2 * size.channels * (size.channels + 4) * len(self.counts)
        basis = min(1.2 * max(self.counts) + SPARE[-1], patches, length * size.channels)
        ring = 9 * patches * length * size.channels + 30 * (patches + length * size.channels) * basis
        return 3 * responses + 4 * size.exposures * size.channels * size.pixels, ring

    def fit(self, scene: Scene) -> "S4Filter":
        separations = range(max(floor(scene.separations[0]), 1), max(ceil(scene.separations[1]), 1) + 1)
        angles = angle_count(separations[-1])
        for name, span in (("holdout", 2 * self.holdout + 3), ("patch_width", self.patch_width)):
            if span > angles:
                raise InputError(
                    f"S4's {name} of {getattr(self, name)} px does not fit in the outermost ring, which is "
                    f"{angles} px round; give a smaller one, or search farther out."
                )
        if self.ring_width * self.patch_width * len(scene.obs.wavelengths) == 1:
            raise InputError(
                "S4's patches would hold one value, which nothing can model; give a larger ring_width."
            )
        data, groups = masked_data(scene), exposure_groups(scene)
        # The outer rings take longest, so they go first and the threads finish together.
        fits = each(
            lambda d: self._fit_ring(self.ring(scene, d), data, groups, scene.fwhm),
            separations[::-1],
            "Fitting S4",
        )
        return S4Filter(self, scene, dict(zip(separations, fits[::-1], strict=True)), self.counts[0])

    def ring(self, scene: Scene, separation: int) -> Ring:
        return Ring(scene.obs, separation, self.ring_width, self.patch_width)

    def _fit_ring(self, ring: Ring, data: Array, groups: np.ndarray, fwhm: float) -> RingFit:
        xp = array_namespace(data)
        polar, known = ring.polar(data)
        angles, exposures, channels = polar.shape[:3]
        holdout = min(self.holdout, angles // 3)
        unit = float(xp.max(xp.abs(polar)))  # squares of physical fluxes can leave float32's range
        if not unit:
            shapes = (len(groups), channels), (exposures,), (channels, channels), (channels,)
            terms, weights, responses, residual = (np.zeros((angles, *shape), "f4") for shape in shapes)
            blank = RingMaps(terms, weights, responses, residual, np.zeros((channels, 0)))
            return RingFit(dict.fromkeys(self.counts, blank), max(self.counts), holdout, True)
        polar /= unit
        patches = ring.patches(polar)
        del polar

        live = int(xp.count_nonzero(xp.any(known, axis=(0, 2, 3))))
        # In one channel a speckle has a companion's shape, so each resolution element is one freedom.
        freedoms = patches.shape[1] if channels > 1 else round(len(ring.radii) / fwhm)
        cap = max(min((angles - 2 * holdout - 1) * live - 1, freedoms // 2), 1)
        counts = [min(k, cap) for k in self.counts]
        basis = basis_past(patches, ceil(max(counts) * angles / (angles - 2 * holdout - 1)))

        companion = ring.companion()
        peak = np.abs(companion).max() or 1.0
        probes = Probes.of(ring, companion / peak, known)
        batches = held_out_projections(patches, basis, probes.vectors, exposures, holdout, counts)
        members = xp.asarray(groups.astype(float))
        results = [[probes.correlate(batch, k, members) for k in counts] for batch in batches]
        maps = {}
        for k, count, parts in zip(self.counts, counts, zip(*results, strict=True), strict=True):
            terms, weights, responses, residual = (
                to_host(xp.concat(part)) for part in zip(*parts, strict=True)
            )
            model = to_host(probes.surviving(basis.vectors[:, : min(count, basis.vectors.shape[1])]))
            responses = (responses * (peak**2 / unit)).astype("f4")
            maps[k] = RingMaps(terms * peak, weights * (peak / unit), responses, residual * unit, model)
        return RingFit(maps, cap, holdout, basis.sufficient)


@dataclass(frozen=True, eq=False)
class S4Filter:
    """S4 fitted to a scene, cut at `components`."""

    model: S4
    scene: Scene
    rings: dict[int, RingFit]
    components: int

    def at(self, components: int) -> "S4Filter":
        """The filter for another of the model's numbers of components. Nothing is fitted again."""
        if components not in self.model.counts:
            raise InputError(f"{components} components were not fitted; give one of {self.model.counts}.")
        return replace(self, components=components)

    @cached_property
    def scores(self) -> np.ndarray:
        """(channel, y, x): the terms of equation 1, for a companion model of unit contrast."""
        return self._to_map([maps.scores.T for maps in self._maps])

    @cached_property
    def terms(self) -> Terms:
        scene, groups = self.scene, exposure_groups(self.scene)
        angles = groups @ np.unwrap(scene.obs.rotations, period=360) / groups.sum(1)
        scores = [
            to_map(scene, min(self.rings), [maps.terms[:, index].T for maps in self._maps], angle)
            for index, angle in enumerate(angles)
        ]
        own = np.array([maps.responses.diagonal(0, 1, 2).mean(0) for maps in self._maps]).T
        information = np.array([np.interp(scene.separation, list(self.rings), profile) for profile in own])
        information *= np.mean([scene.usable(index) for index in spread(len(scene.obs.data), 5)], 0)
        exposures = [tuple(np.flatnonzero(row).tolist()) for row in groups]
        return Terms(np.array(scores), information.clip(0), angles, exposures, np.eye(len(own)))

    def apply(self, sources: Sequence[Source]) -> np.ndarray:
        """With the whole ring's components: where the sources are out of the data, none need be held out."""
        light = masked_data(self.scene.only(sources))

        def on_ring(separation: int) -> np.ndarray:
            ring, maps = self.model.ring(self.scene, separation), self.rings[separation].maps[self.components]
            if not maps.model.size:
                return maps.residual.T
            left = to_host(ring.patches(ring.polar(light)[0]) @ to_device(maps.model.T))
            return np.einsum("ae,aec->ca", maps.weights, left.reshape(*maps.weights.shape, -1))

        return self._to_map(each(on_ring, self.rings))

    def response(self, spectra: np.ndarray) -> np.ndarray:
        """From the held-out bases, with the residuals' norms frozen."""
        own = [np.sum(spectra @ maps.responses * spectra, axis=2).T for maps in self._maps]
        return self._to_map(own).clip(0) * self.scene.throughput

    def residual(self) -> np.ndarray:
        """The middle sample of each place's residual patch."""
        return self._to_map([maps.residual.T for maps in self._maps])

    @property
    def notes(self) -> tuple[str, ...]:
        k, fits = self.components, self.rings.values()
        departures = {
            f"the training set allows fewer than {k} components, so S4 used as few as "
            f"{min(fit.cap for fit in fits)}": [fit.cap < k for fit in fits],
            f"the ring is too short for a hold-out of {self.model.holdout} px, so S4 held out two thirds of "
            "it": [fit.holdout < self.model.holdout for fit in fits],
            "S4's last components are pixel noise, so its map only approximates Algorithm 1's; fewer "
            "components would serve as well": [not fit.accurate for fit in fits],
        }
        separations = np.array(list(self.rings))
        notes = [
            f"At {separations[where].min()} to {separations[where].max()} px, {what}."
            for what, where in departures.items()
            if any(where)
        ]
        return (*notes, *["S4 does not use reference stars."] * bool(self.scene.references))

    def eigenpatches(self, separation: float) -> tuple[np.ndarray, np.ndarray]:
        """A whole ring's variances, falling, and their (component, channel, radius, angle) unit patches."""
        if not min(self.rings) <= separation <= max(self.rings):
            raise InputError(f"No ring is at {separation} px; give {min(self.rings)} to {max(self.rings)}.")
        ring = self.model.ring(self.scene, round(separation))
        patches = ring.patches(ring.polar(masked_data(self.scene))[0])
        unit = float(array_namespace(patches).max(abs(patches)))
        if not unit:
            raise InputError(f"The ring at {separation} px holds no data; give another separation.")
        basis = principal_components(patches / unit, 2 * self.components + 20, passes=6)
        variances = to_host(basis.eigenvalues)[: self.components] * unit**2 / (patches.shape[0] - 1)
        vectors = to_host(basis.vectors).T[: self.components]
        return variances, np.moveaxis(
            vectors.reshape(len(vectors), ring.patch_width, -1, len(ring.radii)), 1, 3
        )

    @property
    def _maps(self) -> list[RingMaps]:
        return [fit.maps[self.components] for fit in self.rings.values()]

    def _to_map(self, rings: list[np.ndarray]) -> np.ndarray:
        return to_map(self.scene, min(self.rings), rings)
