"""What the results and their tables share."""

from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable

from s4hci.observation import Observation
from s4hci.prepare.scene import Scene


def described(columns: dict[str, tuple[Any, str | None, str]]) -> QTable:
    """A table from each column's values, format and description."""
    table = QTable({name: values for name, (values, _, _) in columns.items()})
    for name, (_, style, description) in columns.items():
        table[name].info.format, table[name].info.description = style, description
    return table


def magnitudes(contrast: Any) -> Any:
    """How much fainter than the star; NaN for a contrast that is not positive."""
    return -2.5 * np.log10(np.where(np.asarray(contrast) > 0, contrast, np.nan))


def in_other_units(obs: Observation, separation: Any, contrast: Any) -> dict[str, tuple[Any, str, str]]:
    """The columns that the pixel scale and the flux scale add."""
    columns = {}
    if obs.pixel_scale:
        columns["separation_mas"] = (separation * obs.pixel_scale, ".1f", "milliarcseconds")
    if not obs.relative:
        columns["delta_mag"] = (magnitudes(contrast), ".2f", "magnitudes fainter than the star")
    if obs.psf_flux is not None:
        columns["flux_jy"] = (np.multiply(contrast, obs.psf_flux.mean()) * u.Jy, ".3g", "flux density")
    return columns


def in_janskys(table: QTable, relative: bool) -> bool:
    """Whether its relative fluxes are flux densities."""
    return (
        relative
        and "flux_jy" in table.colnames
        and np.allclose(table["flux_jy"].value, table["contrast"], atol=0, equal_nan=True)
    )


def as_grid(chance: Any, factor: float = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The masses, the semi-major axes and the (mass, axis) values in the third column of such a table."""
    masses, axes = (np.unique(chance[name].value) for name in ("mass", "semi_major_axis"))
    return masses, axes, factor * np.reshape(chance.columns[2], (len(masses), -1))


def sky_facts(scene: Scene) -> dict[str, Any]:
    """The fields by which every result says what its numbers mean."""
    obs = scene.obs
    return {
        "fwhm": scene.fwhm,
        "pixel_scale": obs.pixel_scale,
        "oriented": bool(obs.oriented),
        "relative": bool(obs.relative),
        "name": obs.name,
    }
