"""Equation 1: the residual patches, normalised and correlated with the companion model."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.s4.basis import ROUNDING, row_blocks, transposed
from s4hci.models.s4.holdout import Projections
from s4hci.models.s4.rings import Ring

UNMASKED = 0.95  # the share of a probe's energy that must be on usable data for a frame to count


@dataclass(frozen=True)
class Probes:
    """What the residuals are multiplied by: each channel's companion model, then its middle sample.

    Attributes:
        vectors: (probe, dimension).
        energies: (probe,): their squared lengths.
        usable: (angle, exposure, probe): 1 where the data under a probe are known, else 0.
    """

    vectors: Array
    energies: Array
    usable: Array

    @classmethod
    def of(cls, ring: Ring, companion: np.ndarray, known: Array) -> "Probes":
        xp, channels = array_namespace(known), known.shape[2]
        middle = np.outer(ring.offsets == 0, ring.radii == ring.separation)[:, None]
        split = [np.eye(channels)[:, None, :, None] * patch for patch in (companion, middle)]
        vectors = xp.asarray(np.reshape(split, (2 * channels, -1)), dtype=xp.float32)
        energies = xp.sum(vectors**2, axis=1)
        seen, squares = ring.patches(known), transposed(vectors**2)
        shares = [xp.astype(seen[rows, :], xp.float32) @ squares for rows in row_blocks(seen)]
        usable = xp.concat(shares) > UNMASKED * energies
        return cls(vectors, energies, xp.reshape(xp.astype(usable, xp.float32), (*known.shape[:2], -1)))

    def correlate(self, batch: Projections, count: int, groups: Array) -> tuple[Array, ...]:
        """The fields of `RingMaps` after `count` components, for (group, exposure) `groups`."""
        xp, channels = array_namespace(self.vectors), self.vectors.shape[0] // 2
        usable, seen = self.usable[batch.steps, :, :channels], self.usable[batch.steps, :, channels:]
        count = min(count, batch.overlaps.shape[2])
        coefficients, overlaps = batch.coefficients[..., :count], batch.overlaps[..., :count]
        left = batch.probed - coefficients @ transposed(overlaps)
        squares = batch.energy - xp.sum(coefficients**2, axis=2)
        vanished = xp.astype(squares <= ROUNDING * batch.energy, xp.float64)  # nothing is left to normalise
        weights = usable * ((1 - vanished) / xp.sqrt(xp.abs(squares) + vanished))[..., None]
        absorbed = overlaps[:, :channels, :] @ transposed(overlaps[:, :channels, :])
        surviving = self.energies[:channels] * xp.eye(channels, dtype=xp.float64) - absorbed
        return (
            groups @ (weights * left[..., :channels]),
            xp.max(weights, axis=2),
            surviving * (transposed(weights) @ usable),
            xp.sum(seen * left[..., channels:], axis=1) / xp.clip(xp.sum(seen, axis=1), min=1.0),
        )

    def surviving(self, vectors: Array) -> Array:
        """(channel, dimension): the companion model less its part along (dimension, component) vectors."""
        xp = array_namespace(vectors)
        own, vectors = self.vectors[: self.vectors.shape[0] // 2, :], xp.astype(vectors, xp.float32)
        return own - (own @ vectors) @ transposed(vectors)
