"""Tables of numbers in text files, as people and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.files import complaining

MOST_BYTES = 2**26
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)([ed][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?\d{1,3}([,. '])\d{3}(\1\d{3})*(?!\1)[.,]\d+")
_SPOILED = re.compile(r"n/?a|#(N/A|[A-Z/0]+[!?])|\([\d.,]+\)|[\d.,]+-", re.IGNORECASE)  # stands for a number
_COMMENT = re.compile(r'[ "]*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)')


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of cells under their names, which are empty where the file has none."""

    path: Path
    names: list[str]
    cells: np.ndarray  # (row, column)
    lines: list[int]

    def find(self, *patterns: str) -> int | None:
        """The column whose name matches the first pattern that any does."""
        for pattern in patterns:
            found = [i for i, name in enumerate(self.names) if re.search(pattern, name, re.IGNORECASE)]
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has columns {self.names[found[0]]!r} and {self.names[found[1]]!r}, "
                    "and either could be meant; keep one."
                )
            if found:
                return found[0]
        return None

    def numeric(self) -> list[int]:
        return [i for i, column in enumerate(self.cells.T) if any(number(c) is not None for c in column)]

    def numbers(self, column: int, gaps: bool = False) -> np.ndarray:
        """One column; with `gaps`, empty cells are NaN."""
        values = [np.nan if gaps and not cell else number(cell) for cell in self.cells[:, column]]
        if None in values:
            row = values.index(None)
            raise InputError(
                f"{self.path}, line {self.lines[row]}: {self.cells[row, column][:40]!r} is not a number; "
                "give one number in each row of that column."
            )
        return np.array(values)


def number(cell: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-").strip("°[]")
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return float(cell.lower().replace(",", ".").replace("d", "e")) if _NUMBER.fullmatch(cell) else None


def read_table(path: Path, columns: int = 1) -> Table:
    """The table in a text file, which should have at least this many columns."""
    with complaining(path):
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is past the limit of {MOST_BYTES:,} bytes of text; give a FITS file.")
        raw = path.read_bytes()
    text = unicodedata.normalize("NFKC", raw.decode(json.detect_encoding(raw), "replace"))
    if "\0" in text:
        raise InputError(f"{path} is not text, FITS or .npy; save it as CSV.")
    lines = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;|"\x1a')}
    body = {n: line.split(" #")[0] for n, line in lines.items() if not _COMMENT.match(line)}
    separator = _separator(path, list(body.values()), columns)
    rows = {n: _split(path, line, separator) for n, line in body.items()}
    numbered = [n for n, row in rows.items() if any(number(cell) is not None for cell in row)]
    if not numbered:
        raise InputError(f"{path} holds no numbers; give a table of them, as text, CSV or FITS.")
    # A title may hold a number too, but has words where the rows below have numbers.
    kinds = [number(cell) is not None for cell in rows[numbered[len(numbered) // 2]]]
    first = next((n for n, row in rows.items() if _is_data(row, kinds)), numbered[0])
    data = [n for n in rows if n >= first]
    width = max(len(rows[n]) for n in data)
    above = [line.lstrip("#%/ ") for n, line in lines.items() if n < first and re.search(r"[^-=#\s|+]", line)]
    names = _names(path, above[-1], separator, width) if above else [""] * width
    if len(above) > 1 and any(names) and all(map(_is_unit, names)):  # a row of units, under the names
        units, names = names, _names(path, above[-2], separator, width)
        names = [f"{name} {unit}".strip() for name, unit in zip(names, units, strict=True)]
    cells = np.array([rows[n] + [""] * (width - len(rows[n])) for n in data], object)
    return Table(path, names, cells, data)


def _is_unit(cell: str) -> bool:
    return not isinstance(u.Unit(cell.strip("()[]-"), parse_strict="silent"), u.UnrecognizedUnit)


def _is_data(row: list[str], kinds: list[bool]) -> bool:
    """Whether it is like a row with numbers in these columns, if only a spoiled one, and not a heading."""
    if row == ["", *map(str, range(len(kinds) - 1))]:  # how pandas heads unnamed columns
        return False
    numbers = [number(cell) is not None or bool(_SPOILED.fullmatch(cell)) for cell in row]
    words = [bool(cell) and not numeric for cell, numeric in zip(row, numbers, strict=True)]
    misplaced = any(
        word and numeric for word, numeric in zip(words, kinds + [True] * len(words), strict=False)
    )
    return any(numbers) and (not misplaced or (numbers[0] and len(row) >= len(kinds) > 1))


def _separator(path: Path, lines: list[str], columns: int) -> str:
    """Judged by the rows that hold the numbers, since titles hold anything."""
    rows = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in lines if re.search(r"\d", line)]
    rows = rows[len(rows) // 2 :]
    for separator in "\t;|":
        if rows and all(separator in row for row in rows):
            return separator
    if not any("," in row for row in rows):
        return " "
    if not all(
        re.fullmatch(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?", cell) for row in rows for cell in row.split()
    ):
        return ","
    if any(" " in row for row in rows):
        return " "
    # "1,25" is two whole numbers, or one with a decimal comma.
    if columns > 1 or any(
        re.fullmatch(r"[^\d,]*,[^\d,]+", line) for line in lines[: -len(rows)][-len(rows) - 2 :]
    ):
        return ","
    if all("," in row for row in rows) and is_counter(
        np.array([float(row.split(",")[0].replace("−", "-")) for row in rows])
    ):
        raise InputError(
            f"{path}: {rows[-1]!r} may be two columns, or one number with a decimal comma; "
            "add a row that names the columns, or use decimal points."
        )
    return " "


def is_counter(values: np.ndarray) -> bool:
    return bool(values[0] >= 0 and values[0] % 1 == 0 and np.all(np.diff(values) == 1))


def _split(path: Path, line: str, separator: str) -> list[str]:
    line = " ".join(re.split(r"[ \t]+", line.strip())) if separator == " " else line
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV.") from error
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names(path: Path, line: str, separator: str, width: int) -> list[str]:
    if width == 1 and separator == " ":
        return [line.strip(' \t,;"')]
    if separator == " ":
        line = re.sub(r"\s+(?=[(\[])", "", line.split(";")[0])  # a unit stays with its name
    names = _split(path, line, separator)
    return (
        names[:width] if len(names) >= width and (separator != " " or len(names) == width) else [""] * width
    )
