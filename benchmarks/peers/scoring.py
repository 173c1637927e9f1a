"""The simulated skies, and the one rule by which every method is scored."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import s4hci
from s4hci.geometry import from_polar, offsets

# Exposures and frames are cut, so that the peers can be tuned in minutes. Separations are in pixels.
SETUPS = {
    "p1640": {"exposures": 6, "size": 81, "separations": (15, 21, 27)},
    "gpi": {"exposures": 8, "size": 71, "separations": (14, 20, 26)},
    "sphere": {"exposures": 8, "size": 91, "separations": (19, 26, 33)},
    "charis": {"exposures": 8, "size": 71, "separations": (12, 18, 24)},
}
TARGET = 5.0  # the S/N that the companions are given


@dataclass(frozen=True)
class Trial:
    """One star without companions, and the same speckles and noise with each group of them."""

    empty: s4hci.Observation
    groups: list[tuple[s4hci.Observation, np.ndarray]]  # with the places: (2, separation), complex
    separations: tuple[int, ...]

    @classmethod
    def simulate(cls, setup, seed, contrasts, groups=1):
        """Each group has two companions at each separation, on opposite sides of the star."""
        shape = SETUPS[setup].copy()
        separations = shape.pop("separations")

        def sky(companions=()):
            return s4hci.simulate(setup, seed, companions, spots=False, **shape)

        def group(turn):
            angles = turn + np.linspace(0, 360, 2 * len(separations), endpoint=False).reshape(2, -1)
            companions = np.broadcast(separations, angles, contrasts)
            return sky([s4hci.Companion(*c) for c in companions]), from_polar(np.array(separations), angles)

        turns = 360 * np.random.default_rng(seed).random() + 180 * np.arange(groups) / groups
        return cls(sky(), [group(turn) for turn in turns], separations)

    def snr(self, method, null=None):
        """(..., separation), for a method that turns an observation into maps (..., y, x).

        `null` is its result on the empty star, where that is at hand.
        """
        null = method(self.empty) if null is None else null
        changes = [self._read(method(obs) - null, places).mean(-2) for obs, places in self.groups]
        return np.mean(changes, 0) / np.stack([self._noise(null, s) for s in self.separations], -1)

    def _read(self, maps, places):
        x, y = self.empty.center
        flat = np.nan_to_num(maps).reshape(-1, *maps.shape[-2:])
        values = [ndimage.map_coordinates(image, [y + places.imag, x + places.real]) for image in flat]
        return np.reshape(values, maps.shape[:-2] + places.shape)

    def _noise(self, maps, separation):
        """Each of five rings counts alone, so that a map is not charged for its radial profile."""
        ring = np.rint(np.abs(offsets(maps.shape, self.empty.center)))
        spreads = [np.nanstd(maps[..., ring == separation + step], axis=-1) for step in range(-2, 3)]
        return geometric_mean(spreads, 0)


def geometric_mean(values, axis=-1):
    return np.exp(np.log(np.maximum(values, 1e-30)).mean(axis))


def calibrate(setup, seed, method):
    """The contrast at each separation for which the method gives the target S/N."""
    contrasts = np.full(len(SETUPS[setup]["separations"]), 1e-5)
    for _ in range(3):
        contrasts *= TARGET / Trial.simulate(setup, seed, contrasts).snr(method).clip(0.5)
    return [float(f"{contrast:.2g}") for contrast in contrasts]
