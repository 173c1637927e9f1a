"""Linear algebra along the last axis, that of the channels."""

from array_api_compat import array_namespace

from s4hci.compute import Array

ROUNDING = 1e-6  # of the mean variance: float32 hides anything less


def spectral_modes(values: Array) -> tuple[Array, Array]:
    """Of (..., channel), strongest first: each mode's rms, and (channel, mode)."""
    xp = array_namespace(values)
    flat = xp.reshape(values, (-1, values.shape[-1]))
    powers, modes = xp.linalg.eigh(xp.astype(flat.T @ flat, xp.float64) / flat.shape[0])
    strengths = xp.sqrt(xp.abs(powers) + ROUNDING * xp.mean(powers) + 1e-30)
    return xp.astype(xp.flip(strengths), xp.float32), xp.astype(xp.flip(modes, axis=1), xp.float32)


def times(values: Array, matrix: Array) -> Array:
    """`values @ matrix` as one large product, which is much faster than a small one at each place."""
    xp = array_namespace(values)
    return xp.reshape(xp.reshape(values, (-1, values.shape[-1])) @ matrix, (*values.shape[:-1], -1))
