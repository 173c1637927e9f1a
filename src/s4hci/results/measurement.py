"""One companion's position and spectrum, in the user's terms."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from astropy import units as u
from astropy.table import QTable

from s4hci.errors import InputError
from s4hci.geometry import to_polar
from s4hci.inference.search import Candidate, Search
from s4hci.inference.spectra import Spectrum
from s4hci.observation import FLUX_UNIT, star_flux_per_channel
from s4hci.results.bands import band_weights, binning
from s4hci.results.tables import magnitudes, sky_facts
from s4hci.text import FORMAT

LIMIT_SIGMAS = 3.0
POOR_FIT = 2.0  # times the expected variance


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """A position and a spectrum, with their errors. Channels that hold no information are NaN.

    Attributes:
        x: The pixel column in the maps, from 0.
        y: The pixel row.
        separation: In pixels.
        position_angle: Degrees from North through East if `oriented`, else from +y through -x.
        position_covariance: Of x and y, in pixels squared; statistical only. NaN unless `detected`.
        wavelengths: Of each channel or bin, in microns.
        spectrum: The contrast in each.
        spectrum_covariance: Statistical only.
        systematics: The errors of "center" (pixels along each axis), "pixel_scale" (relative), "north"
            (degrees) and "star_flux" (relative). NaN where the thing itself is unknown.
        detected: If not, the position is the one that was asked for, and `upper_limits` is the result.
        significance: In Gaussian sigmas, for the best template.
        template: That template's name.
        data: (y, x): a cut-out of the data less the speckles, on the sky, in units of the star's peak.
            It is a weighted mean over channels, and NaN where nothing was searched.
        model: The fitted source, after the same filter.
        residual: Their difference.
        corner: The (x, y) in the maps of the cut-outs' first pixel.
        star_counts: The star's recorded light in each channel, which weights the channels of a band.
        star_spectrum: Its flux in W m-2 um-1, where known.
        fwhm: The width of a resolution element, in pixels.
        pixel_scale: Milliarcseconds per pixel, where known.
        epoch: The modified Julian date, where known.
        oriented: Whether North is up and East left.
        relative: Whether contrasts are only relative, for want of the star's flux.
        name: Of the star.
        instrument: Its name.
        provenance: Where each of the `systematics` came from.
        notes: What was assumed or left in doubt.
        smooth: The best template, scaled to the spectrum.
        janskys: Per channel, the flux density of unit contrast, where the data's unit is physical.
    """

    x: float
    y: float
    separation: float
    position_angle: float
    position_covariance: np.ndarray
    wavelengths: np.ndarray
    spectrum: np.ndarray
    spectrum_covariance: np.ndarray
    systematics: dict[str, float]
    detected: bool
    significance: float
    template: str
    data: np.ndarray
    model: np.ndarray
    residual: np.ndarray
    corner: np.ndarray
    star_counts: np.ndarray
    star_spectrum: np.ndarray | None
    fwhm: float
    pixel_scale: float | None
    epoch: float | None
    oriented: bool
    relative: bool
    name: str
    instrument: str
    provenance: dict[str, str]
    notes: tuple[str, ...]
    smooth: np.ndarray | None = None
    janskys: np.ndarray | None = None

    @classmethod
    def of(cls, search: Search, spectrum: Spectrum, candidate: Candidate, **others: Any) -> Self:
        """The `others` are the cut-outs, the systematics and their provenance."""
        scene, obs, offset = search.scene, search.scene.obs, spectrum.source.offset
        assert obs.psf is not None
        (x, y), (separation, angle), gaps = (
            scene.pixel(offset),
            to_polar(offset),
            np.where(spectrum.live, 1, np.nan),
        )
        cautions = {
            "Nothing is detected here; the position was held, and the spectrum gives limits.": (
                not candidate.detected
            ),
            "The fit did not settle, so its errors may be too small.": not spectrum.settled,
            "A point source fits poorly, so the errors are enlarged. It may be a blend, or lie on a flaw.": (
                spectrum.excess > POOR_FIT
            ),
            "The source is near the coronagraph, whose transmission is unknown: it may be brighter.": (
                scene.near_mask(separation)
            ),
            f"{np.sum(~spectrum.live)} of the channels hold no information here.": not spectrum.live.all(),
        }
        return cls(
            x=float(x),
            y=float(y),
            separation=float(separation),
            position_angle=float(angle),
            position_covariance=spectrum.position_covariance,
            wavelengths=np.array(obs.wavelengths),
            spectrum=spectrum.source.contrast * gaps,
            spectrum_covariance=spectrum.covariance * np.outer(gaps, gaps),
            detected=candidate.detected,
            significance=candidate.significance,
            template=search.maps.templates[search.maps.kinds[candidate.spectrum]].name,
            star_counts=obs.psf.sum((1, 2), float).clip(0) / scene.scale,
            star_spectrum=None if obs.star_spectrum is None else np.array(obs.star_spectrum),
            smooth=spectrum.fitted(search.maps.spectra[candidate.spectrum]) * gaps,
            janskys=obs.psf_flux,
            epoch=obs.epoch,
            instrument=obs.instrument,
            notes=(*obs.notes, *(note for note, applies in cautions.items() if applies)),
            **sky_facts(scene),
            **others,
        )

    @property
    def spectrum_error(self) -> np.ndarray:
        """Statistical only. The channels' errors are correlated, so fit with the covariance."""
        return np.sqrt(np.diag(self.spectrum_covariance))

    @property
    def correlation(self) -> np.ndarray:
        return self.spectrum_covariance / np.outer(self.spectrum_error, self.spectrum_error)

    @property
    def upper_limits(self) -> np.ndarray:
        """Per channel: three sigmas above the contrast, or above zero if that is negative."""
        return self.spectrum.clip(0) + LIMIT_SIGMAS * self.spectrum_error

    @property
    def contrast(self) -> float:
        """The mean over the channels."""
        return self._mean(np.ones_like(self.wavelengths))[0]

    @property
    def contrast_error(self) -> float:
        """Statistical only."""
        return self._mean(np.ones_like(self.wavelengths))[1]

    @property
    def separation_mas(self) -> float | None:
        return self.pixel_scale and self.separation * self.pixel_scale

    def polar_covariance(self, systematics: bool = True) -> np.ndarray:
        """Of the separation in pixels and the position angle in degrees.

        Of the systematics it holds those that are known: without a plate scale or North, the errors are
        those of a position on the detector.
        """
        sine, cosine = np.sin(np.radians(self.position_angle)), np.cos(np.radians(self.position_angle))
        turn = np.array([[-sine, cosine], np.degrees([-cosine, -sine]) / self.separation])
        center, scale, north = systematics * np.nan_to_num(
            [self.systematics[name] for name in ("center", "pixel_scale", "north")]
        )
        shared = np.diag([scale * self.separation, north]) ** 2
        return turn @ (self.position_covariance + center**2 * np.eye(2)) @ turn.T + shared

    def total_covariance(self, model: Any = None) -> np.ndarray:
        """Of the spectrum, with the error of the star's flux, which all channels share.

        That error is in proportion to the true spectrum, for which the best template stands in. The measured
        spectrum cannot: its noise would make every fit too faint (Peelle's puzzle).

        Args:
            model: The contrast in each channel of the model that is being fitted, which is better still.
        """
        if model is None:
            model = self.contrast + 0 * self.spectrum if self.smooth is None else self.smooth
        if np.shape(model) != self.spectrum.shape:
            raise InputError(f"model has shape {np.shape(model)}; give {len(self.spectrum)} contrasts.")
        shared = np.nan_to_num(self.systematics["star_flux"]) * np.asarray(model)
        return self.spectrum_covariance + np.outer(shared, shared)

    def binned(self, bins: Any) -> "Measurement":
        """With the channels averaged, into this many bins or between these edges in microns."""
        members = binning(self.wavelengths, bins)
        live = np.isfinite(self.spectrum)
        empty = ~(members & live).any(1)
        members &= live | empty[:, None]
        mean, gaps = members / members.sum(1, keepdims=True), np.where(empty, np.nan, 1)
        return replace(
            self,
            wavelengths=mean @ self.wavelengths,
            spectrum=gaps * (mean @ np.nan_to_num(self.spectrum)),
            spectrum_covariance=np.outer(gaps, gaps)
            * (mean @ np.nan_to_num(self.spectrum_covariance) @ mean.T),
            smooth=None if self.smooth is None else gaps * (mean @ np.nan_to_num(self.smooth)),
            janskys=None if self.janskys is None else mean @ self.janskys,
            star_counts=members @ self.star_counts,
            star_spectrum=None if self.star_spectrum is None else mean @ self.star_spectrum,
        )

    def band(self, band: Any = None) -> dict[str, float]:
        """The contrast in a band, with each channel weighted by the star's recorded light.

        Args:
            band: "Y", "J", "H" or "K"; two edges in microns; or rows of microns and transmission. By
                default, all channels.

        Returns:
            "contrast", "delta_mag", and their "contrast_error" and "delta_mag_error", which include the
            star's flux; and "upper_limit" and "delta_mag_limit". Magnitudes are NaN if contrasts are
            relative, and only the limit has one unless the source is detected.
        """
        contrast, error = self._mean(band_weights(self.wavelengths, band) * self.star_counts)
        error = float(np.hypot(error, np.nan_to_num(self.systematics["star_flux"]) * contrast))
        limit = float(np.maximum(contrast, 0) + LIMIT_SIGMAS * error)
        measured = self.detected and not self.relative and contrast > 0
        return {
            "contrast": contrast,
            "contrast_error": error,
            "upper_limit": limit,
            "delta_mag": float(magnitudes(contrast)) if measured else np.nan,
            "delta_mag_error": float(2.5 / np.log(10) * error / contrast) if measured else np.nan,
            "delta_mag_limit": np.nan if self.relative else float(magnitudes(limit)),
        }

    def flux(self, star_spectrum: Any = None) -> tuple[u.Quantity, u.Quantity]:
        """The companion's flux and its covariance, which includes the error of the star's flux.

        Args:
            star_spectrum: In W m-2 um-1, one value per channel or rows of microns and flux; by default the
                observation's.
        """
        if self.janskys is not None and (
            self.relative or star_spectrum is None and self.star_spectrum is None
        ):
            star_spectrum = self.janskys * u.Jy
        elif self.relative:
            raise InputError(
                "The contrasts are only relative, so they give no flux; give the observation a psf of the "
                "unocculted star, in the data's units."
            )
        if star_spectrum is None and self.star_spectrum is None:
            raise InputError("A flux needs the star's spectrum; give star_spectrum, in W m-2 um-1.")
        given = self.star_spectrum if star_spectrum is None else star_spectrum
        star = star_flux_per_channel(given, self.wavelengths) * FLUX_UNIT
        return self.spectrum * star, self.total_covariance() * star * star[:, None]

    def table(self) -> QTable:
        """The spectrum, a row for each channel, with the position and the systematics in `meta`."""
        return _table(self)

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A figure: "summary", "spectrum" (with its correlations) or "fit" (data, model and residual)."""
        from s4hci.plots import draw, spectra

        limits = None if self.detected else (self.upper_limits, LIMIT_SIGMAS)
        values = spectra.Values(
            self.wavelengths, self.spectrum, self.spectrum_error, self.correlation, limits, self.relative
        )
        images = spectra.Images(
            {"Data": self.data, "Model": self.model, "Residual": self.residual}, self.corner, self.relative
        )
        kinds = {
            "summary": partial(spectra.summary, one=values, images=images),
            "spectrum": partial(spectra.spectrum, one=values),
            "fit": partial(spectra.fit, images=images),
        }
        return draw(kinds, kind, **options)

    def __repr__(self) -> str:
        place = f"at {self.separation:.2f} px, {self.position_angle:.2f} deg"
        if not self.detected:
            return f"<Measurement: nothing {place}; contrast below {self.band()['upper_limit']:.3g}>"
        return f"<Measurement {place}: contrast {self.contrast:.3g} +- {self.contrast_error:.2g}>"

    def _mean(self, weights: np.ndarray) -> tuple[float, float]:
        weights = weights * np.isfinite(self.spectrum)
        if not weights.any():
            return np.nan, np.nan
        weights = weights / weights.sum()
        variance = weights @ np.nan_to_num(self.spectrum_covariance) @ weights
        return float(weights @ np.nan_to_num(self.spectrum)), float(np.sqrt(variance))


def _table(one: Measurement) -> QTable:
    """A row for each channel. Its `meta` holds the position, the systematics and the notes."""
    name = "relative_contrast" if one.relative else "contrast"
    columns = {
        "wavelength": (one.wavelengths * u.um, "of the channel or bin"),
        name: (one.spectrum, "the star's flux is unknown" if one.relative else "over the star's flux"),
        "error": (one.spectrum_error, "statistical; correlated between channels"),
        "covariance": (one.spectrum_covariance, "statistical; this channel with each"),
        "total_covariance": (one.total_covariance(), "with the error of the star's flux, if that is known"),
    }
    if not one.detected:
        columns["upper_limit"] = (one.upper_limits, f"{LIMIT_SIGMAS:g} sigma, statistical")
    if one.janskys is not None:
        columns["flux_jy"] = (one.spectrum * one.janskys * u.Jy, "flux density")
        errors = np.sqrt(one.total_covariance().diagonal()) * one.janskys * u.Jy
        columns["flux_jy_error"] = (errors, "with the error of the flux scale")
    if one.janskys is not None or (one.star_spectrum is not None and not one.relative):
        flux, covariance = one.flux()
        columns["flux"] = (flux, "the contrast times the star's spectrum")
        columns["flux_error"] = (np.sqrt(covariance.diagonal()), "with the error of the star's flux")
        columns["flux_covariance"] = (covariance, "with the error of the star's flux")
    table = QTable({key: values for key, (values, _) in columns.items()})
    for key, (_, description) in columns.items():
        table[key].info.description = description
    table.meta = {
        "format_version": FORMAT,
        "name": one.name,
        "instrument": one.instrument,
        "epoch_mjd": one.epoch,
        "detected": one.detected,
        "significance": one.significance,
        "position": _position(one),
        "systematics": {k: {"error": v, "from": one.provenance[k]} for k, v in one.systematics.items()},
        "notes": list(one.notes),
    }
    return table


def _position(one: Measurement) -> dict[str, Any]:
    """Errors include the systematics that are known."""
    separation, angle = np.sqrt(one.polar_covariance().diagonal()).tolist()
    name = "position_angle" if one.oriented else "detector_angle"
    position = {
        "x": one.x,
        "y": one.y,
        "statistical_covariance_px2": one.position_covariance.tolist(),
        "separation_px": one.separation,
        "separation_error_px": separation,
        f"{name}_deg": one.position_angle,
        f"{name}_error_deg": angle,
    }
    if one.pixel_scale:
        position |= {
            "separation_mas": one.separation_mas,
            "separation_error_mas": separation * one.pixel_scale,
        }
    return position
