"""Load what a draft points to, and make the observation."""

import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from s4hci import prepare
from s4hci.companion.templates import vega
from s4hci.errors import InputError
from s4hci.io import flux
from s4hci.io.draft import Draft, Planes, undithered
from s4hci.io.exposures import per_exposure
from s4hci.io.files import Image, main_image
from s4hci.io.sequence import Layout, axis_order
from s4hci.io.values import checked, small_files, wavelengths_of
from s4hci.observation import EPOCHS, Observation
from s4hci.text import counted

ATTRIBUTES = tuple(field.name for field in fields(Observation))


def assemble(draft: Draft, listed: list[Path], admit: Callable[[Observation], object]) -> Observation:
    """The observation. Short lists are checked first, so that a mismatch does not wait for the cubes."""
    values: dict[str, Any] = {"wavelengths": wavelengths_of(draft)}
    axes = axis_order(draft.values["axes"]) if "axes" in draft.values else None
    layout = Layout(len(values["wavelengths"]), draft.sources["wavelengths"], axes)
    images = [] if "data" in draft.values else [cube.image(draft.values.get("hdu")) for cube in draft.cubes]
    counts = [layout.shape(image)[0] for image in images]
    if images and len(images[0].shape) == 4:  # the side files follow the same order
        layout = Layout(layout.channels, layout.origin, layout.order(images[0]))
        draft.offer("axes", layout.axes, "the number of wavelengths")
        draft.sources["axes"] = f"{layout.axes} ({draft.sources['axes']})"
    if not images:
        values["data"] = checked(draft, data=draft.values["data"], **values).data
    values |= per_exposure(draft, layout, counts or [len(values["data"])], listed) | small_files(draft)
    if images:
        admit(_blank(draft, layout.joined(images), values))
    values |= {
        name: _planes(draft, name, layout, images) for name in ("variance", "mask") if name in draft.values
    }
    times = (
        np.repeat(draft.counting_times, counts)
        if draft.counting_times and images
        else values.get("exposure_times")
    )
    if images:
        values["data"] = _data(draft, layout, images, counts)
        _mask_unknown(draft, values)
        _equalise(draft, values, times)
    if "background" in draft.values:
        values["data"] = _less_background(draft, layout, values["data"])
    if "psf" in draft.values:
        values["psf"] = flux.unocculted(draft, layout, times)
    _physical_fluxes(draft, values)
    if "waffle" in draft.values and "center" not in values:
        _center_from_waffle(draft, layout, values["data"].shape)
    obs = checked(draft, **_recorded(draft) | values)
    if obs.spots is not None and obs.spots.shape[1::2] != (layout.channels, 2):
        raise InputError(
            f"{draft.first.path}: spots ({draft.sources['spots']}) has shape {obs.spots.shape}, which "
            f"does not match the {layout.channels} wavelengths; give (exposure, channel, spot, 2)."
        )
    if kept := {name: draft.values[name] for name in ("exposures", "channels") if name in draft.values}:
        obs = obs.select(**kept)
    return (obs if obs.has_center or obs.spots is None else _center_from_spots(obs)).with_one_band()


def _less_background(draft: Draft, layout: Layout, data: np.ndarray) -> np.ndarray:
    paths = draft.values["background"]
    images = [main_image(path) for path in (paths if isinstance(paths, list) else [paths])]
    frames = layout.stack(images)
    if frames.shape[1:] != data.shape[1:]:
        raise InputError(
            f"{images[0].path} has frames of shape {frames.shape[1:]}, but the data have {data.shape[1:]}; "
            "give backgrounds that are cropped alike."
        )
    draft.notes.append(f"The mean of {counted(len(frames), 'background frame')} was subtracted.")
    return np.subtract(data, flux.mean_frame(frames), data if data.flags.writeable else None, dtype="f4")


def _physical_fluxes(draft: Draft, values: dict[str, Any]) -> None:
    """The PSF's flux density, if the data's unit tells; and the star's, if its magnitude does."""
    if (janskys := draft.values.get("janskys")) and not draft.verbatim and np.ndim(values.get("psf", 0)) > 1:
        total = np.nansum(values["psf"], (-2, -1), float)
        if draft.values.get("relative") and np.all((total > 0.5) & (total < 1.001)):
            total = np.ones_like(total)  # a model of unit total, whose wings go on beyond its frame
        draft.offer("psf_flux", total * janskys if np.all(total > 0) else None, "the sum of the PSF")
    if "star_magnitude" in draft.values:
        star = vega(values["wavelengths"]) * 10 ** (-0.4 * draft.values["star_magnitude"])
        draft.offer("star_spectrum", star, "star_magnitude, with a zero point that is good to 5 %")


def _blank(draft: Draft, shape: tuple[int, ...], values: dict[str, Any]) -> Observation:
    """What the headers say of the observation's size and optics, in arrays that take no memory."""
    arrays = {"data": np.broadcast_to(np.float32(0), shape)}
    for name, zero in (("variance", np.float32(0)), ("mask", np.False_)):
        planes = draft.values.get(name)
        if isinstance(planes, Planes) or (
            isinstance(planes, Path) and math.prod(main_image(planes).shape) == math.prod(shape)
        ):
            arrays[name] = np.broadcast_to(zero, shape)
    known = draft.values | values
    names = known.keys() & {"wavelengths", "angles", "center", "pixel_scale", "diameter"}
    return checked(draft, **arrays, **{name: known[name] for name in names})


def _recorded(draft: Draft) -> dict[str, Any]:
    """The draft's attributes, with the account of where they came from."""
    if draft.given("north_offset") and "angles" not in draft.values:
        draft.offer("oriented", True, "north_offset was given")
    values = {name: value for name, value in draft.values.items() if name in ATTRIBUTES}
    epoch = values.get("epoch")
    if isinstance(epoch, float) and not (draft.given("epoch") or EPOCHS[0] < epoch < EPOCHS[1]):
        draft.notes.append(f"The files' time, {values.pop('epoch')}, is no modified Julian date; give epoch.")
    paths = [str(path) for path in (*(cube.path for cube in draft.cubes), *draft.used)]
    return values | {
        "files": tuple(dict.fromkeys([*paths, *values.get("files", ())])),
        "provenance": draft.sources | dict(values.get("provenance", {})),
        "notes": tuple(dict.fromkeys(draft.notes)),
    }


def _center_from_spots(obs: Observation) -> Observation:
    try:
        found = prepare.find_star(obs)
    except InputError:  # it is tried again when the centre is needed, and only then is that fatal
        return obs
    source = f"{found.method} ({obs.provenance['spots']})"
    return obs.replace(
        center=found.center, center_error=found.error, provenance={**obs.provenance, "center": source}
    )


def _center_from_waffle(draft: Draft, layout: Layout, shape: tuple[int, ...]) -> None:
    """Offer the star's place in separate frames with satellite spots, and take it to stay there."""
    path = draft.values["waffle"]
    frames = flux.side_frames(main_image(path), layout)
    if frames.shape[2:] != shape[2:]:
        raise InputError(
            f"{path} has frames of shape {frames.shape[2:]}, but the data have {shape[2:]}; "
            "crop both alike, or give center."
        )
    found = prepare.find_star(Observation(frames, wavelengths_of(draft), files=(str(path),)))
    center, drift = undithered(draft, found.center)
    draft.offer("center", center, f"{found.method} in {path.name}")
    draft.offer("center_error", float(np.hypot(found.error, drift)), "the fit, and the drift between waffles")


def _data(draft: Draft, layout: Layout, images: list[Image], counts: list[int]) -> np.ndarray:
    data = layout.stack(images)
    lit = np.array([any(np.any(np.isfinite(frame) & (frame != 0)) for frame in cube) for cube in data])
    if not lit.any():
        kind = "zeros" if np.isfinite(data[0]).any() else "NaN"
        raise InputError(f"{images[0].path} holds only {kind}; give a cube with data in it.")
    for image, part in zip(images, np.split(lit, np.cumsum(counts)[:-1]), strict=True):
        if not part.any():
            draft.notes.append(f"{image.path.name} holds only NaN or zeros.")
    where = f"{len(images)} files" if len(images) > 1 else images[0].path.name
    draft.sources.setdefault("data", f"{where}, HDU {images[0].index}" if images[0].header else where)
    return data


def _planes(draft: Draft, name: str, layout: Layout, like: list[Image]) -> Any:
    """A variance or mask. A file shaped as the data's is read as they are."""
    planes = draft.values[name]
    if isinstance(planes, Path):
        image = main_image(planes)
        if len(like) != 1 or image.shape != like[0].shape:
            return image.load("f4" if name == "variance" else "?")
        planes = Planes([image])
    if not isinstance(planes, Planes):
        return planes
    if name == "variance":
        return layout.variance(planes)
    mask, saturated = layout.flagged(planes)
    if saturated:
        draft.notes.append(f"{saturated:,} values are flagged as saturated, and were masked.")
    return mask


def _mask_unknown(draft: Draft, values: dict[str, Any]) -> None:
    """An inverse variance of 0 is a pipeline's way to flag a value."""
    planes = draft.values.get("variance")
    if isinstance(planes, Planes) and planes.power < 0:
        unknown = ~np.isfinite(values["variance"])
        if "mask" in values:
            unknown |= checked(draft, **{k: values[k] for k in ("data", "wavelengths", "mask")}).mask
        values["mask"] = unknown
        draft.sources.setdefault("mask", "where the inverse variance is 0")


def _equalise(draft: Draft, values: dict[str, Any], times: np.ndarray | None) -> None:
    if times is None or (factors := flux.equalise(draft, values["data"], times)) is None:
        return
    values["data"] *= factors
    if isinstance(draft.values.get("variance"), Planes):
        values["variance"] *= factors**2
    elif "variance" in values:  # the user's own array, which must not change
        given = checked(draft, **{k: values[k] for k in ("data", "wavelengths", "variance")})
        values["variance"] = given.variance * factors**2
