"""Steps 6 to 10 of Algorithm 1 at every angle of a ring, without a decomposition of each training set.

Holding out patches B changes the ring's scatter matrix by -B'JB, where J = 1 + 11'/n_train moves patches
to the training mean. That is solved exactly within the ring's basis, and by perturbation outside it. The
held-out components are never formed: only their products with the patches and the probes are needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.s4.basis import ROUNDING, Basis, falling_eigh, noise_like, transposed

BATCH = 20  # angles solved together
GUARD = 0.05  # of two eigenvalues' sum: the least gap that a perturbation is divided by
WINDOW = 10  # components on each side of the cut that are sorted again after the perturbation


@dataclass(frozen=True)
class Projections:
    """For a batch of angles: the tested patches, less the training mean, and the held-out components.

    Attributes:
        steps: Which of the ring's angles.
        energy: (angle, exposure): each patch's squared length.
        probed: (angle, exposure, probe): patches times probes.
        coefficients: (angle, exposure, component): patches times components.
        overlaps: (angle, probe, component): probes times components.
    """

    steps: slice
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
    xp, dtype = array_namespace(patches), basis.vectors.dtype
    total, held = patches.shape[0], (2 * holdout + 1) * exposures
    rest = patches - xp.astype(basis.coordinates, dtype) @ transposed(basis.vectors)
    # The downdate needs a mean of exactly 0: beside a bright source, rounding would pass for components.
    coordinates = basis.coordinates - xp.mean(basis.coordinates, axis=0)
    rest -= xp.mean(rest, axis=0)
    probed_rest, probed_basis = rest @ transposed(probes), probes @ basis.vectors
    solver = _Solver(basis.eigenvalues, _typical_eigenvalue(rest), total - held, min(counts), max(counts))
    tested = xp.asarray(np.eye(exposures, held, holdout * exposures) + 1 / (total - held), dtype=dtype)  # J
    for first in range(0, total, BATCH * exposures):
        starts = range(0, min(BATCH * exposures, total - first), exposures)
        rows = xp.asarray((first - holdout * exposures + np.arange(starts[-1] + held)) % total)
        near, probed, nearby = (xp.take(table, rows, axis=0) for table in (coordinates, probed_rest, rest))
        inside, probed = (xp.stack([table[i : i + held, :] for i in starts]) for table in (near, probed))
        gram = nearby @ transposed(nearby)
        grams = [gram[i : i + held, i : i + held] for i in starts]
        within, beyond, images, mixing = solver.components(inside, grams)
        own = tested @ inside
        outside = xp.sum(tested * transposed(_apply(grams, transposed(tested))), axis=2)
        yield Projections(
            slice(first // exposures, first // exposures + len(starts)),
            xp.sum(own**2, axis=2) + outside,
            own @ transposed(probed_basis) + tested @ probed,
            xp.astype(tested @ images @ mixing, xp.float64),
            xp.astype((probed_basis @ within - transposed(probed) @ beyond) @ mixing, xp.float64),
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
        xp, dtype = array_namespace(inside), grams[0].dtype
        count = min(self.most + WINDOW, inside.shape[2])
        scatter = self.eigenvalues * xp.eye(inside.shape[2], dtype=xp.float64) - self._scatter(inside)
        values, vectors, inside = (xp.astype(a, dtype, copy=False) for a in (*falling_eigh(scatter), inside))

        # A direction that the training set lacks is no component: it may be the companion itself.
        leading = values[:, None, :count]
        absent = xp.astype(leading <= ROUNDING * self.eigenvalues[0], dtype)
        within, spare = vectors[..., :count] * (1 - absent), vectors[..., count:]

        def gap(below: Array) -> Array:
            return xp.maximum(leading - below, GUARD * (leading + abs(below))) + absent

        # Each component leans out of the basis, and that in turn couples it to the spare ones.
        beyond = self._recentred(inside @ within) / gap(self.floor)
        pulled = _apply(grams, beyond)
        coupling = transposed(spare) @ (transposed(inside) @ self._recentred(pulled))
        within = within + spare @ (coupling / gap(values[:, count:, None]))
        images, lengths = inside @ within - pulled, transposed(beyond) @ pulled
        products = lengths + transposed(within) @ within + absent * xp.eye(count, dtype=dtype)
        mixing = transposed(_inverse(xp.linalg.cholesky(products)))

        # Near the cut, neighbours are close enough for those steps to have mixed or swapped them.
        settled = min(max(self.fewest - WINDOW, 0), count - 1)
        near = mixing[..., settled:]
        part = xp.astype(within @ near, xp.float64)
        scatter = (transposed(part) * self.eigenvalues) @ part - self._scatter(images @ near)
        turn = falling_eigh(scatter + self.floor * (transposed(near) @ lengths @ near))[1]
        mixing = xp.concat([mixing[..., :settled], near @ xp.astype(turn, dtype)], axis=2)
        return within, beyond, images, mixing

    def _recentred(self, held: Array) -> Array:
        """JB."""
        return held + array_namespace(held).sum(held, axis=1, keepdims=True) / self.training

    def _scatter(self, held: Array) -> Array:
        """B'JB."""
        total = array_namespace(held).sum(held, axis=1, keepdims=True)
        return transposed(held) @ held + transposed(total) * (total / self.training)


def _apply(grams: list[Array], columns: Array) -> Array:
    """Each Gram matrix times its columns. They are overlapping views, too large to be copied into a stack."""
    xp = array_namespace(columns)
    columns = xp.broadcast_to(columns, (len(grams), *columns.shape[-2:]))
    return xp.stack([gram @ columns[i, ...] for i, gram in enumerate(grams)])


def _inverse(lower: Array) -> Array:
    """Of lower triangular matrices, by halves: the array API's general inverse is several times slower."""
    xp, half = array_namespace(lower), lower.shape[-1] // 2
    if half < 16:
        return xp.linalg.inv(lower)
    top, bottom = _inverse(lower[..., :half, :half]), _inverse(lower[..., half:, half:])
    corner = -bottom @ lower[..., half:, :half] @ top
    halves = [xp.concat(row, axis=2) for row in ([top, xp.zeros_like(transposed(corner))], [corner, bottom])]
    return xp.concat(halves, axis=1)


def _typical_eigenvalue(patches: Array) -> float:
    """The scatter matrix's mean eigenvalue, each weighted by itself, from a few random vectors."""
    xp = array_namespace(patches)
    once = transposed(patches) @ noise_like(patches, 8)
    return float(xp.sum((patches @ once) ** 2)) / max(float(xp.sum(once**2)), 1e-30)
