"""Finding sources and taking them out of the data, until the map that is left holds only noise.

A source left in the data teaches the model to subtract sources, itself among them. It also inflates the
noise of its ring, and its side lobes look like further sources.
"""

from dataclasses import dataclass

import numpy as np

from s4hci.companion import Source
from s4hci.detection.look import Look
from s4hci.detection.noise import gradient, profile_at
from s4hci.detection.peaks import local_maxima, summit
from s4hci.models.protocol import LinearFilter, Model
from s4hci.prepare.scene import Scene

SUSPICIOUS = 3.6  # the S/N from which a peak is taken out
WORTH_A_ROUND = 4.3  # the S/N of a newcomer that alone calls for another fit
CLEARED = 2.5  # the S/N below which it is put back
BRIGHT = 12.0  # the S/N from which no template fits well enough, and each channel is fitted
SETTLED = 2.0  # sigmas of a source that may stay in the data
SIDE_LOBE = 0.4  # of the highest peak: lower ones wait until that is out
SPECTRAL_FREEDOM = 0.5  # how far a bright source's channels are expected to stray from its template
MOST_ROUNDS = 16
MOST_SUSPECTS = 24


@dataclass(frozen=True, eq=False)
class Suspect:
    """A source, the template that suits it best, and its S/N."""

    source: Source
    template: int
    snr: float


def take_out_sources(model: Model, scene: Scene, spectra: np.ndarray) -> tuple[Look, list[Suspect], Look]:
    """The last look, the suspects that are out of it, and the look whose sensitivity still holds."""
    look = gauge = Look.at(model, scene, spectra)
    suspects: list[Suspect] = []
    tried: list[complex] = []
    for _ in range(MOST_ROUNDS // 4 if model.holds_out else MOST_ROUNDS):
        if any(suspect.snr > BRIGHT for suspect in suspects):
            gauge = look  # a bright source bends the fit, and with it the sensitivity
        steps = [_refine(look, gauge, suspect) for suspect in suspects]
        unsettled = max((change for suspect, change in steps if suspect.snr > CLEARED), default=0.0)
        peaks = _new_suspects(look, suspects, tried, unsettled)
        fresh = [s for s in (_refine(look, gauge, peak)[0] for peak in peaks) if s.snr > CLEARED]
        if unsettled < SETTLED and all(peak.snr < WORTH_A_ROUND * bool(suspects) for peak in fresh):
            break
        tried += [peak.source.offset for peak in peaks if unsettled < SETTLED and peak.snr < BRIGHT]
        suspects = _distinct([suspect for suspect, _ in steps if suspect.snr > CLEARED] + fresh, scene.fwhm)
        look = Look.at(model, scene, spectra, [suspect.source for suspect in suspects])
    return look, suspects, gauge


def _new_suspects(look: Look, known: list[Suspect], tried: list[complex], unsettled: float) -> list[Suspect]:
    """The peaks worth taking out, as yet with no flux."""
    least = BRIGHT if look.model.holds_out else SUSPICIOUS
    best, fwhm, found = look.snr.max(0), look.scene.fwhm, list(known)
    rows, columns = local_maxima(best, look.scene.searched & (best > 0.9 * least))
    for row, column in zip(rows, columns, strict=True):
        lobe = SIDE_LOBE * max(best[rows[0], columns[0]], unsettled)
        if len(found) >= MOST_SUSPECTS or best[row, column] < lobe:
            break
        index, x, y = summit(look.snr, column, row)
        offset = look.offset(x, y)
        snr = float(look.read(look.snr[index], offset))
        doubted = snr / np.hypot(1, leftovers(known, offset, fwhm))
        taken = [other.source.offset for other in found] + tried * (snr < BRIGHT / 2)
        if all(abs(offset - place) > fwhm for place in taken) and doubted > least:
            found.append(Suspect(Source(offset, 0 * look.spectra[index]), index, snr))
    return found[len(known) :]


def leftovers(suspects: list[Suspect], offset: complex | np.ndarray, fwhm: float) -> np.ndarray:
    """The sigmas that an imperfect PSF leaves of these sources at a place: a tenth, fading outward."""
    terms = [
        0.1 * s.snr * (1 + (np.abs(offset - s.source.offset) / (1.5 * fwhm)) ** 2) ** -1.5 for s in suspects
    ]
    return np.sqrt(sum((term**2 for term in terms), np.zeros(np.shape(offset))))


def _refine(look: Look, gauge: Look, suspect: Suspect) -> tuple[Suspect, float]:
    """One Newton step on a suspect's spectrum and place, and the step's size in sigmas."""
    offset, contrast, index = suspect.source.offset, suspect.source.contrast, suspect.template
    left = look.read(look.snr, offset)
    if suspect.snr > BRIGHT and isinstance(look.filter, LinearFilter):
        contrast, snr, change = _fit_channels(look, look.filter, suspect)
    else:
        sensitivity = look.read(gauge.sensitivity, offset)
        if sensitivity[index] <= 0:
            return Suspect(suspect.source, index, 0.0), 0.0
        # Under a matched filter, what a source gives the other templates follows their noise's correlation.
        total = left + contrast.mean() * sensitivity[index] * look.correlation(abs(offset))[index]
        index = int(np.where(sensitivity > 0, total, -np.inf).argmax())
        contrast, snr = look.spectra[index] * total[index] / sensitivity[index], total[index]
        change = abs(left[index])

    # The peak's curvature is its height times the roughness of the noise.
    outward = offset / (abs(offset) or 1)
    slope = complex(look.read(gradient(look.snr[index]), offset)) / outward
    radial, around = profile_at(look.noise.roughness[index], abs(offset))
    move = outward * complex(slope.real / radial, slope.imag / around) / max(snr, SUSPICIOUS)
    move /= max(1, abs(move) / (0.25 * look.scene.fwhm))
    change = np.hypot(change, np.hypot(slope.real / radial**0.5, slope.imag / around**0.5))
    # No model of a source is better than a few parts in a thousand, so neither need the fit be.
    return Suspect(Source(offset + move, contrast), index, float(snr)), float(change / max(1, 0.002 * snr))


def _fit_channels(look: Look, linear: LinearFilter, suspect: Suspect) -> tuple[np.ndarray, float, float]:
    """A contrast for each channel, drawn weakly to the template; its S/N; and the step's size."""
    offset, contrast, shape = suspect.source.offset, suspect.source.contrast, look.spectra[suspect.template]
    matrix = linear.jacobian(offset, np.eye(len(shape)))
    matrix, scores = (matrix + matrix.T) / 2, look.read(linear.scores, offset)
    sigma, curvature = look.read(look.sigma[suspect.template], offset), shape @ matrix @ shape
    if curvature <= 0:
        return contrast, 0.0, 0.0
    unit = sigma**2 / curvature  # the scores' covariance is this times the matrix
    amplitude = shape @ (scores + matrix @ contrast) / curvature
    stiffness = unit / (SPECTRAL_FREEDOM * max(abs(amplitude), sigma / curvature)) ** 2
    pull = stiffness * (amplitude * shape - contrast)
    step = np.linalg.solve(matrix + stiffness * np.eye(len(shape)), scores + pull)
    return (
        contrast + step,
        amplitude * curvature / sigma,
        np.sqrt(abs(step @ matrix @ step) / unit / len(shape) ** 0.5),
    )


def _distinct(suspects: list[Suspect], fwhm: float) -> list[Suspect]:
    """Without those that have drifted onto a brighter one."""
    kept: list[Suspect] = []
    for suspect in sorted(suspects, key=lambda s: -s.snr):
        if suspect.snr > 0 and all(abs(suspect.source.offset - k.source.offset) > 0.7 * fwhm for k in kept):
            kept.append(suspect)
    return kept
