"""The speckles in one zone that other stars foretell."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.observation import Observation

PRIOR_SAMPLES = 10.0  # for each star: the weight of the belief that it is of no use
DOUBT = 30.0  # times a slope's variance: what its square must exceed to be used in full


@dataclass(frozen=True, eq=False)
class Library:
    """Other stars' coefficients, in their own spectral modes brought to one strength.

    At one strength the faint modes, which limit the search, have their say in the mix of stars.

    Attributes:
        stars: (star, sample, mode).
        into: (channel, mode), and `out` (mode, channel): to those modes, and back.
        solver: (star, star): the inverse normal matrix of the ridge regression on the stars.
    """

    stars: Array
    into: Array
    out: Array
    solver: Array

    @classmethod
    def of(cls, samples: Array, likeness: np.ndarray) -> "Library":
        """From (sample, star, channel). A star seen in unlike conditions needs more evidence to be used."""
        xp = array_namespace(samples)
        count, number, channels = samples.shape
        flat = xp.reshape(samples, (-1, channels))
        powers, modes = xp.linalg.eigh(xp.astype(flat.T @ flat, xp.float64) / flat.shape[0])
        strengths = xp.sqrt(xp.abs(powers) + 1e-6 * xp.mean(powers) + 1e-30)
        into, out = (xp.astype(m, xp.float32) for m in (modes / strengths, (modes * strengths).T))
        stars = xp.permute_dims(samples, (1, 0, 2)) @ into
        rows = xp.reshape(stars, (number, -1))
        ridge = xp.asarray(np.diag(PRIOR_SAMPLES * number * channels / likeness))
        return cls(
            stars,
            into,
            out,
            xp.astype(xp.linalg.inv(xp.astype(rows @ rows.T, xp.float64) + ridge), xp.float32),
        )

    def remove(self, samples: Array, depths: Array) -> Array:
        """(sample, stack, channel), less the mix of stars that is most like their mean."""
        xp = array_namespace(samples)
        own = (xp.sum(samples * depths, axis=1) / xp.sum(depths**2)) @ self.into
        rows = xp.reshape(self.stars, (self.stars.shape[0], -1))
        pattern = xp.reshape((self.solver @ (rows @ xp.reshape(own, (-1,)))) @ rows, own.shape)
        shared, power = xp.mean(own * pattern, axis=0), xp.mean(pattern**2, axis=0) + 1e-20
        # Each mode has its own slope, shrunk by its error so that unrelated stars add no noise.
        doubt = DOUBT * power * xp.mean(own**2, axis=0) / own.shape[0]
        slopes = shared / power * shared**2 / (shared**2 + doubt + 1e-30)
        return samples - ((pattern * slopes) @ self.out)[:, None, :] * depths


def conditions_likeness(obs: Observation, other: Observation) -> float:
    """1 for equal conditions, falling to a half where one of them, such as the seeing, differs by 30 %."""
    pairs = [
        (obs.conditions[name], other.conditions[name]) for name in obs.conditions.keys() & other.conditions
    ]
    return 1 / (1 + sum(((a - b) / (0.15 * (abs(a) + abs(b)))) ** 2 for a, b in pairs if abs(a - b) > 0))
