"""The errors of fitted sources: the speckles' as the ring shows them, and those that a source brings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s4hci.companion import Source, throughput
from s4hci.geometry import to_detector
from s4hci.inference.equations import Equations
from s4hci.inference.fit import Fit
from s4hci.inference.peaks import gradient, with_slopes
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

RING = (
    2.0  # resolution elements: the half-width of the ring that gives the noise, and twice that of its weights
)
POOLING = 0.3  # of its rank: the modes over which a variance is averaged
SLOPE_SHARE = 0.45  # of a source's photon noise that shows in the scores' slopes, against their values
# The PSF and the flat field at a source are never known better than this.
LEAST_CHANNEL_ERROR, LEAST_FLUX_ERROR = 0.002, 0.005  # relative
LEAST_POSITION_ERROR = 0.0015  # resolution elements


@dataclass(frozen=True, eq=False)
class Ring:
    """The scores at the empty angles of a source's ring, as they would be with the local noise at the source.

    Attributes:
        scores: (channel, place).
        slopes: (channel, place), turned from each place to the source's angle.
        weights: Per place; they add up to 1.
        allowance: The factor on a variance for the noise in the ring's mean, and for Student's law.
    """

    scores: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    allowance: float

    @classmethod
    def at(cls, fit: Fit, variance: np.ndarray, offset: complex) -> "Ring":
        """From the (channel, y, x) local `variance`."""
        scene = fit.scene
        distance = np.abs(scene.separation - abs(offset)) / scene.fwhm
        distance -= distance[fit.empty].min()
        where = fit.empty & (distance < RING)
        weights = np.exp(-0.5 * (2 * distance[where] / RING) ** 2)
        scale = np.sqrt(ratio(fit.read(variance, offset).clip(0)[:, None], variance[:, where]))
        turns = np.exp(1j * (np.angle(offset) - np.angle(scene.offsets[where])))
        elements = max(0.4 * weights.sum() ** 2 / (weights @ weights) / scene.fwhm**2, 2)  # round one ring
        allowance = (1 + 1 / elements) * elements / (elements - 1)
        return cls(
            fit.scores[:, where] * scale,
            gradient(fit.scores)[:, where] * scale * turns,
            weights / weights.sum(),
            allowance,
        )

    def power(self, values: np.ndarray) -> np.ndarray:
        """The mean square of (..., place) values."""
        return values**2 @ self.weights


def speckle_covariance(
    matrix: np.ndarray, equations: Sequence[Equations], rings: Sequence[Ring]
) -> np.ndarray:
    """Of all the unknowns, given the equations' matrix.

    Under a matched filter the equations' noise has the correlations of their matrix. A ring has too few
    places to improve on those, but it gives each equation's variance.
    """
    scale = np.sqrt(np.concatenate(list(map(_variances, equations, rings))) / np.diag(matrix))
    inverse = np.linalg.inv(matrix)
    return inverse @ (matrix * np.outer(scale, scale)) @ inverse


def source_covariances(
    fit: Fit, source: Source, equations: Equations, ring: Ring, speckles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Of a source's spectrum and of its x and y, from its block of `speckle_covariance`; and the excess.

    An empty ring cannot show a bright source's own photons, nor a flaw or a misfit at its very place. The
    channels' slopes there are left free by the fit, and so do show them.
    """
    modes, count = equations.modes, equations.modes.shape[1]
    roughness, margin = _roughness(fit, source.offset, equations, ring), 2 / count**0.5
    photons = (
        _brightness(fit.scene.minus(fit.sources), Source(source.offset, equations.guide.clip(0)))
        * equations.live
    )
    expected = SLOPE_SHARE * photons.sum() / count
    seen = np.clip(roughness * (1 + margin) - 1, 0, expected)
    excess = max(roughness / (1 + seen) - margin, 1)

    white = np.zeros(len(modes))  # the variance of each channel, were the others known
    white[equations.live] = np.diag(speckles)[:count].mean() / (
        np.linalg.inv(modes[equations.live]) ** 2
    ).sum(0)
    spectrum = modes @ speckles[:count, :count] @ modes.T + np.diag(white * photons * seen / (expected or 1))
    shared = LEAST_FLUX_ERROR * source.contrast
    spectrum = (
        excess * spectrum + np.diag((LEAST_CHANNEL_ERROR * source.contrast) ** 2) + np.outer(shared, shared)
    )
    if not equations.pace:
        return spectrum, np.full((2, 2), np.nan), excess
    position = excess * (1 + seen) * equations.pace**2 * speckles[count:, count:]
    return spectrum, position + (LEAST_POSITION_ERROR * fit.scene.fwhm) ** 2 * np.eye(2), excess


def _variances(equations: Equations, ring: Ring) -> np.ndarray:
    """Of each equation, round the ring. Modes of like rank are pooled, the many rough ones most."""
    count = equations.modes.shape[1]
    variances = ring.power(equations.sides(ring.scores, ring.slopes))
    rank = np.log(np.arange(count) + 2)
    kernel = np.exp(-0.5 * ((rank - rank[:, None]) / POOLING) ** 2)
    variances[:count] = kernel @ variances[:count] / kernel.sum(1)
    return variances * ring.allowance


def _roughness(fit: Fit, offset: complex, equations: Equations, ring: Ring) -> float:
    """The modes' mean square slope at a place, over that round its ring."""
    here, around = (
        equations.modes.T @ with_slopes(fit.scores, *fit.scene.pixel(offset))[1],
        equations.modes.T @ ring.slopes,
    )
    return float(np.mean([part(here) ** 2 / ring.power(part(around)) for part in (np.real, np.imag)]))


def _brightness(scene: Scene, source: Source) -> np.ndarray:
    """Per channel, a source's light over the speckles' beneath it, weighted as a matched filter does."""
    obs = scene.obs
    assert obs.psf is not None
    psf = obs.psf.astype(float)
    light = source.contrast * throughput(obs, source.offset) * (psf**3).sum((1, 2))
    places = to_detector(source.offset, obs.rotations, obs.mirror)
    beneath = [
        np.abs(scene.exposure(i)[:, np.abs(scene.offsets - places[i]) < scene.fwhm].sum(1, float))
        for i in range(0, len(places), -(-len(places) // 4))
    ]
    speckles = np.mean(beneath, 0) / (np.pi * scene.fwhm**2) * (psf**2).sum((1, 2))
    return np.divide(light, speckles, np.zeros_like(light), where=speckles > 0)
