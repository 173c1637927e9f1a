"""The joint fit: take the sources out, refit the speckles, and step until nothing of the sources is left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from s4hci.companion import Source
from s4hci.detection import Look, Search
from s4hci.detection.noise import gradient
from s4hci.measure.equations import Equations, response
from s4hci.measure.scatter import ring_weights, scatter

SETTLED = 0.15  # sigmas, rms over the unknowns: a step this small is the last
MOST_STEPS = 12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted source. Its contrast means nothing in the channels that are not `live`."""

    source: Source
    live: np.ndarray
    spectrum_covariance: np.ndarray
    position_covariance: np.ndarray
    settled: bool


def fit_sources(
    search: Search, sources: Sequence[Source], moves: Sequence[bool], held: Sequence[Source]
) -> tuple[Look, list[Estimate]]:
    """The last fit of the speckles, and the estimates. `held` are taken out as they are."""

    def look_without(sources: Sequence[Source]) -> Look:
        return Look.at(search.look.model, search.scene, search.look.spectra, [*sources, *held])

    look = look_without(sources)
    equations = [
        Equations.of(look, source, free, ring_weights(look, source.offset))
        for source, free in zip(sources, moves, strict=True)
    ]
    matrix = response(look, sources, equations)
    edges = np.cumsum([each.size for each in equations])[:-1]
    for remaining in reversed(range(MOST_STEPS)):
        sides = [e.read(look.filter.scores, look, s.offset) for e, s in zip(equations, sources, strict=True)]
        steps = np.split(np.linalg.solve(matrix, np.concatenate(sides)), edges)
        sources = [e.moved(s, step) for e, s, step in zip(equations, sources, steps, strict=True)]
        settled = [np.mean(step**2) < SETTLED**2 for step in steps]
        if all(settled) or not remaining:
            break
        look = look_without(sources)

    slopes = gradient(look.filter.scores)
    noise = linalg.block_diag(
        *(
            scatter(look, e, ring_weights(look, s.offset), slopes)
            for e, s in zip(equations, sources, strict=True)
        )
    )
    inverse = np.linalg.inv(matrix)
    covariance = inverse @ noise @ inverse
    blocks = np.split(np.arange(len(matrix)), edges)
    return look, [
        _estimate(source, each, covariance[np.ix_(block, block)], bool(done))
        for source, each, block, done in zip(sources, equations, blocks, settled, strict=True)
    ]


def _estimate(source: Source, equations: Equations, covariance: np.ndarray, settled: bool) -> Estimate:
    count, move = equations.modes.shape[1], equations.pace * equations.outward
    turn = np.array([[move.real, -move.imag], [move.imag, move.real]])
    return Estimate(
        source,
        equations.live,
        equations.modes @ covariance[:count, :count] @ equations.modes.T,
        turn @ covariance[count:, count:] @ turn.T if move else np.full((2, 2), np.nan),
        settled,
    )
