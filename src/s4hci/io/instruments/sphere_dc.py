"""SPHERE from the Data Center: four files, told apart by parts of their names."""

import os
import re
from pathlib import Path

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import File, holds_arrays, stem
from s4hci.io.instruments import sphere
from s4hci.io.instruments.common import need, only_cube
from s4hci.io.sequence import WAVELENGTH_FIRST

PARTS = {
    "data": r"_SCIENCE_REDUCED_(SPECTRAL_)?MASTER_CUBE|(^|-)center_im",
    "wavelengths": r"_SCIENCE_LAMBDA_INFO|(^|-)lam$",
    "angles": r"_SCIENCE_PARA_ROTATION_CUBE|(^|-)rotnth",
    "psf": r"_SCIENCE_PSF_MASTER_CUBE|(^|-)median_unsat",
}


def recognises(file: File) -> bool:
    part = _part(file.stem) or _part(file.text("ESO PRO CATG"))
    recipe = (
        file.text("ESO PRO REC1 ID") in ("sph_ifs_science_dr", "sph_ird_science_dbi")
        and "psf" not in file.stem.lower()
    )
    return part == "data" or (part is None and recipe and len(file.shape) == 4)


def choose(files: list[File]) -> list[File]:
    """The sorted cube, from which bad frames have been dropped, if both are there."""
    return [file for file in files if _sorted(file.path)] or files


def describe(draft: Draft) -> None:
    cube = only_cube(draft)
    draft.offer("axes", WAVELENGTH_FIRST, "the Data Center's format")
    need(draft, "wavelengths", _side(draft, "wavelengths"), "SCIENCE_LAMBDA_INFO file (lam.fits)")
    need(draft, "angles", _side(draft, "angles"), "SCIENCE_PARA_ROTATION_CUBE file (rotnth.fits)")
    sphere.describe(draft)
    if isinstance(angles := draft.values["angles"], Path) and _part(stem(angles)) == "angles":
        draft.clockwise = True
        draft.sources["angles"] += ", negated as the Data Center's convention requires"
        if not sphere.is_irdis(draft):
            draft.notes.append(
                "The Data Center's angles are taken to include true north, which is unverified."
            )
    note = "The Data Center's PSF is taken to be in the cube's units, which is unverified."
    if draft.offer("psf", _side(draft, "psf"), "", note) or draft.given("psf"):
        draft.offer("psf_scale", 1.0, "the Data Center scales its PSF to the cube")
    height, width = cube.image(draft.values.get("hdu")).shape[-2:]
    draft.offer("center", (width // 2, height // 2), "the Data Center's convention, N / 2")


def _part(name: str) -> str | None:
    return next((part for part, pattern in PARTS.items() if re.search(pattern, name, re.IGNORECASE)), None)


def _sorted(path: Path) -> bool:
    return "sorted" in path.name.lower()


def _side(draft: Draft, part: str) -> Path | None:
    """The file of that kind whose name is most like the cube's."""
    cube = draft.first.path

    def likeness(path: Path) -> tuple[bool, int]:
        return _sorted(path) == _sorted(cube), len(os.path.commonprefix([path.name, cube.name]))

    paths = [path for path in cube.parent.iterdir() if holds_arrays(path) and _part(stem(path)) == part]
    paths = sorted((path for path in paths if not path.name.startswith(".")), key=likeness, reverse=True)
    if part not in draft.values and len(paths) > 1 and likeness(paths[0]) == likeness(paths[1]):
        raise InputError(f"{paths[0]} and {paths[1].name} could each be the {part}; give {part}.")
    return paths[0] if paths else None
