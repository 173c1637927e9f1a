"""A plain Fourier-optics sky whose truth is known exactly, and which shares no code with the product."""

from dataclasses import dataclass

import numpy as np
import pytest
from astropy.io import fits

from s4hci import Observation

PUPIL = (np.arange(96) - 47.5) / 96
APERTURE = np.hypot(*np.meshgrid(PUPIL, PUPIL)) < 0.5


def image(field, size, shape, star):
    """The image of a pupil field, with lambda/D of `size` pixels, in which a plain star has unit flux."""
    down, across = (
        np.exp(-2j * np.pi * np.outer((np.arange(n) - at) / size, PUPIL))
        for n, at in zip(shape, star[::-1], strict=True)
    )
    return np.abs(down @ (field * APERTURE) @ across.T / APERTURE.sum()) ** 2 * np.pi / 4 / size**2


@dataclass(repr=False)
class Sky:
    obs: Observation  # with the true PSF and centre
    noiseless: np.ndarray
    per_micron: float

    def source(self, offset, contrast):
        """(channel, y, x): a point source at an offset from the star."""
        shape, star = self.obs.data.shape[2:], self.obs.centers[0, 0] + offset
        sizes = self.per_micron * self.obs.wavelengths
        return np.array([1e8 * contrast * image(1, size, shape, star) for size in sizes], "f4")


def make_sky(
    seed=0, exposures=4, band=(1.1, 1.7, 8), shape=(91, 91), star=(45.0, 45.0), per_micron=2.0, mask=7.0,
    spots=(), drift=(0, 0), jitter=0.0, symmetric=True,
):  # fmt: skip
    """`spots` are complex offsets in lambda/D, each with its opposite, at 1e-3 of the star."""
    rng, wavelengths = np.random.default_rng(seed), np.linspace(*band)
    centers = np.add(star, np.outer(np.linspace(-0.5, 0.5, len(wavelengths)), drift))
    centers = centers + jitter * rng.standard_normal((exposures, 1, 2))
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(96, 1 / 96)] * 2))

    def screen():
        field = np.fft.ifft2(np.fft.fft2(rng.standard_normal((96, 96))) / np.hypot(frequency, 7)).real
        return field / field.std()

    static = 1j * screen() if symmetric else (1j * screen() + screen()) / 2**0.5
    data = np.zeros((exposures, len(wavelengths), *shape))
    for exposure in range(exposures):
        field = 0.15 * (static + 0.15j * screen())
        for channel, microns in enumerate(wavelengths):
            at, size = centers[exposure, channel], per_micron * microns
            radius = np.hypot(np.arange(shape[1]) - at[0], np.arange(shape[0])[:, None] - at[1])
            halo = 1e-5 / size**2 / (1 + (radius / size / 10) ** 2)
            frame = (image(field / microns, size, shape, at) + halo) / (1 + np.exp(2 * (mask - radius)))
            for spot in (*spots, *np.negative(spots)):
                frame += 1e-3 * image(1, size, shape, at + size * np.array([spot.real, spot.imag]))
            data[exposure, channel] = 1e8 * frame
    noisy = rng.poisson(data) + rng.normal(0, 3, data.shape)
    psf = [1e8 * image(1, per_micron * microns, (21, 21), (10, 10)) for microns in wavelengths]
    moving = jitter or any(drift)
    obs = Observation(noisy, wavelengths, psf, np.linspace(0, 3, exposures), centers if moving else star)
    return Sky(obs, data, per_micron)


@pytest.fixture(scope="session")
def build():
    return make_sky


@pytest.fixture(scope="session")
def sky():
    return make_sky(exposures=6)


@pytest.fixture(scope="session")
def spotted():
    return make_sky(seed=1, spots=11 * np.exp(0.4j) * np.array([1, 1j]))


@pytest.fixture(scope="session")
def kappa_and(real_data):
    folder = real_data / "charis-kappa-and"
    return Observation(fits.getdata(folder / "cube.fits"), fits.getdata(folder / "wavelengths.fits"))


@pytest.fixture(scope="session")
def beta_pic(real_data):
    cube, psf, angles = (
        fits.getdata(real_data / "naco-beta-pic" / f"{n}.fits") for n in ("cube", "psf", "angles")
    )
    return Observation(cube, [3.8], psf, angles)
