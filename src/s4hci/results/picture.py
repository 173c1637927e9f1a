"""The sky with the star removed, in the user's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable

from s4hci.companion import Disk
from s4hci.companion.disk import sky_image
from s4hci.compute import using
from s4hci.errors import InputError
from s4hci.inference.disk_fit import FREE, fit_disk, light_of
from s4hci.inference.imaging import Sky
from s4hci.observation import FLUX_UNIT, Observation
from s4hci.prepare.images import ratio
from s4hci.results import headers
from s4hci.results.folder import Folder
from s4hci.results.tables import sky_facts

FILES = ("image.fits", "image.png")


@dataclass(frozen=True, eq=False, repr=False)
class DiskFit:
    """A fitted ring. Its parameters are attributes too, as in `fit.radius`.

    Attributes:
        disk: The best one, in pixels and degrees.
        names: Of the parameters that were free.
        covariance: Of those, enlarged to cover the truth in injection tests.
        chi_square: As `Picture.chi_square` gives it.
    """

    disk: Disk
    names: tuple[str, ...]
    covariance: np.ndarray
    chi_square: float

    @property
    def values(self) -> dict[str, float]:
        return {name: getattr(self.disk, name) for name in self.names}

    @property
    def errors(self) -> dict[str, float]:
        return dict(zip(self.names, np.sqrt(self.covariance.diagonal()).tolist(), strict=True))

    def table(self) -> QTable:
        return QTable(
            {"name": self.names, "value": [*self.values.values()], "error": [*self.errors.values()]}
        )

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.disk, name)
            if name in Disk.__dataclass_fields__
            else object.__getattribute__(self, name)
        )

    def __repr__(self) -> str:
        return (
            f"<DiskFit: {', '.join(f'{n} {v:.4g} +- {self.errors[n]:.2g}' for n, v in self.values.items())}>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """The sky in each channel, on the grid of the maps.

    Attributes:
        flux: (channel, y, x): in the data's units, as the telescope blurs it; NaN where nothing was fitted.
        error: Of that; infinite where the data say nothing. It includes light that is alike at all angles.
        noise: The part of it that comes from the speckles, against which a feature stands out of its ring.
        wavelengths: In microns.
        brightness: Per channel, the janskys in a square arcsecond for a value of 1, where that is known.
        center: The star, (x, y).
        coordinates: Its right ascension and declination in degrees, where known.
        fwhm, pixel_scale, oriented, relative, name, notes: As in a `Detection`.
        sky: The fitted model behind all this. It is not saved.
    """

    flux: np.ndarray
    error: np.ndarray
    noise: np.ndarray
    wavelengths: np.ndarray
    brightness: np.ndarray | None
    center: np.ndarray
    coordinates: tuple[float, float] | None
    fwhm: float
    pixel_scale: float | None
    oriented: bool
    relative: bool
    name: str
    notes: tuple[str, ...]
    sky: Sky | None = None

    @classmethod
    def of(cls, sky: Sky) -> Self:
        scene, obs = sky.fit.scene, sky.fit.scene.obs
        return cls(
            flux=np.where(sky.field, sky.flux / scene.scale, np.nan).astype("f4"),
            error=sky.error / np.float32(scene.scale),
            noise=sky.noise / np.float32(scene.scale),
            wavelengths=np.array(obs.wavelengths),
            brightness=_brightness(obs, sky.units / scene.scale),
            center=np.array(obs.center),
            coordinates=obs.coordinates,
            notes=obs.notes,
            sky=sky,
            **sky_facts(scene),
        )

    @property
    def surface_brightness(self) -> u.Quantity | None:
        """`flux` in Jy per square arcsecond, if the data's unit or the star's flux is known."""
        return (
            None
            if self.brightness is None
            else self.flux * self.brightness[:, None, None] * u.Jy / u.arcsec**2
        )

    def chi_square(self, model: Any) -> float:
        """Of a `Disk`, or of an image like `flux`. Only differences count: that of `flux` itself is 0."""
        sky = self._sky()
        with using():
            if isinstance(model, Disk):
                return sky.chi_square(light_of(sky, model))
            scene = sky.fit.scene
            image = np.where(
                np.isnan(self.flux), 0, sky_image(model, self.flux.shape) * scene.scale - sky.flux
            )
            return sky.chi_square(scene.extended + image * scene.throughput)

    def blurred(self, contrast: Any) -> np.ndarray:
        """An image like `flux`, from a `Disk` or from each pixel's contrast before the blur."""
        sky = self._sky()
        contrast = contrast.contrast(sky.fit.scene.obs) if isinstance(contrast, Disk) else contrast
        return sky.blur(sky_image(contrast, self.flux.shape)) / sky.fit.scene.scale

    def fit(self, disk: Disk, free: Sequence[str] = FREE) -> DiskFit:
        """The ring that fits the data best, from a first guess. The parameters that are not `free` stay."""
        if not isinstance(disk, Disk):
            raise InputError(f"A {type(disk).__name__} was given; give a s4hci.Disk as the first guess.")
        with using():
            best, covariance, chi_square = fit_disk(self._sky(), disk, tuple(free))
        return DiskFit(best, tuple(free), covariance, chi_square)

    def plot(self, channel: int | None = None, **options: Any) -> Any:
        """One channel, or else the mean of all."""
        from s4hci.plots import draw, maps, style

        grid = style.Field(
            self.center, self.fwhm, self.pixel_scale, self.oriented, np.isfinite(self.error[0])
        )
        cube = self.flux if self.brightness is None else self.flux * self.brightness[:, None, None]
        label = "Flux (data units)" if self.brightness is None else "Surface brightness (Jy/arcsec²)"
        image = cube.mean(0) if channel is None else cube[channel]
        return draw(
            {"image": lambda canvas: maps.sky(canvas, grid, image, label, self.name)},
            **options,
        )

    def hdus(self) -> fits.HDUList:
        images = {"FLUX": (self.flux, "The sky, in the data's units"), "ERROR": (self.error, "Its error")}
        images["NOISE"] = (self.noise, "The part of that which comes from the speckles")
        if self.brightness is not None:
            factors = self.brightness[:, None, None]
            images["BRIGHTNESS"] = (self.flux * factors, "The sky's surface brightness")
            images["BRIGHTNESS_ERROR"] = (self.error * factors, "Its error")
        hdus = headers.on_the_sky(images, self, self.coordinates)
        for hdu in hdus[3:]:
            hdu.header["BUNIT"] = "Jy arcsec-2"
        hdus[0].header.extend(headers.account(self.name, self.notes))
        hdus.append(fits.ImageHDU(self.wavelengths, fits.Header({"BUNIT": "um"}), name="WAVELENGTH"))
        return hdus

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `s4hci image` writes. Returns the path of the FITS file."""
        from s4hci.plots import png

        place = Folder.at(folder, "image", FILES, overwrite)
        with place.writing() as stage:
            self.hdus().writeto(stage / FILES[0])
            (stage / FILES[1]).write_bytes(png(self.plot()))
        return place.path / FILES[0]

    def _sky(self) -> Sky:
        if self.sky is None:
            raise InputError("That needs the fitted model, which is not saved; call s4hci.image again.")
        return self.sky

    def __repr__(self) -> str:
        return "<Picture: {} channels of {} x {} px>".format(*np.take(self.flux.shape, [0, 2, 1]))


def _brightness(obs: Observation, star: np.ndarray) -> np.ndarray | None:
    if obs.pixel_scale is None or not (obs.janskys or obs.star_spectrum is not None and not obs.relative):
        return None
    if obs.janskys:
        return np.full(len(star), obs.janskys / (obs.pixel_scale / 1000) ** 2)
    janskys = FLUX_UNIT.to(u.Jy, obs.star_spectrum, u.spectral_density(obs.wavelengths * u.um))
    return ratio(janskys, star) / (obs.pixel_scale / 1000) ** 2
