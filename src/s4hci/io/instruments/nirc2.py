"""Keck NIRC2: one frame in each file."""

import re

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import File
from s4hci.io.generic import offer_per_file

REALIGNED = 57125  # MJD: 2015 April 13
NARROW = {False: (9.952, 0.252), True: (9.971, 0.262)}  # mas and degrees, before and after that
WIDER = {"medium": 19.829, "wide": 39.686}
LATITUDE = 19.8263
NORTH_ERROR = 0.05


def recognises(file: File) -> bool:
    named = "NIRC2" in (file.text("CURRINST"), file.text("INSTRUME"))
    return (
        named and len(file.shape) == 2 and file.get("CAMNAME") is not None and "psf" not in file.stem.lower()
    )


def describe(draft: Draft) -> None:
    camera = draft.shared("cameras", lambda file: file.text("CAMNAME").lower())
    scale, offset = NARROW[bool(draft.mean("MJD-OBS") >= REALIGNED)]
    if camera not in ("narrow", *WIDER) and "pixel_scale" not in draft.values:
        raise InputError(f"{draft.first.path} has the unknown CAMNAME {camera!r}; give pixel_scale.")
    draft.offer("instrument", "NIRC2", "the reader")
    draft.offer("pixel_scale", WIDER.get(camera, scale), f"the {camera} camera's calibration for that date")
    draft.offer("diameter", 10.0, "Keck II")
    draft.offer("wavelengths", draft.mean("CENWAVE"), "CENWAVE")
    draft.offer("per_second", False if draft.first.get("BUNIT") is None else None, "NIRC2 adds its coadds")
    if "name" not in draft.values:
        draft.offer("name", draft.shared("stars", lambda file: file.text("TARGNAME")) or None, "TARGNAME")
    if mask := re.fullmatch(r"corona(\d+)", draft.shared("coronagraphs", lambda file: file.text("SLITNAME"))):
        draft.offer("mask_radius", int(mask[1]) / 2 * u.mas, f"SLITNAME, {mask[0]}")
    seconds = draft.numbers("ITIME", "EXP1TIME") * np.nan_to_num(draft.numbers("COADDS"), nan=1)
    offer_per_file(draft, "exposure_times", seconds, "ITIME times COADDS")
    angles = draft.required("angles", "ROTPOSN") - draft.required("angles", "INSTANGL") - offset
    source = f"ROTPOSN - INSTANGL - {offset}"
    if draft.shared("rotator modes", lambda file: file.text("ROTMODE")) != "position angle":
        angles += draft.required("angles", "PARANG", "PA") + _turn_to_the_middle(draft, seconds)
        source = f"PARANG at mid-exposure + {source}"
    if offer_per_file(draft, "angles", angles, source) and camera == "narrow":
        draft.offer("north_error", NORTH_ERROR, "the camera's calibration")
    draft.notes.append(
        "The camera's distortion is not corrected here; correct it first for precise positions."
    )


def _turn_to_the_middle(draft: Draft, seconds: np.ndarray) -> np.ndarray:
    """Degrees by which the parallactic angle changes in the first half of each exposure."""
    clocks = [[_seconds(file.text(key)) for key in ("EXPSTART", "EXPSTOP")] for file in draft.cubes]
    elapsed = np.diff(clocks)[:, 0] % 86400
    hours = draft.numbers("HA") + np.outer([0, 1], np.where(elapsed > 0, elapsed, seconds) / 2 / 239.345)
    hours, dec, latitude = map(np.radians, (hours, draft.numbers("DEC"), LATITUDE))
    start, middle = np.tan(latitude) * np.cos(dec) - np.sin(dec) * np.cos(hours) + 1j * np.sin(hours)
    if np.isnan(middle).any():
        draft.notes.append("The headers lack HA or DEC, so the angles are those at each exposure's start.")
    return np.nan_to_num(np.angle(middle * start.conj(), deg=True))


def _seconds(clock: str) -> float:
    parts = re.fullmatch(r"(\d+):(\d+):([\d.]+)", clock)
    return float(np.array(parts.groups(), float) @ [3600, 60, 1]) if parts else np.nan
