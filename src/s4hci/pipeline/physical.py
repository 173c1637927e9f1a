"""`mass`, and results in au, magnitudes and masses."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable, hstack

from s4hci.companion.templates import vega
from s4hci.errors import InputError
from s4hci.inference.masses import AXES, MASSES, detection_chance, distance_modulus, mass_range
from s4hci.io.grids import Grid, read_grid
from s4hci.observation import Observation
from s4hci.report.objects import Result
from s4hci.results.limits import Limits
from s4hci.results.tables import described, magnitudes
from s4hci.star import Star


def mass(
    contrast: Any,
    star: Star | str | PathLike[str],
    grid: str | PathLike[str],
    band: str | None = None,
    *,
    bounds: bool = False,
) -> u.Quantity:
    """The mass of a companion of this contrast, in Jupiter masses. It is NaN beyond the grid.

    Args:
        contrast: One or an array.
        star: With a parallax, an age, and a magnitude in the band.
        grid: The file or folder of an evolutionary model: BEX, ATMO 2020, Sonora Bobcat, AMES-Cond, or a
            table of age, mass and absolute magnitudes.
        band: Its name there and in the star's magnitudes; by default the star's only one.
        bounds: Whether to give the mass, and the least and the greatest within the error of the age.
    """
    star = Star.of(star)
    band = band_of(star, band)
    absolute = star.magnitude(band) + magnitudes(contrast) - distance_modulus(star)
    values = mass_range(grid_for(star, grid, band), star, absolute)
    return (values if bounds else values[0]) * u.Mjup


def band_of(star: Star, band: str | None) -> str:
    """The given band, or else the only one in which the star has a magnitude."""
    return band or (next(iter(star.magnitudes)) if len(star.magnitudes) == 1 else "")


def grid_for(star: Star, path: str | PathLike[str], band: str) -> Grid:
    age, _ = star.need("masses", "age", "parallax")
    if not band:
        raise InputError("Masses need a band; give band, and the star's magnitude in it.")
    grid = read_grid(path, band)
    if np.isfinite(grid.isochrone(age)[1]).sum() < 2:
        raise InputError(
            f"{path} covers ages of {grid.ages.min():.4g} to {grid.ages.max():.4g} "
            f"Myr, and the star's is {age:g}. "
            "No grid is extrapolated; give one that covers it."
        )
    return grid


def with_star_flux(obs: Observation, star: Star, band: str) -> Observation:
    """Data in janskys get contrasts from the star's magnitude."""
    if not (
        obs.relative and obs.psf_flux is not None and obs.star_spectrum is None and band in star.magnitudes
    ):
        return obs
    return obs.replace(star_spectrum=vega(obs.wavelengths) * 10 ** (-0.4 * star.magnitudes[band]))


def zero_point(obs: Observation, star: Star, band: str) -> float | None:
    """The apparent magnitude of unit contrast, if it is known."""
    if not obs.relative and band in star.magnitudes:
        return star.magnitudes[band]
    if obs.psf_flux is not None and band:
        return float(magnitudes(np.mean(obs.psf_flux / vega(obs.wavelengths).value)))
    return None


def in_physical_units(result: Result, obs: Observation, star: Star, band: str, grid: Grid | None) -> Result:
    """With what the star's values add to the tables."""
    zero, found, limits = zero_point(obs, star, band), result.detection, result.limits
    separations, contrasts = (np.array(found.candidates[name]) for name in ("separation", "contrast"))
    for index, one in enumerate(result.measurements):
        separations[index], contrasts[index] = one.separation, one.contrast

    def extended(table: QTable, separation: np.ndarray, contrast: np.ndarray) -> QTable:
        columns = _columns(
            star,
            grid,
            separation * (obs.pixel_scale or np.nan),
            magnitudes(contrast) + (np.nan if zero is None else zero),
        )
        return hstack([table, described(columns)]) if columns else table

    curve = extended(limits.curve, np.array(limits.curve["separation"]), np.array(limits.curve["contrast"]))
    limits = replace(limits, curve=curve, parallax=star.parallax)
    notes = []
    if grid and zero is not None:
        notes.append(
            f"Masses are from {grid.files[0].name}, in {grid.band}, at "
            f"{star.age:g} ± {star.age_error:g} Myr. The "
            "mean contrast over the channels is taken for that band's. Beyond the grid there is no mass."
        )
        if obs.pixel_scale:
            limits = replace(limits, chance=_chance(limits, grid, star, zero - distance_modulus(star)))
    candidates = extended(found.candidates, separations, contrasts)
    found = replace(found, candidates=candidates, parallax=star.parallax, notes=(*found.notes, *notes))
    return replace(result, detection=found, limits=limits, star=star)


def _columns(star: Star, grid: Grid | None, mas: np.ndarray, apparent: np.ndarray) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if star.parallax and np.isfinite(mas).any():
        columns["separation_au"] = (mas / star.parallax * u.au, ".2f", "projected")
    if np.isfinite(apparent).any():
        columns["apparent_mag"] = (apparent * u.mag, ".2f", "on the Vega scale")
        if star.parallax:
            absolute = apparent - distance_modulus(star)
            columns["absolute_mag"] = (absolute * u.mag, ".2f", "on the Vega scale")
        if grid:
            meanings = {
                "mass": "at the star's age",
                "mass_low": "the least within the age's error",
                "mass_high": "the greatest",
            }
            for (name, meaning), values in zip(
                meanings.items(), mass_range(grid, star, absolute), strict=True
            ):
                columns[name] = (values * u.Mjup, ".3g", f"{meaning}; NaN beyond the grid")
    return columns


def _chance(limits: Limits, grid: Grid, star: Star, zero: float) -> QTable:
    assert limits.pixel_scale and star.parallax
    au = limits.separations * limits.pixel_scale / star.parallax
    shares = np.nan_to_num(limits.completeness[0] * np.array(limits.curve["coverage"][: len(au)])[:, None])
    chance = detection_chance(grid, star, zero, au, limits.contrasts, shares)
    masses, axes = np.meshgrid(MASSES, AXES, indexing="ij")
    return described(
        {
            "mass": (masses.ravel() * u.Mjup, ".3g", "of the companion"),
            "semi_major_axis": (axes.ravel() * u.au, ".3g", "of its orbit"),
            "probability": (chance.ravel(), ".3f", "of detection, for random orbits; NaN beyond the grid"),
        }
    )
