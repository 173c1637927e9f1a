"""What a search gains from a source, measured by planting probes and fitting the model again.

A source that the search notices is taken out of the fit, and its S/N is then linear in its contrast. Faint
probes measure that slope, dozens in one refit. Until it is noticed a source bends the fit and hides part of
itself, which a few bright probes measure.
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from s4hci.companion import Source
from s4hci.compute import current
from s4hci.detection import Look, Search
from s4hci.detection.noise import profile_at
from s4hci.geometry import local_line

FAINT_REFITS = 3
FAINT = 0.5  # a faint probe's expected S/N
SPACING = 3.0  # resolution elements between the faint probes of one refit
MOST_PROBES = 90  # in one refit
BRIGHT = 5.5  # a bright probe's expected significance
OCTAVES = (0.0, 0.2, 0.55)  # from the inner edge to each bright refit's first probe; the rest are 1 apart
SMOOTHING = 0.15  # of the separation: the width over which probes are averaged

PROBE = np.dtype([("kind", int), ("row", int), ("column", int), ("separation", float), ("slope", float)])


@dataclass(frozen=True, eq=False)
class Response:
    """Profiles are against separation, at each whole pixel from 0.

    Attributes:
        sensitivity: (template, y, x): the S/N per unit of contrast, of a source that has been taken out.
        scatter: (template, separation): of the true sensitivity about that map, as a share of it.
        saturation: Per separation, b: a source of S/N u shows u / (1 + b u) while it is in the fit.
        throughput: (template, separation): the share of a faint source that is left in the residual images.
    """

    sensitivity: np.ndarray
    scatter: np.ndarray
    saturation: np.ndarray
    throughput: np.ndarray


def measure_response(search: Search, clear: np.ndarray) -> Response:
    """Correct the search's own sensitivity, by probes at the `clear` pixels of its last fit."""
    look, rng, steps = search.look, np.random.default_rng(0), count(1)
    guess = np.nan_to_num(search.sensitivity * search.doubt).clip(0)
    grid = np.arange(look.separation.max() + 2)

    def refit(probes: np.ndarray, flux: np.ndarray) -> Look:
        places = look.scene.offsets[probes["row"], probes["column"]]
        scene = look.scene.plus(map(Source, places, flux[:, None] * look.spectra[probes["kind"]]))
        fitted = replace(look, scene=scene, filter=look.model.fit(scene))
        if progress := current().progress:
            progress("Measuring the limits", next(steps), FAINT_REFITS + len(OCTAVES))
        return fitted

    batches = [_scatter_probes(look, clear, guess, turn, rng) for turn in range(FAINT_REFITS)]
    for batch in batches:
        # Random signs make the probes' side lobes, and their bending of the fit, cancel on average.
        flux = rng.choice([-FAINT, FAINT], len(batch)) / _at(guess, batch)
        fitted = refit(batch, flux)
        batch["slope"] = _at((fitted.scores - look.scores) / look.sigma, batch) / flux
        if batch is batches[0]:
            throughput = _throughput(look, fitted, batch, flux, grid)
    probes = np.concatenate(batches)
    gain, scatter = _gain(probes, guess, grid)
    sensitivity = guess * profile_at(gain, look.separation)

    # Bright probes go where faint ones measured the slope, so that only the bending is left to measure.
    usable = probes[(probes["slope"] > _at(sensitivity, probes) / 2) & (_at(sensitivity, probes) > 0)]
    separations, losses = list[float](), list[float]()
    for octave in OCTAVES:
        batch = _by_octaves(usable, octave)
        height = look.noise.snr(BRIGHT, batch["separation"])
        shown = _at(refit(batch, (height - _at(look.snr, batch)) / batch["slope"]).snr, batch)
        separations.extend(batch["separation"])
        losses.extend(1 / shown.clip(1) - 1 / height)
    saturation = _smooth(np.array(separations), np.array(losses), grid, 2 * SMOOTHING).clip(0)
    return Response(sensitivity / search.doubt, scatter, saturation, throughput)


def _at(maps: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Each probe's own template's map, at its place."""
    return maps[probes["kind"], probes["row"], probes["column"]]


def _scatter_probes(
    look: Look, clear: np.ndarray, guess: np.ndarray, turn: int, rng: np.random.Generator
) -> np.ndarray:
    """Random probes that keep apart, as many in each octave of separation as there is room for."""
    rows, columns = np.nonzero(clear)
    places, chosen = look.scene.offsets[rows, columns], list[int]()
    wait = rng.exponential(size=len(places)) * np.abs(places) ** 2
    while len(chosen) < MOST_PROBES and np.isfinite(wait).any():
        chosen.append(int(wait.argmin()))
        wait[np.abs(places - places[chosen[-1]]) < SPACING * look.scene.fwhm] = np.inf
    chosen.sort(key=lambda index: abs(places[index]))
    probes = np.zeros(len(chosen), PROBE)
    probes["kind"] = (turn + np.arange(len(chosen))) % len(guess)
    probes["row"], probes["column"], probes["separation"] = rows[chosen], columns[chosen], abs(places[chosen])
    return probes[_at(guess, probes) > 0]


def _by_octaves(probes: np.ndarray, first: float) -> np.ndarray:
    """The probes nearest to separations that double: nearer ones would add to each other's bending."""
    if not len(probes):
        return probes
    octaves = np.log2(probes["separation"] / probes["separation"].min())
    wanted = np.arange(first, max(octaves.max(), first) + 0.01)
    return probes[np.unique(np.abs(octaves - wanted[:, None]).argmin(1))]


def _gain(probes: np.ndarray, guess: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(template, separation): the measured slope over the guessed one, and its relative scatter."""
    gain, scatter = np.zeros((2, len(guess), len(grid)))
    for kind in range(len(guess)):
        own = _of_kind(probes, kind)
        at, ratio = probes["separation"][own], (probes["slope"] / _at(guess, probes))[own]
        gain[kind] = _smooth(at, ratio, grid, SMOOTHING).clip(0)
        variance = _smooth(at, (ratio - np.interp(at, grid, gain[kind])) ** 2, grid, 2 * SMOOTHING)
        scatter[kind] = np.sqrt(variance.clip(0)) / gain[kind].clip(1e-3)
    return gain, scatter.clip(max=1)


def _throughput(
    look: Look, fitted: Look, probes: np.ndarray, flux: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """(template, separation): the least-squares amplitude of the probes' images in the residuals."""
    psf = look.scene.obs.psf
    assert psf is not None
    psf, (height, width) = psf[..., :: -1 if look.scene.obs.mirror else 1], psf.shape[1:]
    change = fitted.filter.residual() - look.filter.residual()
    change = np.pad(change, ((0, 0), (height // 2,) * 2, (width // 2,) * 2))
    shares = np.empty(len(probes))
    for index, (kind, row, column, *_) in enumerate(probes):
        image = psf * look.spectra[kind][:, None, None]
        shares[index] = (change[:, row : row + height, column : column + width] * image).sum() / (
            image**2
        ).sum()
    # Logarithms, since the throughput rises steeply from the coronagraph.
    logs, kinds = np.log((shares / flux).clip(1e-4)), range(len(look.spectra))
    owns = [_of_kind(probes, kind) for kind in kinds]
    return np.exp([_smooth(probes["separation"][own], logs[own], grid, 2 * SMOOTHING) for own in owns])


def _of_kind(probes: np.ndarray, kind: int) -> np.ndarray:
    """Which probes speak for a template: its own or, if those are too few, all."""
    own = probes["kind"] == kind
    return own | (own.sum() < 5)


def _smooth(separations: np.ndarray, values: np.ndarray, grid: np.ndarray, width: float) -> np.ndarray:
    """A local straight line in the separation's logarithm, level beyond the probes; 0 if there are none."""
    if not len(values):
        return np.zeros_like(grid)
    return local_line(np.log(np.maximum(separations, 1)), np.log(np.maximum(grid, 1)), width) @ values
