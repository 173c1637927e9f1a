"""What a search gains from a source, measured by planting many and fitting the model again.

A detection's S/N is measured with the source taken out of the fit, so it is linear in the contrast, with
the slope that a faint source has. The probes are therefore faint, and so one refit can hold dozens.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from s4hci.companion import Source
from s4hci.compute import current
from s4hci.detection import Look, Search
from s4hci.detection.noise import profile_at

REFITS = 4
STRENGTH = 0.5  # a probe's expected S/N
SPACING = 3.0  # resolution elements between the probes of one refit
MOST_PROBES = 80  # in one refit
SMOOTHING = 0.15  # of the separation: the width over which probes are averaged
LEAST_THROUGHPUT = -1.0


@dataclass(frozen=True, eq=False)
class Response:
    """Profiles are (template, separation), at each whole pixel from 0.

    Attributes:
        sensitivity: (template, y, x): the S/N per unit of contrast; 0 where there is no throughput.
        spread: The profile of the probes' relative scatter about that map.
        survival: The profile of the share of a source's core that is left in the residuals.
    """

    sensitivity: np.ndarray
    spread: np.ndarray
    survival: np.ndarray

    def scatter(self, separation: Any) -> np.ndarray:
        return profile_at(self.spread, separation)

    def throughput(self, separation: Any) -> np.ndarray:
        return profile_at(self.survival, separation)

    def passes(self, separation: Any) -> np.ndarray:
        return self.throughput(separation) > LEAST_THROUGHPUT


def measure_response(search: Search, clear: np.ndarray) -> Response:
    """Correct the search's own sensitivity, by probes at the `clear` pixels of its last fit."""
    look, rng = search.look, np.random.default_rng(0)
    guess = np.nan_to_num(search.sensitivity * search.doubt).clip(0)
    parts = []
    for refit in range(REFITS):
        kinds, rows, columns = _places(look, clear, guess, refit, rng)
        flux = rng.choice([-STRENGTH, STRENGTH], len(kinds)) / guess[kinds, rows, columns]
        places = look.scene.offsets[rows, columns]
        probes = [Source(p, f * look.spectra[k]) for p, f, k in zip(places, flux, kinds, strict=True)]
        fit = look.model.fit(look.scene.plus(probes))
        change = (look.combine(fit.scores) - look.scores) / look.sigma
        ratio = (change / np.where(guess > 0, guess, 1))[kinds, rows, columns] / flux
        if not refit:
            left = _cores(look, fit.residual() - look.filter.residual(), probes)
        parts.append((kinds, np.abs(places), ratio))
        if progress := current().progress:
            progress("Measuring the limits", refit + 1, REFITS)

    kinds, separations, ratio = map(np.concatenate, zip(*parts, strict=True))
    grid = np.arange(look.separation.max() + 2)
    gain, spread, survival = np.zeros((3, len(guess), len(grid)))
    for kind in np.unique(kinds):
        at, values = separations[kinds == kind], ratio[kinds == kind]
        gain[kind] = (_smoother(at, grid, SMOOTHING) @ values).clip(0)
        misfit = values - np.interp(at, grid, gain[kind])
        spread[kind] = np.sqrt((_smoother(at, grid, 2 * SMOOTHING) @ misfit**2).clip(0)) / gain[kind].clip(
            1e-3
        )
        first = parts[0][0] == kind
        if first.any():
            survival[kind] = _smoother(parts[0][1][first], grid, 2 * SMOOTHING) @ left[first]
    sensitivity = guess * profile_at(gain, look.separation) / search.doubt
    sensitivity *= profile_at(survival, look.separation) > LEAST_THROUGHPUT
    return Response(sensitivity, spread.clip(max=1), survival)


def _places(
    look: Look, clear: np.ndarray, guess: np.ndarray, refit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Template, row and column of random probes that keep apart."""
    rows, columns = np.nonzero(clear)
    places = look.scene.offsets[rows, columns]
    wait = rng.exponential(size=len(places)) * np.abs(places) ** 2
    chosen = []
    while len(chosen) < MOST_PROBES and np.isfinite(wait).any():
        chosen.append(wait.argmin())
        wait[np.abs(places - places[chosen[-1]]) < SPACING * look.scene.fwhm] = np.inf
    order = np.array(sorted(chosen, key=lambda index: abs(places[index])), int)
    kinds, rows, columns = (refit + np.arange(len(order))) % len(guess), rows[order], columns[order]
    live = guess[kinds, rows, columns] > 0
    return kinds[live], rows[live], columns[live]


def _cores(look: Look, change: np.ndarray, probes: list[Source]) -> np.ndarray:
    """The share of each probe's light, in an aperture one resolution element wide, that is in `change`."""
    psf, offsets, image = look.scene.obs.psf, look.scene.offsets, change.sum(0)
    assert psf is not None
    y, x = np.indices(psf.shape[1:]) - np.array(psf.shape[1:])[:, None, None] // 2
    cores = psf[:, np.hypot(x, y) <= look.scene.fwhm / 2].sum(1)
    return np.array(
        [
            image[np.abs(offsets - p.offset) <= look.scene.fwhm / 2].sum() / (cores @ p.contrast)
            for p in probes
        ]
    )


def _smoother(separations: np.ndarray, grid: np.ndarray, width: float) -> np.ndarray:
    """(grid, probe): the weights of a local straight line in the separation's logarithm."""
    at = np.log(np.maximum(separations, 1))
    distance = at - np.log(np.maximum(grid, 1)).clip(at.min(), at.max())[:, None]
    kernel = np.exp(-0.5 * (distance / width) ** 2) + 1e-12
    s0, s1, s2 = ((kernel * distance**n).sum(1, keepdims=True) for n in range(3))
    s2 = s2 + 0.05 * width**2 * s0
    return kernel * (s2 - s1 * distance) / (s0 * s2 - s1**2)
