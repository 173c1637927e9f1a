"""From brightness to mass, and from limits on contrast to limits on orbits."""

from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.inference.orbits import random_tracks
from s4hci.io.grids import Grid
from s4hci.star import Star

MASSES = np.geomspace(0.1, 100, 31)  # Jupiters
AXES = np.geomspace(1, 1000, 31)  # au
ORBITS = 4000


def distance_modulus(star: Star) -> float:
    return float(5 * np.log10(100 / star.need("absolute magnitudes", "parallax")[0]))


def masses_at(grid: Grid, age: float, absolute: Any) -> np.ndarray:
    """(2, ...): the least and the greatest mass that is this bright; NaN beyond the grid.

    They differ where deuterium burning makes a lighter object the brighter.
    """
    masses, magnitudes = grid.isochrone(age)
    share = (np.asarray(absolute, float)[..., None] - magnitudes[:-1]) / np.where(
        np.diff(magnitudes) == 0, np.nan, np.diff(magnitudes)
    )
    solutions = np.where(
        (share > -1e-9) & (share < 1 + 1e-9),
        masses[:-1] * (masses[1:] / masses[:-1]) ** share.clip(0, 1),
        np.nan,
    )
    return np.array([np.fmin.reduce(solutions, -1), np.fmax.reduce(solutions, -1)])


def mass_range(grid: Grid, star: Star, absolute: Any) -> np.ndarray:
    """(3, ...): the greatest mass that is this bright, and the range over all ages and solutions."""
    (age,) = star.need("masses", "age")
    young, middle, old = (
        masses_at(grid, max(age + side * star.age_error, 0.01), absolute) for side in (-1, 0, 1)
    )
    return np.array([middle[1], np.minimum(young[0], middle[0]), np.maximum(old[1], middle[1])])


def detection_chance(
    grid: Grid, star: Star, zero: float, au: np.ndarray, contrasts: np.ndarray, completeness: np.ndarray
) -> np.ndarray:
    """(mass, axis): for random orbits; NaN for masses beyond the grid.

    `completeness` is (separation, contrast), and `zero` is the absolute magnitude of unit contrast.
    """
    masses, magnitudes = grid.isochrone(star.need("masses", "age")[0])
    faint = np.interp(np.log(MASSES), np.log(masses), magnitudes, np.nan, np.nan)
    if not len(contrasts):
        return np.outer(0 * faint, AXES)
    columns = np.interp(
        -0.4 * np.nan_to_num(faint - zero), np.log10(contrasts), np.arange(len(contrasts)), -2
    )
    projected = np.abs(random_tracks(np.random.default_rng(0), np.ones(ORBITS), 1.0, np.zeros(1))[:, 0])
    rows = np.interp(np.outer(AXES, projected), au, np.arange(len(au)), -2, -2)
    places = np.broadcast_arrays(rows, columns[:, None, None])
    return ndimage.map_coordinates(completeness, places, order=1).mean(-1) + 0 * faint[:, None]
