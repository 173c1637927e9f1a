"""What other stars foretell of the speckles in one zone: their pattern, and how a star departs from it."""

from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import array_namespace
from scipy import linalg

from s4hci.compute import Array, to_host
from s4hci.models.whitened.flow import Tint
from s4hci.models.whitened.prior import Prior
from s4hci.models.whitened.spectral import ROUNDING, spectral_modes, times
from s4hci.models.whitened.zone import Zone
from s4hci.observation import Observation

RIDGE = 100.0  # samples for each star: the weight of the belief that it is of no use


@dataclass(frozen=True, eq=False)
class Library:
    """Attributes:
    stars: (radius, angle, star, mode): their speckles, in the spectral `modes` in which they differ.
    window: (radius, 1, 1, 1): the root of each place's share of the zone.
    products: (mode, star, star): of the stars with each other.
    doubts: (star, star): the ridge.
    tint: With `prior`, what the stars' differences show; None if they are too few.
    """

    stars: Array
    modes: Array
    window: Array
    products: Array
    doubts: Array
    tint: Tint | None = None
    prior: Prior | None = None

    @classmethod
    def of(cls, zone: Zone, stars: Array, likeness: np.ndarray, coverage: tuple[float, Array]) -> "Library":
        """From (radius, angle, star, channel). A star seen in unlike conditions needs more evidence."""
        xp, (_, _, count, channels) = array_namespace(stars), stars.shape
        window = zone.window[:, None, None, None]
        spread = (stars - xp.mean(stars, axis=2, keepdims=True) if count > 1 else stars) * window
        strengths, modes = spectral_modes(spread)
        parts = times(stars, modes)
        rows = xp.permute_dims(xp.reshape(parts * window, (-1, count, channels)), (2, 1, 0))
        products = xp.astype(rows @ xp.matrix_transpose(rows), xp.float64)
        library = cls(parts, modes, window, products, xp.asarray(np.diag(RIDGE * count / likeness)))
        if count < 3:
            return library
        variances = to_host(xp.mean(times(spread, modes / strengths) ** 2, axis=(0, 1, 3)))
        tint, left = Tint.fit(xp.asarray(_contrasts(np.sqrt(likeness / (variances + 1e-6)))) @ stars)
        return replace(library, tint=tint, prior=Prior.of(zone.analyse(left), zone.cells, *coverage))

    def remove(self, values: Array, depths: Array) -> tuple[Array, Tint | None]:
        """(radius, angle, stack, channel) less the mix of stars most like their mean; and its tint."""
        xp = array_namespace(values)
        mean = xp.sum(values * depths, axis=2, keepdims=True) / xp.sum(depths**2)
        own = times(mean, self.modes)
        shared = xp.astype(xp.sum(self.stars * (own * self.window**2), axis=(0, 1)), xp.float64)
        fitted = 0.0
        # Each mode is weighted by what is left in it, so that faint ones, which limit the search, count too.
        for _ in range(2):
            left = xp.astype(xp.mean(((own - fitted) * self.window) ** 2, axis=(0, 1, 2)), xp.float64)
            weights = 1 / (left + ROUNDING * xp.mean(left) + 1e-30)
            mix = xp.linalg.solve(
                xp.tensordot(weights, self.products, axes=1) + self.doubts, shared @ weights
            )
            fitted = xp.astype(mix[None, :], xp.float32) @ self.stars
        pattern = times(fitted, self.modes.T)
        return values - pattern * depths, self.tint and self.tint.borne_out(mean - pattern)


def _contrasts(weights: np.ndarray) -> np.ndarray:
    """(star - 1, star): independent sums of the weighted stars, in which all that they share cancels."""
    return (linalg.null_space(weights[None]).T * weights / np.sqrt(np.mean(weights**2))).astype("f4")


def conditions_likeness(obs: Observation, other: Observation) -> float:
    """1 for equal conditions, falling to a half where one of them, such as the seeing, differs by 30 %."""
    pairs = [
        (obs.conditions[name], other.conditions[name]) for name in obs.conditions.keys() & other.conditions
    ]
    return 1 / (1 + sum(((a - b) / (0.15 * (abs(a) + abs(b)))) ** 2 for a, b in pairs if abs(a - b) > 0))
