"""A table of stars, for a survey."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.io.side_files import open_table
from s4hci.star import Star


def read_stars(path: Path) -> dict[str, Star]:
    """By name. The columns are `Star`'s values, with pmra, pmdec and mag_BAND; a cell may be empty."""
    table = open_table(path)
    heads = [name.partition(" ") for name in table.names]
    if "name" not in (names := [name if name.startswith("mag_") else name.lower() for name, *_ in heads]):
        raise InputError(f"{path} has no column 'name'; give each star the name of its folder.")
    columns = {name: table.numbers(index, gaps=True) for index, name in enumerate(names) if name != "name"}
    units = {name: unit.strip("[]() ") for name, (*_, unit) in zip(names, heads, strict=True)}
    stars = {}
    for row, label in enumerate(table.cells[:, names.index("name")]):
        given = {
            name: f"{v[row]} {units[name]}" if units[name] else v[row]
            for name, v in columns.items()
            if np.isfinite(v[row])
        }
        if label in stars:
            raise InputError(f"{path} names {label} twice; give each star one row.")
        try:
            stars[label] = Star.of(_values(given) | {"name": label})
        except InputError as error:
            raise InputError(f"{path}, line {table.lines[row]}: {error}") from error
    return stars


def _values(cells: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {"magnitudes": {}, "magnitude_errors": {}}
    for end in ("", "_error"):
        if f"pmra{end}" in cells or f"pmdec{end}" in cells:
            values[f"proper_motion{end}"] = [cells.pop(axis + end, np.nan) for axis in ("pmra", "pmdec")]
    for name, cell in cells.items():
        if band := re.fullmatch(r"mag_(.+?)(_error)?", name):
            values["magnitude_errors" if band[2] else "magnitudes"][band[1]] = cell
        else:
            values[name] = cell
    return values
