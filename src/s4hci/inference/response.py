"""What a source adds to its own score, measured by planting probes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from s4hci.companion import Source
from s4hci.geometry import local_line
from s4hci.inference.maps import SnrMaps
from s4hci.prepare.images import ratio
from s4hci.prepare.scene import Scene

PROBES = (6, 24)  # for each template: the fewest, and the most
CROWDING = 2.5  # resolution elements between probes round the innermost ring
GOLDEN_TURN = np.pi * (3 - np.sqrt(5))
SMOOTHING = 0.2  # in `_depth`: the width over which probes are averaged


@dataclass(frozen=True, eq=False)
class Probes:
    """Places on a golden spiral, on which those of like separation lie far apart; and a spectrum for each.

    Attributes:
        spectra: Indices of the maps' spectra.
        signs: They alternate, so that the probes' side lobes cancel on average.
    """

    maps: SnrMaps
    spectra: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    signs: np.ndarray

    @classmethod
    def spiral(cls, maps: SnrMaps, turn: int = 0) -> "Probes":
        """As many as there is room for. Each `turn` has others."""
        scene, kinds = maps.fit.scene, len(maps.templates)
        rows, columns = np.nonzero(maps.fit.empty)
        places, radius = scene.offsets[rows, columns], scene.separation[rows, columns]
        ends = _depth(scene, np.array([radius.min(), radius.max()]))
        room = 2 * np.pi * scene.separations[0] / (CROWDING * scene.fwhm) * np.ptp(ends)
        depths = np.linspace(ends[0], ends[1], int(np.clip(room / kinds, *PROBES)) * kinds)
        wanted = np.exp(depths) + scene.separations[0] - scene.fwhm
        chosen, order = [], np.arange(len(wanted))
        for index, separation in enumerate(wanted):
            ring = np.flatnonzero(np.abs(radius - separation) <= np.abs(radius - separation).min() + 0.7)
            aim = separation * np.exp(1j * (GOLDEN_TURN * index + 2 * turn))
            chosen.append(ring[np.abs(places[ring] - aim).argmin()])
        rng, live = np.random.default_rng(turn), maps.information[:, rows[chosen], columns[chosen]] > 0
        spectra = [
            np.argmax((maps.kinds == (index + turn) % kinds) * (live[:, index] + rng.random(len(live))))
            for index in order
        ]
        return cls(maps, np.array(spectra), rows[chosen], columns[chosen], 1 - 2 * (order // kinds % 2))

    def __getitem__(self, index: np.ndarray) -> "Probes":
        return Probes(
            self.maps, self.spectra[index], self.rows[index], self.columns[index], self.signs[index]
        )

    @property
    def separations(self) -> np.ndarray:
        return self.maps.fit.scene.separation[self.rows, self.columns]

    def at(self, maps: np.ndarray) -> np.ndarray:
        """Each probe's own map, at its place."""
        return maps[self.spectra, self.rows, self.columns]

    def sources(self, contrasts: np.ndarray) -> list[Source]:
        places = self.maps.fit.scene.offsets[self.rows, self.columns]
        return list(map(Source, places, contrasts[:, None] * self.maps.spectra[self.spectra]))

    def response(self) -> np.ndarray:
        """What unit contrast adds to each one's own score, while the fit is frozen."""
        scene = self.maps.fit.scene
        # A score's variance goes as its response, so these all have about the same S/N.
        contrasts = ratio(
            self.signs, self.at(self.maps.sigma) * scene.throughput[self.rows, self.columns].clip(0.1)
        )
        return ratio(
            self.at(self.maps.combine(self.maps.fit.filter.apply(self.sources(contrasts)))), contrasts
        )


def frozen_response(maps: SnrMaps, batches: list[Probes], responses: list[np.ndarray]) -> np.ndarray:
    """(spectrum, y, x): the filter's information gives its course round each ring, and probes outward."""
    guess = maps.information * maps.fit.scene.throughput
    ratios = [ratio(response, probes.at(guess)) for probes, response in zip(batches, responses, strict=True)]
    return guess * maps.fit.rings.maps(profiles(maps, batches, ratios))[maps.kinds]


def profiles(
    maps: SnrMaps, batches: list[Probes], ratios: list[np.ndarray], pooled: bool = False
) -> np.ndarray:
    """(template, separation): a smooth function through a ratio that was measured at each probe.

    It is a local straight line through the logarithms, rescaled since a mean of logarithms is low.
    """
    scene, values = maps.fit.scene, np.concatenate(ratios)
    kinds = np.concatenate([maps.kinds[probes.spectra] for probes in batches])
    depths = _depth(scene, np.concatenate([probes.separations for probes in batches]))
    grid = _depth(scene, maps.fit.rings.radii)
    smooth = np.zeros((len(maps.templates), len(grid)))
    for kind, profile in enumerate(smooth):
        own = ((kinds == kind) | pooled) & (values != 0)
        if (good := own & (values > 0)).any():
            width = max(SMOOTHING, 0.8 * np.ptp(depths[good]) / good.sum())
            profile[:] = np.exp(local_line(depths[good], grid, width) @ np.log(values[good]))
            profile *= np.mean((values[own] / np.interp(depths[own], grid, profile)).clip(0, 2))
    return smooth


def _depth(scene: Scene, separation: Any) -> Any:
    """A measure of separation that is stretched by the inner edge, where the response rises steeply."""
    return np.log(np.maximum(separation - scene.separations[0], 0) + scene.fwhm)
