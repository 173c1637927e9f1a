"""What any file can say by its name and its standard keywords."""

import re
from pathlib import Path

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.chronology import time_of
from s4hci.io.draft import Draft, PerFile, Planes
from s4hci.io.files import MASK_NAMES, VARIANCE_NAMES, File, Image, stem
from s4hci.io.sequence import TIME_FIRST, WAVELENGTH_FIRST
from s4hci.io.side_files import fits_table, unit_in
from s4hci.io.values import wavelengths_of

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


def sky_rotation(image: Image) -> tuple[float, bool, float] | None:
    """From a celestial WCS: the angle that brings North up, whether to mirror then, and mas per pixel."""
    header = image.cards
    if not (header.text("CTYPE1").startswith("RA--") and header.text("CTYPE2").startswith("DEC-")):
        return None
    matrix = np.array([[header.number(f"CD{i}_{j}") for j in (1, 2)] for i in (1, 2)])
    if np.isnan(matrix).all():
        steps = np.array([header.number(f"CDELT{i}") for i in (1, 2)])
        turn = np.radians(np.nan_to_num(header.number("CROTA2")))
        older = steps * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        newer = steps[:, None] * [[header.number(f"PC{i}_{j}") for j in (1, 2)] for i in (1, 2)]
        matrix = np.where(np.isnan(newer), older, newer)
    (east_x, east_y), (north_x, north_y) = np.nan_to_num(matrix)
    area = east_x * north_y - east_y * north_x
    if area == 0:
        return None
    return float(np.degrees(np.arctan2(north_x, north_y))), bool(area > 0), float(3.6e6 * abs(area) ** 0.5)


def _orientation(draft: Draft, images: list[Image]) -> None:
    if "angles" in draft.values:
        return
    # One header cannot speak for the many exposures of one file.
    channels_only = len(images) > 1 or np.size(wavelengths_of(draft)) > 1
    if not all(len(image.shape) == 2 or (len(image.shape) == 3 and channels_only) for image in images):
        return
    skies, parallactic = [sky_rotation(image) for image in images], draft.numbers("PARANG")
    if None not in skies:
        angles, mirrors, scales = np.array(skies).T
        draft.offer("pixel_scale", float(scales.mean()), "the WCS")
        if np.ptp(mirrors) == 0 and not (np.ptp(angles) == 0 and np.ptp(parallactic) > 0):  # else it is stale
            offer_per_file(draft, "angles", angles, "the WCS")
            draft.offer("mirror", bool(mirrors[0]), "the WCS")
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
