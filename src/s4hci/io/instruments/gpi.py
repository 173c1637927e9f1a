"""Gemini Planet Imager: the pipeline's spectral cubes, one file per exposure."""

import numpy as np
from astropy import units as u
from scipy import special

from s4hci.errors import InputError
from s4hci.io.draft import Draft, Planes
from s4hci.io.files import File
from s4hci.io.generic import counting_time, header_centers, offer_center, offer_per_file, sky_rotation
from s4hci.io.instruments.common import cropped_since, is_raw, offer_header_spots, one_stage
from s4hci.io.values import in_pixels, wavelengths_of

WIDTH, DIAMETER = 281, 7.7701
LENSLET_ANGLE = 23.5  # degrees
# Degrees added to that until each modified Julian date; nothing after the last.
NORTH_CORRECTIONS = {56908: 0.23, 57326: 0.17, 57636: 0.21, 58039: 0.32, 58362: 0.28, 59215: 0.45}
CORE_SIGMA = 0.47  # lambda/D: the Gaussian that matches the apodized PSF
MASK_DIAMETERS = {"Y": 156, "J": 184, "H": 246, "K1": 306, "K2": 306}  # mas
SPOT_RATIOS = {  # times 1e-4, by apodizer, filter and the spots' order
    ("Y", "Y", 1): 1.60,
    ("J", "J", 1): 1.84,
    ("H", "H", 1): 1.74,
    ("K1", "K1", 1): 2.12,
    ("K2", "K2", 1): 1.905,
    ("Y", "Y", 2): 1.42,
    ("J", "J", 2): 1.47,
    ("H", "Y", 1): 1.71,
    ("H", "J", 1): 1.92,
    ("H", "K1", 1): 1.80,
    ("H", "Y", 2): 1.37,
    ("H", "J", 2): 1.41,
}
UNUSABLE, SATURATED = 0b001, 0b110  # the other flags mark repairs


def recognises(file: File) -> bool:
    return file.text("INSTRUME") == "GPI" and file.text("CTYPE3") == "WAVE" and len(file.shape) == 3


def refusal(file: File) -> str | None:
    if file.text("INSTRUME") != "GPI" or file.text("CTYPE3") == "WAVE":
        return None
    if file.text("CTYPE3") == "STOKES" or "WOLLASTON" in file.text("DISPERSR"):
        return "is GPI polarimetry, not a spectral cube; give the *_spdc.fits cubes of a spectral sequence"
    if is_raw(file) or (file.get("DISPERSR") and not file.get("DRPVER") and len(file.shape) < 3):
        return "is a raw GPI frame, not a spectral cube; reduce it to *_spdc.fits with the GPI pipeline"
    return None


def choose(files: list[File]) -> list[File]:
    return one_stage(files, lambda file: "distorcorr" in file.stem)


def describe(draft: Draft) -> None:
    band = draft.shared("bands", lambda cube: _band(cube, "IFSFILT"))
    occulter = draft.shared("coronagraphs", lambda cube: _band(cube, "OCCULTER"))
    apodizer = draft.shared("apodizers", lambda cube: _band(cube, "APODIZER"))
    order = draft.shared("spot orders", lambda cube: int(np.nan_to_num(cube.number("SATSORDR"), nan=1)))
    channels = draft.first.image(draft.values.get("hdu")).shape[0]
    draft.offer("instrument", "GPI", "the reader")
    draft.offer("pixel_scale", 14.161, "GPI's calibration")
    draft.offer("diameter", DIAMETER, "Gemini South")
    if "wavelengths" not in draft.values:
        # CUNIT3 is not a legal unit, and CRPIX3 has been written both from 0 and from 1.
        grid = [draft.required("wavelengths", *keys) for keys in (["CRVAL3"], ["CD3_3", "CDELT3"])]
        if not (np.isfinite(grid).all() and grid[0][0] > 0):
            raise InputError(f"{draft.first.path} has an impossible CRVAL3 or CD3_3; give wavelengths.")
        if (stray := np.abs(grid[0] / grid[0][0] - 1) > 1e-3).any():
            raise InputError(
                f"{draft.cubes[stray.argmax()].path} and {draft.first.path} are a mix of bands; "
                "give the files of one sequence."
            )
        draft.offer("wavelengths", grid[0][0] + grid[1][0] * np.arange(channels), "CRVAL3 and CD3_3")
    if occulter in MASK_DIAMETERS:
        draft.offer("mask_radius", MASK_DIAMETERS[occulter] / 2 * u.mas, f"OCCULTER, the {occulter} mask")
        draft.offer("transmission", _transmission(draft, MASK_DIAMETERS[occulter] / 2), "a model of the mask")
    if ratio := SPOT_RATIOS.get((apodizer, band, order)):
        draft.offer("spot_ratio", ratio * 1e-4, f"the {apodizer} apodizer in {band}, spots of order {order}")
    _orientation(draft)
    _exposure(draft)
    offer_header_spots(draft, channels, WIDTH)
    if not cropped_since(draft, header_centers(draft), WIDTH):
        offer_center(draft)
    flags = [image for cube in draft.cubes if (image := cube.extension("DQ")) and image.shape == cube.shape]
    if len(flags) == len(draft.cubes):
        draft.offer("mask", Planes(flags, bits=UNUSABLE | SATURATED, saturated=SATURATED), "DQ bits 0 to 2")


def _transmission(draft: Draft, edge: float) -> np.ndarray:
    """Behind a Lyot stop, a source's peak is the square of the share of its light that misses the mask."""
    sigma = CORE_SIGMA * u.rad.to(u.mas, wavelengths_of(draft).mean() * 1e-6 / DIAMETER)
    mas = np.linspace(0, edge + 4 * sigma, 40)
    return in_pixels(draft, np.column_stack([mas, special.ndtr((mas - edge) / sigma) ** 2]))


def _band(cube: File, keyword: str) -> str:
    """H, from FPM_H_G6225."""
    parts = cube.text(keyword).split("_")
    return parts[1] if len(parts) > 1 else parts[0]


def _orientation(draft: Draft) -> None:
    draft.offer("subtracted", any(cube.get("PSFSUB") for cube in draft.cubes) or None, "PSFSUB")
    if (
        draft.shared("rotated and unrotated cubes", lambda cube: "rotated" if _north_up(cube) else "not")
        != "not"
    ):
        offer_per_file(draft, "angles", np.zeros(len(draft.cubes)), "already North up, by the WCS")
        return
    date = draft.mean("MJD-AVG", "MJD-OBS")
    correction = next((degrees for until, degrees in NORTH_CORRECTIONS.items() if date < until), 0)
    offsets = np.nan_to_num(draft.numbers("IFSROTAT"), nan=LENSLET_ANGLE + correction)
    angles = 90 - draft.required("angles", "AVPARANG") - offsets
    stated = "IFSROTAT" if draft.first.get("IFSROTAT") is not None else "with that date's north correction"
    offer_per_file(draft, "angles", angles, f"90 - AVPARANG - {offsets[0]:g} ({stated})")
    draft.offer("mirror", True, "GPI's optics")


def _north_up(cube: File) -> bool:
    """A stored WCS may be wrong, so it counts only where the header also tells of a later step."""
    sky = sky_rotation(cube.image())
    history = cube.text("HISTORY").lower()
    processed = bool(cube.get("PSFSUB")) or "north up" in history
    return processed and sky is not None and abs(sky[0]) < 0.01 and not sky[1]


def _exposure(draft: Draft) -> None:
    times = np.array([counting_time(cube) for cube in draft.cubes])
    coadds = np.nan_to_num(draft.numbers("COADDS", "COADDS0"), nan=1)
    per_coadd = "coadd" in (draft.first.text("BUNIT").lower() or "coadd")
    if offer_per_file(draft, "exposure_times", times * coadds, "ITIME times COADDS"):
        draft.counting_times = tuple(times)
    if per_coadd:
        draft.offer("per_second", False, "GPI's unit, ADU per coadd")
        if np.ptp(coadds) == 0 and np.ptp(times) == 0:
            draft.offer("gain", draft.mean("SYSGAIN") * coadds[0], "SYSGAIN times COADDS")
