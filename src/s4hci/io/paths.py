"""From the paths that a user gives to the files that they mean."""

import glob
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from s4hci.errors import InputError
from s4hci.io.chronology import by_name, time_of
from s4hci.io.files import File, complaining, holds_arrays, open_file
from s4hci.io.generic import role

Paths: TypeAlias = str | PathLike[str] | Iterable[str | PathLike[str]]
_TABLES = (".txt", ".csv", ".tsv", ".dat", ".ecsv")


@dataclass
class Found:
    """The input, sorted by kind.

    Attributes:
        files: FITS and .npy files, with their headers read.
        tables: Text files.
        listed: The files that were named one by one, in that order.
        where: The first path, for messages.
    """

    where: Path
    files: list[File] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    listed: list[Path] = field(default_factory=list)

    def roles(self, cubes: list[File]) -> dict[Path, str]:
        """The side files among the rest, and what each is for."""
        roles = {path: role(path) for path in self.tables}
        roles |= {file.path: role(file.path, file.shape) for file in self.files if file not in cubes}
        return {path: name for path, name in roles.items() if name}


def expand(pattern: str | PathLike[str]) -> list[Path]:
    """The file itself, or those in a folder, or those that match a glob."""
    path = Path(pattern).expanduser()
    with complaining(path):
        if path.is_file():
            return [path]
        if path.is_dir():
            paths = [other for other in path.iterdir() if not other.name.startswith(".")]
            paths += path.glob("[!.]*/**/jw*_cal*.fits*")  # JWST's archive gives each exposure a folder
        elif path.exists():
            raise InputError(f"{path} is neither a file nor a folder; give one of those.")
        elif not (paths := [Path(match) for match in glob.glob(str(path), recursive=True)]):  # noqa: PTH207
            problem = "matches no file" if glob.has_magic(str(path)) else "does not exist"
            raise InputError(f"{path} {problem}; check the path.")
        return sorted((other for other in paths if not other.is_dir()), key=by_name)


def find(paths: Paths, taken: list[Path]) -> Found:
    """The files behind the paths, without those already `taken` as side files."""
    patterns = [paths] if isinstance(paths, str | PathLike) else list(paths)
    if not patterns or not all(isinstance(pattern, str | PathLike) and str(pattern) for pattern in patterns):
        raise InputError("Give a file, a folder, a glob, or a list of those; arrays go to Observation.")
    found, seen = Found(Path(patterns[0])), {path.resolve() for path in taken}
    for pattern in patterns:
        for path in expand(pattern):
            named = path == Path(pattern).expanduser()
            if path.resolve() in seen and not (named and len(patterns) == 1):
                continue
            seen.add(path.resolve())
            found.listed += [path] * named
            if path.suffix.lower() in _TABLES and not (named and len(patterns) == 1):
                found.tables.append(path)
            elif holds_arrays(path) or (named and (len(patterns) == 1 or open_file(path).images)):
                found.files.append(open_file(path))
    return found


def is_result(file: File) -> bool:
    """Whether s4hci wrote it as a result."""
    return "s4hci" in file.text("CREATOR", "ORIGIN", "SOFTWARE").lower()


def plain_cubes(found: Found, files: list[File]) -> list[File]:
    """The science files, when no instrument's rules apply: the cubes that have no other role."""
    pictures = [file for file in files if len(file.shape) > 1 and min(file.shape[-2:]) > 3]
    if len(files) == 1 and files[0].path in found.listed:
        return files
    cubes = [file for file in pictures if role(file.path, file.shape) is None]
    if not cubes and all(file.path in found.listed for file in pictures):
        cubes = pictures
    if any(len(file.shape) > 2 for file in cubes):
        cubes = [file for file in cubes if len(file.shape) > 2 or file.path in found.listed]
    # Exposures are numbered. A stranger among them, or a second whole sequence, is another product.
    series = [re.sub(r"\d+", "0", file.stem) for file in cubes]
    usual, count = (Counter(series).most_common(1) or [("", 0)])[0]
    stems = Counter(file.path.with_name(file.stem) for file in cubes)
    whole = any(len(file.shape) == 4 for file in cubes)
    times = [time_of(file) for file in cubes]
    if not whole and len({time for time in times if time > 0}) == len(cubes):
        return cubes  # a product would have its parent's time, or none
    for file, name in zip(cubes, series, strict=True):
        twin = stems[file.path.with_name(file.stem)] > 1  # as of cube.fits and cube.fits.gz
        derived = name != usual and (whole or count > 1 or usual in name or name in usual)
        if (twin or derived) and file.path not in found.listed:
            other = next(
                other for other in cubes if other is not file and (not twin or other.stem == file.stem)
            )
            raise InputError(
                f"{file.path} may not be of one sequence with {other.path.name}; name the science files, "
                "one by one or with a glob that matches only them."
            )
    return cubes
