"""The checks that an astronomer makes of a candidate.

Each applies a filter that was fitted without the sources. With the candidate in, it gives what is *seen*.
With its fitted point source taken out it gives what is *left*, and the noise. Their difference is what a true
point source is *expected* to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from s4hci.geometry import profile_at
from s4hci.inference.fit import Fit
from s4hci.inference.noise import ring_moments
from s4hci.inference.peaks import summit, values_at
from s4hci.inference.search import Candidate, Search
from s4hci.prepare.images import square
from s4hci.prepare.scene import Scene

PASSED, DOUBTFUL, OPEN = "passed", "doubtful", "inconclusive"
PRESENT = 2.0  # the S/N from which a source counts as seen in one half
LOCATED = 3.0  # the S/N from which its position there means something
DISCORD = 3.0  # sigmas from what is expected, that raise a doubt
CUT_OUT = 4  # resolution elements on each side of the candidate
WIDTH_TOLERANCE = 0.15  # by which a true source may differ from the PSF
PSF_ERROR = 0.15  # of its S/N, that a true source may leave when it is taken out
STEADINESS = 0.06  # resolution elements, by which the optics may move it across the band
FEWEST = 3  # candidates that are checked, even if they are no detections


@dataclass(frozen=True)
class Check:
    """A question, its verdict ("passed", "doubtful" or "inconclusive"), and the numbers behind that."""

    question: str
    verdict: str
    evidence: str


@dataclass(frozen=True, eq=False, repr=False)
class Vetting:
    """Attributes:
    checks: By name: "exposures", "band", "position" and "shape".
    cut_outs: Maps of S/N centred on the candidate, by what they show.
    """

    checks: dict[str, Check]
    cut_outs: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class View:
    """A candidate in part of the data, as maps of S/N."""

    seen: np.ndarray
    left: np.ndarray
    pixel: tuple[float, float]

    @classmethod
    def of(cls, fit: Fit, light: np.ndarray, spectrum: np.ndarray, offset: complex) -> "View":
        """`light` is what the candidate adds to the scores. A faint one is still in the fit."""
        scores, light = (np.tensordot(spectrum, part, 1) for part in (fit.filter.scores, light))
        mean, sigma = (moment[0] for moment in ring_moments(scores[None], fit))
        out = any(abs(source.offset - offset) < fit.scene.fwhm / 2 for source in fit.sources)
        left = (scores - mean - (0 if out else light)) / sigma
        return cls(left + light / sigma, left, fit.scene.pixel(offset))

    @property
    def snr(self) -> float:
        return float(values_at(self.seen, *self.pixel))

    @property
    def expected(self) -> float:
        return float(values_at(self.seen - self.left, *self.pixel))

    def shift(self) -> complex:
        """From where a fixed source would peak to where the data do."""
        peaks = []
        for image in (self.seen, self.seen - self.left):
            x, y = self.pixel
            for _ in range(2):
                x, y, _ = summit(image, x, y)
            peaks.append(complex(x, y))
        return peaks[0] - peaks[1]

    def cut_out(self, image: np.ndarray, scene: Scene) -> np.ndarray:
        reach, (x, y) = round(CUT_OUT * scene.fwhm), np.rint(self.pixel).astype(int)
        return square(np.where(scene.searched, image, np.nan), x, y, reach).astype("f4")


def vet(search: Search) -> tuple[Vetting, ...]:
    """The checks of every detection and of the best other peaks, in the order of the candidates."""
    candidates = search.candidates[: max(len(search.detections), FEWEST)]
    own = [candidate.source for candidate in candidates]
    taken = [source for source in search.fit.sources if not source.exposures]
    # All go through the filter at once, and at one S/N so that none outshines its neighbours.
    heights = [abs(search.residual.snr(source)) or 1.0 for source in own]
    even = [source * (1 / height) for source, height in zip(own, heights, strict=True)]

    def views(scene: Scene) -> list[View]:
        fit = Fit(search.fit.model, scene, tuple(taken))
        light = fit.filter.apply(even)
        return [
            View.of(fit, light * height, search.maps.spectra[one.spectrum], one.source.offset)
            for one, height in zip(candidates, heights, strict=True)
        ]

    if not candidates:
        return ()
    in_time, light = [views(half) for half in _halves(search.scene)], search.fit.filter.apply(even)
    return tuple(
        _vetting(search, light * heights[index], candidate, [half[index] for half in in_time])
        for index, candidate in enumerate(candidates)
    )


def _halves(scene: Scene) -> Iterator[Scene]:
    """The earlier and the later exposures, if each half alone can tell a companion from speckles."""
    obs = scene.obs
    lit = ~np.broadcast_to(False if obs.mask is None else obs.mask.all((1, 2, 3)), len(obs.data))
    live = np.flatnonzero(lit)
    if len(live) < (2 if len(obs.wavelengths) > 1 else 6):
        return
    parts = np.s_[: live[len(live) // 2]], np.s_[live[len(live) // 2] :]
    if len(obs.wavelengths) == 1 and min(np.ptp(obs.angles[part]) for part in parts) == 0:
        return
    for part in parts:
        yield replace(scene, obs=obs.select(part))


def _vetting(search: Search, light: np.ndarray, candidate: Candidate, in_time: list[View]) -> Vetting:
    spectrum, offset = search.maps.spectra[candidate.spectrum], candidate.source.offset
    fit, scene, microns = search.fit, search.scene, search.scene.obs.wavelengths
    whole = View.of(fit, light, spectrum, offset)
    roughness = profile_at(search.maps.samples.roughness[0], abs(offset))
    # The band is split where the template has half of its light on each side.
    weights = spectrum.clip(0) * fit.filter.scores[:, fit.empty].any(1)
    order = np.argsort(microns)
    blue = np.zeros(len(microns), bool)
    blue[order] = np.cumsum(weights[order]) - weights[order] / 2 < weights.sum() / 2
    sides = [blue, ~blue] if (weights * blue).any() and (weights * ~blue).any() else []
    in_band = [View.of(fit, light, spectrum * side, offset) for side in sides]
    means = [np.average(microns, weights=weights * side) for side in sides]
    bands = [f"{microns[side].min():.2f}–{microns[side].max():.2f} µm" for side in sides]
    times = ["Earlier exposures", "Later exposures"][: len(in_time)]

    verdict, evidence = _in_both(in_time, ("earlier", "later"))
    if in_time and np.radians(scene.obs.field_rotation) * abs(offset) < 2 * scene.fwhm:
        evidence += " The field hardly turns, so a lasting speckle would be in both too."
    checks = {
        "exposures": Check("In both halves of the exposures?", verdict, evidence),
        "band": Check("In both halves of the band?", *_in_both(in_band, ("blue", "red"))),
        "position": Check(
            "Stays put with wavelength?", *_stays_put(in_band, means, offset, scene.fwhm, roughness)
        ),
        "shape": Check("Shaped like the PSF?", *_shaped(whole, fit, offset)),
    }
    named = zip(["All data", *times, *bands], [whole, *in_time, *in_band], strict=True)
    images = {name: view.seen for name, view in named} | {"Source taken out": whole.left}
    return Vetting(checks, {name: whole.cut_out(image, scene) for name, image in images.items()})


def _in_both(halves: list[View], names: tuple[str, str]) -> tuple[str, str]:
    if not halves:
        return OPEN, "The data cannot be split in this way."
    parts = (
        f"{h.snr:.1f} in the {n} half ({h.expected:.1f} expected)" for h, n in zip(halves, names, strict=True)
    )
    evidence = f"S/N {' and '.join(parts)}."
    for half, other in (halves, halves[::-1]):
        # A fit that overrates the source in both halves alike is no sign that it is missing from one.
        due = half.expected * (other.snr / other.expected if 0 < other.snr < other.expected else 1)
        if half.snr < due / 2 and due - half.snr > DISCORD:
            return DOUBTFUL, evidence
    return PASSED if min(h.snr for h in halves) > PRESENT else OPEN, evidence


def _stays_put(
    halves: list[View], microns: list[float], offset: complex, fwhm: float, roughness: float
) -> tuple[str, str]:
    if not halves:
        return OPEN, "There is only one wavelength."
    if min(min(half.snr, half.expected) for half in halves) < LOCATED:
        return OPEN, "It is too faint in one half of the band to be located there."
    moved = ((halves[1].shift() - halves[0].shift()) * abs(offset) / offset).real
    # A peak's error is the noise's slope over the peak's curvature.
    variances = [1 / (h.snr**2 * roughness) for h in halves]
    error = np.sqrt(sum(variances) + (STEADINESS * fwhm) ** 2)
    speckle = abs(offset) * np.log(microns[1] / microns[0])
    evidence = f"It moves {moved:+.2f} ± {error:.2f} px outward from blue to red; "
    evidence += f"a speckle would move {speckle:+.1f} px."
    if abs(moved) > DISCORD * error:
        return DOUBTFUL, evidence
    return PASSED if speckle - moved > DISCORD * error else OPEN, evidence


def _shaped(view: View, fit: Fit, offset: complex) -> tuple[str, str]:
    """By the peak's curvature over its height, and by what a point source leaves around it."""
    scene = fit.scene
    near = scene.searched & (np.abs(scene.offsets - offset) < 2 * scene.fwhm)
    remains = float(view.left[near].max(initial=0))
    evidence = f"Taking out a point source leaves at most S/N {remains:.1f} around it."
    if remains > np.hypot(4, PSF_ERROR * view.snr):
        return DOUBTFUL, evidence
    seen, left = (-ndimage.laplace(image) for image in (view.seen, view.left))
    measured, expected = (float(values_at(image, *view.pixel)) for image in (seen, seen - left))
    if min(view.snr, view.expected, measured, expected) <= 0:
        return OPEN, evidence
    sharpness = expected / view.expected
    width = np.sqrt(sharpness * view.snr / measured)
    ring = fit.empty & (np.abs(scene.separation - abs(offset)) < 2 * scene.fwhm)
    excess = (left - sharpness * view.left)[ring if ring.any() else fit.empty]
    error = 1.48 * np.median(np.abs(excess)) / (2 * sharpness * view.snr)
    evidence = f"Its peak is {width:.2f} ± {error:.2f} times as wide as a point source's. {evidence}"
    if abs(width - 1) > max(DISCORD * error, WIDTH_TOLERANCE):
        return DOUBTFUL, evidence
    return PASSED if DISCORD * error < 2 * WIDTH_TOLERANCE else OPEN, evidence
