"""`read`, and the register of readers."""

import difflib
import re
from collections.abc import Callable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from astropy import units as u

from s4hci.errors import InputError
from s4hci.io import generic
from s4hci.io.assembly import ATTRIBUTES, assemble
from s4hci.io.chronology import in_order
from s4hci.io.draft import GIVEN, Draft
from s4hci.io.files import File, open_file
from s4hci.io.instruments import READERS, Reader, jwst, pyklip, refusal, sphere
from s4hci.io.paths import Found, Paths, expand, find, is_result, plain_cubes
from s4hci.io.text import number
from s4hci.observation import Observation

OPTIONS = (
    "axes",
    "hdu",
    "order",
    "negate_angles",
    "per_second",
    "psf_scale",
    "waffle",
    "exposures",
    "channels",
    "background",
    "star_magnitude",
)
_LISTS = ("wavelengths", "angles", "center", "exposure_times", "spot_ratio", "variance", "star_spectrum")
_SEVERAL = ("psf", "background")  # may be more than one file
_FILES = (*_LISTS, *_SEVERAL, "star_flux", "mask", "transmission", "spots", "waffle")
# What holds for every star that the instrument saw, and so also serves to read reference stars.
OF_THE_INSTRUMENT = (
    *("instrument", "axes", "hdu", "per_second", "wavelengths", "pixel_scale", "mask_radius", "diameter"),
    *("transmission", "gain", "mirror", "channels", "distortion", "band"),
)
_GENERIC = Reader("generic", lambda file: False, lambda draft: None)


def read(paths: Paths, **overrides: Any) -> Observation:
    """Read a sequence of one star from a file, a folder, a glob, a list of those, or a pyKLIP dataset.

    Every keyword of `Observation` overrides what the files say, and those that are arrays may be paths.
    None means not given.

    Keyword Args:
        instrument: The name of the reader to use, such as "gpi" or "generic". Any other name is only a label.
        axes: Of 4-D files: "time,wavelength" or "wavelength,time".
        hdu: The number or name of the HDU that holds the data.
        order: Of the entries in a list per exposure, for many files: "time", "name" or "given".
        negate_angles: Whether to flip the sign of the angles.
        per_second: Whether the values are rates, which need no scaling for exposure time.
        psf_scale: The factor that brings the PSF to the data's units.
        waffle: A file of separate frames with satellite spots, to find the star in.
        background: Frames of the sky, in the data's units, whose mean is subtracted.
        star_magnitude: On the Vega scale, in the data's band. It stands in for `star_spectrum`.
        exposures, channels: Those to keep, as `Observation.select` takes them. Side files cover all.
    """
    return read_if(lambda blank: None, paths, overrides)


def read_if(
    admit: Callable[[Observation], object], paths: Paths, overrides: Mapping[str, Any]
) -> Observation:
    """As `read`. Before any cube is loaded, `admit` is shown blank data of their shape, and may refuse."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    draft, forced = Draft(), _named(overrides.get("instrument"))
    if forced:
        del overrides["instrument"]
    _offer(draft, overrides, GIVEN)
    if pyklip.is_dataset(paths):
        pyklip.describe(draft, paths)
        return assemble(draft, [], admit)
    found = find(paths, draft.used)
    reader, cubes = _science(found, forced)
    draft.cubes, draft.sources["exposure_order"] = in_order(cubes)
    draft.sources["reader"] = reader.name + (f", {GIVEN}" if forced else "")
    draft.side_files = found.roles(cubes)
    reader.describe(draft)
    if not draft.verbatim:
        if not reader.bundled:
            generic.offer_named(draft)
        if reader is _GENERIC:
            generic.offer_center(draft)
        generic.describe(draft)
        _note_unused(draft, found)
    shared = {name: value for name, value in overrides.items() if name in OF_THE_INSTRUMENT}
    draft.offer(
        "references", [read(files, **shared) for files in draft.references] or None, "among the files"
    )
    return assemble(draft, found.listed, admit)


def sequences(paths: Paths) -> list[dict[str, str]]:
    """The keywords of `read` that choose each star and filter, where files hold several; else nothing."""
    choices = jwst.choices([file for file in find(paths, []).files if jwst.recognises(file)])
    return [{"name": name, "band": band} for name, band in choices] if len(choices) > 1 else []


def register_reader(
    name: str, recognises: Callable[[File], bool], describe: Callable[[list[File]], Mapping[str, Any]]
) -> None:
    """Teach `read` another instrument. It is asked before the built-in ones, and replaces one of its name.

    Args:
        name: Of the instrument; `read(..., instrument=name)` forces this reader.
        recognises: Whether a `File` is one of its science cubes.
        describe: From those files, in the order of their exposures, to keywords of `read`.
    """

    def offer(draft: Draft) -> None:
        values = {"instrument": name, **describe(list(draft.cubes))}
        _offer(draft, values, f"the reader {name}")
        draft.in_step.update(key for key in values if not draft.given(key))

    READERS[:] = [Reader(name, recognises, offer), *(r for r in READERS if r.name.lower() != name.lower())]


def check_keywords(overrides: Mapping[str, Any]) -> None:
    """Refuse those that `read` would refuse whatever the files, such as the path of a missing file."""
    _offer(Draft(), overrides, GIVEN)


def _named(name: Any) -> Reader | None:
    return next((reader for reader in (*READERS, _GENERIC) if reader.name.lower() == str(name).lower()), None)


def _offer(draft: Draft, values: Mapping[str, Any], source: str) -> None:
    for name, value in values.items():
        if name not in (known := (*ATTRIBUTES, *OPTIONS)):
            close = difflib.get_close_matches(name, known, 1) or known
            raise InputError(f"read has no keyword {name!r}; give {' or '.join(close)}.")
        if name in _FILES and isinstance(value, str | PathLike):
            value = _numbers_or_path(name, value)
        elif (
            name in _SEVERAL
            and isinstance(value, list | tuple)
            and all(isinstance(v, str | PathLike) for v in value)
        ):
            value = [Path(path).expanduser() for path in value]
        elif name == "notes":
            draft.notes.extend([value] if isinstance(value, str) else value)
            continue
        if isinstance(value, float) and value != value:
            raise InputError(f"{name} is NaN; give a number, or leave it out.")
        if name == "psf_scale" and value is not None and not 0 < (number(str(value)) or 0) < float("inf"):
            raise InputError(f"psf_scale is {value}; give one positive number.")
        if name in ("negate_angles", "per_second") and isinstance(value, str):
            raise InputError(f"{name} is the text {value!r}; give True or False.")
        paths = value if isinstance(value, list) else [value]
        if name in ("waffle", "background") and value is not None and not isinstance(paths[0], Path):
            raise InputError(f"{name} must be the path of a file of frames.")
        if name == "star_magnitude" and not isinstance(value, Real):
            raise InputError(f"star_magnitude is {value!r}; give one number.")
        draft.offer(name, float(value) if name == "psf_scale" and value else value, source)


def _numbers_or_path(name: str, text: str | PathLike[str]) -> Any:
    """What a command line gives: "3.8", "51.1 51.0", "3800 nm", or a path."""
    path = Path(text).expanduser()
    if name in _LISTS and not path.is_file():
        numbers = [number(word) for word in re.split(r"[\s,]+", str(text).strip())]
        if None not in numbers:
            return numbers[0] if len(numbers) == 1 else numbers
        if stated := re.fullmatch(r"([\d.e+-]+) ?(nm|[uµμ]m|micron|m|AA|Angstrom|Å|[mu]?Jy)", str(text)):
            return u.Quantity([number(stated[1]) or 0], stated[2])
    paths = [path] if path.is_dir() else expand(path)
    if len(paths) > 1 and name not in _SEVERAL:
        raise InputError(f"{path} matches {len(paths)} files; give one for {name}.")
    return paths[0] if len(paths) == 1 else paths


def _science(found: Found, forced: Reader | None) -> tuple[Reader, list[File]]:
    """The reader, and its science files. Among many files, raw frames and earlier results are passed over."""
    refused = {file: reason for file in found.files if (reason := _refusal(file, forced))}
    files = [file.checked() for file in found.files if file not in refused]
    reader = forced or next((r for r in READERS if any(map(r.recognises, files))), _GENERIC)
    cubes = reader.choose([file for file in files if reader.recognises(file)])
    if not cubes:
        if not forced and (lacking := sphere.lacking(found.files)):
            raise InputError(
                f"{found.where} holds no science cube, only side files; put {lacking} beside them."
            )
        cubes = plain_cubes(found, files)
    elif not reader.bundled:
        for file in files:
            if (
                len(file.shape) > 2
                and not reader.recognises(file)
                and not generic.role(file.path, file.shape)
            ):
                raise InputError(
                    f"{file.path} is not of the same kind as the {reader.name} cube {cubes[0].path.name}, so "
                    "the files are a mix; give those of one sequence."
                )
    for file, reason in refused.items():
        if not cubes or (file.path in found.listed and not is_result(file)):
            raise InputError(f"{file.path} {reason}.")
    if not cubes:
        for path in found.tables:  # a header saved as text can still say what it is
            if reason := refusal(open_file(path)):
                raise InputError(f"{path} {reason}.")
        held = sorted(set(found.roles([]).values()))
        sides = f", only side files ({', '.join(held)})" if held else ""
        raise InputError(f"{found.where} holds no science cube{sides}; give the FITS or .npy files of one.")
    for cube in cubes:
        if len(cube.shape) < 2:
            raise InputError(f"{cube.path} holds a list or a table, not frames; give a science cube.")
    return reader, cubes


def _refusal(file: File, forced: Reader | None) -> str | None:
    if is_result(file):
        return "is a result of s4hci, not an observation; give the cubes that it was made from"
    return None if forced is _GENERIC else refusal(file)


def _note_unused(draft: Draft, found: Found) -> None:
    used = {cube.path for cube in draft.cubes} | set(draft.used)
    unused = [file.path.name for file in found.files if file.path not in used]
    unused += [path.name for path in found.tables if path not in used and generic.role(path)]
    if "angles" not in draft.values:  # side files are taken only from among the input
        near = sorted(draft.first.path.parent.iterdir())
        unused += [path.name for path in near if generic.role(path) == "angles" and path not in used]
    if unused:
        more = f" and {len(unused) - 5} more" if len(unused) > 5 else ""
        draft.notes.append(f"Not used: {', '.join(unused[:5])}{more}.")
