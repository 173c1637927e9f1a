"""Steps 6 to 10 of Algorithm 1 at every angle of a ring, without a decomposition of each training set.

Holding out patches B changes the ring's scatter matrix by -B'JB, where J = 1 + 11'/n_train moves patches
to the training mean. That is solved exactly within the ring's basis, and by perturbation outside it. The
held-out components are never formed: only their products with the patches and the probes are needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.s4.basis import ROUNDING, Basis, falling_eigh, noise_like, row_blocks, transposed

Gram: TypeAlias = tuple[Array, ...]  # a Gram matrix, as factors in the order in which they are applied

BATCH = 20  # angles that share their products, and the most that are solved together
MOST_VALUES = 1_000_000  # in one array of the angles that are solved together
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
    rest = xp.empty_like(patches)  # with no bright components left, single precision serves
    for part in row_blocks(patches):
        model = xp.astype(basis.coordinates[part, :], dtype) @ transposed(basis.vectors)
        rest[part, :] = xp.astype(patches[part, :] - model, rest.dtype, copy=False)
    # The downdate needs a mean of exactly 0: beside a bright source, rounding would pass for components.
    coordinates = basis.coordinates - xp.mean(basis.coordinates, axis=0)
    rest -= xp.astype(xp.sum(rest, axis=0, dtype=xp.float64) / total, rest.dtype)
    probed_rest, probed_basis = rest @ transposed(probes), probes @ basis.vectors
    solver = _Solver(
        basis.eigenvalues, _typical_eigenvalue(rest), total - held, min(counts), max(counts), dtype
    )
    tested = xp.asarray(np.eye(exposures, held, holdout * exposures) + 1 / (total - held), dtype=dtype)  # J
    size = max(coordinates.shape[1], exposures)
    together = max(MOST_VALUES // (max(held, size) * size), 1)
    for first in range(0, total, BATCH * exposures):
        starts = range(0, min(BATCH * exposures, total - first), exposures)
        rows = xp.asarray((first - holdout * exposures + np.arange(starts[-1] + held)) % total)
        near, probed, nearby = (xp.take(table, rows, axis=0) for table in (coordinates, probed_rest, rest))
        grams = _grams(nearby, starts, held)
        for some in range(0, len(starts), together):
            batch, step = slice(some, some + together), first // exposures + some
            inside, dots = (
                xp.stack([table[i : i + held, :] for i in starts[batch]]) for table in (near, probed)
            )
            within, beyond, images, mixing = solver.components(inside, grams[batch])
            own = tested @ inside
            outside = xp.sum(tested * transposed(_apply(grams[batch], transposed(tested))), axis=2)
            yield Projections(
                slice(step, step + inside.shape[0]),
                xp.sum(own**2, axis=2) + outside,
                own @ transposed(probed_basis) + tested @ dots,
                xp.astype(tested @ images @ mixing, xp.float64),
                xp.astype((probed_basis @ within - transposed(dots) @ beyond) @ mixing, xp.float64),
            )
        del nearby, grams


def _grams(rests: Array, starts: range, held: int) -> list[Gram]:
    """For each run of `held` rows. With more rows than columns, the factors are smaller and quicker."""
    if rests.shape[0] > rests.shape[1]:
        return [(transposed(rests[i : i + held, :]), rests[i : i + held, :]) for i in starts]
    gram = rests @ transposed(rests)
    return [(gram[i : i + held, i : i + held],) for i in starts]


@dataclass(frozen=True)
class _Solver:
    """The ring's `eigenvalues` within its basis, and one `floor` that stands for all those beyond it."""

    eigenvalues: Array
    floor: float
    training: int
    fewest: int
    most: int
    dtype: Any

    def components(self, inside: Array, grams: list[Gram]) -> tuple[Array, Array, Array, Array]:
        """The training set's components, given the held-out patches' coordinates and their rests' Grams.

        Component k is `(vectors @ within - rest.T @ beyond) @ mixing[:, k]`. The `images` are the held-out
        patches times those vectors, before the mixing.
        """
        xp, dtype = array_namespace(inside), self.dtype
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


def _apply(grams: list[Gram], columns: Array) -> Array:
    """Each Gram matrix times its columns. They are overlapping views, too large to be copied into a stack."""
    xp = array_namespace(columns)
    single = xp.astype(columns, grams[0][0].dtype, copy=False)
    single = xp.broadcast_to(single, (len(grams), *columns.shape[-2:]))
    products = [
        reduce(lambda done, factor: factor @ done, gram, single[i, ...]) for i, gram in enumerate(grams)
    ]
    return xp.astype(xp.stack(products), columns.dtype, copy=False)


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
