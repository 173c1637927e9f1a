"""The data and what the speckle model leaves of them, channel by channel, and the data's quality."""

from dataclasses import dataclass

import numpy as np

from s4hci.compute import each
from s4hci.inference.noise import ring_moments
from s4hci.inference.search import Search
from s4hci.prepare.scene import Scene


@dataclass(frozen=True, eq=False, repr=False)
class Cubes:
    """Means over the exposures, as (channel, y, x) on the grid of the maps and in the data's units.

    Attributes:
        wavelengths: In microns.
        data: NaN where no exposure has a usable value.
        residual: NaN also where nothing was searched. The companions were in the data when the model was
            fitted, so they have lost some light, and have dark lobes.
        snr: Each channel's part of the search's filter, applied to the data, over its noise round each ring.
    """

    wavelengths: np.ndarray
    data: np.ndarray
    residual: np.ndarray
    snr: np.ndarray

    @classmethod
    def of(cls, search: Search) -> "Cubes":
        scene, fit = search.scene, search.fit
        data, residual = scene.mean_on_sky(), fit.without(()).filter.residual()
        known = scene.searched & np.isfinite(data)
        residual = np.where(known & (residual != 0), residual, np.nan)  # a model gives 0 where it has none
        mean, sigma = ring_moments(fit.filter.scores, fit)
        snr = np.where(known, (fit.filter.scores + fit.light - mean) / sigma, np.nan)
        data, residual = (np.divide(cube, scene.scale, dtype="f8").astype("f4") for cube in (data, residual))
        return cls(np.array(scene.obs.wavelengths), data, residual, snr.astype("f4"))

    @property
    def model(self) -> np.ndarray:
        return self.data - self.residual


@dataclass(frozen=True, eq=False, repr=False)
class Quality:
    """Each frame, as (exposure, channel), over the separations that were searched.

    Attributes:
        starlight: The root mean square of its usable values, in the data's units; NaN if it has none.
        masked: The share of its values that are unusable.
    """

    starlight: np.ndarray
    masked: np.ndarray

    @classmethod
    def of(cls, scene: Scene) -> "Quality":
        radius = np.abs(scene.offsets)
        ring = np.flatnonzero((radius >= scene.separations[0]) & (radius <= scene.separations[1]))

        def measure(exposure: int) -> tuple[np.ndarray, np.ndarray]:
            usable, values = (
                cube.reshape(len(cube), -1).take(ring, 1)
                for cube in (scene.usable(exposure), scene.obs.data[exposure])
            )
            count = usable.sum(1)
            squares = np.square(values * usable, dtype="f8").sum(1) / np.where(count, count, np.nan)
            return np.sqrt(squares) / scene.scale, 1 - count / len(ring)

        return cls(*np.array(each(measure, range(len(scene.obs.data)))).swapaxes(0, 1))
