"""The leading principal components of a whole ring, from which every held-out basis is derived."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array, to_host

ROUNDING = 1e-12  # of the largest eigenvalue: what lies below is the rounding of float32 patches
DROP = 0.55  # the basis runs on until the eigenvalues have fallen by this factor past the cut
SPARE = (30, 60, 200, 500)  # components past the cut: the fewest, and the sizes that are tried in turn
SINGLE_RANGE = 3e4  # of the eigenvalues, beyond which float32 would leak the first components into the rest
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


def principal_components(patches: Array, count: int, passes: int = 3) -> Basis:
    """Up to `count` leading components of centred (patch, dimension) patches, by subspace iteration."""
    xp = array_namespace(patches)
    if count >= min(patches.shape):
        count, passes = min(patches.shape), 2  # the subspace holds everything; a second pass mends rounding
    left = noise_like(patches, count)
    for _ in range(passes):
        right = _orthonormal(transposed(patches) @ left)[0]
        left, eigenvalues, turn = _orthonormal(image := patches @ right)
    return Basis(eigenvalues, right @ xp.astype(turn, patches.dtype), xp.astype(image, xp.float64) @ turn)


def basis_past(patches: Array, cut: int) -> Basis:
    """The leading components, as far past number `cut` as the steepness of their spectrum demands."""
    xp = array_namespace(patches)
    least, most = cut + SPARE[0], cut + SPARE[-1]
    for spare, passes in zip(SPARE[1:], (3, 4, 5), strict=True):
        basis = principal_components(patches, round((cut + spare) * OVERSAMPLING), passes)
        spectrum = to_host(basis.eigenvalues)
        at_cut = spectrum[min(cut, len(spectrum) - 1)]
        if patches.dtype == xp.float32 and spectrum[0] > SINGLE_RANGE * at_cut:
            return basis_past(xp.astype(patches, xp.float64), cut)
        needed = max(least, int(np.sum(spectrum > DROP * at_cut)))
        if needed <= cut + spare or len(spectrum) == min(patches.shape):
            break
    kept = min(needed, most, len(spectrum))
    return Basis(
        basis.eigenvalues[:kept], basis.vectors[:, :kept], basis.coordinates[:, :kept], needed <= most
    )


def _orthonormal(columns: Array) -> tuple[Array, Array, Array]:
    """Left singular vectors, squared singular values and right vectors, less those of rounding."""
    xp = array_namespace(columns)
    double = xp.astype(columns, xp.float64, copy=False)
    values, turn = falling_eigh(transposed(double) @ double)
    rank = int(xp.count_nonzero(values > ROUNDING * values[0]))
    values, turn = values[:rank], turn[:, :rank]
    return xp.astype(double @ (turn / xp.sqrt(values)), columns.dtype, copy=False), values, turn
