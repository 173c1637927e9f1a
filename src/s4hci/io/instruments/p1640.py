"""Project 1640 at Palomar: PCXP cubes, one file per exposure, whose headers say little."""

from pathlib import Path

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import File, holds_arrays, open_file
from s4hci.io.generic import offer_conditions, offer_named, role
from s4hci.io.instruments.common import offer_spots
from s4hci.io.side_files import read_rows
from s4hci.io.values import wavelengths_of

CHANNELS = 32


def recognises(file: File) -> bool:
    if len(file.shape) != 3 or role(file.path, file.shape) == "psf" or not file.headers:
        return False
    if instrument := file.text("INSTRUME"):
        return "1640" in instrument
    marked = "occulted" in file.stem.lower() or (file.get("EXP_TIME") and file.get("INIT_AM", "FINL_AM"))
    return file.shape[0] == CHANNELS and bool(marked or file.shape[1:] == (250, 250))


def choose(files: list[File]) -> list[File]:
    return [file for file in files if "occulted" in file.stem.lower()] or files


def describe(draft: Draft) -> None:
    draft.offer("psf", _cores(draft) or None, "core cubes")
    offer_named(draft)  # a side file beats the nominal values
    if "wavelengths" in draft.values and len(wavelengths_of(draft)) != CHANNELS:
        draft.sources["reader"] = "generic"  # the shape was a coincidence
        return
    draft.offer("instrument", "P1640", "the reader")
    draft.offer("wavelengths", np.linspace(0.969, 1.797, CHANNELS), "P1640's nominal grid")
    draft.offer("pixel_scale", 19.2, "P1640's nominal value; 19.35 is also quoted")
    draft.offer("diameter", 5.05, "the Hale telescope")
    draft.offer("mask_radius", 187.5 * u.mas, "P1640's mask")
    draft.likely_counts = True
    airmass = (draft.mean("INIT_AM", "FINL_AM") + draft.mean("FINL_AM", "INIT_AM")) / 2
    offer_conditions(draft, airmass=airmass, seeing=draft.mean("SEEING"))
    if not {"angles", "north_offset"} & set(draft.values):
        draft.notes.append(
            "P1640's orientation is unverified, so position angles are in the detector's frame. "
            "Give north_offset and mirror to put them on the sky."
        )
    _spots(draft)


def _cores(draft: Draft) -> list[Path]:
    """The unocculted cubes among the input, which must be of this star."""
    cores = [path for path, kind in draft.side_files.items() if kind == "psf" and holds_arrays(path)]
    if "psf" not in draft.values and "name" not in draft.values:
        Draft([*draft.cubes, *map(open_file, cores)]).shared("stars", lambda file: file.text("OBJECT"))
    return cores


def _spots(draft: Draft) -> None:
    """pyKLIP's tables: a file per spot, a line per channel, row before column."""
    paths = [[cube.path.with_name(f"{cube.stem}-spot{j}.csv") for j in range(4)] for cube in draft.cubes]
    if "spots" in draft.values or not any(path.exists() for four in paths for path in four):
        return
    spots = np.full((len(paths), CHANNELS, 4, 2), np.nan)
    for found, four in zip(spots, paths, strict=True):
        for j, path in enumerate(four):
            if path.exists():
                rows = read_rows(path, gaps=True).values
                if rows.shape != (CHANNELS, 2):
                    raise InputError(
                        f"{path} has shape {rows.shape}; give a row and a column for 32 channels."
                    )
                found[:, j] = rows[:, ::-1]
                draft.used.append(path)
    offer_spots(draft, spots, "the -spot CSV files")
