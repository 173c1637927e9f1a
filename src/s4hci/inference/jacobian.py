"""The joint matrix of several sources' equations, when the speckle model is refitted.

A refit learns from a source, and so answers less than the frozen filter. Neighbours answer to each other.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from s4hci.companion import Source
from s4hci.inference.equations import Equations
from s4hci.inference.fit import Fit
from s4hci.inference.peaks import STEP

PROBE = 0.3  # sigmas
LEAST_GAIN = 0.15  # of any mix of the unknowns, against that of each alone
NEAR = 4.0  # resolution elements, within which sources answer to each other


def refit_jacobian(fit: Fit, sources: Sequence[Source], equations: Sequence[Equations]) -> np.ndarray:
    """(equation, unknown), from a few probes of each source. Sources far apart share their refits."""
    offsets = np.array([source.offset for source in sources])
    # Speckles are alike on opposite sides of the star, so sources there answer to each other too.
    near = np.abs([offsets - offsets[:, None], offsets + offsets[:, None]]).min(0) < NEAR * fit.scene.fwhm
    steps = [_steps(own) for own in equations]
    answers = [[np.zeros((len(tried), own.size)) for own in equations] for tried in steps]
    for batch in _apart(near @ near):
        for index in range(max(len(steps[i]) for i in batch)):
            probed = [i for i in batch if index < len(steps[i])]
            light = [s for i in probed for s in _light(equations[i], offsets[i], PROBE * steps[i][index])]
            change = (fit.plus(light).filter.scores - fit.filter.scores) / PROBE
            for i in probed:
                for j in np.flatnonzero(near[i]).tolist():
                    answers[i][j][index] = equations[j].read(fit, change, sources[j])
    tried, measured = linalg.block_diag(*steps).T, np.block(answers).T
    guess = np.block(
        [
            [_untried(one, steps[i], other, answers[i][j]) for i, one in enumerate(equations)]
            for j, other in enumerate(equations)
        ]
    )
    others = np.eye(len(tried)) - tried @ tried.T
    matrix = (np.eye(len(tried)) + others) @ measured @ tried.T + others @ guess @ others
    return positive((matrix + matrix.T) / 2)


def positive(matrix: np.ndarray) -> np.ndarray:
    """A matrix that was pieced together may be nearly singular by accident, and its steps would run away."""
    scale = np.sqrt(np.diag(matrix).clip(LEAST_GAIN**2))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return (vectors * np.abs(values).clip(LEAST_GAIN)) @ vectors.T * np.outer(scale, scale)


def _steps(equations: Equations) -> np.ndarray:
    """(step, unknown), orthonormal: those along which the answer matters most.

    They are the source's own spectrum, the one in which its mean contrast is most in doubt, one that
    samples all the other modes, and the two moves.
    """
    count = equations.modes.shape[1]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], count)
    spectra = np.linalg.qr(
        np.column_stack([equations.unknowns(equations.guide), equations.modes.sum(0), signs])
    )[0]
    return linalg.block_diag(spectra.T, np.eye(equations.size - count))


def _light(equations: Equations, offset: complex, step: np.ndarray) -> list[Source]:
    """What a small step adds, to first order."""
    contrast, move = equations.change(step)
    if not move:
        return [Source(offset, contrast)]
    half, dipole = STEP * move / abs(move), equations.guide * abs(move) / (2 * STEP)
    return [Source(offset + half, dipole), Source(offset - half, -dipole)]


def _untried(one: Equations, steps: np.ndarray, other: Equations, answers: np.ndarray) -> np.ndarray:
    """How the other's equations answer to the one's spectra, if all do as the step that sampled them."""
    rows, columns = other.modes.shape[1], one.modes.shape[1]
    turn = linalg.polar(np.linalg.pinv(other.modes) @ one.modes)[0]
    last = min(columns, 3) - 1
    gain = answers[last, :rows] @ turn @ steps[last, :columns]
    return np.pad(gain * turn, ((0, other.size - rows), (0, one.size - columns)))


def _apart(clashes: np.ndarray) -> list[list[int]]:
    """Few batches, with no clash inside any."""
    batches: list[list[int]] = []
    for index, row in enumerate(clashes):
        batch = next((batch for batch in batches if not row[batch].any()), None)
        if batch is None:
            batches.append(batch := [])
        batch.append(index)
    return batches
