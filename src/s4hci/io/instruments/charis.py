"""Subaru SCExAO/CHARIS: the cubes of charis-dep and charis-dpp, one file per exposure."""

import re

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io.draft import Draft, Planes
from s4hci.io.files import File
from s4hci.io.generic import header_centers, offer_center, offer_conditions, offer_per_file, sky_rotation
from s4hci.io.instruments.common import cropped_since, is_raw, offer_header_spots, one_stage
from s4hci.io.values import wavelengths_of
from s4hci.observation import FLUX_UNIT

WIDTH = 201
NORTH = {"pyKLIP": 113.5, "charis-dpp": 115.2}  # degrees, added to the parallactic angle
NORTH_ERROR = 1.2  # the two cannot both be right
NEW_GRID, CHANGED_GRID = 57995, 59519  # MJD: when the spots were calibrated again, and November 2021
_FLUX_UNITS = {"mJy": u.mJy, "Jy": u.Jy, "W/m^2/um": FLUX_UNIT}


def recognises(file: File) -> bool:
    marked = file.get("CAL_BAND", "X_GRDST") is not None or file.text("INSTRUME") == "CHARIS"
    return marked and file.number("LAM_MIN") > 0 and file.number("DLOGLAM") > 0 and len(file.shape) == 3


def refusal(file: File) -> str | None:
    if file.text("INSTRUME") == "CHARIS" and is_raw(file) and file.get("LAM_MIN") is None:
        return "is a raw CHARIS ramp, not a spectral cube; extract it with charis-dep"
    return None


def choose(files: list[File]) -> list[File]:
    def stage(file: File) -> tuple[bool, ...]:
        marks = (file.get(key) is not None for key in ("FLUXUNIT", "PSFCENTX", "PLATECAL"))
        return (not file.get("RSUB"), *marks, not file.stem.startswith("CRSA"))

    return one_stage([file for file in files if not _subtracted(file)] or files, stage)


def describe(draft: Draft) -> None:
    channels = draft.first.image(draft.values.get("hdu")).shape[0]
    draft.shared("bands", lambda cube: f"from {cube.number('LAM_MIN'):.0f} nm")
    unit = draft.shared("flux units", lambda cube: cube.text("FLUXUNIT") or "uncalibrated")
    draft.offer("instrument", "CHARIS", "the reader")
    draft.offer("pixel_scale", 16.2, "the observatory's calibration; XPIXSCAL is nominal")
    draft.offer("diameter", 7.9, "Subaru")
    # CUNIT3 is not to be trusted: charis-dpp relabels it without converting.
    start, step = (draft.required("wavelengths", key)[0] for key in ("LAM_MIN", "DLOGLAM"))
    draft.offer("wavelengths", start / 1000 * np.exp(step * np.arange(channels)), "LAM_MIN and DLOGLAM")
    if radius := re.search(r"(\d+) ?mas", draft.shared("coronagraphs", lambda cube: cube.text("X_FPM"))):
        draft.offer("mask_radius", int(radius[1]) * u.mas, "X_FPM")
    reads = draft.numbers("EXP1TIME") * draft.numbers("COADDS")
    times = np.where(draft.numbers("EXPTIME") > 0, draft.numbers("EXPTIME"), reads)
    offer_per_file(draft, "exposure_times", times, "EXPTIME, or EXP1TIME times COADDS")
    airmass = draft.mean("AIRMASS")
    offer_conditions(
        draft, airmass=airmass if airmass > 0 else 1 / np.sin(np.radians(draft.mean("ALTITUDE")))
    )
    draft.offer("subtracted", any(map(_subtracted, draft.cubes)) or None, "charis-dpp's keywords")
    if draft.first.get("RSUB"):
        draft.notes.append("charis-dpp has subtracted a radial profile from these cubes.")
    if unit != "uncalibrated":
        draft.offer("per_second", True, "FLUXUNIT")
        _star_spectrum(draft, unit, channels)
    inverse = [cube.images[1] for cube in draft.cubes if [i.shape for i in cube.images[1:2]] == [cube.shape]]
    if len(inverse) == len(draft.cubes) and inverse[0].name in ("", "IVAR"):
        draft.offer("variance", Planes(inverse, -1), f"the inverse variance in HDU {inverse[0].index}")
    if (
        draft.shared("rotated and unrotated cubes", lambda cube: "rotated" if _north_up(cube) else "not")
        == "not"
    ):
        dpp = bool(re.match(r"n\d{4}", draft.first.stem) or draft.first.get("FLUXUNIT", "ROTANG"))
        north = NORTH[pipeline := "charis-dpp" if dpp else "pyKLIP"]
        angles = draft.required("angles", "PARANG") + north
        offer_per_file(draft, "angles", angles, f"PARANG + {north}, as in {pipeline}")
        offer_header_spots(draft, channels, WIDTH)
        _spot_ratio(draft)
    else:  # the spots' keywords were not turned with the picture
        offer_per_file(draft, "angles", np.zeros(len(draft.cubes)), "already North up, by the WCS")
    if not (draft.given("angles") or draft.given("north_offset")):
        draft.offer("north_error", NORTH_ERROR, "the two pipelines' offsets differ by 1.7 degrees")
    if not cropped_since(draft, header_centers(draft), WIDTH):
        offer_center(draft)


def _subtracted(file: File) -> bool:
    return any(key.startswith(("LOCI_", "KLIP", "PSFSUB")) for header in file.headers for key in header)


def _north_up(cube: File) -> bool:
    sky, turn = sky_rotation(cube.image()), cube.number("TOT_ROT")
    upright = sky is not None and abs(sky[0]) < 0.01 and not sky[1]
    return upright and (cube.get("ROTANG") is not None or 1 < turn % 360 < 359)


def _star_spectrum(draft: Draft, unit: str, channels: int) -> None:
    flux = np.array([draft.first.number(f"FSTAR_{k}") for k in range(channels)])
    if unit in _FLUX_UNITS and np.all(flux > 0):
        draft.offer("star_spectrum", flux * _FLUX_UNITS[unit], f"FSTAR keywords, in {unit}")


def _spot_ratio(draft: Draft) -> None:
    """The deformable mirror's ripple scatters a share that goes as (amplitude / wavelength) squared."""
    if "spot_ratio" in draft.values:
        return
    grid, amplitudes, date = draft.first.text("X_GRDST"), draft.numbers("X_GRDAMP"), draft.mean("MJD")
    if "psf" not in draft.values and np.ptp(amplitudes) > 1e-3:
        odd = draft.cubes[np.abs(amplitudes - amplitudes[0]).argmax()].path
        raise InputError(
            f"{odd} and {draft.first.path} are a mix of spot amplitudes (X_GRDAMP), so the star's flux "
            "is not one number; give the files of one amplitude, or give psf."
        )
    if grid.upper() in ("OFF", "") or not (np.ptp(amplitudes) <= 1e-3 and amplitudes[0] > 0 and date > 0):
        return
    ratio = (2.72e-3 if date >= NEW_GRID else 1.0e-3) * (
        amplitudes[0] / 0.025 * 1.55 / wavelengths_of(draft)
    ) ** 2
    draft.offer("spot_ratio", ratio, f"X_GRDAMP = {amplitudes[0]:.3g} um, good to 5 %")
    if date >= CHANGED_GRID or grid != "XYdiag":
        draft.notes.append(
            "The spots' brightness is the 2017 calibration of the four-spot grid, changed in late 2021; "
            "give spot_ratio if you have the value for this night."
        )
