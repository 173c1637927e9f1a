"""One Newton step on the spectrum and place of a source that has been taken out of the data."""

from dataclasses import dataclass, replace

import numpy as np

from s4hci.companion import Source
from s4hci.detection.glare import RawSource
from s4hci.detection.look import Look
from s4hci.detection.noise import gradient, profile_at
from s4hci.models.protocol import LinearFilter

BRIGHT = 12.0  # the S/N from which no template fits well enough, and each channel is fitted
SPECTRAL_FREEDOM = 0.3  # how far a bright source's channels are expected to stray from its template
OVERSHOT = 2.0  # sigmas
MODEL_ERROR = 0.01  # no model of a source is better than this, so neither need its fit be


@dataclass(frozen=True, eq=False)
class Suspect:
    """Attributes:
    template: The one that suits it best.
    glare: Its plain photometry, if it is too bright for anything better.
    change: The size of the last step, in sigmas.
    move: The last step's change of place, and `stride` the share of the next that will be taken.
    gain: The sensitivity at its place, over the map's.
    by_channel: Whether its spectrum has left the template.
    jacobian: The filter's, if it still holds.
    """

    source: Source
    template: int
    snr: float
    glare: RawSource | None = None
    change: float = np.inf
    move: complex = 0j
    stride: float = 1.0
    gain: float = 1.0
    by_channel: bool = False
    jacobian: np.ndarray | None = None

    @property
    def bright(self) -> bool:
        return self.by_channel or self.snr > BRIGHT


def refine(look: Look, gauge: Look, suspect: Suspect) -> Suspect:
    """From what is left of the suspect in `look`. `gauge` is a look whose sensitivity holds."""
    if suspect.bright and isinstance(look.filter, LinearFilter):
        return _moved(look, _fit_channels(look, look.filter, suspect))
    return _moved(look, _fit_template(look, gauge, suspect))


def _fit_template(look: Look, gauge: Look, suspect: Suspect) -> Suspect:
    offset, index = suspect.source.offset, suspect.template
    left, sensitivity = look.read(look.snr, offset), look.read(gauge.sensitivity, offset)
    if sensitivity[index] <= 0:
        return replace(suspect, snr=0.0, change=np.inf)
    taken, gain = suspect.source.contrast.mean(), suspect.gain
    if taken > 0 and left[index] < -OVERSHOT:  # the last step shows the sensitivity here to be greater
        gain = max(gain, (suspect.snr - left[index]) / (taken * sensitivity[index]))
    sensitivity = gain * sensitivity
    # Under a matched filter, what a source gives the other templates follows their noise's correlation.
    total = left + taken * sensitivity[index] * look.correlation(abs(offset))[index]
    index = int(np.where(sensitivity > 0, total, -np.inf).argmax())
    source = Source(offset, look.spectra[index] * total[index] / sensitivity[index])
    snr, change = float(total[index]), abs(left[index])
    return replace(suspect, source=source, template=index, snr=snr, change=change, gain=gain)


def _fit_channels(look: Look, linear: LinearFilter, suspect: Suspect) -> Suspect:
    """A contrast for each channel, drawn weakly to the best template."""
    offset, contrast, matrix = suspect.source.offset, suspect.source.contrast, suspect.jacobian
    if matrix is None:
        matrix = linear.jacobian(offset, np.eye(len(contrast)))
        matrix = (matrix + matrix.T) / 2
    scores, curvatures = look.read(linear.scores, offset), np.sum(look.spectra @ matrix * look.spectra, 1)
    if curvatures.min() <= 0:
        return replace(suspect, snr=0.0, change=np.inf)
    totals = look.spectra @ (scores + matrix @ contrast)
    index = int(np.argmax(totals / np.sqrt(curvatures)))
    shape, curvature, sigma = look.spectra[index], curvatures[index], look.read(look.sigma[index], offset)
    unit = sigma**2 / curvature  # the scores' covariance is this times the matrix
    relative_noise = np.hypot(sigma / max(abs(totals[index]), sigma), MODEL_ERROR)
    stiffness = curvature * (relative_noise / SPECTRAL_FREEDOM) ** 2
    pull = stiffness * (shape * totals[index] / curvature - contrast)
    step = np.linalg.solve(matrix + stiffness * np.eye(len(shape)), scores + pull)
    change = float(np.sqrt(abs(step @ matrix @ step) / unit / len(shape) ** 0.5))
    return replace(
        suspect,
        source=Source(offset, contrast + step),
        template=index,
        snr=float(totals[index] / sigma),
        change=change,
        by_channel=True,
        jacobian=matrix if change < BRIGHT / 2 else None,  # so little was left that it did not bend the fit
    )


def _moved(look: Look, suspect: Suspect) -> Suspect:
    """A peak's curvature is about its height times the roughness of the noise."""
    offset, index = suspect.source.offset, suspect.template
    outward = offset / (abs(offset) or 1)
    slope = complex(look.read(gradient(look.snr[index]), offset)) / outward
    radial, around = profile_at(look.noise.roughness[index], abs(offset))
    move = outward * complex(slope.real / radial, slope.imag / around) / max(suspect.snr, 4)
    stride = suspect.stride * (0.4 if (move * np.conj(suspect.move)).real < 0 else 1)  # it overshot
    move *= stride / max(1, abs(move) / (0.2 * look.scene.fwhm))
    change = np.hypot(suspect.change, stride * np.hypot(slope.real / radial**0.5, slope.imag / around**0.5))
    return replace(
        suspect,
        source=Source(offset + move, suspect.source.contrast),
        change=float(change / max(1, MODEL_ERROR * suspect.snr)),
        move=move,
        stride=stride,
    )
