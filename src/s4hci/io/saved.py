"""An observation saved as a folder of plain FITS files."""

import json
import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table

from s4hci.errors import InputError
from s4hci.io.assembly import ATTRIBUTES
from s4hci.io.draft import Draft
from s4hci.io.files import File, complaining, open_file
from s4hci.io.sequence import TIME_FIRST
from s4hci.io.side_files import fits_table
from s4hci.observation import Observation

VERSION = 2
_STAMP = "S4OBSFMT"
_UNITS = {"wavelengths": "um", "angles": "deg", "exposure_times": "s", "psf_flux": "Jy"}


def write(obs: Observation, folder: str | PathLike[str]) -> Path:
    """Save the observation so that `read(folder)` opens it again. Returns the path of its cube.

    Each array gets a file of its own. Only files that this function wrote are ever replaced.
    """
    folder, stars = Path(folder).expanduser(), {f"reference{n}_": s for n, s in enumerate(obs.references, 1)}
    files = {
        folder / _file_name(prefix, name): star
        for prefix, star in {"": obs, **stars}.items()
        for name in ATTRIBUTES
        if isinstance(vars(star)[name], np.ndarray)
    }
    for path in files:
        if path.exists() and not _is_ours(path):
            raise InputError(f"{path} exists, and s4hci did not write it; give another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The cube goes first and comes last, so that no mixture can be read.
        for name in ATTRIBUTES:
            for stale in (folder / _file_name("", name), *folder.glob(_file_name("reference*_", name))):
                if stale.exists() and _is_ours(stale):
                    stale.unlink()
        for prefix, star in {**stars, "": obs}.items():
            _write_star(star, folder, prefix, [] if prefix else list(stars))
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error}); give another folder.") from error
    return folder / _file_name("", "data")


def _write_star(obs: Observation, folder: Path, prefix: str, references: list[str]) -> None:
    values = {name: vars(obs)[name] for name in ATTRIBUTES} | {"references": references}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    rest = {name: value for name, value in values.items() if name not in arrays and value is not None}
    for name in reversed(arrays):
        hdus = fits.HDUList([_primary(name, arrays[name])])
        if name == "data":
            hdus.append(_attributes(rest | {"arrays": list(arrays), "prefix": prefix}))
        hdus.writeto(folder / _file_name(prefix, name))


def choose(files: list[File]) -> list[File]:
    return [file for file in files if not re.match(r"reference\d+_", file.stem)] or files


def recognises(file: File) -> bool:
    return file.get(_STAMP) is not None and file.text("S4ARRAY") == "data"


def describe(draft: Draft) -> None:
    cube = draft.first
    if len(draft.cubes) > 1:
        raise InputError(f"{cube.path} and {draft.cubes[1].path} are each a whole observation; give one.")
    if cube.number(_STAMP) not in range(1, VERSION + 1):
        raise InputError(
            f"{cube.path} has format {cube.text(_STAMP)}, and this s4hci reads {VERSION}; upgrade it."
        )
    with complaining(cube.path):
        stored = {name: json.loads(value) for name, value in fits_table(cube.path, 1).cells}
        arrays, origins = stored.pop("arrays"), stored.pop("provenance")
    prefix = stored.pop("prefix", "")
    draft.references = [
        [cube.path.with_name(_file_name(one, "data"))] for one in stored.pop("references", ())
    ]
    if cube.number(_STAMP) == 1 and stored["mirror"]:  # it was added before the mirror, not on the sky
        stored["north_offset"] = -stored["north_offset"]
    draft.notes.extend(stored.pop("notes"))
    if draft.given("angles"):
        stored["oriented"] = True
    if draft.given("psf"):
        stored["relative"] = False
    draft.verbatim = True
    draft.values = stored | draft.values
    for name in arrays:
        if name != "data":
            draft.offer(name, cube.path.with_name(_file_name(prefix, name)))
    draft.offer("axes", TIME_FIRST, "the format")
    draft.values.setdefault("per_second", True)  # the exposures already share one unit
    draft.sources.update({name: text for name, text in origins.items() if not draft.given(name)})


def _file_name(prefix: str, attribute: str) -> str:
    return f"{prefix}{'cube' if attribute == 'data' else attribute}.fits"


def _is_ours(path: Path) -> bool:
    try:
        return open_file(path).get(_STAMP) is not None
    except InputError:
        return False


def _primary(name: str, array: np.ndarray) -> fits.PrimaryHDU:
    hdu = fits.PrimaryHDU(np.atleast_1d(array.view("u1") if array.dtype == bool else array))
    hdu.header[_STAMP] = (VERSION, "format of this s4hci observation")
    hdu.header["S4ARRAY"] = (name, "the attribute that this file holds")
    if name in _UNITS:
        hdu.header["BUNIT"] = _UNITS[name]
    return hdu


def _attributes(values: dict[str, Any]) -> fits.BinTableHDU:
    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else dict(value)

    texts = [json.dumps(value, default=plain) for value in values.values()]
    return fits.BinTableHDU(Table({"NAME": list(values), "JSON": texts}), name="ATTRIBUTES")
