"""A draft's small values as numbers, with complaints that name the file at fault."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import holds_arrays, main_image, open_file
from s4hci.io.side_files import Column, microns, read_column, read_pairs, read_spectrum
from s4hci.observation import Observation


def checked(draft: Draft, **values: Any) -> Observation:
    try:
        return Observation(**values)
    except InputError as error:
        side = draft.values.get(re.split(r"\W", str(error))[0])
        raise InputError(f"{side if isinstance(side, Path) else draft.first.path}: {error}") from error


def column_of(draft: Draft, name: str, unit: Any = None) -> Column:
    value = draft.values[name]
    if isinstance(value, Path):
        return read_column(value, name)
    try:
        if isinstance(value, list | tuple) and any(isinstance(item, u.Quantity) for item in value):
            value = u.Quantity(value)
        if isinstance(value, u.Quantity) and unit is not None:
            return Column(np.atleast_1d(value.to_value(unit).squeeze()).astype(float), unit)
        return Column(np.atleast_1d(np.array(value, float).squeeze()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, or the path of a file of them: {error}") from error


def wavelengths_of(draft: Draft) -> np.ndarray:
    if "wavelengths" not in draft.values:
        raise InputError(
            f"{draft.first.path} does not state its wavelengths; give wavelengths, as a file with one per "
            "channel, or as a number if there is only one."
        )
    column = column_of(draft, "wavelengths", u.um)
    if not column.values.size or not np.isfinite(column.values).all():
        checked(draft, data=None, wavelengths=column.values)
    values, unit = microns(column)
    if column.unit is None and _are_scale_factors(column.values):
        raise InputError(
            f"The wavelengths ({draft.sources['wavelengths']}) fall to exactly 1, as VIP's scale_list does; "
            "give the wavelengths themselves, or state their unit."
        )
    if column.unit is None and unit != u.um:
        draft.notes.append(f"The wavelengths have no unit; from their size they were taken to be in {unit}.")
    return values


def _are_scale_factors(values: np.ndarray) -> bool:
    """Whether these are the longest wavelength over each one, whose inverses are the more evenly spaced."""
    if values.ndim != 1 or len(values) < 3 or values[-1] != 1 or not np.all(np.diff(values) < 0):
        return False
    own, inverse = (np.std(np.diff(x)) / np.ptp(x) for x in (values, 1 / values))
    return bool(inverse < 0.9 * own)


def small_files(draft: Draft) -> dict[str, Any]:
    def star_spectrum(path: Path) -> np.ndarray:
        table = read_pairs(path).values
        return np.atleast_1d(table) if table.ndim < 2 else read_spectrum(path)

    def transmission(path: Path) -> np.ndarray:
        if (
            holds_arrays(path)
            and min((shape := open_file(path).checked().shape)[-2:], default=0) > 3
            and shape[1:]
        ):
            return main_image(path).load("f4").squeeze()
        table = read_pairs(path)
        if table.unit is None or not table.unit.is_equivalent(u.mas) or table.values.ndim != 2:
            return table.values
        return in_pixels(draft, table.values * (table.unit.to(u.mas), 1))

    readers = {
        "star_spectrum": star_spectrum,
        "transmission": transmission,
        "spot_ratio": lambda path: read_column(path, "spot_ratio").values,
        **dict.fromkeys(("spots", "distortion", "psf_flux"), lambda path: main_image(path).load()),
    }
    return {
        name: read(path) for name, read in readers.items() if isinstance(path := draft.values.get(name), Path)
    }


def in_pixels(draft: Draft, table: np.ndarray) -> np.ndarray:
    """Rows of milliarcseconds and a value, as rows of pixels and that value."""
    probe = checked(
        draft, data=np.zeros((1, 1, 1)), wavelengths=1, pixel_scale=draft.values.get("pixel_scale")
    )
    return np.column_stack([probe.pixels(table[:, 0] * u.mas), table[:, 1]])
