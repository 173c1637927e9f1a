"""An apodised Lyot coronagraph, as matrix Fourier transforms over a stack of wavelengths.

Lengths in the pupil are in diameters. Places in a focal plane are complex, x + iy, in pixels.
"""

import numpy as np
from scipy import fft

from s4hci.simulation.presets import Preset

MARGIN = 6  # lambda/D between the field's edge and the highest frequency that the pupil's grid holds
MASK_SAMPLES = 24


def phasor(phase: np.ndarray) -> np.ndarray:
    """exp(i phase) in single precision, several times faster than the complex exponential."""
    phase = phase.astype("f4", copy=False)
    result = np.empty(phase.shape, "c8")
    result.real, result.imag = np.cos(phase), np.sin(phase)
    return result


def half_lags(power: np.ndarray) -> np.ndarray:
    """The covariance that goes with a (2n, 2n) power spectrum, at lags y from 0 and x from 1 - n."""
    n = len(power) // 2
    return np.roll(fft.ifft2(power).real[:n], n, 1)[:, 1:]


class Pupil:
    """The telescope's aperture and the Lyot stop, on a grid just fine enough for the field."""

    def __init__(self, preset: Preset) -> None:
        import hcipy

        self.size = 2 * int(np.ceil(preset.reach + MARGIN))
        grid = hcipy.make_pupil_grid(self.size)
        self.axis = grid.separated_coords[0]
        self.places = self.axis + 1j * self.axis[:, None]

        def ring(outer: float, inner: float, spiders: float) -> np.ndarray:
            shape = hcipy.make_obstructed_circular_aperture(outer, inner / outer, 4, spiders)
            turned = hcipy.make_rotated_aperture(shape, 0.7)  # so that the grid does not swallow the spiders
            return np.asarray(hcipy.evaluate_supersampled(turned, grid, 4).shaped, "f4")

        apodizer = preset.apodization ** np.abs(2 * self.places) ** 2
        self.entrance = ring(1, preset.obscuration, 0.004) * apodizer.astype("f4")
        stop = ring(0.92, preset.obscuration + 0.09, 0.025)
        self.stop = stop / np.sqrt(np.mean((stop * self.entrance) ** 2))  # an unocculted star has a flux of 1
        self.clear = self.entrance * self.stop

    def level(self, screens: np.ndarray) -> np.ndarray:
        """Screens without tip and tilt, which would move the star from where it is said to be."""
        tilts = np.stack([self.places.real, self.places.imag]).reshape(2, -1).astype("f4")
        weighted = tilts * self.clear.ravel()
        slopes = screens.reshape(-1, self.size**2) @ np.linalg.solve(weighted @ tilts.T, weighted).T
        return screens - (slopes @ tilts).reshape(screens.shape)


class Camera:
    """Takes a pupil sampled at (`x`, `y`) to a square of pixels, at each value of lambda/D."""

    def __init__(self, x: np.ndarray, y: np.ndarray, pixels: np.ndarray, resolution: np.ndarray) -> None:
        self.x, self.y, self.pixels, self.resolution = x, y, pixels, resolution[:, None]
        self.columns, self.rows = self._fourier(x), self._fourier(y)

    def _fourier(self, axis: np.ndarray) -> np.ndarray:
        """(wavelength, pixel, sample), scaled to keep the energy."""
        import hcipy

        frequencies = 2 * np.pi * (self.pixels / self.resolution).ravel()
        pupil, focal = (
            hcipy.CartesianGrid(hcipy.SeparatedCoords([line]), weights=axis[1] - axis[0])
            for line in (axis, frequencies)
        )
        matrix = hcipy.MatrixFourierTransform(pupil, focal).get_transformation_matrix_forward()
        return (
            matrix.reshape(len(self.resolution), -1, len(axis)) / np.sqrt(self.resolution[..., None])
        ).astype("c8")

    def toward(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices for rows and for columns, given a source at `place` (wavelength,)."""

        def tilted(matrix: np.ndarray, axis: np.ndarray, along: np.ndarray) -> np.ndarray:
            moved = matrix * phasor(2 * np.pi * along / self.resolution * axis)[:, None]
            # A sampled pupil repeats its image; only the true one is kept.
            moved[np.abs(self.pixels - along) > self.resolution / (2 * (axis[1] - axis[0]))] = 0
            return moved

        return tilted(self.rows, self.y, place.imag[:, None]), tilted(
            self.columns, self.x, place.real[:, None]
        )

    def __call__(self, fields: np.ndarray, place: np.ndarray) -> np.ndarray:
        rows, columns = self.toward(place)
        return rows @ (fields @ columns.mT)


class Coronagraph:
    """The opaque mask. By Babinet's principle only the small patch that it covers is propagated."""

    def __init__(self, pupil: Pupil, radius: float, resolution: np.ndarray) -> None:
        import hcipy

        self.pupil, self.radius, self.resolution = pupil, radius, resolution
        samples = max(MASK_SAMPLES, int(6 * radius / resolution.min()))
        grid = hcipy.make_pupil_grid(samples, 2)
        disc = hcipy.evaluate_supersampled(hcipy.make_circular_aperture(2), grid, 4).shaped
        self.disc = np.asarray(disc * (2 * radius / samples * pupil.size) ** 2, "f4")
        self.camera = Camera(pupil.axis, pupil.axis, radius * grid.separated_coords[0], resolution)

    def __call__(self, fields: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Fields at the Lyot stop, without their tilt, of a source at `place` from the mask's middle."""
        rows, columns = self.camera.toward(place)
        return fields - rows.conj().mT @ (self.disc * (rows @ fields @ columns.mT)) @ columns.conj()

    def transmission(self) -> np.ndarray:
        """Rows of separation and the share of a source's peak that passes, as the mean over wavelengths."""
        pupil = self.pupil
        separations = np.linspace(0, self.radius + 6 * self.resolution.max(), 40)
        shares = []
        for place in separations[:-1] * np.exp(0.3j):
            # The peak is linear in the field, so the patch under the mask gives it without the way back.
            rows, columns = self.camera.toward(np.full(len(self.resolution), place))
            light, seen = rows @ np.stack([pupil.entrance, pupil.stop])[:, None] @ columns.mT
            lost = np.sum(self.disc * light * seen.conj(), (1, 2)) / pupil.clear.sum()
            shares.append(np.mean(np.abs(1 - lost) ** 2))
        return np.column_stack([separations, np.minimum([*shares, 1], 1.1)])


class HaloCamera:
    """Long-exposure images of the light that turbulence scatters, from its covariance over the pupil."""

    def __init__(self, pupil: Pupil, pixels: np.ndarray, resolution: np.ndarray) -> None:
        n = pupil.size
        lags = np.arange(1 - n, n) / n
        self.camera = Camera(lags, lags[n - 1 :], pixels, resolution)
        overlap = half_lags(np.abs(fft.fft2(pupil.clear, (2 * n, 2 * n))) ** 2)
        overlap[1:] *= 2  # it is even, so half of the lags, counted twice, are enough
        self.transfer = (overlap / (n**2 * resolution[:, None, None])).astype("f4")

    def __call__(self, coherence: np.ndarray, place: np.ndarray) -> np.ndarray:
        """`coherence` is (wavelength, y lag from 0, x lag)."""
        return self.camera((self.transfer * coherence).astype("c8"), place).real
