"""WhitenedS4, and its filter: from the zones back to maps on the sky."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.fft import next_fast_len

from s4hci.companion import DEFAULT_BANK, Source
from s4hci.compute import Array, each, to_host
from s4hci.geometry import rotation
from s4hci.models.probing import probed_response
from s4hci.models.whitened.frame import REACH, SAMPLING
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.whitening import Whitening
from s4hci.models.whitened.zone import turned_sum
from s4hci.prepare.scene import Scene


@dataclass(frozen=True)
class WhitenedS4:
    """The default model. It has no settings: the noise law and the covariances come from the data."""

    @property
    def default_templates(self) -> tuple[str, ...]:
        return DEFAULT_BANK

    def fit(self, scene: Scene) -> "WhitenedFilter":
        if self not in scene.memo:
            scene.memo[self] = Plan.of(scene)
        plan = scene.memo[self]
        cube = plan.cube(lambda stack: stack.image(scene.obs, scene.added, plan.patch))
        weighted, information = _over_zones(plan, cube, _evidence, "Whitening the speckles")
        information = _on_sky(scene, _correlate(information, plan.psf**2)) / plan.levels[:, None, None]
        total = information.clip(0).sum(0)
        norm = np.sqrt(np.maximum(total, 1e-6 * total.max() or 1))
        scores = _on_sky(scene, _correlate(weighted, plan.psf)) / norm
        return WhitenedFilter(self, scene, plan, cube, scores, information.clip(0), norm)


@dataclass(frozen=True, eq=False)
class WhitenedFilter:
    """Attributes:
    cube: The data in the speckle frame.
    information: (channel, y, x): how the weight of a source varies with the local speckles and masks.
    norm: (y, x): what the scores were divided by, to give them one variance round each ring.
    """

    model: WhitenedS4
    scene: Scene
    plan: Plan
    cube: Array
    scores: np.ndarray
    information: np.ndarray
    norm: np.ndarray
    notes: tuple[str, ...] = ()

    def response(self, spectra: np.ndarray) -> np.ndarray:
        gain = np.tensordot(spectra**2, self.information, 1) / self.norm
        return probed_response(self.model, self.scene, self.scores, spectra, gain)

    def residual(self) -> np.ndarray:
        total, weight = map(to_host, _over_zones(self.plan, self.cube, _residual))
        covered = weight > 0.05 * np.abs(weight).max((1, 2), keepdims=True)
        mean = np.divide(total, weight, np.zeros_like(total), where=covered)
        return _on_sky(self.scene, mean * self.plan.levels[:, None, None])

    def jacobian(self, offset: complex, spectra: np.ndarray) -> np.ndarray:
        plan, obs = self.plan, self.scene.obs
        source = Source(offset, np.ones(len(obs.wavelengths)))
        light = plan.cube(lambda stack: stack.light(obs, [source]), references=False)
        xp = array_namespace(light)

        def in_zone(part: Any) -> np.ndarray:
            zone, infill = part
            track = abs(offset) / plan.frame.steps
            near = np.abs(track[:, None] - zone.radii).min(1) < REACH * SAMPLING
            if not near.any():
                return np.zeros(spectra.shape)
            whitening, unit = Whitening.fit(plan, zone, infill, self.cube)[0], zone.sampler.leading(light)
            matched, rows = unit * whitening.slope * whitening.depths, np.zeros(spectra.shape)
            for index in np.flatnonzero((spectra * near).any(1)):
                samples = whitening.forward(unit * xp.asarray(spectra[index].astype("f4")))
                weighted = whitening.backward(whitening.precision(samples))
                rows[index] = to_host(xp.sum(weighted * matched, axis=(0, 1, 2)))
            return rows

        x, y = np.rint(obs.center + (offset.real, offset.imag)).astype(int)
        return np.sum(each(in_zone, plan.zones), 0) / self.norm[y, x]


def _evidence(plan: Plan, whitening: Whitening, samples: Array) -> tuple[Array, Array]:
    """The weighted residuals, and their weights, summed over stacks with the sky held still."""
    weighted = whitening.backward(whitening.precision(samples))[:, :, : len(plan.stacks), :]
    weights = (
        whitening.slope * whitening.zone.window[:, None, None, None]
    ) ** 2 * whitening.precision.diagonal
    return (
        turned_sum(weighted * whitening.slope, plan.angles, np.sqrt(plan.weights)),
        turned_sum(weights, plan.angles, plan.weights),
    )


def _residual(plan: Plan, whitening: Whitening, samples: Array) -> tuple[Array, Array]:
    """The same two sums, with weights that make their ratio a mean in the units of the light."""
    left = whitening.zone.synthesise(whitening.precision(samples, as_residual=True))[
        :, :, : len(plan.stacks), :
    ]
    weights = (whitening.slope * whitening.zone.window[:, None, None, None]) ** 2
    return (
        turned_sum(left * whitening.slope, plan.angles, np.sqrt(plan.weights)),
        turned_sum(weights, plan.angles, plan.weights),
    )


def _over_zones(
    plan: Plan, cube: Array, sums: Callable[..., tuple[Array, Array]], stage: str = ""
) -> list[Array]:
    """Each of the two `sums`, gathered from every zone into (channel, y, x) on the detector's grid."""
    xp = array_namespace(cube)
    parts = each(lambda part: sums(plan, *Whitening.fit(plan, *part, cube)), plan.zones, stage)
    return [
        plan.to_detector(plan.gather.leading(xp.concat([xp.reshape(p, (-1, p.shape[-1])) for p in side])))
        for side in zip(*parts, strict=True)
    ]


def _correlate(images: Array, kernels: np.ndarray) -> np.ndarray:
    """Each channel's image correlated with its own centred kernel."""
    xp = array_namespace(images)
    (height, width), (down, across) = images.shape[1:], (n // 2 for n in kernels.shape[1:])
    size = {"s": (next_fast_len(height + down, True), next_fast_len(width + across, True)), "axes": (1, 2)}
    flipped = xp.asarray(np.ascontiguousarray(kernels[:, ::-1, ::-1]))
    spectrum = xp.fft.rfftn(images, **size) * xp.fft.rfftn(flipped, **size)
    return to_host(xp.fft.irfftn(spectrum, **size))[:, down : down + height, across : across + width]


def _on_sky(scene: Scene, maps: np.ndarray) -> np.ndarray:
    """Maps that are already North up, with East brought left."""
    return rotation(maps.shape, scene.obs.center, 0, mirror=True)(maps) if scene.obs.mirror else maps
