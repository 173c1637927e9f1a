"""The instrument's own wavefront errors, which make the long-lived speckles."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from s4hci.simulation.optics import Pupil, phasor
from s4hci.simulation.presets import Preset

KNEE, SLOPE = 3.0, 2.5  # polished optics: the power is flat up to 3 cycles per pupil, then falls so
TALBOT = (45.0, -17.0)  # cycles per pupil whose phase two optics turn through a full circle, at 1 um


@dataclass(frozen=True)
class Lasting:
    """Normal deviates for what does not change in a night: partly the instrument's, partly the star's."""

    instrument: np.random.Generator
    star: np.random.Generator
    shared: float

    def __call__(self, *shape: int) -> np.ndarray:
        common, own = (rng.standard_normal(shape, "f4") for rng in (self.instrument, self.star))
        return self.shared**0.5 * common + (1 - self.shared) ** 0.5 * own


def wander(rng: np.random.Generator, steps: int, memory: float, *shape: int) -> np.ndarray:
    """(step, *shape): series of unit variance, in which neighbours have the correlation `memory`."""
    series = rng.standard_normal((steps, *shape), "f4")
    for step in range(1, steps):
        series[step] = memory * series[step - 1] + (1 - memory**2) ** 0.5 * series[step]
    return series


def frequencies(samples: int, pupil: Pupil) -> np.ndarray:
    """(y, x): the complex frequencies, in cycles per pupil, of a screen with that many samples."""
    axis = fft.fftfreq(samples, 1 / pupil.size)
    return axis + 1j * axis[:, None]


class Aberrations:
    """Static and drifting errors in the pupil and on two optics away from it."""

    def __init__(
        self, preset: Preset, pupil: Pupil, microns: np.ndarray, lasting: Lasting, rng: np.random.Generator
    ) -> None:
        self.pupil = pupil
        self.wavenumbers = (2e-3 * np.pi / microns).astype("f4")[:, None, None]  # radians a nanometre
        samples = fft.next_fast_len(pupil.size * 5 // 4)  # wider than the pupil, since screens wrap around
        cycles = np.abs(frequencies(samples, pupil))
        density = (SLOPE - 2) / (2 * np.pi * KNEE**2) * (1 + (cycles / KNEE) ** 2) ** (-SLOPE / 2)
        self.filter = (pupil.size * np.sqrt(density) * (cycles > 0)).astype("f4")

        # To first order, propagation only turns the phase of each ripple.
        self.talbot = [phasor(-2 * np.pi * microns[:, None, None] * (cycles / at) ** 2) for at in TALBOT]
        levels = np.array([preset.static, *preset.out_of_pupil * np.sqrt([0.7, 0.3])], "f4")
        self.static = levels[:, None, None] * lasting(3, samples, samples)
        drifts = preset.drift * np.sqrt([0.7, 0.2, 0.1], dtype="f4")
        memory = np.exp(-preset.exposure_time / preset.drift_time)
        self.drift = drifts[:, None, None] * wander(rng, preset.exposures, memory, 3, samples, samples)

        amplitude, after = self._screens(fft.fft2(lasting(2, samples, samples))).real
        self.entrance = pupil.entrance * (1 + preset.amplitude * amplitude)
        self.stop = pupil.stop * phasor(self.wavenumbers * preset.downstream * pupil.level(after))

    def _screens(self, spectra: np.ndarray) -> np.ndarray:
        return fft.ifft2(self.filter * spectra, overwrite_x=True)[..., : self.pupil.size, : self.pupil.size]

    def field(self, exposure: int) -> np.ndarray:
        """(wavelength, y, x): the electric field behind the apodiser."""
        inside, near, far = fft.fft2(self.static + self.drift[exposure])
        errors = self.wavenumbers * self._screens(inside + near * self.talbot[0] + far * self.talbot[1])
        return self.entrance * np.exp(-errors.imag) * phasor(self.pupil.level(errors.real))
