"""JWST's coronagraphs, NIRCam and MIRI: the calibrated files of the archive or of spaceKLIP."""

import re
from pathlib import Path

import numpy as np

from s4hci.errors import InputError
from s4hci.io.chronology import time_of
from s4hci.io.draft import Draft, Planes
from s4hci.io.files import File, open_file
from s4hci.io.generic import offer_per_file, offer_sky, sky_rotation
from s4hci.io.instruments import jwst_optics
from s4hci.io.values import wavelengths_of
from s4hci.text import folded

UNUSABLE = 1 | 1 << 9  # "do not use" and "not science"; the other bits only inform
STAGES = ("cal", "crf", "crfints", "calints")  # of one exposure, the last is the best
NORTH_ERROR = 0.1
_OTHER_PRODUCTS = r"uncal|ramp|rate|rateints|trapsfilled|i2d|psfsub|psfalign|psfstack"


def _is_coronagraphic(file: File) -> bool:
    return file.text("EXP_TYPE") in ("NRC_CORON", "MIR_4QPM", "MIR_LYOT") and not file.stem.endswith(
        "psfmask"
    )


def recognises(file: File) -> bool:
    return _is_coronagraphic(file) and file.extension("SCI") is not None


def refusal(file: File) -> str | None:
    if _is_coronagraphic(file) and re.fullmatch(_OTHER_PRODUCTS, stage := file.stem.rpartition("_")[2]):
        return f"is JWST's product {stage!r}; give the _calints or _cal files"
    if file.text("TELESCOP") == "JWST" and "TA" in file.text("EXP_TYPE"):
        return "is a target acquisition; give the _calints or _cal files of the science exposures"
    return None


def choose(files: list[File]) -> list[File]:
    """Each exposure once, at its best stage."""
    best: dict[str, File] = {}
    for file in sorted(files, key=lambda file: [file.stem.endswith(stage) for stage in STAGES[::-1]]):
        exposure = re.sub(rf"(_[aoc]\d+)?_({'|'.join(STAGES)})$", "", file.stem)
        if exposure in best and best[exposure].stem == file.stem:
            raise InputError(
                f"{file.path} and {best[exposure].path} are one exposure twice; give one step's folder."
            )
        best[exposure] = file
    return list(best.values())


def choices(files: list[File]) -> list[tuple[str, str]]:
    """The name and band of each sequence that could be meant. References count only where all are."""
    stars = [file for file in files if not _is_background(file)]
    targets = [file for file in stars if not file.get("IS_PSF")] or stars
    return sorted({(_star(file), _band(file, files)) for file in targets})


def describe(draft: Draft) -> None:
    files, (name, band) = draft.cubes, _chosen(draft)
    alike = [file for file in files if _band(file, files) == band]
    stars = [file for file in alike if not _is_background(file)]

    def backgrounds(star: str) -> list[Path]:
        """Each is taken straight before or after its own star."""
        return [
            sky.path
            for sky in alike
            if _is_background(sky) and _star(min(stars, key=lambda f: abs(time_of(f) - time_of(sky)))) == star
        ]

    draft.cubes = [file for file in stars if _star(file) == name]
    for other in dict.fromkeys(_star(file) for file in stars if file.get("IS_PSF") and _star(file) != name):
        draft.references.append([file.path for file in stars if _star(file) == other] + backgrounds(other))
        draft.used += draft.references[-1]
    draft.offer("name", name, "TARGPROP")
    draft.offer("band", band, "FILTER")
    draft.offer("background", backgrounds(name) or None)
    draft.offer("instrument", draft.first.text("INSTRUME").replace("NIRCAM", "NIRCam"), "INSTRUME")
    draft.offer("epoch", float(np.mean([time_of(file) for file in draft.cubes])), "EXPMID")
    draft.offer("star_flux", np.ones(1), "there is no cloud in space")
    offer_per_file(draft, "exposure_times", draft.numbers("EFFINTTM"), "EFFINTTM")
    flags = [image for file in draft.cubes if (image := file.extension("DQ")) and image.shape == file.shape]
    if len(flags) == len(draft.cubes):
        draft.offer("mask", Planes(flags, bits=UNUSABLE), "DQ bits 0 and 9")
    _orientation(draft)
    _center(draft)
    draft.offer("wavelengths", jwst_optics.pivot(draft.first.text("FILTER")), "the filter's pivot")
    if draft.first.text("BUNIT") == "MJy/sr" and draft.first.number("PIXAR_SR") > 0:
        draft.offer("janskys", 1e6 * draft.first.number("PIXAR_SR"), "BUNIT and PIXAR_SR")
    _optics(draft)


def _star(file: File) -> str:
    return file.text("TARGPROP", "TARGNAME")


def _is_background(file: File) -> bool:
    """Early programmes say so only in the name."""
    return bool(file.get("BKGDTARG") or re.search(r"(^|[-_ ])(BG|BKG|BACK)", _star(file).upper()))


def _band(file: File, among: list[File]) -> str:
    """The filter; with the mask and the detector if it was used with several."""
    own, setup = file.text("FILTER"), ("CORONMSK", "DETECTOR")
    setups = {tuple(map(other.text, setup)) for other in among if other.text("FILTER") == own}
    return own if len(setups) == 1 else "-".join([own, *map(file.text, setup)])


def _chosen(draft: Draft) -> tuple[str, str]:
    files, name, band = draft.cubes, *(folded(str(draft.values.get(key, ""))) for key in ("name", "band"))
    named = [file for file in files if name and name in (folded(_star(file)), folded(file.text("TARGNAME")))]
    every = choices(files)
    pairs = sorted({(_star(f), _band(f, files)) for f in named if not _is_background(f)}) or every
    only = pairs if len(pairs) == 1 and not re.match(r"f\d{3,4}[a-z]$", band) else []  # then band is a label
    pairs = only or [
        pair for pair in pairs if band in ("", folded(pair[1]), folded(pair[1].partition("-")[0]))
    ]
    if not every:
        raise InputError(f"{draft.first.path} and the files with it are backgrounds; give the star's too.")
    if len(pairs) != 1:
        listed = "; ".join(f"--name {star} --band {filter}" for star, filter in pairs or every)
        raise InputError(
            f"{draft.first.path} and the files with it hold "
            f"{'several sequences' if pairs else 'no such band'}"
            f". Choose one ({listed}), or give the folder to `s4hci survey`."
        )
    return pairs[0]


def _orientation(draft: Draft) -> None:
    skies = [sky for file in draft.cubes if (sky := sky_rotation(file.image()))]
    if len(skies) == len(draft.cubes):
        offer_sky(draft, skies)
        draft.offer("pixel_scale", skies[0].scale, "the WCS")
    else:
        parity = np.nan_to_num(draft.numbers("VPARITY"), nan=-1)
        angles = draft.required("angles", "ROLL_REF") - parity * draft.required("angles", "V3I_YANG")
        offer_per_file(draft, "angles", angles, "ROLL_REF and V3I_YANG")
        draft.offer("pixel_scale", 1000 * draft.mean("PIXAR_A2") ** 0.5, "PIXAR_A2")
    draft.offer("north_error", NORTH_ERROR, "JWST's roll")


def _center(draft: Draft) -> None:
    """In the archive's files CRPIX is the aperture's reference point, so the star is left to be found."""
    for keys in ("STARCENX", "STARCENY"), ("CRPIX1", "CRPIX2"):
        places = np.column_stack([draft.numbers(key) for key in keys]) - 1
        aligned = keys[0] != "CRPIX1" or all(file.extension("IMSHIFTS") for file in draft.cubes)
        if aligned and np.isfinite(places).all():
            counts = [int(np.prod(file.shape[:-2])) for file in draft.cubes]
            center = np.repeat(places, counts, 0)[:, None] if np.ptp(places, axis=0).any() else places[0]
            draft.offer("center", center, f"{keys[0]} and {keys[1]}, as spaceKLIP aligned the frames")


def _optics(draft: Draft) -> None:
    first, microns = draft.first, float(wavelengths_of(draft)[0])
    optics, scale = jwst_optics.of_mask(first.text("CORONMSK")), draft.values.get("pixel_scale")
    if optics is None or not isinstance(scale, float):
        return
    draft.offer("diameter", optics.diameter, "the width of the Lyot stop")
    draft.offer(
        "mask_radius", optics.inner_angle(microns) / scale, f"where {first.text('CORONMSK')} passes half"
    )
    draft.offer("transmission", _mask_file(first))
    middle = np.array([first.number(f"MASKCEN{a}", f"CRPIX{n}") for a, n in ("X1", "Y2")]) - 1
    model = optics.transmission(microns, scale, first.shape[-2:], middle)
    if not draft.offer("transmission", model, "a model of the mask") and "transmission" not in draft.values:
        draft.notes.append(
            "The bar's transmission is unknown, so sources beside it are "
            "brighter than they seem. Give transmission."
        )
    draft.offer("psf", next((path for path, kind in draft.side_files.items() if kind == "psf"), None))
    if "psf" not in draft.values:
        psf, source, error = optics.psf(first.text("FILTER"), microns, scale)
        draft.offer(
            "psf",
            psf / draft.values.get("janskys", 1),
            source,
            f"The PSF is {source}; fluxes are good to {error:.0%}.",
        )
        draft.offer("psf_flux", 1.0 if "janskys" in draft.values else None, "the model's normalisation")
        draft.offer("flux_error", error, source)
    draft.offer("relative", True, "no file holds the star's flux")


def _mask_file(science: File) -> Path | None:
    """spaceKLIP's map of this mask: beside the exposure, or in a folder psfmask beside the exposure's."""
    folder = science.path.resolve().parent
    paths = [
        *folder.glob("*_psfmask.fits"),
        *folder.glob("psfmask/*.fits"),
        *folder.parent.glob("psfmask/*.fits"),
    ]
    for path in sorted(paths, key=lambda path: (not path.name.startswith(science.stem), path)):
        file = open_file(path)
        alike = all(file.text(key) == science.text(key) for key in ("FILTER", "CORONMSK"))
        if (alike or path.name.startswith(science.stem)) and file.shape == science.shape[-2:]:
            return path
    return None
