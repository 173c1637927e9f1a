"""The errors of fitted sources: the speckles' as the ring shows them, and those that a source brings."""

from collections.abc import Sequence

import numpy as np

from s4hci.companion import Source, throughput
from s4hci.detection import Look
from s4hci.geometry import to_detector
from s4hci.measure.equations import Equations, with_slopes

POOLING = 0.3  # of its rank: the modes over which a variance is averaged
SLOPE_SHARE = 0.45  # of a source's photon noise that shows in the scores' slopes, against their values
# The PSF and the flat field at a source are never known better than this.
LEAST_CHANNEL_ERROR, LEAST_FLUX_ERROR = 0.002, 0.005  # relative
LEAST_POSITION_ERROR = 0.0015  # resolution elements


def speckle_covariance(matrix: np.ndarray, equations: Sequence[Equations]) -> np.ndarray:
    """Of all the unknowns, given the equations' matrix.

    Under a matched filter the equations' noise has the correlations of their matrix. A ring has too few
    places to improve on those, but it gives each equation's variance.
    """
    scale = np.sqrt(np.concatenate([_variances(each) for each in equations]) / np.diag(matrix))
    inverse = np.linalg.inv(matrix)
    return inverse @ (matrix * np.outer(scale, scale)) @ inverse


def source_covariances(
    look: Look, source: Source, equations: Equations, speckles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Of a source's spectrum and of its x and y, from its block of `speckle_covariance`; and the excess.

    An empty ring cannot show a bright source's own photons, nor a flaw or a misfit at its very place. The
    channels' slopes there are left free by the fit, and so do show them.
    """
    modes, count = equations.modes, equations.modes.shape[1]
    roughness, margin = _roughness(look, source.offset, equations), 2 / count**0.5
    photons = _brightness(look, Source(source.offset, equations.guide.clip(0))) * equations.live
    expected = SLOPE_SHARE * photons.sum() / count
    seen = np.clip(roughness * (1 + margin) - 1, 0, expected)
    excess = max(roughness / (1 + seen) - margin, 1)

    white = np.zeros(len(modes))  # the variance of each channel, were the others known
    white[equations.live] = 1 / (np.linalg.inv(modes[equations.live]) ** 2).sum(0)
    spectrum = modes @ speckles[:count, :count] @ modes.T + np.diag(white * photons * seen / (expected or 1))
    shared = LEAST_FLUX_ERROR * source.contrast
    spectrum = (
        excess * spectrum + np.diag((LEAST_CHANNEL_ERROR * source.contrast) ** 2) + np.outer(shared, shared)
    )
    if not equations.pace:
        return spectrum, np.full((2, 2), np.nan), excess
    move = equations.pace * equations.outward
    turn = np.array([[move.real, -move.imag], [move.imag, move.real]])
    position = excess * (1 + seen) * turn @ speckles[count:, count:] @ turn.T
    return spectrum, position + (LEAST_POSITION_ERROR * look.scene.fwhm) ** 2 * np.eye(2), excess


def _variances(equations: Equations) -> np.ndarray:
    """Of each equation, round the ring. Modes of like rank are pooled, the many rough ones most."""
    ring, count = equations.ring, equations.modes.shape[1]
    variances = ring.power(equations.sides(ring.scores, ring.slopes))
    rank = np.log(np.arange(count) + 2)
    kernel = np.exp(-0.5 * ((rank - rank[:, None]) / POOLING) ** 2)
    variances[:count] = kernel @ variances[:count] / kernel.sum(1)
    return variances * ring.allowance


def _roughness(look: Look, offset: complex, equations: Equations) -> float:
    """The modes' mean square slope at a place, over that round its ring."""
    here = equations.modes.T @ with_slopes(look.filter.scores, *look.pixel(offset))[1] / equations.outward
    around = equations.modes.T @ equations.ring.slopes
    return float(
        np.mean([part(here) ** 2 / equations.ring.power(part(around)) for part in (np.real, np.imag)])
    )


def _brightness(look: Look, source: Source) -> np.ndarray:
    """Per channel, a source's light over the speckles' beneath it, weighted as a matched filter does."""
    scene, obs = look.scene, look.scene.obs
    assert obs.psf is not None
    psf = obs.psf.astype(float)
    light = source.contrast * throughput(obs, abs(source.offset)) * (psf**3).sum((1, 2))
    places = to_detector(source.offset, obs.rotations, obs.mirror)
    beneath = [
        np.abs(scene.exposure(i)[:, np.abs(scene.offsets - places[i]) < scene.fwhm].sum(1, float))
        for i in range(0, len(places), -(-len(places) // 4))
    ]
    speckles = np.mean(beneath, 0) / (np.pi * scene.fwhm**2) * (psf**2).sum((1, 2))
    return np.divide(light, speckles, np.zeros_like(light), where=speckles > 0)
