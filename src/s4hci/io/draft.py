"""What is known of an observation while its files are being read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.io.files import ARRAY_SUFFIX, File, Image, stem

GIVEN = "given"


@dataclass(frozen=True)
class Planes:
    """Arrays like the data's, one for each cube, and what turns them into a variance or a mask."""

    images: list[Image]
    power: int = 1  # that makes a variance: 2 for errors, -1 for an inverse variance
    bits: int = -1  # of a flag, that make a value unusable
    saturated: int = 0  # those of them that mean saturation


class PerFile(tuple[float, ...]):
    """A number for each cube, which holds for every exposure in it."""


@dataclass
class Draft:
    """The first value offered for a name stands: the user's, then the instrument's, then any header's.

    Attributes:
        cubes: The science files, in the order of their exposures.
        values: By keyword of `read`. A path or `Planes` is loaded only if it stands.
        sources: Where each value came from.
        notes: What a reader of the results should know.
        used: The side files that were read.
        side_files: The files among the input whose names give them a role, and that role.
        counting_times: Per cube, the seconds over which its values were counted, if not its exposure time.
        likely_counts: Whether to take the values for counts when nothing tells.
        clockwise: Whether the angles run the other way.
        verbatim: Whether the values are final, so that nothing is added from keywords and names.
        dithers: (frame, 2): how far the star was moved in the science frames, and in the waffle frames.
        references: For each reference star, its files.
        in_step: The names whose values are known to follow the order of `cubes`.
    """

    cubes: list[File] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    used: list[Path] = field(default_factory=list)
    side_files: dict[Path, str] = field(default_factory=dict)
    counting_times: tuple[float, ...] = ()
    likely_counts: bool = False
    clockwise: bool = False
    verbatim: bool = False
    dithers: tuple[Any, Any] = (np.zeros((1, 2)),) * 2
    references: list[list[Path]] = field(default_factory=list)
    in_step: set[str] = field(default_factory=set)

    @property
    def first(self) -> File:
        return self.cubes[0]

    def offer(self, name: str, value: Any, source: str = "", note: str = "") -> bool:
        """Take the value, unless it is unknown (None or NaN) or there is one. Says whether it was taken."""
        if name in self.values or value is None or (isinstance(value, float) and np.isnan(value)):
            return False
        self.values[name] = value
        paths = [path for path in (value if isinstance(value, list) else [value]) if isinstance(path, Path)]
        self.used += paths
        source = ", ".join(filter(None, [*(path.name for path in paths), source]))
        self.sources[name] = source
        if note:
            self.notes.append(note)
        return True

    def given(self, name: str) -> bool:
        return self.sources.get(name, "").endswith(GIVEN)

    def numbers(self, *keywords: str) -> np.ndarray:
        """Each cube's value of a keyword; NaN where it has none."""
        return np.array([cube.number(*keywords) for cube in self.cubes])

    def required(self, name: str, *keywords: str) -> np.ndarray:
        """Each cube's value of a keyword that `name` is made from."""
        values = self.numbers(*keywords)
        if name not in self.values and np.isnan(values).any():
            lacking = self.cubes[np.isnan(values).argmax()].path
            raise InputError(
                f"{lacking} has no number in {keywords[0]}; give {name}, or leave that file out."
            )
        return values

    def mean(self, *keywords: str) -> float:
        values = self.numbers(*keywords)
        return float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan

    def shared(self, what: str, of: Callable[[File], Any]) -> Any:
        """The value that all cubes must agree on, but for those that do not state it."""
        stated = [(cube.path, value) for cube in self.cubes if (value := of(cube))]
        for path, value in stated:
            if _plain(value) != _plain(stated[0][1]):
                raise InputError(
                    f"{path} and {stated[0][0]} are a mix of {what}, {value!r} and {stated[0][1]!r}; "
                    "give the files of one sequence."
                )
        return stated[0][1] if stated else of(self.first)


def undithered(draft: Draft, centers: np.ndarray) -> tuple[np.ndarray, float]:
    """The star in the science frames, from its (frame, channel, 2) places in separate ones; and its drift."""
    science, waffles = draft.dithers
    still = centers - (waffles[:, None] if len(waffles) == len(centers) else waffles.mean(0))
    return np.nanmean(still, 0) + science[:, None], float(np.nanstd(still.mean(1), 0).max())


def beside(path: Path, name: str) -> Path | None:
    """The FITS file with that stem in the same folder, compressed or not."""
    found = (other for other in sorted(path.parent.iterdir()) if stem(other) == name)
    return next((other for other in found if ARRAY_SUFFIX.search(other.name)), None)


def _plain(value: Any) -> Any:
    """A name without its case, spaces and underscores."""
    return "".join(value.casefold().replace("_", " ").split()) if isinstance(value, str) else value
