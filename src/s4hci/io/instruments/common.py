"""What several instruments' readers need."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.io.chronology import time_of
from s4hci.io.draft import Draft
from s4hci.io.files import File

RAW_WIDTH = 2048  # of all these instruments' detectors


def is_raw(file: File) -> bool:
    return file.number("NAXIS1") == RAW_WIDTH


def one_stage(files: list[File], stage: Callable[[File], Any]) -> list[File]:
    """Each exposure once, where a folder holds it at several stages: the fullest stage, then the highest."""
    stages = [stage(file) for file in files]
    best = max(stages, key=lambda one: (stages.count(one), one), default=None)
    times = {time_of(file) for file, one in zip(files, stages, strict=True) if one == best}
    return [
        file
        for file, one in zip(files, stages, strict=True)
        if one == best or not (np.isnan(time_of(file)) or time_of(file) in times)
    ]


def only_cube(draft: Draft) -> File:
    if len(draft.cubes) > 1:
        raise InputError(f"{draft.first.path} and {draft.cubes[1].path} are each a whole sequence; give one.")
    return draft.first


def need(draft: Draft, name: str, path: Path | None, expected: str, source: str = "") -> None:
    """Offer a side file without which the product cannot be read."""
    draft.offer(name, path, source)
    if name not in draft.values:
        raise InputError(f"{draft.first.path} has no {expected} beside it; put it there, or give {name}.")


def cropped_since(draft: Draft, places: np.ndarray, native: int) -> bool:
    """Whether the frames were cut down from their native width after these places were written."""
    size, known = np.array(draft.first.shape[:-3:-1]), places[np.isfinite(places).all(-1)]
    if not known.size:
        return False
    then, now = (np.abs(known.mean(0) - (width - 1) / 2).max() for width in (native, size))
    if stale := bool(then + 2 < now):
        draft.notes.append("The positions in the headers belong to larger frames, and were not used.")
    return stale


def offer_header_spots(draft: Draft, channels: int, native: int) -> None:
    """The keywords SATS<channel>_<spot>, which hold "x y" from 0."""
    spots = np.full((len(draft.cubes), channels, 4, 2), np.nan)
    for cube, found in zip(draft.cubes, spots, strict=True):
        for keyword in {key for header in cube.headers for key in header if key.startswith("SATS")}:
            index = re.fullmatch(r"SATS(\d+)_([0-3])", keyword)
            place = re.fullmatch(r"(-?\d+\.?\d*)\s+(-?\d+\.?\d*)", cube.text(keyword))
            if index and place and int(index[1]) < channels:
                found[int(index[1]), int(index[2])] = float(place[1]), float(place[2])
    spots[~spots.any(-1)] = np.nan  # a failed fit may be written as 0 0
    if not cropped_since(draft, spots, native):
        offer_spots(draft, spots[:, :, np.isfinite(spots).any((0, 1, 3))], "the SATS keywords")


def offer_spots(draft: Draft, spots: np.ndarray, source: str) -> None:
    """Offer (exposure, channel, spot, 2), unless an exposure has none: measuring beats borrowing."""
    stated = np.isfinite(spots).any((1, 2, 3))
    if stated.all():
        draft.offer("spots", spots, source)
    elif stated.any():
        draft.notes.append(
            f"{draft.cubes[stated.argmin()].path.name} lacks {source}, so none of them are used."
        )
