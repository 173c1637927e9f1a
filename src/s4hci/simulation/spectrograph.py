"""The integral-field spectrograph: from images at single wavelengths to noisy channels."""

import numpy as np
from scipy import ndimage

from s4hci.simulation.aberrations import Lasting
from s4hci.simulation.presets import Preset

BLUR = np.array([0.06, 0.88, 0.06], "f4")  # a lenslet's own width, and a little light from its neighbours


class Spectrograph:
    """Channels of finite width, not quite at their stated wavelengths, that leak into each other."""

    def __init__(self, preset: Preset, lasting: Lasting) -> None:
        self.preset = preset
        stated = np.array(preset.wavelengths)
        count = len(stated)
        zero, stretch, *scatter = lasting(count + 2).astype(float)
        error = 0.7 * zero + 1.1 * stretch * np.linspace(-1, 1, count) + 0.3 * np.array(scatter)
        self.microns = stated * (1 + preset.wavelength_error * error)

        nodes, weights = np.polynomial.legendre.leggauss(preset.samples_per_channel)
        self.samples = np.outer(self.microns, 1 + nodes / (2 * preset.resolving_power)).ravel()
        self.weights = (weights / 2).astype("f4")

        # Channels further apart than their width leak less.
        leak = (
            preset.crosstalk
            * np.minimum(stated[1:] / preset.resolving_power / np.abs(np.diff(stated)), 1) ** 2
        )
        mixing = np.diag(leak, 1) + np.diag(leak, -1)
        self.mixing = (mixing + np.diag(1 - mixing.sum(0))).astype("f4")

        planes = lasting(count + 1, preset.size, preset.size)
        self.flat = 1 + preset.flat_error * (0.8 * planes[0] + 0.6 * planes[1:])  # by lenslet, and by channel

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each channel, repeated for each of its `samples`."""
        return np.repeat(values, len(self.weights), -1)

    def integrate(self, fields: np.ndarray) -> np.ndarray:
        """(channel, y, x): the mean intensity of fields (instant, sample, y, x)."""
        power = np.square(fields.real) + np.square(fields.imag)
        stack = power.mean(0).reshape(len(self.microns), len(self.weights), -1)
        return (self.weights @ stack).reshape(-1, *fields.shape[2:])

    def extract(self, cube: np.ndarray) -> np.ndarray:
        """A cube of electrons with the crosstalk between lenslets and between channels."""
        for axis in (1, 2):
            cube = ndimage.correlate1d(cube, BLUR, axis, mode="nearest")
        return np.tensordot(self.mixing, cube, 1)

    def record(self, cube: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The data for a cube of electrons.

        Photon noise is Gaussian, because Poisson draws would change everywhere when a companion is added.
        """
        cube = self.flat * self.extract(cube)
        if self.preset.noise:
            cube += np.sqrt(np.maximum(cube, 0) + self.preset.read_noise**2) * rng.standard_normal(
                cube.shape, "f4"
            )
        return cube / self.preset.gain
