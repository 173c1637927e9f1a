"""The leading principal components of a whole ring, from which every held-out basis is derived."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array, to_host

ROUNDING = 1e-12  # of the largest eigenvalue: what lies below is the rounding of float32 patches
DROP = 0.55  # the basis runs on until the eigenvalues have fallen by this factor past the cut
SPARE = (22, 60, 200, 500)  # components past the cut: the fewest, and the sizes that are tried in turn
SINGLE_RANGE = 1e5  # of the eigenvalues, beyond which float32 would leak the first components into the rest
BLOCK = 1024  # patches
OVERSAMPLING = 4 / 3  # the last vectors of a subspace iteration have not converged


@dataclass(frozen=True)
class Basis:
    """Patches are `coordinates @ vectors.T` plus a rest that is orthogonal to the vectors.

    Attributes:
        eigenvalues: (component,), falling: of the scatter matrix.
        vectors: (dimension, component), orthonormal.
        coordinates: (patch, component).
        sufficient: Whether the rest is weak enough to be treated as a perturbation.
    """

    eigenvalues: Array
    vectors: Array
    coordinates: Array
    sufficient: bool = True


def transposed(matrices: Array) -> Array:
    return array_namespace(matrices).matrix_transpose(matrices)


def falling_eigh(matrices: Array) -> tuple[Array, Array]:
    """Eigenpairs of symmetric matrices, largest first."""
    values, vectors = array_namespace(matrices).linalg.eigh(-matrices)
    return -values, vectors


def noise_like(patches: Array, columns: int) -> Array:
    """(patch, column): the same random numbers on every run and device."""
    numbers = np.random.default_rng(0).standard_normal((patches.shape[0], columns), "f4")
    return array_namespace(patches).asarray(numbers, dtype=patches.dtype)


def row_blocks(patches: Array) -> list[slice]:
    """Parts of the patches that are small enough to be copied in double precision."""
    count = patches.shape[0]
    return [slice(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK)]


def principal_components(patches: Array, count: int, passes: int = 3, accurate: int = 0) -> Basis:
    """Up to `count` leading components of centred (patch, dimension) patches, by subspace iteration.

    Each pass mends the rounding of those before. So only the last is in double precision, and only if
    component number `accurate` is too faint for single.
    """
    xp = array_namespace(patches)
    if count >= min(patches.shape):
        count, passes = min(patches.shape), 2  # the subspace holds everything; a second pass mends rounding
    left = noise_like(patches, count)
    for _ in range(passes - 1):
        right = _orthonormal(transposed(patches) @ left)[1]
        values, left = _orthonormal(patches @ right)
    spectrum = np.pad(to_host(values), (0, accurate + 1))  # what is missing is rounding, or 0
    dtype = xp.float64 if spectrum[0] > SINGLE_RANGE * spectrum[accurate] else patches.dtype

    def blocks(table: Array) -> Iterator[Array]:
        return (xp.astype(table[rows, :], dtype, copy=False) for rows in row_blocks(patches))

    right = _orthonormal(sum(transposed(a) @ b for a, b in zip(blocks(patches), blocks(left), strict=True)))[
        1
    ]
    left = xp.concat([xp.astype(block @ right, xp.float64) for block in blocks(patches)])
    eigenvalues, turn = _right_singular(left)
    return Basis(eigenvalues, right @ xp.astype(turn, dtype), left @ turn)


def basis_past(patches: Array, cut: int) -> Basis:
    """The leading components, as far past number `cut` as the steepness of their spectrum demands."""
    least, most = cut + SPARE[0], cut + SPARE[-1]
    for spare, passes in zip(SPARE[1:], (3, 4, 5), strict=True):
        basis = principal_components(patches, round((cut + spare) * OVERSAMPLING), passes, least)
        spectrum = to_host(basis.eigenvalues)
        needed = max(least, int(np.sum(spectrum > DROP * np.pad(spectrum, (0, least))[cut])))
        if needed <= cut + spare or len(spectrum) == min(patches.shape):
            break
    kept = min(needed, most, len(spectrum))
    return Basis(
        basis.eigenvalues[:kept], basis.vectors[:, :kept], basis.coordinates[:, :kept], needed <= most
    )


def _right_singular(columns: Array) -> tuple[Array, Array]:
    """The squared singular values and the right singular vectors, less those of rounding."""
    xp = array_namespace(columns)
    double = xp.astype(columns, xp.float64, copy=False)
    values, turn = falling_eigh(transposed(double) @ double)
    rank = int(xp.count_nonzero(values > ROUNDING * values[0]))
    return values[:rank], turn[:, :rank]


def _orthonormal(columns: Array) -> tuple[Array, Array]:
    """The squared singular values and left singular vectors. A small Gram matrix is far faster than QR."""
    xp = array_namespace(columns)
    values, turn = _right_singular(columns)
    return values, columns @ xp.astype(turn / xp.sqrt(values), columns.dtype)
