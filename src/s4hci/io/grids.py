"""Evolutionary models' magnitudes against mass and age, in the layouts in which they are published."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from astropy import units as u
from scipy.interpolate import LinearNDInterpolator

from s4hci.errors import InputError
from s4hci.io.files import complaining
from s4hci.io.side_files import open_table
from s4hci.io.text import number
from s4hci.text import folded

_UNITS = {"gyr": u.Gyr, "myr": u.Myr, "yr": u.yr, "mjup": u.Mjup, "jupitermass": u.Mjup, "msun": u.Msun}
_UNITS |= {"solmass": u.Msun, "mearth": u.Mearth, "earthmass": u.Mearth}


@dataclass(frozen=True, eq=False)
class Grid:
    """A row for each model: its age in Myr, its mass in Jupiters, and its absolute magnitude in one band."""

    ages: np.ndarray
    masses: np.ndarray
    magnitudes: np.ndarray
    band: str
    files: tuple[Path, ...]

    def isochrone(self, age: float) -> tuple[np.ndarray, np.ndarray]:
        """The masses, and their magnitudes at this age. Those whose tracks do not reach it are NaN."""
        masses, magnitudes = np.unique(self.masses), []
        for mass in masses:
            track = np.flatnonzero(self.masses == mass)
            track = track[self.ages[track].argsort()]
            logs = np.log10(self.ages[track]).round(4)  # a grid's own ages are rounded
            magnitudes.append(
                np.interp(round(np.log10(age), 4), logs, self.magnitudes[track], np.nan, np.nan)
            )
        return masses, np.array(magnitudes)


def read_grid(path: str | PathLike[str], band: str) -> Grid:
    """From BEX's or AMES-Cond's file, ATMO 2020's folder, Sonora Bobcat's folder, or a plain table."""
    path = Path(path).expanduser()
    with complaining(path):
        files = sorted(p for p in path.rglob("[!.]*") if p.is_file()) if path.is_dir() else [path]
        if tracks := [file for file in files if re.fullmatch(r"nc[-+]\d\.\d_co[\d.]+_age", file.name)]:
            return _bobcat(next((t for t in tracks if t.name == "nc+0.0_co1.0_age"), tracks[0]), band)
        if not (parts := [part for file in files if (part := _one_file(file, band, path.is_dir()))]):
            raise InputError(f"{path} holds no grid; give one set of filters, with a file for each mass.")
    ages, masses, magnitudes, names = zip(*parts, strict=True)
    columns = [np.concatenate(values) for values in (ages, masses, magnitudes)]
    if len(np.unique(np.transpose(columns[:2]), axis=0)) < 0.9 * len(columns[0]):
        raise InputError(f"{path} holds several models for each mass and age; give the folder of one set.")
    return _grid(columns[0], columns[1], columns[2], names[0], files)


def _grid(ages: np.ndarray, masses: np.ndarray, magnitudes: np.ndarray, band: str, files: list[Path]) -> Grid:
    sound = (ages > 0) & (masses > 0) & np.isfinite(magnitudes) & (magnitudes != 0)  # ATMO writes gaps as 0
    if len(np.unique(masses[sound])) < 2:
        raise InputError(f"{files[0]} has magnitudes in {band} for fewer than two masses; give a whole grid.")
    return Grid(ages[sound], masses[sound], magnitudes[sound], band, tuple(files))


def _one_file(
    path: Path, band: str, among_others: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str] | None:
    text = "" if path.suffix.lower() == ".fits" else path.read_text("utf-8-sig", "replace")
    if head := re.search(r"^#1:log\(Age.*", text, re.MULTILINE):
        names, rows = re.findall(r"\d+:([^,\s]+)", head[0]), _rows(path, text)
        ages, masses = 10 ** (rows[:, 0] - 6), rows[:, 1] * u.Mearth.to(u.Mjup)
    elif "t (Gyr)" in text:
        _, *blocks = re.split(r"t \(Gyr\) *= *(\S+)", text)
        parts = [_rows(path, block) for block in blocks[1::2]]
        rows, ages = (
            np.concatenate(parts),
            np.repeat(1000 * np.array(blocks[::2], float), list(map(len, parts))),
        )
        names = next(line for line in blocks[1].splitlines() if "M/Ms" in line).split()
        masses = rows[:, 0] * u.Msun.to(u.Mjup)
    elif re.match(r"#? *Mass\s+Age\s+Teff\s+Lum", text):
        names, rows = text.partition("\n")[0].split(), _rows(path, text)
        ages, masses = 1000 * rows[:, 1], rows[:, 0] * u.Msun.to(u.Mjup)
    elif "log Kzz" in text:
        raise InputError(f"{path} has no ages; give Sonora Bobcat's whole folder, with its evolution tables.")
    else:
        return None if among_others else _plain(path, band)
    index = _column(path, names, band)
    return (
        ages,
        masses,
        rows[:, index - len(names)],
        names[index],
    )  # from the right: the first names run together


def _rows(path: Path, text: str) -> np.ndarray:
    """The longest lines that hold nothing but numbers."""
    rows = [[number(word) for word in line.replace("*", " ").split()] for line in text.splitlines()]
    rows = [row for row in rows if row and None not in row]
    if not rows:
        raise InputError(f"{path} holds no rows of numbers; give the grid's file as it was downloaded.")
    width = max(map(len, rows))
    return np.array([row for row in rows if len(row) == width], float)


def _column(path: Path, names: list[str], band: str) -> int:
    def plain(name: str) -> str:
        return folded(name.replace("'", "p"))

    wanted = plain(band)
    for matches in (wanted.__eq__, lambda name: name == wanted + "a", lambda name: name.endswith(wanted)):
        if len(found := [index for index, name in enumerate(names) if matches(plain(name))]) == 1:
            return found[0]
    raise InputError(f"{path} has no single column for the band {band!r}; give one of {', '.join(names)}.")


def _plain(path: Path, band: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    table, values = open_table(path), []
    for name, unit in (("age", u.Myr), ("mass", u.Mjup)):
        if (index := table.find(rf"^{name}(\b|_)")) is None:
            raise InputError(
                f"{path} has no column {name!r}; give age in Myr, mass in Jupiters, and magnitudes."
            )
        label = folded(table.names[index][len(name) :])
        if label and not (label in _UNITS and _UNITS[label].is_equivalent(unit)):
            raise InputError(
                f"{path} has the column {table.names[index]!r}, of an unknown unit; give {name} in {unit}."
            )
        values.append(table.numbers(index) * _UNITS.get(label, unit).to(unit))
    names = [name.removesuffix(" mag") for name in table.names]
    index = _column(path, names, band)
    return values[0], values[1], table.numbers(index, gaps=True), names[index]


def _bobcat(tracks: Path, band: str) -> Grid:
    """Its magnitudes are apart, by temperature and gravity, and for each row's own radius."""
    metals = tracks.name[2:6]
    tables = [
        t
        for folder in list(tracks.parents)[:3]
        for t in sorted(folder.glob(f"*/mag_table*{metals}")) + sorted(folder.glob(f"mag_table*{metals}"))
    ]
    if not tables:
        raise InputError(f"{tracks} has no mag_table{metals} near it; give Sonora Bobcat's whole folder.")
    ages, masses, _, kelvin, gravity, radius = _rows(tracks, tracks.read_text()).T[:6]
    for path in tables:
        text = path.read_text()
        names = _bobcat_names(text)
        try:
            index, rows = _column(path, names, band), _rows(path, text)
        except InputError:
            if path is tables[-1]:
                raise
            continue
        at_one_radius = rows[:, index - len(names)] + 5 * np.log10(rows[:, 3])
        surface = LinearNDInterpolator(
            np.column_stack([np.log10(rows[:, 0]), rows[:, 1]]), at_one_radius, rescale=True
        )
        magnitudes = surface(np.log10(kelvin), gravity) - 5 * np.log10(radius)
        break
    return _grid(1000 * ages, masses * u.Msun.to(u.Mjup), magnitudes, names[index], [tracks, path])


def _bobcat_names(text: str) -> list[str]:
    """Each filter after its system, which the line above gives between bars."""
    lines = text.splitlines()
    at = next((n for n, line in enumerate(lines) if "Kzz" in line), 0)
    systems = list(re.finditer(r"[^|]+", lines[at - 1]))
    words = [word for word in re.finditer(r"\S+", lines[at]) if word.start() > lines[at].find("Kzz")]
    return [
        next((f"{s[0].strip()}_" for s in systems if s.start() <= w.start() <= s.end() and s[0].strip()), "")
        + w[0]
        for w in words
    ]
