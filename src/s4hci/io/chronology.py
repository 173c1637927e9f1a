"""The order of exposures, and which entry of a user's list belongs to which."""

import re
import warnings
from pathlib import Path

import numpy as np
from astropy.time import Time

from s4hci.errors import InputError
from s4hci.io.files import File, stem


def by_name(path: Path) -> list[str | int]:
    """A sort key under which cube_2 comes before cube_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path).lower()))]


def time_of(file: File) -> float:
    """The modified Julian date in its headers, or NaN."""
    mjd = file.number("EXPMID", "MJD-AVG", "MJD", "MJD-OBS")
    if mjd > 0:
        return mjd
    date, clock = file.text("DATE-OBS", "UTC-DATE"), file.text("TIME-OBS", "UTSTART", "UTC-TIME", "UT")
    try:
        with warnings.catch_warnings(action="ignore"):  # of leap seconds yet to be announced
            return float(
                Time(f"{date}T{clock}" if len(date) == 10 and ":" in clock else date.replace(" ", "T")).mjd
            )
    except ValueError:
        return np.nan


def in_order(files: list[File]) -> tuple[list[File], str]:
    """The files in the order of their exposures, and in words which that is."""
    files = sorted(files, key=lambda file: by_name(file.path))
    if len(files) == 1:
        return files, "as stored in the file"
    times = np.array([time_of(file) for file in files])
    if np.isnan(times).any() or np.ptp(times) == 0:
        return files, "by file name, as the headers give no times to go by"
    return [files[i] for i in np.argsort(times, kind="stable")], "by time, from the headers"


def matched(cubes: list[File], owners: tuple[str, ...], table: Path) -> np.ndarray:
    """Each cube's row in a table that names the files."""
    names = [stem(Path(owner.replace("\\", "/"))) for owner in owners]
    for cube in cubes:
        if names.count(cube.stem) != 1:
            raise InputError(
                f"{table} names {cube.path.name} {names.count(cube.stem)} times; give it one row."
            )
    return np.array([names.index(cube.stem) for cube in cubes])


def pairing(
    cubes: list[File], counts: list[int], listed: list[Path], angles: np.ndarray | None, order: str | None
) -> tuple[np.ndarray, str]:
    """Each exposure's place in a list that has one entry per exposure, and the order that the list follows.

    A list may follow the times, the names, or the files as they were given. Where those differ, only one
    of them usually makes the field turn steadily.
    """
    paths = [cube.path for cube in cubes]
    orders = {"name": sorted(paths, key=by_name), "time": paths}
    if set(paths) <= set(listed):
        orders["given"] = [path for path in listed if path in paths]
    if order is not None and order not in orders:
        raise InputError(f"order is {order!r}; give one of {', '.join(orders)}.")
    size = dict(zip(paths, counts, strict=True))
    places: dict[tuple[int, ...], str] = {}
    for name in [order] if order else orders:
        start = dict(zip(orders[name], np.cumsum([0] + [size[path] for path in orders[name]]), strict=False))
        places.setdefault(tuple(start[path] + i for path in paths for i in range(size[path])), name)
    fitting = [p for p in places if len(places) == 1 or (angles is not None and _steady(angles[list(p)]))]
    if len(fitting) != 1:
        raise InputError(
            f"{paths[0]} and the other cubes come in different orders ({', '.join(places.values())}), and "
            f"the values listed per exposure may follow any; give order as one of those, or name each file "
            "beside its angle in the table."
        )
    return np.array(fitting[0]), places[fitting[0]]


def _steady(angles: np.ndarray) -> bool:
    steps = np.diff(np.unwrap(angles, period=360))
    return bool(np.all(steps >= 0) or np.all(steps <= 0))
