"""Which stars were given, and the name of each one's folder."""

import glob
import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path

from s4hci.errors import InputError
from s4hci.io.paths import Paths
from s4hci.surveys.records import Record, star_records

LONGEST = 200  # bytes in a name; file systems allow 255


def sources(stars: Paths, ours: Collection[Path]) -> list[Path]:
    """Each star once, as an absolute path. A glob gives a star for each match, but for those in `ours`."""
    given = list(stars) if isinstance(stars, Iterable) and not isinstance(stars, str) else [stars]
    if not all(isinstance(star, str | os.PathLike) and str(star) for star in given):
        raise InputError("A survey reads its stars from disk; give the path of each star's folder.")
    paths: dict[str, Path] = {}
    for star in given:
        pattern = Path(star).expanduser()
        matches = [] if os.path.lexists(pattern) else sorted(glob.glob(str(pattern)))  # noqa: PTH207
        for path in [Path(match) for match in matches] or [pattern]:
            real = os.path.realpath(path)
            if Path(real) not in ours:
                paths.setdefault(real, Path(real) if ".." in path.parts else path.absolute())
    if not paths:
        raise InputError("No star was given; give a folder for each, other than the output's.")
    return list(paths.values())


def named(paths: list[Path], output: Path, reserved: Iterable[str]) -> dict[str, Path]:
    """By name, in order. A name stays with its source for good, so no star's result replaces another's."""
    records = {path.stem: Record.load(path) for path in sorted(star_records(output).glob("*.json"))}
    earlier = {record.source: name for name, record in records.items() if record}
    # Some file systems ignore case.
    taken = {name.casefold() for name in (*earlier.values(), *reserved)}
    wanted = Counter(name.casefold() for path in paths for name in _tails(path))
    stars = {}
    for path in sorted(paths):
        name = earlier.get(os.path.realpath(path)) or next(
            name for name in _choices(path) if wanted[name.casefold()] < 2 and name.casefold() not in taken
        )
        taken.add(name.casefold())
        stars[name] = path
    return dict(sorted(stars.items()))


def _tails(path: Path) -> list[str]:
    """For /data/2019/HD1: HD1, 2019-HD1 and data-2019-HD1. A file goes by its stem."""
    parts = [*path.parts[1:-1], path.stem if os.path.isfile(path) else path.name]  # noqa: PTH113
    names = ("-".join(parts[start:]).lstrip(".") for start in reversed(range(len(parts))))
    return [name for name in names if 0 < len(os.fsencode(name)) <= LONGEST]


def _choices(path: Path) -> Iterator[str]:
    yield from _tails(path)
    for number in count():
        yield f"star-{hashlib.sha256(os.fsencode(f'{path}{number}')).hexdigest()[:8]}"
