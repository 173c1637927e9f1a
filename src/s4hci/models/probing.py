"""A filter's response, measured by refitting with faint sources planted."""

from typing import Any

import numpy as np

from s4hci.companion import Source, throughput
from s4hci.geometry import local_line
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

PROBES = (6, 20)  # for each template: the fewest, and the most
CROWDING = 2.5  # resolution elements between probes round the innermost ring
GOLDEN_TURN = np.pi * (3 - np.sqrt(5))
FAINTNESS = 0.002  # a probe's peak, over the speckles' scatter round its ring
EDGE_BOOST = 15.0
SMOOTHING = 0.2  # in `_depth`: the width over which probes are averaged


def probed_response(
    model: Model, scene: Scene, scores: np.ndarray, spectra: np.ndarray, gain: np.ndarray | None = None
) -> np.ndarray:
    """`Filter.response` from one refit. `gain` (template, y, x) is any part of it that is known already.

    The probes lie on a spiral, and alternate in sign so that their side lobes cancel on average.
    """
    obs, radius = scene.obs, np.abs(scene.offsets)
    assert obs.psf is not None
    gain = np.ones((len(spectra), 1, 1)) * throughput(obs, radius) * (1 if gain is None else gain)
    room = (
        2
        * np.pi
        * scene.separations[0]
        / (CROWDING * scene.fwhm)
        * np.ptp(_depth(scene, np.array(scene.separations)))
    )
    rows, columns = _spiral(scene, int(np.clip(room / len(spectra), *PROBES)) * len(spectra))
    places, turn = scene.offsets[rows, columns], np.arange(len(rows))
    kinds, signs = turn % len(spectra), 1 - 2 * (turn // len(spectra) % 2)
    image = obs.data[:: -(-len(obs.data) // 3)].sum(1)
    scatter = np.array([image[:, np.abs(radius - r) < 1].std(1).max() for r in np.abs(places)])
    # By the inner edge a filter passes little, and a probe must be brighter to show.
    scatter *= 1 + EDGE_BOOST * (scene.fwhm / np.exp(_depth(scene, np.abs(places)))) ** 2
    flux = signs * FAINTNESS * scatter / np.abs(spectra @ obs.psf.max((1, 2)))[kinds]
    probes = [Source(place, f * spectra[kind]) for place, f, kind in zip(places, flux, kinds, strict=True)]
    change = np.tensordot(spectra, model.fit(scene.plus(probes)).scores - scores, 1)[kinds, rows, columns]
    expected = flux * gain[kinds, rows, columns]
    ratio = np.divide(change, expected, np.zeros(len(rows)), where=expected != 0)
    grid, depths = np.arange(0, radius.max() + 1, 0.5), _depth(scene, np.abs(places))
    profiles = [
        _smooth(depths[kinds == k], ratio[kinds == k], _depth(scene, grid)) for k in range(len(spectra))
    ]
    return gain * np.array([np.interp(radius, grid, profile) for profile in profiles])


def _spiral(scene: Scene, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Searched pixels nearest to a golden spiral, on which places of like separation lie far apart."""
    rows, columns = np.nonzero(scene.searched)
    places = scene.offsets[rows, columns]
    radius = np.abs(places)
    depths = np.linspace(_depth(scene, radius.min()), _depth(scene, radius.max()), count)
    wanted = np.exp(depths) + scene.separations[0] - scene.fwhm
    chosen = []
    for index, separation in enumerate(wanted):
        ring = np.flatnonzero(np.abs(radius - separation) <= np.abs(radius - separation).min() + 0.7)
        chosen.append(ring[np.abs(places[ring] - separation * np.exp(1j * GOLDEN_TURN * index)).argmin()])
    return rows[chosen], columns[chosen]


def _depth(scene: Scene, separation: Any) -> Any:
    """A measure of separation that is stretched by the inner edge, where the response rises steeply."""
    return np.log(np.maximum(separation - scene.separations[0], 0) + scene.fwhm)


def _smooth(depths: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """A local straight line through the logarithms, rescaled since a mean of logarithms is low."""
    if values.max() <= 0:
        return np.zeros_like(grid)

    width = max(SMOOTHING, 0.8 * np.ptp(depths) / len(depths))

    def trend(at: np.ndarray) -> np.ndarray:
        return np.exp(local_line(depths[values > 0], at, width) @ np.log(values[values > 0]))

    return trend(grid) * np.mean((values / trend(depths)).clip(0, 2))
