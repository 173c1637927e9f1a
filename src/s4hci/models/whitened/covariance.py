"""The inverse covariance of a zone's Fourier coefficients, learnt from the coefficients themselves."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.spectral import spectral_modes, times

ROUNDING = 1e-6  # of the mean variance: float32 hides anything less
MODE_SAMPLES = 2000  # for each frame: ample for the frames' eigenmodes
BORROWED = 3.0  # samples per dimension that a cell takes from the cells of like frequency
MOSTLY = 0.9  # the share of a channel that is filled in, from which it counts as absent
RIDGE = 0.7  # the noise that is added to a covariance, per dimension per sample


@dataclass(frozen=True, eq=False)
class Cells:
    """A partition of the coefficients into runs that share one covariance.

    Attributes:
        edges: Where each run starts, and the last ends.
        bands: Each run's spatial frequency, as a whole number.
    """

    edges: list[int]
    bands: np.ndarray

    def split(self, samples: Array) -> list[Array]:
        """(sample, mode, channel) to one (mode, sample, channel) view per cell."""
        xp = array_namespace(samples)
        by_mode = xp.permute_dims(samples, (1, 0, 2))
        return [by_mode[:, start:end, :] for start, end in zip(self.edges, self.edges[1:], strict=False)]

    def scatter(self, samples: Array) -> Array:
        """(cell, mode, channel, channel): the sums of products of (sample, mode, channel).

        The speckles can have a million times the variance of the noise, which float32 sums would blur.
        """
        xp = array_namespace(samples)
        runs = (xp.astype(run, xp.float64) for run in self.split(samples))
        return xp.stack([xp.matrix_transpose(run) @ run for run in runs])


@dataclass(frozen=True, eq=False)
class Precision:
    """Eigenmodes of the frames, then one channel-by-channel matrix for each cell and mode.

    Attributes:
        modes: (frame, mode).
        matrices: (cell, mode, channel, channel).
        noise: (mode, channel): the variance that the other channels cannot predict.
    """

    cells: Cells
    modes: Array
    matrices: Array
    noise: Array

    @classmethod
    def fit(cls, samples: Array, cells: Cells, covered: float, missing: Array) -> "Precision":
        """From (sample, frame, channel) coefficients of a zone.

        Data lie in a share `covered` of it, of which a share `missing` by channel was filled in.
        """
        xp, modes = array_namespace(samples), _frame_modes(samples)
        covariance, noise = _shrunk(cells.scatter(_mix(modes.T, samples)), cells, covered, missing)
        return cls(
            cells, modes, xp.astype(xp.linalg.inv(covariance), xp.float32), xp.astype(noise, xp.float32)
        )

    def __call__(self, samples: Array, as_residual: bool = False) -> Array:
        """The inverse covariance times the samples. `as_residual` scales it so that noise passes whole."""
        xp = array_namespace(samples)
        runs = self.cells.split(_mix(self.modes.T, samples))
        runs = [xp.permute_dims(run @ self.matrices[i, ...], (1, 0, 2)) for i, run in enumerate(runs)]
        white = xp.concat(runs)
        runs.clear()
        return _mix(self.modes, white * self.noise if as_residual else white)

    def products(self, samples: Array, fill: Array | None) -> Array:
        """(channel, channel): the samples' inverse covariance between channels, the second one filled."""
        xp = array_namespace(samples)
        runs = self.cells.split(_mix(self.modes.T, samples))
        scatter = xp.stack([xp.matrix_transpose(run) @ run for run in runs])
        # A wave stands for both signs of its frequency.
        return 2 * xp.sum(scatter * (self.matrices if fill is None else self.matrices @ fill), axis=(0, 1))

    @property
    def diagonal(self) -> Array:
        """Per channel, the mean weight of a sample."""
        xp = array_namespace(self.matrices)
        shares = xp.asarray(np.diff(self.cells.edges) / self.cells.edges[-1], dtype=xp.float32)
        return shares @ xp.mean(xp.linalg.diagonal(self.matrices), axis=1)


def _unseen_noise(noise: Array, missing: Array) -> Array:
    """Filled-in values carry no noise, and would otherwise be trusted the most."""
    xp = array_namespace(noise)
    full = noise / xp.clip(1 - missing, 1 - MOSTLY, 1.0)
    return missing * xp.maximum(full, _median(full, axis=1))


def _shrunk(scatter: Array, cells: Cells, covered: float, missing: Array) -> tuple[Array, Array]:
    """Each cell's covariance, drawn to its neighbours' and to the noise; and that noise."""
    xp, (_, frames, channels, _) = array_namespace(scatter), scatter.shape
    counts = np.diff(cells.edges) * covered / 2  # the window halves the number of independent samples
    identity = xp.eye(channels, dtype=xp.float64)

    whole = xp.sum(scatter, axis=0) / float(counts.sum())
    least = ROUNDING * xp.linalg.trace(whole)[:, None] / channels + 1e-20
    # A channel that is all filled in would predict the channels that it was made from, noise and all.
    made_up = xp.linalg.diagonal(whole) * xp.astype(missing > MOSTLY, xp.float64)
    noise = 1 / xp.linalg.diagonal(xp.linalg.inv(whole + (least + made_up)[..., None] * identity))
    noise = noise / max(1 - channels / float(counts.sum()), 0.2)
    if channels == 1:  # then only the weaker modes show the noise
        noise = xp.broadcast_to(_median(noise, axis=0), noise.shape)

    dimensions = max(channels, frames / channels)
    near = np.exp(-0.5 * (cells.bands[:, None] - cells.bands) ** 2)
    borrowed = BORROWED * dimensions
    pooling = np.eye(len(counts)) + borrowed * near / (near @ counts)[:, None]
    covariance = xp.tensordot(xp.asarray(pooling / (counts + borrowed)[:, None]), scatter, axes=1)
    ridge = xp.asarray(RIDGE * dimensions / np.minimum(counts + borrowed, near @ counts))[:, None, None]
    return covariance + (ridge * noise + _unseen_noise(noise, missing) + least)[..., None] * identity, noise


def _frame_modes(samples: Array) -> Array:
    xp, (count, frames, channels) = array_namespace(samples), samples.shape
    if frames == 1:
        return xp.ones((1, 1), dtype=xp.float32)
    if channels > 1:  # each spectral mode gets a like say, since the faint ones limit the search
        samples = samples[:: -(-count * channels // (MODE_SAMPLES * frames)), ...]
        variances, colours = spectral_modes(samples)
        floor = _median(variances, 0) / 2 + ROUNDING * variances[0] + 1e-30
        samples = times(samples, colours / xp.astype(xp.sqrt(variances + floor), xp.float32))
    # In float64, since the weak modes are nearly degenerate and rounding would turn them into each other.
    rows = xp.reshape(xp.astype(xp.permute_dims(samples, (1, 0, 2)), xp.float64), (frames, -1))
    return xp.astype(xp.linalg.eigh(rows @ rows.T)[1], xp.float32)


def _mix(matrix: Array, samples: Array) -> Array:
    """A matrix applied along the frames of (sample, frame, channel)."""
    if samples.shape[1] == 1:
        return samples
    return (samples[..., 0] @ matrix.T)[..., None] if samples.shape[2] == 1 else matrix @ samples


def _median(values: Array, axis: int) -> Array:
    xp = array_namespace(values)
    return xp.take(xp.sort(values, axis=axis), xp.asarray([values.shape[axis] // 2]), axis=axis)
