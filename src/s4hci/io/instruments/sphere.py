"""VLT/SPHERE, both IFS and IRDIS: what the products of its three pipelines share."""

import re
from pathlib import Path

import numpy as np
from astropy import units as u

from s4hci.io.draft import Draft
from s4hci.io.files import File
from s4hci.io.generic import offer_conditions, role
from s4hci.io.instruments.common import is_raw
from s4hci.io.text import Table, number, read_table
from s4hci.io.values import in_pixels, wavelengths_of

CHANNELS = 39
MASK_DIAMETERS = {"N_ALC_YJH_S": 185, "N_ALC_YJ_S": 145, "N_ALC_YJH_L": 240, "N_ALC_Ks": 240}  # mas
# Of the 185 mas mask, against mas. The inner six points are measured, and the ends close the curve.
TRANSMISSION = [(0, 0), (70, 0.08), (94, 0.48), (106, 0.72), (118, 0.86), (130, 0.93), (166, 0.985), (200, 1)]


IRDIS_PITCH = 18  # microns
IRDIS_BANDS = {
    **{
        "DB_Y23": (1.022, 1.076),
        "DB_J23": (1.190, 1.273),
        "DB_H23": (1.593, 1.667),
        "DB_H34": (1.667, 1.733),
    },
    **{"DB_K12": (2.110, 2.251), "BB_Y": (1.043,) * 2, "BB_J": (1.245,) * 2, "BB_H": (1.625,) * 2},
    "BB_Ks": (2.182,) * 2,
}
# Optical densities, read off ESO's measured curves. Between these wavelengths they are good to 2 to 6 %.
DENSITY_MICRONS = (0.95, 1.05, 1.15, 1.25, 1.35, 1.5, 1.65, 1.8, 2.0, 2.15, 2.3)
DENSITIES = {
    "OPEN": (0.0,) * len(DENSITY_MICRONS),
    "ND_1.0": (0.85, 1.06, 1.19, 1.22, 1.18, 1.05, 0.87, 0.78, 0.80, 0.84, 0.84),
    "ND_2.0": (1.74, 2.18, 2.45, 2.51, 2.43, 2.15, 1.78, 1.59, 1.62, 1.66, 1.62),
    "ND_3.5": (2.92, 3.73, 4.18, 4.27, 4.15, 3.66, 3.03, 2.72, 2.79, 2.87, 2.80),
}
_FILTER = "INS4 FILT2 NAME"
_MARKS = {  # a side file of each pipeline, and its science cube
    r"^(science|psf)_derot$": "science_cube.fits",
    r"^(coro|center)_(parallactic_angles|ivar_cube)$|^image_centers_fitted": (
        "coro_cube.fits or center_cube.fits"
    ),
    r"rotnth|PARA_ROTATION_CUBE": "center_im.fits (the REDUCED MASTER_CUBE)",
}
_SIDE = re.compile(r"^flux_cube$|_ivar_cube$|^image_centers|(^|-)(lam$|rotnth|median_unsat)")


def recognises(file: File) -> bool:
    """A cube of no known pipeline, which kept its raw header."""
    channels = {"IFS": CHANNELS, "IRDIS": 2}.get(file.text("ESO SEQ ARM"))
    return (
        "SPHERE" in file.text("INSTRUME") and channels in file.shape[:-2] and not role(file.path, file.shape)
    )


def lacking(files: list[File]) -> str | None:
    """The name of the science cube, if these are a pipeline's other files and no more."""
    others = [f for f in files if len(f.shape) > 2 and not role(f.path, f.shape) and not _SIDE.search(f.stem)]
    cubes = (cube for mark, cube in _MARKS.items() if any(re.search(mark, file.stem) for file in files))
    return None if others else next(cubes, None)


def refusal(file: File) -> str | None:
    if file.stem in ("science_cube_scaled", "starcenter_cube_scaled", "psf_cube_scaled"):
        return "was rescaled in wavelength by vlt-sphere, which moves companions; give science_cube.fits"
    if "SPHERE" not in file.text("INSTRUME"):
        return None
    unreduced = file.get("ESO DPR TYPE") and not file.get("ESO PRO CATG", "ESO PRO REC1 ID")
    if _SIDE.search(file.stem) or "center_im" in file.stem:
        return None
    if file.get("LAM_MIN") and len(file.shape) == 3:
        return "is one of spherical's single exposures; give its bundled coro_cube.fits or center_cube.fits"
    if is_raw(file) or (unreduced and len(file.shape) < 4 and file.shape[:1] not in ((CHANNELS,), (2,))):
        return (
            f"is a raw SPHERE {file.text('ESO SEQ ARM')} frame, not a spectral cube; "
            "reduce it with vlt-sphere or spherical, or give the Data Center's product"
        )
    return None


def is_irdis(draft: Draft) -> bool:
    """The two arms' files have the same names, and each one's header also describes the other arm."""
    arm = draft.first.text("ESO SEQ ARM")
    if "wavelengths" not in draft.values:
        return arm == "IRDIS"
    irdis = len(wavelengths_of(draft)) <= 2
    return irdis if arm not in ("IFS", "IRDIS") else arm == "IRDIS"


def describe(draft: Draft, coronagraph: str = "") -> None:
    if irdis := is_irdis(draft):
        band = draft.shared("bands", lambda cube: cube.text("ESO INS COMB IFLT"))
        draft.offer("wavelengths", IRDIS_BANDS.get(band), f"the filter {band}")
        draft.offer("band", band or None, "ESO INS COMB IFLT")
    else:
        draft.shared("bands", lambda cube: cube.text("ESO INS2 COMB IFS"))
    draft.offer("instrument", "SPHERE IRDIS" if irdis else "SPHERE", "the reader")
    draft.offer(
        "pixel_scale", 12.25 if irdis else 7.46, f"the calibration of {'IRDIS' if irdis else 'the IFS'}"
    )
    draft.offer("diameter", 8.0, "the VLT")
    if "name" not in draft.values:
        draft.offer(
            "name", draft.shared("stars", lambda cube: cube.text("ESO OBS TARG NAME")) or None, "TARG NAME"
        )
    offer_conditions(draft, airmass=draft.mean("ESO TEL AIRM START"), seeing=draft.mean("ESO TEL IA FWHM"))
    coronagraph = coronagraph or draft.first.text("ESO INS COMB ICOR")
    if coronagraph in MASK_DIAMETERS:
        draft.offer("mask_radius", MASK_DIAMETERS[coronagraph] / 2 * u.mas, f"the mask {coronagraph}")
    if coronagraph == "N_ALC_YJH_S" and not irdis:
        draft.offer("transmission", in_pixels(draft, np.array(TRANSMISSION)), f"measured for {coronagraph}")


def attenuation(draft: Draft, table: Table | None) -> np.ndarray:
    """Per channel, what the neutral-density filter of a table's frames passes; NaN if that is unknown."""
    names = set(table.cells[:, table.names.index(_FILTER)]) if table and _FILTER in table.names else {"OPEN"}
    densities = DENSITIES.get(names.pop() or "OPEN") if len(names) == 1 else None
    return 10 ** -np.interp(
        wavelengths_of(draft), DENSITY_MICRONS, densities or [np.nan] * len(DENSITY_MICRONS)
    )


def dithers(table: Table | None) -> np.ndarray:
    """(frame, 2): pixels by which IRDIS's detector stage moved the star."""
    moves = np.nan_to_num(np.column_stack([column(table, f"INS1 PAC {axis}") for axis in "XY"])) / IRDIS_PITCH
    return moves if np.ptp(moves, axis=0).any() else moves[:1]


def frames(draft: Draft, path: Path) -> Table | None:
    """The table with a row per frame that vlt-sphere and spherical write, if it is there."""
    if not path.is_file():
        return None
    draft.used.append(path)
    return read_table(path, 2)


def column(table: Table | None, name: str) -> np.ndarray:
    """Its numbers, or one NaN if it has none."""
    if table is None or name not in table.names:
        return np.array([np.nan])
    return np.array([number(cell) for cell in table.cells[:, table.names.index(name)]], float)


def word(table: Table | None, name: str) -> str:
    return "" if table is None or name not in table.names else table.cells[0, table.names.index(name)]


def describe_frames(draft: Draft, table: Table | None, exposures: int) -> None:
    if table is not None:
        source, times = table.path.name, column(table, "DET SEQ1 DIT")
        draft.offer("name", word(table, "OBJECT") or None, source)
        draft.offer("epoch", float(column(table, "MJD").mean()), source)
        if np.all(times > 0) and (len(times) == exposures or np.ptp(times) == 0):
            draft.offer("exposure_times", np.resize(times, exposures), source)
        airmass, seeing = (column(table, name).mean() for name in ("AIRMASS", "TEL IA FWHM"))
        offer_conditions(draft, airmass=airmass, seeing=seeing)
    describe(draft, word(table, "INS COMB ICOR"))
