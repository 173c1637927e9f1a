"""What any file can say by its name and its standard keywords."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy import units as u
from astropy.io import fits
from scipy import linalg

from s4hci.errors import InputError
from s4hci.io.chronology import time_of
from s4hci.io.draft import Draft, PerFile, Planes
from s4hci.io.files import MASK_NAMES, VARIANCE_NAMES, File, Image, stem
from s4hci.io.sequence import TIME_FIRST, WAVELENGTH_FIRST
from s4hci.io.side_files import fits_table, unit_in
from s4hci.io.values import wavelengths_of

SQUARE = 1e-3  # pixels that are no more stretched than this are taken as they are
_LISTS = {  # the words by which a side file's name gives its role
    "angles": r"angles?|angs|parangs?|parallactic|derot|derotation|pas?",
    "wavelengths": r"wavelengths?|waves?|wv?ls?|lam|lambdas?|lbdas?",
    "transmission": r"transmission",
    "center": r"cent(er|re)s?",
    "exposure_times": r"exposure times?|exptimes?",
    "star_spectrum": r"(star|stellar) spectrum",
}
_PICTURES = {
    "psf": r"psfs?(?! ?sub)|unsat|unsaturated|unocculted|off ?axis|cores?",
    "variance": r"variances?|var",
    "mask": r"mask|bad ?pix(els?)?|bpm",
    "waffle": r"waffles?|starcenter",
}


def role(path: Path, shape: tuple[int, ...] | None = None) -> str | None:
    """What a file's name says it is for. `shape` is its array's, unless it is a table."""
    words = " ".join(re.findall(r"[a-z]+", stem(path).lower()))
    frames = shape is not None and len(shape) > 1 and min(shape[-2:]) > 3
    roles = _PICTURES if frames else _LISTS
    return next((name for name, pattern in roles.items() if re.search(rf"\b({pattern})\b", words)), None)


def offer_named(draft: Draft) -> None:
    """Use the side files that lie among the input."""
    for name in dict.fromkeys(draft.side_files.values()):
        paths = [path for path, kind in draft.side_files.items() if kind == name and path not in draft.used]
        if len(paths) > 1 and name not in draft.values:
            raise InputError(f"{paths[0]} and {paths[1].name} could each be the {name}; give {name}.")
        if paths:
            draft.offer(name, paths[0], "found by its name", f"{paths[0].name} was used as the {name}.")


def describe(draft: Draft) -> None:
    """Offer whatever the headers say in standard keywords."""
    hdu = draft.values.get("hdu")
    images = [cube.image(hdu) for cube in draft.cubes]
    if "name" not in draft.values:
        draft.offer("name", draft.shared("stars", lambda cube: cube.text("OBJECT")) or None, "OBJECT")
    instrument = draft.shared("instruments", lambda cube: cube.text("INSTRUME"))
    draft.offer("instrument", instrument or None, "INSTRUME")
    draft.shared("bands", lambda cube: cube.text("FILTER"))
    draft.shared("units", lambda cube: cube.image(hdu).cards.text("BUNIT") or cube.text("BUNIT"))
    draft.offer("per_second", per_second(draft.first), "BUNIT")
    if "wavelengths" not in draft.values:
        wavelengths = draft.shared("bands", lambda cube: _wavelengths(cube, cube.image(hdu)))
        draft.offer("wavelengths", np.array(wavelengths) if wavelengths else None, "the header")
    if len(images[0].shape) == 4 and (axis := _spectral_axis(images[0])):
        draft.offer("axes", TIME_FIRST if axis == 3 else WAVELENGTH_FIRST, f"CTYPE{axis}")
    times = np.array([time_of(cube) for cube in draft.cubes])
    draft.offer("epoch", float(times.mean()), "the mean of the headers' times")
    if np.ptp(times) > 1:
        draft.notes.append(f"The exposures span {np.ptp(times):.0f} days; a companion is taken not to move.")
    offer_per_file(
        draft, "exposure_times", np.array([counting_time(cube) for cube in draft.cubes]), "EXPTIME"
    )
    offer_conditions(draft, airmass=draft.mean("AIRMASS"), seeing=draft.mean("SEEING"))
    _orientation(draft, images)
    _extensions(draft, images)
    draft.offer("coordinates", _coordinates(draft.first), "the header")
    draft.offer("band", draft.first.text("FILTER") or None, "FILTER")
    draft.offer("janskys", _janskys(draft, draft.first.text("BUNIT")), "BUNIT")


def header_centers(draft: Draft) -> np.ndarray:
    """(cube, 2): the star as pyKLIP and the pipelines that follow it write it, from 0."""
    return np.column_stack([draft.numbers("PSFCENTX"), draft.numbers("PSFCENTY")])


def offer_center(draft: Draft) -> None:
    centers = header_centers(draft)
    if np.isfinite(centers).all() and "spots" not in draft.values:
        draft.offer(
            "center", centers[:, None] if np.ptp(centers, 0).any() else centers[0], "PSFCENTX and PSFCENTY"
        )


def counting_time(file: File) -> float:
    """The seconds that its values stand for, or NaN."""
    asked, true = file.number("ITIME0") / 1e6, file.number("ITIME")
    if asked > 0:  # GPI's values are per coadd, which lasts a whole number of reads of 1.5 s
        return true if abs(true - asked) < 1.5 else asked
    seconds = file.number("EXPTIME", "EXP_TIME", "ESO DET SEQ1 DIT", "ITIME")
    return seconds if seconds > 0 else np.nan


def per_second(file: File) -> bool | None:
    """Whether its values are independent of the exposure time, if its unit tells."""
    unit = file.text("BUNIT", "UNIT").lower()
    if re.search(r"(/|per) ?s(ec(ond)?)?\b|\bs(\*\*|\^)?\(?-1|jy|\bw\b|erg|contrast", unit):
        return True
    return False if re.match(r"adu|dn|counts?|ct|electrons?|e-|photons?", unit) else None


def offer_per_file(draft: Draft, name: str, values: np.ndarray, source: str, note: str = "") -> bool:
    """Offer one number per file, if every file has one."""
    return bool(np.isfinite(values).all()) and draft.offer(name, PerFile(values), source, note)


def offer_conditions(draft: Draft, **means: float) -> None:
    known = {name: float(value) for name, value in means.items() if np.isfinite(value)}
    draft.offer("conditions", known or None, "means of the headers' values")


class Sky(NamedTuple):
    """The angle that brings North up, whether to mirror then, mas per pixel, and the distortion."""

    angle: float
    mirror: bool
    scale: float
    distortion: np.ndarray | None


def sky_rotation(image: Image) -> Sky | None:
    """From a celestial WCS. Its other axes are left out, as some pipelines give them illegal units."""
    header = image.cards
    if not (header.text("CTYPE1").startswith("RA--") and header.text("CTYPE2").startswith("DEC-")):
        return None
    from astropy.wcs import WCS  # late, as it is slow to load and most files have none

    keys = [key for key in image.header if re.fullmatch(r"CDELT[12]|CROTA2|(CD|PC)[12]_[12]", key)]
    cards = {key: header.number(key) for key in keys if np.isfinite(header.number(key))}
    if not any(key.startswith("CD") for key in cards):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return sky_of(WCS(fits.Header(cards | {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}), fix=False))
    except ValueError:  # a singular matrix
        return None


def sky_of(wcs: Any) -> Sky:
    """The matrix of a celestial WCS is a turn, perhaps mirrored, after a stretch."""
    turn, stretch = linalg.polar(wcs.pixel_scale_matrix)
    scale = np.linalg.det(stretch) ** 0.5
    square = np.abs(stretch / scale - np.eye(2)).max() < SQUARE
    angle, mirror = np.degrees(np.arctan2(*turn[1])), np.linalg.det(turn) > 0
    return Sky(float(angle), bool(mirror), float(3.6e6 * scale), None if square else stretch / scale)


def offer_sky(draft: Draft, skies: list[Sky]) -> None:
    offer_per_file(draft, "angles", np.array([sky.angle for sky in skies]), "the WCS")
    draft.offer("mirror", skies[0].mirror, "the WCS")
    draft.offer("distortion", skies[0].distortion, "the WCS")


def _coordinates(file: File) -> tuple[float, float] | None:
    """Of the target, in degrees or as hours and degrees in sexagesimal text."""
    for keys in ("TARG_RA", "TARG_DEC"), ("RA", "DEC"):
        try:
            parts = [[abs(float(part)) for part in file.text(key).split(":")] for key in keys]
        except ValueError:
            continue
        ra, dec = (sum(part / 60**n for n, part in enumerate(each)) for each in parts)
        return ra * (15 if len(parts[0]) > 1 else 1), -dec if file.text(keys[1]).startswith("-") else dec
    return None


def _janskys(draft: Draft, label: str) -> float | None:
    """In a pixel whose value is 1, if the unit is physical."""
    unit, scale = u.Unit(label.removesuffix("/pixel"), parse_strict="silent"), draft.values.get("pixel_scale")
    if unit.is_equivalent(u.Jy / u.sr) and isinstance(scale, float):
        return (unit * (scale * u.mas) ** 2).to(u.Jy)
    return unit.to(u.Jy) if unit.is_equivalent(u.Jy) else None


def _orientation(draft: Draft, images: list[Image]) -> None:
    if "angles" in draft.values:
        return
    # One header cannot speak for the many exposures of one file.
    channels_only = len(images) > 1 or np.size(wavelengths_of(draft)) > 1
    if not all(len(image.shape) == 2 or (len(image.shape) == 3 and channels_only) for image in images):
        return
    skies, parallactic = [sky_rotation(image) for image in images], draft.numbers("PARANG")
    if len(known := [sky for sky in skies if sky]) == len(skies):
        draft.offer("pixel_scale", float(np.mean([sky.scale for sky in known])), "the WCS")
        stale = len({sky.angle for sky in known}) == 1 and np.ptp(parallactic) > 0
        if len({sky.mirror for sky in known}) == 1 and not stale:
            offer_sky(draft, known)
    note = (
        "The angles are PARANG, without the instrument's offset, so position angles are not the sky's. "
        "Their sign is unverified."
    )
    if offer_per_file(draft, "angles", parallactic, "PARANG", note):
        draft.offer("oriented", draft.given("north_offset"), "whether north_offset is known")


def _spectral_axis(image: Image) -> int | None:
    header = image.cards
    axes = range(3, len(image.shape) + 1)
    return next((n for n in axes if re.match("WAVE|AWAV|LAMBDA", header.text(f"CTYPE{n}").upper())), None)


def _wavelengths(cube: File, image: Image) -> tuple[float, ...]:
    """From an extension, or else from a linear or logarithmic axis."""
    for index, header in enumerate(cube.headers):
        cards = File(cube.path, (header,))
        if re.fullmatch(_LISTS["wavelengths"], cards.text("EXTNAME").lower()):
            if "TFIELDS" in header:
                table = fits_table(cube.path, index)
                return _in_microns(table.numbers(table.find("wave|lam") or 0), "")
            return _in_microns(cube.image(index).load().ravel(), cards.text("BUNIT"))
    n, header = _spectral_axis(image), image.cards
    if n is None:
        return ()
    start, step = header.number(f"CRVAL{n}"), header.number(f"CD{n}_{n}", f"CDELT{n}")
    if f"CD{n}_{n}" not in image.header:
        step *= np.nan_to_num(header.number(f"PC{n}_{n}"), nan=1)
    along = step * (np.arange(image.shape[-n]) + 1 - np.nan_to_num(header.number(f"CRPIX{n}"), nan=1))
    if not (start > 0 and np.isfinite(step)) or header.text(f"CTYPE{n}")[4:].strip("-") not in (
        "",
        "LOG",
        "LENGTH",
        "DA",
    ):
        return ()
    values = start * np.exp(along / start) if header.text(f"CTYPE{n}").endswith("-LOG") else start + along
    return _in_microns(values, header.text(f"CUNIT{n}"))


def _in_microns(values: np.ndarray, label: str) -> tuple[float, ...]:
    unit = unit_in(label)
    factor = unit.to(u.um) if unit is not None and unit.is_equivalent(u.um) else 1
    return tuple((values * factor).tolist())


def _extensions(draft: Draft, images: list[Image]) -> None:
    def alike(*names: str) -> list[Image]:
        found = [cube.extension(*names) for cube in draft.cubes]
        fitting = [
            f
            for f, image in zip(found, images, strict=True)
            if f and f is not image and f.shape == image.shape
        ]
        return fitting if len(fitting) == len(images) else []

    for name, power in VARIANCE_NAMES.items():
        if planes := alike(name):
            draft.offer("variance", Planes(planes, power), f"the extension {name}")
    if planes := alike(*MASK_NAMES):
        draft.offer("mask", Planes(planes), f"the extension {planes[0].name}, where it is not 0")
    if (psf := draft.first.extension("PSF")) and psf is not images[0]:
        draft.offer("psf", psf, "the extension PSF")
