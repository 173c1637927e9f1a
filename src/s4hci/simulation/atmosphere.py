"""The night: airmass, absorption, refraction, and the turbulence that adaptive optics leave."""

import numpy as np
from scipy import fft

from s4hci.simulation.aberrations import frequencies, wander
from s4hci.simulation.optics import Pupil, half_lags
from s4hci.simulation.presets import Preset

OUTER_SCALE = 25.0  # metres
LAG = 1.5e-3  # seconds by which the correction trails the wind
LIFETIME = 0.02  # seconds, of a residual atmospheric speckle
WEATHER_TIME = 400.0  # seconds in which the weather forgets itself

# Telluric bands as centre and width in microns, and optical depth at the zenith.
_BANDS = ((0.94, 0.018, 0.5), (1.13, 0.02, 0.5), (1.39, 0.036, 2.6), (1.87, 0.045, 3.0), (2.01, 0.015, 0.3))


class Atmosphere:
    """The weather in each exposure."""

    def __init__(self, preset: Preset, pupil: Pupil, rng: np.random.Generator) -> None:
        import hcipy

        self.preset, self.pupil = preset, pupil
        memory = np.exp(-preset.exposure_time / WEATHER_TIME)
        changes = preset.variability * wander(rng, preset.exposures, memory, 4).astype(float)
        seeing, speed, veer, clouds = (changes - changes.mean(0)).T
        self.seeing = preset.seeing * np.exp(seeing)
        self.transparency = np.exp(clouds / 6)
        time = (np.arange(preset.exposures) + 0.5) / preset.exposures - 0.5
        self.airmass = preset.airmass * (1 + 0.2 * time**2)
        # The field turns fastest at the meridian; the wind, fixed to the ground, turns in the pupil too.
        turn = np.arctan(np.linspace(-0.6, 0.6, preset.exposures)) / (2 * np.arctan(0.6))
        if preset.rolls:
            roll = np.arange(preset.exposures) * preset.rolls // preset.exposures
            turn = (roll - roll.max() / 2) / max(roll.max(), 1)
        self.angles = preset.angle + preset.rotation * turn * (preset.exposures > 1)
        heading = rng.uniform(0, 2 * np.pi) + veer - np.radians(self.angles)
        self.wind = preset.wind * np.exp(speed + 1j * heading)

        self.cycles = frequencies(2 * pupil.size, pupil)
        radians = 2 * np.pi / preset.diameter * self.cycles.ravel()
        grid = hcipy.CartesianGrid(hcipy.UnstructuredCoords([radians.real, radians.imag]))
        density = hcipy.power_spectral_density_von_karman(hcipy.seeing_to_fried_parameter(1.0), OUTER_SCALE)
        per_cell = (500 / (2 * np.pi) / (2 * preset.diameter)) ** 2
        self.uncorrected = per_cell * np.asarray(density(grid)).reshape(self.cycles.shape)
        self.corrected = 1 / (1 + (np.abs(self.cycles) / max(preset.control_radius, 1e-3)) ** 16)
        # A power of 1 / (4 + f^2), scaled by its integral over the control region.
        total = 4 * np.pi * np.log1p(max(preset.control_radius, 1) ** 2 / 4)
        self.floor = preset.ao_error**2 / total / (4 + np.abs(self.cycles) ** 2)
        self.lifetimes = max(preset.exposure_time / LIFETIME, 4)

    def transmission(self, exposure: int, microns: np.ndarray) -> np.ndarray:
        depth = sum(tau * np.exp(-0.5 * ((microns - at) / width) ** 2) for at, width, tau in _BANDS)
        return self.transparency[exposure] * np.exp(-self.preset.water * self.airmass[exposure] * depth)

    def refraction(self, microns: np.ndarray) -> np.ndarray:
        """(exposure, wavelength): the star's displacement in pixels that the dispersion corrector leaves."""
        band = np.array(self.preset.wavelengths) ** -2.0
        shape = (microns**-2 - band.mean()) / max(np.ptp(band), 0.1 * band.mean())
        length = self.preset.dispersion / self.preset.pixel_scale * np.sqrt(self.airmass**2 - 1)
        return np.exp(1.2j) * np.outer(length, shape)

    def power(self, exposure: int) -> np.ndarray:
        """Variance of the residual wavefront at each of `cycles`, in square nanometres."""
        lag = 2 * np.pi * LAG / self.preset.diameter * (self.cycles * self.wind[exposure].conjugate()).real
        left = (1 - self.corrected) ** 2 + self.corrected * lag**2
        turbulence = self.uncorrected * self.seeing[exposure] ** (5 / 3) * left
        return self.preset.halo * (turbulence + self.floor * self.corrected)

    def residual(self, exposure: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The turbulence of an exposure that lasts N speckle lifetimes, in three parts (nanometres).

        The mean wavefront has 1/N of the variance, and beats with the static speckles. A screen with
        1/sqrt(N) of it, applied with both signs, gives the halo its graininess. The rest is smooth, and
        is returned as a covariance.
        """
        power, n = self.power(exposure), self.pupil.size
        white = rng.standard_normal((*power.shape, 2), "f4").view("c8")[..., 0]
        screens = fft.fft2(white * np.sqrt(power).astype("f4"))[:n, :n]
        mean, grain = 1 / self.lifetimes, self.lifetimes**-0.5
        return (
            self.pupil.level(mean**0.5 * screens.real),
            self.pupil.level(grain**0.5 * screens.imag),
            ((1 - mean - grain) * power.size * half_lags(power)).astype("f4"),
        )
