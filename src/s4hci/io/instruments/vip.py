"""Arrays in VIP's conventions, and the Exoplanet Imaging Data Challenge's sets of them."""

import re

import numpy as np

from s4hci.errors import InputError
from s4hci.io.draft import Draft, beside
from s4hci.io.files import File, main_image
from s4hci.io.instruments.common import need, only_cube
from s4hci.io.sequence import WAVELENGTH_FIRST

FIRST_PHASE = re.compile(r"(sphere_ifs|sphere_irdis|gpi|nirc2|lmircam)_cube_(\d+)")
SECOND_PHASE = re.compile(r"image_cube_((sphere|gpi)\d+)")
# The name, mas per pixel and metres.
INSTRUMENTS = {
    "sphere": ("SPHERE", 7.46, 8.0),
    "gpi": ("GPI", 14.161, 7.7701),
    "sphere_irdis": ("SPHERE IRDIS", 12.25, 8.0),
}


def recognises(file: File) -> bool:
    return bool(
        FIRST_PHASE.fullmatch(file.stem) and beside(file.path, file.stem.replace("cube", "pa"))
    ) or bool(SECOND_PHASE.fullmatch(file.stem))


def describe(draft: Draft) -> None:
    height, width = draft.first.image(draft.values.get("hdu")).shape[-2:]
    draft.offer("axes", WAVELENGTH_FIRST, "VIP's convention")
    draft.offer("center", (width // 2, height // 2), "VIP's convention, N // 2")


def describe_challenge(draft: Draft) -> None:
    cube = only_cube(draft)
    if first := FIRST_PHASE.fullmatch(cube.stem):
        instrument, names = first[1], [cube.stem.replace("cube", part) for part in ("wls", "pa", "psf")]
        _pixel_scale(draft)
    elif second := SECOND_PHASE.fullmatch(cube.stem):
        instrument = second[2]
        note = (
            "The Challenge negated these angles, so its position angles are not the sky's, "
            "and real sources are smeared."
        )
        draft.offer(
            "oriented",
            None if draft.values.get("negate_angles") or draft.given("angles") else False,
            "the Challenge's angles",
            note,
        )
        names = [f"{part}_{second[1]}" for part in ("wavelength_vect", "parallactic_angles", "psf_cube")]
    else:
        raise InputError(
            f"{cube.path} is not named as the Data Challenge names its cubes; use the reader 'vip'."
        )
    need(draft, "wavelengths", beside(cube.path, names[0]), f"{names[0]}.fits")
    need(draft, "angles", beside(cube.path, names[1]), f"{names[1]}.fits")
    draft.offer("psf", beside(cube.path, names[2]))
    draft.offer("name", cube.stem.replace("image_cube_", ""), "the file's name")
    label, scale, diameter = INSTRUMENTS.get(
        instrument.removesuffix("_ifs"), (instrument.upper(), None, None)
    )
    draft.offer("instrument", label, "the file's name")
    draft.offer("pixel_scale", scale, f"{label}'s calibration")
    draft.offer("diameter", diameter, f"{label}'s telescope")
    draft.offer("axes", WAVELENGTH_FIRST, "VIP's convention")
    height, width = cube.image(draft.values.get("hdu")).shape[-2:]
    if height % 2 and width % 2:  # for even frames, VIP's convention has changed since
        draft.offer("center", (width // 2, height // 2), "the Challenge's convention, (N - 1) / 2")


def _pixel_scale(draft: Draft) -> None:
    path = beside(draft.first.path, draft.first.stem.replace("cube", "pxscale"))
    if path and "pixel_scale" not in draft.values:
        arcseconds = float(np.mean(main_image(path).load()))
        draft.offer("pixel_scale", 1000 * arcseconds, path.name)
        draft.used.append(path)
