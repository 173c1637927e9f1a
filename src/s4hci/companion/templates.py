"""Spectral shapes of companions, as contrast against the star."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.observation import Observation, channel_means

DEFAULT_BANK = ("flat", "L5", "T6")
STAR_TEMPERATURE = 7500.0  # kelvin, where the user gives neither spectrum nor temperature

# Absorption bands as (centre, width) in microns, and relative optical depth.
_WATER = ((0.94, 0.025, 0.3), (1.14, 0.03, 0.3), (1.41, 0.07, 1.0), (1.88, 0.1, 1.0), (2.7, 0.22, 2.0))
_METHANE = ((1.16, 0.035, 0.6), (1.37, 0.04, 0.7), (1.71, 0.06, 0.8), (2.33, 0.12, 1.2), (3.3, 0.2, 1.5))


@dataclass(frozen=True, eq=False)
class Template:
    """A named spectral shape: contrast in each channel, with a mean of 1."""

    name: str
    contrast: np.ndarray


def template(spectrum: Any, obs: Observation, name: str = "user") -> Template:
    """The template for a spectrum, which is one of:

    - "flat", equal contrast in every channel; or "white", equal counts;
    - a spectral type from "L0" to "T9", or just "L" or "T";
    - a contrast for each channel;
    - rows of microns and the companion's flux per unit wavelength.
    """
    if isinstance(spectrum, Template):
        name, spectrum = spectrum.name, spectrum.contrast
    if isinstance(spectrum, str):
        name, spectrum = spectrum, _named(spectrum, obs)
    contrast = np.atleast_1d(np.asarray(spectrum, float))
    if contrast.ndim == 2:
        contrast = channel_means(f"The spectrum {name!r}", contrast, obs.wavelengths) / star_shape(obs)
    if contrast.shape != obs.wavelengths.shape or not 0 < contrast.mean() < np.inf:
        raise InputError(
            f"The spectrum {name!r} is unusable; give {len(obs.wavelengths)} finite contrasts with a "
            "positive mean, one per channel, or rows of microns and flux."
        )
    return Template(name, contrast / contrast.mean())


def star_shape(obs: Observation) -> np.ndarray:
    """The star's flux per unit wavelength in each channel, to within a factor."""
    if obs.star_spectrum is not None:
        return obs.star_spectrum
    return planck(obs.wavelengths, obs.star_temperature or STAR_TEMPERATURE)


def planck(microns: np.ndarray, kelvin: float) -> np.ndarray:
    return microns**-5 / np.expm1(14387.77 / (microns * kelvin))


def dwarf(microns: np.ndarray, subtype: float) -> np.ndarray:
    """Flux per unit wavelength of a dwarf of type L0 (0) to T9 (19): a warm continuum under absorption bands.

    Clouds redden the L dwarfs. They clear in the T dwarfs, whose light then comes from hotter depths
    between bands of water and methane, while hydrogen darkens the K band.
    """

    def trend(*values: float) -> float:
        return float(np.interp(subtype, (0, 8, 12, 16, 19), values))

    def depth(bands: tuple[tuple[float, float, float], ...]) -> np.ndarray:
        return sum(
            (tau * np.exp(-0.5 * ((microns - at) / width) ** 2) for at, width, tau in bands), 0 * microns
        )

    optical_depth = (
        trend(0.3, 0.8, 1.6, 3.0, 4.5) * depth(_WATER)
        + trend(0, 0.05, 0.4, 2.2, 3.5) * depth(_METHANE)
        + trend(0, 0, 0.2, 0.6, 1.0) * depth(((2.3, 0.35, 1.0),))
        + trend(1.5, 2.5, 3.0, 3.5, 4.0) * depth(((0.77, 0.14, 1.0),))  # the wing of potassium
    )
    return planck(microns, trend(2400, 1850, 2200, 2500, 2400)) * np.exp(-optical_depth)


def _named(name: str, obs: Observation) -> np.ndarray:
    if name == "flat":
        return np.ones_like(obs.wavelengths)
    if name == "white":
        assert obs.psf is not None
        counts = np.nansum(obs.psf, (1, 2), float)
        return np.divide(1, counts, np.zeros_like(counts), where=counts > 0)
    if kind := re.fullmatch(r"([LT])(\d(?:\.\d)?)?", name.upper()):
        microns = np.linspace(0.9 * obs.wavelengths.min(), 1.1 * obs.wavelengths.max(), 1000)
        return np.column_stack([microns, dwarf(microns, 10 * (kind[1] == "T") + float(kind[2] or 5))])
    raise InputError(f"The spectrum {name!r} is unknown; give 'flat', 'white', 'L0' to 'T9', or numbers.")
