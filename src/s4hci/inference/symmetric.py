"""Light that is the same at every angle. Rotation says nothing of it, and the speckle model leaves it out.

The halo's radial profile is the same in every channel, once rescaled, and in other stars. A ring on the sky
is not, so what the profiles do not share measures it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from s4hci.geometry import Rings, local_line
from s4hci.prepare.images import circles, mean, sample, spread
from s4hci.prepare.scene import Scene

CHANNELS, EXPOSURES = 12, 8  # the most that are used
CAUTION = 3.0  # a ring's mean is noisier than its independent speckles imply, as the halo itself changes
HALO_ERROR = 0.03  # of the halo: how far it differs at least, between channels and between stars
BUMPS = 2.0  # resolution elements, over which the halo is taken to be smooth


@dataclass(frozen=True, eq=False)
class Profile:
    """The likelihood of the mean contrast round each ring of whole pixels.

    Attributes:
        gradient, curvature: Of its logarithm, at no light.
        bumps: The light that could hide in the halo's profile, were nothing else known.
    """

    rings: Rings
    gradient: np.ndarray
    curvature: np.ndarray
    bumps: np.ndarray

    @classmethod
    def of(cls, scene: Scene, units: np.ndarray) -> "Profile":
        """`units` are each channel's light for unit contrast."""
        rings, channels = Rings(scene.separation), np.flatnonzero(units > 0.2 * np.median(units))
        channels = channels[spread(len(channels), CHANNELS)]
        steps = scene.resolution[channels] / scene.fwhm
        radii = np.arange(scene.separations[0] / steps.max(), scene.separations[1] / steps.min())
        places = np.multiply.outer(steps, circles(radii, 90)).astype("c8")
        polar = np.array(
            [sample(_mean(star)[channels], scene.obs.center, places) for star in (scene, *scene.references)]
        )
        seen = np.isfinite(polar).mean(-1) > 0.5
        seen &= np.multiply.outer(steps, radii) >= scene.separations[0]
        profiles = np.where(seen, mean(polar, -1), 0)
        middle = len(channels) // 2
        bumps = _bumps(
            rings.radii,
            (radii * steps[middle])[seen[0, middle]],
            profiles[0, middle, seen[0, middle]],
            scene.fwhm,
        )
        none = cls(
            rings, 0.0 * rings.radii, np.zeros((len(rings.radii),) * 2), bumps / units[channels[middle]]
        )
        if seen.sum((0, 1)).max() < 2 or not np.all(seen.any(2)):
            return none

        # Each profile is a multiple of the common one, on a background of its own.
        level = np.abs(profiles).sum(2, keepdims=True) / seen.sum(2, keepdims=True)
        for _ in range(3):
            common = mean(np.where(seen, profiles / level, np.nan), (0, 1))
            level = np.nansum(profiles * common, 2, keepdims=True) / np.nansum(
                seen * common**2, 2, keepdims=True
            )
        if not np.all(level > 0):
            return none
        scaled = polar / level[..., None]
        scaled -= mean(scaled, -1)[..., None]
        scatter = mean(np.where(seen[..., None], scaled - mean(scaled, (0, 1)), np.nan) ** 2, (0, 1, 3))
        scatter = ndimage.gaussian_filter1d(np.nan_to_num(scatter), 2)
        weights = np.sqrt(np.divide(2 * np.pi * radii, scatter, 0 * radii, where=scatter > 0)) / (
            CAUTION * scene.fwhm
        )
        weights /= np.hypot(1, weights * HALO_ERROR * np.nan_to_num(common))
        star, channel, ring = np.nonzero(seen)
        frames = np.eye(seen[..., 0].size)[star * len(channels) + channel]
        shape, slope = np.nan_to_num(common)[ring, None], np.log(radii / radii.mean())[ring, None]
        nuisance = np.hstack([np.eye(len(radii))[ring], frames, frames * shape, frames * shape * slope])
        design = np.maximum(1 - np.abs(rings.radii - (steps[channel] * radii[ring])[:, None]), 0)
        design *= ((star == 0) * units[channels][channel] / level[star, channel, 0])[:, None]
        basis = linalg.orth(nuisance * weights[ring, None], 1e-6)
        design *= weights[ring, None]
        design -= basis @ (basis.T @ design)
        return cls(
            rings, design.T @ (weights[ring] * (profiles / level)[seen]), design.T @ design, none.bumps
        )

    def means(self, image: np.ndarray) -> np.ndarray:
        return self.rings.sums(image[None])[0] / np.maximum(self.rings.counts, 1)

    def pull(self, image: np.ndarray, data: bool = True) -> np.ndarray:
        """(y, x): the likelihood's gradient at this image; or, without the `data`, minus its curvature."""
        return self.rings.spread(
            (data * self.gradient - self.curvature @ self.means(image)) / np.maximum(self.rings.counts, 1)
        )

    def error(self, fwhm: float) -> np.ndarray:
        """(y, x): of the ring means."""
        radii = self.rings.radii
        prior = np.outer(self.bumps, self.bumps) * np.exp(-0.5 * ((radii - radii[:, None]) / fwhm) ** 2)
        posterior = np.linalg.solve(np.eye(len(radii)) + prior @ self.curvature, prior)
        return self.rings.maps(np.sqrt(np.abs(posterior.diagonal()))[None])[0]


def _mean(scene: Scene) -> np.ndarray:
    """(channel, y, x): of a few exposures, with the added sources; NaN where they are masked."""
    exposures = (fullest := scene.fullest())[spread(len(fullest), EXPOSURES)].tolist()
    return mean(np.array([np.where(scene.usable(n), scene.exposure(n), np.nan) for n in exposures]))


def _bumps(grid: np.ndarray, radii: np.ndarray, profile: np.ndarray, fwhm: float) -> np.ndarray:
    """Twice the local rms of a profile about a smooth one, since that smooth one takes up half of a ring."""
    if len(radii) < 3:
        return np.full(len(grid), np.abs(profile).max(initial=0))
    floor = 0.1 * np.ptp(profile) - min(profile.min(), 0) + 1e-30
    logs = np.log(profile + floor)
    rough = (logs - local_line(radii, radii, BUMPS * fwhm) @ logs) * (profile + floor)
    return np.interp(grid, radii, 2 * np.sqrt(ndimage.gaussian_filter1d(rough**2, fwhm)))
