"""Spectral shapes of companions, as contrast against the star."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.observation import Observation, channel_means

LINE = "line"  # the template of a source that shines in any one channel
DEFAULT_BANK = ("flat", "L5", "T6", LINE)
STAR_TEMPERATURE = 7500.0  # kelvin, where the user gives neither spectrum nor temperature

# The dwarfs' numbers are a least-squares fit, from 0.88 to 2.42 um, to the L0, L4, L8, T2 and T6 standards
# of the SpeX Prism Library (A. Burgasser). T9 and the band at 3.3 um are estimates.
# Bands are (peak, blue width, red width) in microns, and relative optical depth.
_WATER = (
    (0.934, 0.006, 0.053, 0.069),
    (1.116, 0.012, 0.114, 0.203),
    (1.423, 0.064, 0.112, 1.0),
    (1.847, 0.083, 0.152, 0.948),
    (2.578, 0.171, 0.2, 1.112),
)
_METHANE = (
    (1.149, 0.031, 0.044, 0.688),
    (1.347, 0.01, 0.065, 1.071),
    (1.641, 0.027, 0.155, 1.0),
    (2.289, 0.098, 0.105, 1.572),
    (3.3, 0.2, 0.2, 1.5),
)
_HYDROGEN = ((1.959, 0.021, 0.434, 1.0),)
_POTASSIUM = ((0.77, 0.14, 0.158, 1.0),)
# Subtype, the continuum's colour temperature, and the strength of each of those four absorbers.
_TRENDS = (
    (0, 2410, 0.52, 0.0, 0.18, 1.04),
    (4, 1980, 0.8, 0.02, 0.26, 0.98),
    (8, 1680, 0.87, 0.19, 0.34, 0.38),
    (12, 1660, 2.02, 0.69, 0.85, 1.39),
    (16, 1750, 3.2, 2.07, 1.21, 3.08),
    (19, 1800, 4.4, 3.6, 1.6, 4.2),
)


@dataclass(frozen=True, eq=False)
class Template:
    """A named spectral shape: contrast in each channel, with a mean of 1. A `line` may be in any channel."""

    name: str
    contrast: np.ndarray
    line: bool = False


def template(spectrum: Any, obs: Observation, name: str = "user") -> Template:
    """The template for a spectrum, which is one of:

    - "flat", equal contrast in every channel; or "white", equal counts;
    - a spectral type from "L0" to "T9", or just "L" or "T";
    - a contrast for each channel;
    - rows of microns and the companion's flux per unit wavelength.
    """
    line = False
    if isinstance(spectrum, Template):
        name, spectrum, line = spectrum.name, spectrum.contrast, spectrum.line
    if isinstance(spectrum, str):
        name, spectrum = spectrum, _named(spectrum, obs)
    try:
        contrast = np.atleast_1d(u.Quantity(spectrum, u.one, dtype=float).value)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The spectrum {name!r} is unusable ({error}); give a name such as 'T6', or plain numbers: "
            "a contrast per channel, or rows of microns and flux per unit wavelength."
        ) from error
    if contrast.ndim == 2:
        contrast = channel_means(f"The spectrum {name!r}", contrast, obs.wavelengths) / star_shape(obs)
    if contrast.shape != obs.wavelengths.shape or not np.isfinite(contrast).all() or contrast.mean() <= 0:
        raise InputError(
            f"The spectrum {name!r} is unusable; give {len(obs.wavelengths)} finite contrasts with a "
            "positive mean, one per channel, or rows of microns and flux."
        )
    return Template(name, contrast / contrast.mean(), line)


def star_shape(obs: Observation) -> np.ndarray:
    """The star's flux per unit wavelength in each channel, to within a factor."""
    if obs.star_spectrum is not None:
        return obs.star_spectrum
    return planck(obs.wavelengths, obs.star_temperature or STAR_TEMPERATURE)


def planck(microns: np.ndarray, kelvin: float) -> np.ndarray:
    return microns**-5 / np.expm1(14387.77 / (microns * kelvin))


def vega(microns: np.ndarray) -> u.Quantity:
    """The flux density of magnitude 0: a black body through JWST's zero point at 3.568 microns."""
    return 271.4 * u.Jy * planck(microns, 9600) * microns**2 / (planck(np.array(3.568), 9600) * 3.568**2)


def dwarf(microns: np.ndarray, subtype: float) -> np.ndarray:
    """Flux per unit wavelength of a dwarf of type L0 (0) to T9 (19): a warm continuum under absorption bands.

    Clouds redden the L dwarfs. They clear in the T dwarfs, whose light then comes from hotter depths
    between bands of water and methane, while hydrogen darkens the K band.
    """
    subtypes, *trends = np.transpose(_TRENDS)
    kelvin, *strengths = (np.interp(subtype, subtypes, trend) for trend in trends)
    optical_depth = sum(
        strength * depth * np.exp(-0.5 * ((microns - peak) / np.where(microns < peak, blue, red)) ** 2)
        for strength, bands in zip(strengths, (_WATER, _METHANE, _HYDROGEN, _POTASSIUM), strict=True)
        for peak, blue, red, depth in bands
    )
    return planck(microns, kelvin) * np.exp(-optical_depth)


def _named(name: str, obs: Observation) -> np.ndarray:
    if name == "flat":
        return np.ones_like(obs.wavelengths)
    if name == "white":
        if obs.psf is None:
            raise InputError("The spectrum 'white' needs the star's counts; give a psf, or use 'flat'.")
        counts = np.nansum(obs.psf, (1, 2), float)
        return np.divide(1, counts, np.zeros_like(counts), where=counts > 0)
    if kind := re.fullmatch(r"([LT])(\d(?:\.\d)?)?", name.upper()):
        microns = np.geomspace(0.5 * obs.wavelengths.min(), 2 * obs.wavelengths.max(), 2000)
        return np.column_stack([microns, dwarf(microns, 10 * (kind[1] == "T") + float(kind[2] or 5))])
    raise InputError(f"The spectrum {name!r} is unknown; give 'flat', 'white', 'L0' to 'T9', or numbers.")


def template_bank(templates: Any, obs: Observation) -> list[Template]:
    """The distinct templates of a search, from a list or from a dict by name. It may also hold "line"."""
    if isinstance(templates, str | Template | np.ndarray):
        templates = [templates]
    if not isinstance(templates, Mapping):
        templates = {f"user {number}": spectrum for number, spectrum in enumerate(templates, 1)}
    bank: list[Template] = []
    for name, spectrum in templates.items():
        if isinstance(spectrum, str) and spectrum == LINE:
            channels = len(obs.wavelengths)
            spectrum = Template(LINE, channels * np.eye(channels)[channels // 2], line=channels > 1)
        shape = template(spectrum, obs, name)
        if not any(
            np.allclose(shape.contrast, other.contrast) and shape.line == other.line for other in bank
        ):
            bank.append(shape)
    if not bank:
        raise InputError("No template was given; give at least one, such as 'flat'.")
    return bank
