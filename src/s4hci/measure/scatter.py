"""The noise of a source's equations, from the empty angles of its ring."""

import numpy as np

from s4hci.detection import Look
from s4hci.measure.equations import Equations

RING = 1.0  # resolution elements: the half-width of the ring


def ring_weights(look: Look, offset: complex) -> np.ndarray:
    """(y, x): how much each empty pixel says of the noise at a place."""
    distance = np.abs(look.separation - abs(offset)) / (RING * look.scene.fwhm)
    nearest = distance[look.empty].min()
    return np.exp(-0.5 * (distance - nearest) ** 2) * (look.empty & (distance < nearest + 2))


def scatter(look: Look, equations: Equations, ring: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """(equation, equation): the covariance of their sides."""
    where, weights = ring > 0, ring[ring > 0] / ring.sum()
    outward = np.exp(1j * np.angle(look.scene.offsets[where]))
    sides = equations.sides(look.filter.scores[:, where], slopes[:, where] / outward)
    sample = (sides * weights) @ sides.T
    count = 4 / look.scene.fwhm**2 / (weights @ weights)
    share = count / (count + 4 * len(sample))
    return share * sample + (1 - share) * np.diag(np.diag(sample))
