"""VLT/SPHERE IFS: what the products of its three pipelines share."""

from pathlib import Path

import numpy as np
from astropy import units as u

from s4hci.io.draft import Draft
from s4hci.io.files import File
from s4hci.io.generic import offer_conditions, role
from s4hci.io.instruments.common import is_raw
from s4hci.io.text import Table, number, read_table
from s4hci.io.values import in_pixels

CHANNELS = 39
MASK_DIAMETERS = {"N_ALC_YJH_S": 185, "N_ALC_YJ_S": 145, "N_ALC_YJH_L": 240, "N_ALC_Ks": 240}  # mas
# Of the 185 mas mask, against mas. The inner six points are measured, and the ends close the curve.
TRANSMISSION = [(0, 0), (70, 0.08), (94, 0.48), (106, 0.72), (118, 0.86), (130, 0.93), (166, 0.985), (200, 1)]


def recognises(file: File) -> bool:
    """A cube of no known pipeline, which kept its raw header."""
    ifs = "SPHERE" in file.text("INSTRUME") and file.text("ESO SEQ ARM") == "IFS"
    return ifs and CHANNELS in file.shape[:-2] and role(file.path, file.shape) is None


def refusal(file: File) -> str | None:
    if file.stem in ("science_cube_scaled", "starcenter_cube_scaled", "psf_cube_scaled"):
        return "was rescaled in wavelength by vlt-sphere, which moves companions; give science_cube.fits"
    if "SPHERE" not in file.text("INSTRUME"):
        return None
    unreduced = file.get("ESO DPR TYPE") and not file.get("ESO PRO CATG", "ESO PRO REC1 ID")
    if file.get("LAM_MIN") and len(file.shape) == 3:
        return "is one of spherical's single exposures; give its bundled coro_cube.fits or center_cube.fits"
    if is_raw(file) or (unreduced and len(file.shape) < 4 and file.shape[:1] != (CHANNELS,)):
        return (
            f"is a raw SPHERE {file.text('ESO SEQ ARM')} frame, not a spectral cube; "
            "reduce it with vlt-sphere or spherical, or give the Data Center's product"
        )
    return None


def describe(draft: Draft, coronagraph: str = "") -> None:
    draft.shared("bands", lambda cube: cube.text("ESO INS2 COMB IFS"))
    draft.offer("instrument", "SPHERE", "the reader")
    draft.offer("pixel_scale", 7.46, "SPHERE's calibration")
    draft.offer("diameter", 8.0, "the VLT")
    if "name" not in draft.values:
        draft.offer(
            "name", draft.shared("stars", lambda cube: cube.text("ESO OBS TARG NAME")) or None, "TARG NAME"
        )
    offer_conditions(draft, airmass=draft.mean("ESO TEL AIRM START"), seeing=draft.mean("ESO TEL IA FWHM"))
    coronagraph = coronagraph or draft.first.text("ESO INS COMB ICOR")
    if coronagraph in MASK_DIAMETERS:
        draft.offer("mask_radius", MASK_DIAMETERS[coronagraph] / 2 * u.mas, f"the mask {coronagraph}")
    if coronagraph == "N_ALC_YJH_S":
        draft.offer("transmission", in_pixels(draft, np.array(TRANSMISSION)), f"measured for {coronagraph}")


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
