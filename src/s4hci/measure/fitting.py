"""The joint fit: take the sources out, refit the speckles, and step until nothing of the sources is left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s4hci.companion import Source
from s4hci.detection import Look
from s4hci.measure.covariance import source_covariances, speckle_covariance
from s4hci.measure.equations import Equations, response
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

BENDING = 6.0  # sigmas of a source, beyond its noise, from which it bends the speckle model
BENT = 0.08  # a refit that answers less than this has been bent
SETTLED = 0.2  # sigmas, rms over the unknowns: a step this small is the last
MOST_FROZEN_STEPS, MOST_STEPS = 50, 12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted source. Its contrast and covariance mean nothing in the channels that are not `live`.

    `excess` is the factor by which a poor fit has enlarged the covariances.
    """

    source: Source
    live: np.ndarray
    spectrum_covariance: np.ndarray
    position_covariance: np.ndarray
    excess: float
    settled: bool

    def snr(self, spectra: np.ndarray) -> np.ndarray:
        """Of the amount of each of (template, channel) spectra in it."""
        spectra = spectra[:, self.live]
        weights = np.linalg.solve(self.spectrum_covariance[np.ix_(self.live, self.live)], spectra.T).T
        return weights @ self.source.contrast[self.live] / np.sqrt((weights * spectra).sum(1))


def fit_sources(
    model: Model,
    scene: Scene,
    spectra: np.ndarray,
    held: Sequence[Source],
    sources: Sequence[Source],
    moves: Sequence[bool],
) -> tuple[Look, list[Estimate]]:
    """The last fit of the speckles, and the estimates. `held` are taken out as they are."""

    def without(sources: Sequence[Source]) -> Look:
        return Look.at(model, scene, spectra, [*sources, *held])

    # While much of a source is left, a refit hardly answers to it, and only the frozen filter's step is safe.
    for remaining in reversed(range(MOST_FROZEN_STEPS)):
        look = without(sources)
        equations = [Equations.of(look, source, free) for source, free in zip(sources, moves, strict=True)]
        sides = _sides(look, sources, equations)
        if all(side @ side < 1.5 * len(side) + BENDING**2 for side in sides) or not remaining:
            matrix = response(look, sources, equations)
            # A source far above the speckles passes for noise in the sides, but not in the response.
            if (
                np.diag(matrix).min() > BENT
                or all(side @ side < SETTLED**2 for side in sides)
                or not remaining
            ):
                break
        sources = _moved(sources, equations, sides)

    blocks = np.split(np.arange(len(matrix)), np.cumsum([each.size for each in equations])[:-1])
    stride, last = 1.0, np.zeros(len(matrix))
    for remaining in reversed(range(MOST_STEPS)):
        step = np.linalg.solve(matrix, np.concatenate(_sides(look, sources, equations)))
        if step @ last < -0.5 * last @ last:  # an overshoot
            stride /= 2
        sources, last = _moved(sources, equations, [stride * step[block] for block in blocks]), step
        settled = [bool(np.mean(step[block] ** 2) < SETTLED**2) for block in blocks]
        if all(settled) or not remaining:
            break
        look = without(sources)

    covariance = speckle_covariance(matrix, equations)
    return look, [
        Estimate(source, own.live, *source_covariances(look, source, own, covariance[np.ix_(b, b)]), done)
        for source, own, b, done in zip(sources, equations, blocks, settled, strict=True)
    ]


def _sides(look: Look, sources: Sequence[Source], equations: list[Equations]) -> list[np.ndarray]:
    return [own.left(look, source.offset) for source, own in zip(sources, equations, strict=True)]


def _moved(sources: Sequence[Source], equations: list[Equations], steps: list[np.ndarray]) -> list[Source]:
    return [own.moved(source, step) for source, own, step in zip(sources, equations, steps, strict=True)]
