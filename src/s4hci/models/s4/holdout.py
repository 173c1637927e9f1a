"""Steps 6 to 10 of Algorithm 1 at every angle of a ring, without a decomposition of each training set.

Holding out patches B changes the ring's scatter matrix by -B'JB, where J = 1 + 11'/n_train moves patches
to the training mean. That is solved exactly within the ring's basis, and to first order outside it. The
held-out components are never formed: only their products with the patches and the probes are needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.s4.basis import ROUNDING, Basis, falling_eigh, noise_like, transposed

BATCH = 20  # angles solved together
GUARD = 0.1  # of an eigenvalue: the least gap that a perturbation is divided by
WINDOW = 15  # components on each side of the cut that are sorted again after the first-order step


@dataclass(frozen=True)
class Projections:
    """For a batch of angles: the tested patches, less the training mean, and the held-out components.

    Attributes:
        energy: (angle, exposure): each patch's squared length.
        probed: (angle, exposure, probe): patches times probes.
        coefficients: (angle, exposure, component): patches times components.
        overlaps: (angle, probe, component): probes times components.
    """

    energy: Array
    probed: Array
    coefficients: Array
    overlaps: Array


def held_out_projections(
    patches: Array, basis: Basis, probes: Array, exposures: int, holdout: int, counts: Sequence[int]
) -> Iterator[Projections]:
    """Go round the ring in batches of angles.

    `patches` is (angle * exposure, dimension) and centred, `probes` is (probe, dimension), and `counts` are
    the numbers of components at which the result will be cut.
    """
    xp = array_namespace(patches)
    total, held = patches.shape[0], (2 * holdout + 1) * exposures
    probes = xp.astype(probes, basis.vectors.dtype)
    rest = patches - xp.astype(basis.coordinates, probes.dtype) @ transposed(basis.vectors)
    probed_rest = xp.astype(rest @ transposed(probes), xp.float64)
    probed_basis = xp.astype(probes @ basis.vectors, xp.float64)
    solver = _Solver(basis.eigenvalues, _typical_eigenvalue(rest), total - held, min(counts), max(counts))
    tested = xp.asarray(np.eye(exposures, held, holdout * exposures) + 1 / (total - held))  # rows of J
    for first in range(0, total, BATCH * exposures):
        starts = range(0, min(BATCH * exposures, total - first), exposures)
        rows = (first - holdout * exposures + np.arange(starts[-1] + held)) % total
        windows = xp.asarray(rows[np.add.outer(starts, np.arange(held))].ravel())
        inside, probed = (
            xp.reshape(xp.take(table, windows, axis=0), (len(starts), held, table.shape[1]))
            for table in (basis.coordinates, probed_rest)
        )
        nearby = xp.take(rest, xp.asarray(rows), axis=0)
        gram = nearby @ transposed(nearby)
        grams = [gram[start : start + held, start : start + held] for start in starts]
        within, beyond, images, mixing = solver.components(inside, grams)
        own = tested @ inside
        yield Projections(
            xp.sum(own**2, axis=2) + xp.sum(tested * transposed(_apply(grams, transposed(tested))), axis=2),
            own @ transposed(probed_basis) + tested @ probed,
            tested @ images @ mixing,
            (probed_basis @ within - transposed(probed) @ beyond) @ mixing,
        )


@dataclass(frozen=True)
class _Solver:
    """The ring's `eigenvalues` within its basis, and one `floor` that stands for all those beyond it."""

    eigenvalues: Array
    floor: float
    training: int
    fewest: int
    most: int

    def components(self, inside: Array, grams: list[Array]) -> tuple[Array, Array, Array, Array]:
        """The training set's components, given the held-out patches' coordinates and their rests' Grams.

        Component k is `(vectors @ within - rest.T @ beyond) @ mixing[:, k]`. The `images` are the held-out
        patches times those vectors, before the mixing.
        """
        xp = array_namespace(inside)
        size = inside.shape[2]
        count = min(self.most + WINDOW, size)
        scatter = self.eigenvalues * xp.eye(size, dtype=xp.float64) - self._scatter(inside)
        values, vectors = falling_eigh(scatter)
        leading = values[:, None, :count]

        # A direction that the training set lacks is no component: it may be the companion itself.
        real = xp.astype(leading > ROUNDING * self.eigenvalues[0], xp.float64)
        gaps = xp.maximum(leading - self.floor, xp.asarray(self.floor / 2)) + (1 - real)
        within = vectors[..., :count] * real
        beyond = self._recentred(inside @ within) / gaps
        pulled = _apply(grams, beyond)

        # The step out of the basis couples each component to the spare ones.
        spare = vectors[..., count:]
        coupling = transposed(spare) @ (transposed(inside) @ self._recentred(pulled))
        within = within + spare @ (
            coupling / (xp.maximum(leading - values[:, count:, None], GUARD * leading) + (1 - real))
        )
        images = inside @ within
        images, lengths = images - pulled, transposed(beyond) @ pulled
        mixing = transposed(
            xp.linalg.inv(
                xp.linalg.cholesky(
                    lengths + transposed(within) @ within + (1 - real) * xp.eye(count, dtype=xp.float64)
                )
            )
        )

        # Near the cut, neighbours are close enough for the first-order step to have mixed or swapped them.
        settled = min(max(self.fewest - WINDOW, 0), count - 1)
        near = mixing[..., settled:]
        part = within @ near
        scatter = (transposed(part) * self.eigenvalues) @ part - self._scatter(images @ near)
        turn = falling_eigh(scatter + self.floor * (transposed(near) @ lengths @ near))[1]
        return within, beyond, images, xp.concat([mixing[..., :settled], near @ turn], axis=2)

    def _recentred(self, held: Array) -> Array:
        """JB."""
        return held + array_namespace(held).sum(held, axis=1, keepdims=True) / self.training

    def _scatter(self, held: Array) -> Array:
        """B'JB."""
        xp = array_namespace(held)
        rows = xp.concat([held, xp.sum(held, axis=1, keepdims=True) / self.training**0.5], axis=1)
        return transposed(rows) @ rows


def _apply(grams: list[Array], columns: Array) -> Array:
    """Each Gram matrix times its columns. They are overlapping views, too large to be copied into a stack."""
    xp = array_namespace(columns)
    columns = xp.broadcast_to(xp.astype(columns, grams[0].dtype), (len(grams), *columns.shape[-2:]))
    return xp.astype(xp.stack([gram @ columns[i, ...] for i, gram in enumerate(grams)]), xp.float64)


def _typical_eigenvalue(patches: Array) -> float:
    """The scatter matrix's mean eigenvalue, each weighted by itself, from a few random vectors."""
    xp = array_namespace(patches)
    once = transposed(patches) @ noise_like(patches, 8)
    return float(xp.sum((patches @ once) ** 2)) / max(float(xp.sum(once**2)), 1e-30)
