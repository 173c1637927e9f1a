"""Side files: lists and small tables of numbers, from FITS, .npy or text, with their units."""

import re
import warnings
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import ascii, fits
from astropy.utils.exceptions import AstropyWarning

from s4hci.errors import InputError
from s4hci.io.files import complaining, holds_arrays, open_file
from s4hci.io.text import Table, is_counter, read_table
from s4hci.observation import FLUX_UNIT

MOST_ENTRIES = 2**24
_COLUMNS = {  # what a column may be called, the surest name first
    "wavelengths": (r"^wavelengths?\W*$", r"wave|lam|lbda|λ|^wv?ls?\b|micron"),
    "angles": (
        r"^derot.?angle$",
        r"derot",
        r"^angles?\b",
        r"^parang$",
        r"(?<!hour.)angle|parang|parallactic|rot|^pa\b",
    ),
    "exposure_times": (r"exp.*time|itime|\bdit$", r"exposure.*\bs\b|seconds"),
    "spot_ratio": (r"ratio",),
    "star_flux": (r"flux|transp",),
}
_PAIRS = (  # two columns that may come in any order, or among others
    ((r"^x",), (r"^y",)),
    ((r"^(wave|lam|λ|wv?l\b)",), (r"^flux$", r"^(flux|f_?lam)(?!.*(err|unc|sig))")),
    ((r"^(sep|rad)",), (r"^(trans|through)",)),
)
_COUNTERS = r"frames?|index|channel|exposure|number|[in]"
_UNITS = {
    "nm|nanomet(er|re)s?": u.nm,
    "[uµμ]m|microns?|micromet(er|re)s?": u.um,
    "aa|å|[aå]ngstr[oö]e?ms?": u.AA,
    "m|met(er|re)s?": u.m,
    "rad|radians?": u.rad,
    "deg|degrees?": u.deg,
    "mas": u.mas,
    "arcsec(onds?)?": u.arcsec,
    "ms": u.ms,
    "min|minutes?": u.min,
}


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, the unit that came with them if any, and the file that each belongs to if that is said."""

    values: np.ndarray
    unit: Any = None
    owners: tuple[str, ...] = ()
    flux_unit: Any = None  # of a second column

    def to(self, unit: Any) -> np.ndarray:
        stated = self.unit is not None and self.unit.is_equivalent(unit)
        return self.values * self.unit.to(unit) if stated else self.values


def unit_in(label: str) -> Any:
    """The unit that a column's name or a header's value mentions."""
    words = re.findall(r"(?:[^\W\d_]|\ufffd)+", label.lower())
    return next((unit for word in words for names, unit in _UNITS.items() if re.fullmatch(names, word)), None)


def read_column(path: Path, name: str) -> Column:
    """One number per channel or exposure."""
    source = _open(path, 1)
    if isinstance(source, Column):
        values = np.atleast_1d(source.values.squeeze())
        if name == "angles" and values.ndim == 2 and 2 in values.shape:
            values = _without_airmass(values)
        if values.ndim != 1:
            raise InputError(
                f"{path} holds an array of shape {source.values.shape}; give one list of {name}."
            )
        return Column(values, source.unit)
    column, numeric = source.find(*_COLUMNS[name]), source.numeric()
    if column is None and len(source.cells) == 1 and not any(source.names):
        return Column(np.concatenate([source.numbers(i) for i in range(numeric[0], len(source.names))]))
    if column is None:
        if len(numeric) == 2 and is_counter(source.numbers(numeric[0])):
            numeric = numeric[1:]
        if len(numeric) == 1 and re.fullmatch(_COUNTERS, source.names[numeric[0]], re.IGNORECASE):
            numeric = []
        if len(numeric) != 1:
            raise InputError(
                f"{path} has {len(numeric)} columns of numbers, and none is named as {name}; "
                f"head the right one {name!r}, or keep only that."
            )
        column = numeric[0]
    owners = next((tuple(cells) for cells in source.cells.T if holds_arrays(Path(cells[0]))), ())
    return Column(source.numbers(column), unit_in(source.names[column]), owners)


def _without_airmass(pairs: np.ndarray) -> np.ndarray:
    """The Data Challenge lists airmasses beside its angles, along either axis."""
    rows = [*(pairs if len(pairs) == 2 else ()), *(pairs.T if pairs.shape[1] == 2 else ())]
    airmass = [bool(np.all((row >= 1) & (row < 4))) for row in rows]
    angles = [rows[i] for i in range(len(rows)) if airmass[i ^ 1] and not airmass[i]]
    return angles[0] if len(angles) == 1 else pairs


def read_rows(path: Path, gaps: bool = False) -> Column:
    """(row, column): every column of numbers, with the unit of the first. FITS arrays keep their shape."""
    source = _open(path, 2)
    if isinstance(source, Column):
        return source
    numeric = source.numeric()
    for patterns in _PAIRS:
        named = [source.find(*names) for names in patterns] if any(source.names) else [None]
        if None not in named and len(set(named)) == 2:
            numeric = [column for column in named if column is not None]
            break
    if len(numeric) > 2 and len(source.cells) > 2:
        first = source.numbers(numeric[0], gaps)
        numeric = numeric[1:] if first[0] <= 1 and is_counter(first) else numeric
    if not numeric:
        raise InputError(f"{path} holds no numbers; give a table of them.")
    rows = np.column_stack([source.numbers(i, gaps) for i in numeric[:2]])
    stated = re.sub(r"^\w*\s*", "", source.names[numeric[:2][-1]]).strip("[]")
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        flux_unit = u.Unit(stated, parse_strict="silent")
    return Column(rows, unit_in(source.names[numeric[0]]), flux_unit=flux_unit)


def read_pairs(path: Path) -> Column:
    """(n, 2): an abscissa, such as wavelength, and a value; or one plain list."""
    rows = read_rows(path, gaps=True)
    values = rows.values.squeeze()
    if values.ndim == 2 and len(values) <= 3 < values.shape[1]:
        values = values.T
    return replace(rows, values=values[:, :2] if values.ndim == 2 else values)


def read_spectrum(path: str | PathLike[str]) -> np.ndarray:
    """Rows of microns and flux, by rising wavelength, from a table. A stated unit of flux is converted."""
    path = Path(path).expanduser()
    pairs = read_pairs(path)
    rows = pairs.values[np.isfinite(pairs.values).all(1)] if pairs.values.ndim == 2 else np.empty(0)
    if len(rows) < 2:
        raise InputError(f"{path} is not a spectrum; give two columns, of wavelength and flux.")
    rows[:, 0] = microns(Column(rows[:, 0], pairs.unit))[0]
    density = u.spectral_density(rows[:, 0] * u.um)
    if pairs.flux_unit is not None and pairs.flux_unit.is_equivalent(FLUX_UNIT, density):
        rows[:, 1] = pairs.flux_unit.to(FLUX_UNIT, rows[:, 1], density)
    return rows[np.argsort(rows[:, 0])]


def microns(column: Column) -> tuple[np.ndarray, Any]:
    """Wavelengths in microns, and the unit that they came in. An unstated one is told from their size."""
    unit = column.unit
    if unit is None or not unit.is_equivalent(u.um):
        typical = np.median(column.values)
        unit = u.m if typical < 1e-4 else u.um if typical < 100 else u.nm if typical < 5500 else u.AA
    return column.values * unit.to(u.um), unit


def fits_table(path: Path, hdu: int) -> Table:
    """A FITS table, as if it were text. One row of arrays, as IDL saves them, counts as columns."""
    with complaining(path), warnings.catch_warnings(action="ignore", category=AstropyWarning):
        data = fits.getdata(path, hdu, memmap=False)
        columns = [column for column in data.columns if np.size(data[column.name]) > 0]
        length = max(np.size(data[column.name]) for column in columns) if len(data) == 1 else len(data)
        columns = [column for column in columns if np.size(data[column.name]) == length]
        cells = np.array([[str(cell) for cell in np.ravel(data[column.name])] for column in columns], object)
    names = [f"{column.name} {column.unit or ''}".strip() for column in columns]
    return Table(path, names, cells.T, list(range(1, length + 1)))


def open_table(path: Path) -> Table:
    table = _open(path, 2)
    if isinstance(table, Column):
        raise InputError(f"{path} holds an array; give a table with named columns.")
    return table


def _open(path: Path, columns: int) -> Column | Table:
    if path.suffix.lower() == ".ecsv":
        with complaining(path):
            stated = ascii.read(path, format="ecsv", encoding="utf-8-sig").columns.values()
        names = [f"{column.info.name} {column.unit or ''}".strip() for column in stated]
        cells = np.array(
            [["" if cell is np.ma.masked else str(cell) for cell in column.value] for column in stated],
            object,
        ).T
        return Table(path, names, cells, list(range(1, len(cells) + 1)))
    if not holds_arrays(path):
        return read_table(path, columns)
    file = open_file(path).checked()
    tables = [i for i, header in enumerate(file.headers) if "TFIELDS" in header]
    if tables and not file.images:
        return fits_table(path, tables[0])
    image = file.image()
    if np.prod(image.shape) > MOST_ENTRIES:
        raise InputError(f"{path} holds an array of shape {image.shape}, where a short list is needed.")
    return Column(image.load(), unit_in(file.text("BUNIT", "UNIT")))
