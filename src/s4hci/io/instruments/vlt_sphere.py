"""SPHERE from vlt-sphere: a folder of products with fixed names."""

from pathlib import Path

import numpy as np

from s4hci.io.draft import Draft, beside
from s4hci.io.files import File, main_image
from s4hci.io.flux import brightest, mean_frame, side_frames
from s4hci.io.generic import role
from s4hci.io.instruments import sphere
from s4hci.io.instruments.common import need, only_cube
from s4hci.io.sequence import WAVELENGTH_FIRST, Layout
from s4hci.io.side_files import read_column
from s4hci.io.text import Table
from s4hci.io.values import wavelengths_of

PUPIL, IFS, TRUE_NORTH = 135.99, -100.48, -1.75  # degrees, all added to the parallactic angle


def recognises(file: File) -> bool:
    if file.stem in ("science_cube", "starcenter_cube"):
        return file.text("UNIT") == "ADU/s" or beside(file.path, f"{_kind(file)}_derot") is not None
    plain = bool({sphere.CHANNELS, 2} & {*file.shape[:-2]}) and role(file.path, file.shape) is None
    return plain and beside(file.path, "science_derot") is not None


def choose(files: list[File]) -> list[File]:
    """With the waffle on throughout, the star-centre frames are the science."""
    others = [file for file in files if _kind(file) == "science"]
    return [file for file in files if file.stem == "science_cube"] or others or files


def describe(draft: Draft) -> None:
    cube = only_cube(draft)
    kind, shape = _kind(cube), cube.image(draft.values.get("hdu")).shape
    own = cube.stem == f"{kind}_cube" or draft.given(
        "reader"
    )  # else a cube of any layout, beside the side files
    need(draft, "wavelengths", beside(cube.path, "wavelength"), "wavelength.fits")
    need(draft, "angles", beside(cube.path, f"{kind}_derot"), f"{kind}_derot.fits")
    if own:
        draft.offer("axes", WAVELENGTH_FIRST, "vlt-sphere's format")
    layout = Layout(len(wavelengths_of(draft)), draft.sources["wavelengths"], WAVELENGTH_FIRST)
    table = sphere.frames(draft, cube.path.with_name(f"{kind}_frames.csv"))
    sphere.describe_frames(draft, table, int(np.prod(shape[:-2])) // layout.channels)
    draft.offer("per_second", True, "vlt-sphere divides by exposure time and attenuation")
    draft.offer("psf", beside(cube.path, "psf_cube"))
    if not draft.given("angles"):
        _missing_offsets(draft, table)
    if kind == "science":
        draft.offer("waffle", beside(cube.path, "starcenter_cube"))
    if own and "waffle" not in draft.values:
        _center(draft, layout, shape)


def _kind(file: File) -> str:
    return "starcenter" if file.stem == "starcenter_cube" else "science"


def _missing_offsets(draft: Draft, table: Table | None) -> None:
    """Old versions left out true north, and older ones the IFS's own angle too."""
    angles, parallactic = read_column(draft.values["angles"], "angles").values, sphere.column(table, "PARANG")
    if angles.shape != parallactic.shape or sphere.word(table, "INS4 DROT2 MODE") != "ELEV":
        return
    arm = 0 if sphere.is_irdis(draft) else IFS
    for missing in filter(None, (TRUE_NORTH, arm, arm + TRUE_NORTH)):
        excess = angles + missing - parallactic - (PUPIL + arm + TRUE_NORTH)
        if np.all(np.abs((excess + 180) % 360 - 180) < 0.01):
            note = f"The angles come from an old vlt-sphere and lack an offset, so {missing:g} deg was added."
            draft.offer("north_offset", missing, "what the angles lack, going by PARANG", note)


def _center(draft: Draft, layout: Layout, shape: tuple[int, ...]) -> None:
    """No header says whether the star is on a pixel or between four, but the PSF was centred the same way."""
    center, source = np.array(shape[:-3:-1]) // 2, "vlt-sphere's default, N / 2"
    path = draft.values.get("psf")
    if "center" not in draft.values and isinstance(path, Path) and not draft.given("psf"):
        psf = mean_frame(side_frames(main_image(path), layout))
        size = np.array(psf.shape[:0:-1])
        if not np.any(size % 2) and np.all(np.abs(brightest(psf) - (size - 1) / 2) < 0.2):
            center, source = (np.array(shape[:-3:-1]) - 1) / 2, f"(N - 1) / 2, as in {path.name}"
    draft.offer("center", center, source)
