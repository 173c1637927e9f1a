"""Kernel regression along one axis, as matrices (grid, sample) of weights.

Beyond the samples a profile is level, which is safer than any slope.
"""

from typing import Any

import numpy as np


def local_mean(samples: np.ndarray, grid: np.ndarray, width: float, counts: Any = 1) -> np.ndarray:
    """A Gaussian-weighted mean. Where a sample stands for `counts` values, the weights apply to their sum."""
    kernel, _ = _kernel(samples, grid, width, counts)
    return kernel / (kernel * counts).sum(1, keepdims=True)


def local_line(samples: np.ndarray, grid: np.ndarray, width: float, counts: Any = 1) -> np.ndarray:
    """The same for a local straight line, which follows a steep profile to its ends."""
    kernel, distance = _kernel(samples, grid, width, counts)
    s0, s1, s2 = ((kernel * distance**n * counts).sum(1, keepdims=True) for n in range(3))
    s2 = s2 + 0.05 * width**2 * s0  # so that a single sample still gives a level
    return kernel * (s2 - s1 * distance) / (s0 * s2 - s1**2)


def _kernel(
    samples: np.ndarray, grid: np.ndarray, width: float, counts: Any
) -> tuple[np.ndarray, np.ndarray]:
    held = samples[np.broadcast_to(counts, samples.shape) > 0]
    distance = samples - grid.clip(held.min(), held.max())[:, None]
    return np.exp(-0.5 * (distance / width) ** 2) + 1e-12, distance
