"""Load what a draft points to, and make the observation."""

import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io import flux, ordering
from s4hci.io.draft import Draft, Planes
from s4hci.io.files import Image, open_file
from s4hci.io.generic import PerFile
from s4hci.io.sides import Column, microns, read_column, read_pairs, read_rows, read_spectrum
from s4hci.io.stacking import WAVELENGTH_FIRST, Layout, axis_order
from s4hci.observation import Observation

ATTRIBUTES = tuple(field.name for field in fields(Observation))


def assemble(draft: Draft, listed: list[Path]) -> Observation:
    """The observation; its own complaints come out with the name of the file at fault."""
    values = {name: value for name, value in draft.values.items() if name in ATTRIBUTES}
    values["wavelengths"] = _wavelengths(draft)
    axes = axis_order(draft.values["axes"]) if "axes" in draft.values else None
    layout = Layout(np.size(values["wavelengths"]), draft.sources["wavelengths"], axes)
    if "data" not in values:
        images = [cube.image(draft.values.get("hdu")) for cube in draft.cubes]
        counts = [layout.shape(image)[0] for image in images]
        if len(images[0].shape) == 4:  # the side files follow the same order
            layout = Layout(layout.channels, layout.origin, layout.order(images[0]))
            draft.offer("axes", layout.axes, "the number of wavelengths")
            draft.sources["axes"] = f"{layout.axes} ({draft.sources['axes']})"
        values |= _per_exposure(draft, layout, counts, listed)
        values["data"] = _data(draft, layout, images, counts)
        values |= {
            name: _planes(draft, name, layout, images) for name in ("variance", "mask") if name in values
        }
        _equalise(draft, values)
    else:
        exposures = len(_checked(draft, data=values["data"], wavelengths=values["wavelengths"]).data)
        values |= _per_exposure(draft, layout, [exposures], listed)
        values |= {name: _planes(draft, name, layout, []) for name in ("variance", "mask") if name in values}
    values |= _small_files(draft, layout)
    if "psf" in values:
        values["psf"] = flux.unocculted(draft, values["psf"], layout, values.get("exposure_times"))
    if "waffle" in draft.values and "center" not in values:
        center_from_waffle(draft, flux.side_frames(_image(draft.values["waffle"]), layout, layout.origin))
    values = {name: value for name, value in draft.values.items() if name in ATTRIBUTES} | values
    paths = [str(path) for path in dict.fromkeys([*(cube.path for cube in draft.cubes), *draft.used])]
    values["files"] = tuple(dict.fromkeys([*paths, *values.get("files", ())]))
    values["provenance"] = draft.sources | dict(values.get("provenance", {}))
    values["notes"] = tuple(dict.fromkeys([*values.get("notes", ()), *draft.notes]))
    return _checked(draft, **values)


def center_from_waffle(draft: Draft, frames: np.ndarray) -> None:
    """Offer the star's place in separate frames with satellite spots, and take it to stay there."""
    from s4hci.prepare import find_star

    path = draft.values["waffle"]
    try:
        found = find_star(Observation(frames, _wavelengths(draft)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    centers = np.broadcast_to(found.center, (*frames.shape[:2], 2))
    drift = float(centers.mean(1).std(0).max())
    draft.offer("center", centers.mean(0, keepdims=True), f"{path.name}, {found.method}")
    draft.offer(
        "center_error", float(np.hypot(found.error, drift)), "the fit, and the drift between waffle frames"
    )


def _checked(draft: Draft, **values: Any) -> Observation:
    try:
        return Observation(**values)
    except InputError as error:
        side = draft.values.get(re.split(r"\W", str(error))[0])
        raise InputError(f"{side if isinstance(side, Path) else draft.first.path}: {error}") from error


def _image(path: Path) -> Image:
    return open_file(path).checked().image()


def _column(draft: Draft, name: str, unit: Any = None) -> Column:
    value = draft.values[name]
    if isinstance(value, Path):
        return read_column(value, name)
    try:
        if isinstance(value, list | tuple) and any(isinstance(item, u.Quantity) for item in value):
            value = u.Quantity(value)
        if isinstance(value, u.Quantity) and unit is not None:
            return Column(np.atleast_1d(value.to_value(unit).squeeze()).astype(float), unit)
        return Column(np.atleast_1d(np.array(value, float).squeeze()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, or the path of a file of them: {error}") from error


def _wavelengths(draft: Draft) -> np.ndarray:
    if "wavelengths" not in draft.values:
        raise InputError(
            f"{draft.first.path} does not state its wavelengths; give wavelengths, as a file with one per "
            "channel, or as a number if there is only one."
        )
    column = _column(draft, "wavelengths", u.um)
    if not column.values.size or not np.isfinite(column.values).all():
        _checked(draft, data=None, wavelengths=column.values)
    values, unit = microns(column)
    if column.unit is None and _are_scale_factors(column.values):
        raise InputError(
            f"The wavelengths ({draft.sources['wavelengths']}) fall to exactly 1, as VIP's scale_list does; "
            "give the wavelengths themselves, or state their unit."
        )
    if column.unit is None and unit != u.um:
        draft.notes.append(f"The wavelengths have no unit; from their size they were taken to be in {unit}.")
    return values


def _are_scale_factors(values: np.ndarray) -> bool:
    """Whether these are the longest wavelength over each one, whose inverses are the more evenly spaced."""
    if values.ndim != 1 or len(values) < 3 or values[-1] != 1 or not np.all(np.diff(values) < 0):
        return False
    own, inverse = (np.std(np.diff(x)) / np.ptp(x) for x in (values, 1 / values))
    return bool(inverse < 0.9 * own)


def _per_exposure(draft: Draft, layout: Layout, counts: list[int], listed: list[Path]) -> dict[str, Any]:
    """Angles, exposure times and centres, in the order of the exposures."""
    total, found, lists = sum(counts), {}, []
    for name, unit in (("angles", u.deg), ("exposure_times", u.s)):
        if isinstance(value := draft.values.get(name), PerFile):
            found[name] = np.repeat(value, counts) if len(value) == len(counts) else np.full(total, value[0])
        elif value is not None:
            column = _column(draft, name, unit)
            found[name] = column.to(unit)
            if column.owners and len(draft.cubes) == total > 1:
                found[name] = found[name][ordering.matched(draft.cubes, column.owners, value)]
            elif found[name].size == 1 and name == "exposure_times":
                found[name] = np.repeat(found[name], total)
            else:
                lists.append(name)
            _checked(draft, data=np.empty((total, 1, 1, 1)), wavelengths=1, **{name: found[name]})
    if "center" in draft.values:
        found["center"] = _center(draft, layout, total)
        if np.ndim(found["center"]) == 3 and len(found["center"]) == total and _by_hand(draft, "center"):
            lists.append("center")
    lists = [name for name in lists if name not in draft.in_step and np.ptp(found[name], axis=0).any()]
    if lists and len(counts) > 1:
        angles = found["angles"] if "angles" in lists else None
        places, order = ordering.pairing(draft.cubes, counts, listed, angles, draft.values.get("order"))
        for name in lists:
            found[name] = found[name][places]
            draft.sources[name] += f", listed in {order} order"
    if "angles" in found:
        found["angles"] = np.unwrap(found["angles"], period=360)
        if draft.values.get("negate_angles"):
            found["angles"] = -found["angles"]
            draft.sources["angles"] += ", then negated on request"
    return found


def _by_hand(draft: Draft, name: str) -> bool:
    return draft.given(name) or isinstance(draft.values[name], Path)


def _center(draft: Draft, layout: Layout, exposures: int) -> Any:
    """Rows of (x, y) may be one per channel or one per exposure."""
    value = draft.values["center"]
    center = read_rows(value).values if isinstance(value, Path) else value
    with suppress(TypeError, ValueError):  # else the observation will say what is wrong
        center = center if isinstance(center, u.Quantity) else np.array(center, float)
    if not isinstance(center, np.ndarray):
        return center
    if center.size == 2 and center.ndim < 3:
        return center.ravel()
    if center.ndim == 2 and len(center) == layout.channels == exposures:
        raise InputError(
            f"center ({draft.sources['center']}) has {exposures} rows, which may be channels or exposures; "
            "give an array of shape (exposure, channel, 2)."
        )
    if center.ndim == 2 and len(center) in (layout.channels, exposures):
        return center[None] if len(center) == layout.channels else center[:, None]
    swapped = isinstance(value, Path) and layout.axes == WAVELENGTH_FIRST
    return center.swapaxes(0, 1) if swapped and center.shape == (layout.channels, exposures, 2) else center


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
        image = _image(planes)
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


def _equalise(draft: Draft, values: dict[str, Any]) -> None:
    """Mask what has no finite variance, and scale exposures of different lengths."""
    data, planes = values["data"], draft.values.get("variance")
    if isinstance(planes, Planes) and planes.power < 0:
        unknown = ~np.isfinite(values["variance"])
        if "mask" in values:
            unknown |= _checked(draft, data=data, wavelengths=values["wavelengths"], mask=values["mask"]).mask
        values["mask"] = unknown
        draft.sources.setdefault("mask", "where the inverse variance is 0")
    if (
        "exposure_times" not in values
        or (factors := flux.equalise(draft, data, values["exposure_times"])) is None
    ):
        return
    data *= factors
    if isinstance(planes, Planes):
        values["variance"] *= factors**2
    elif planes is not None:
        given = _checked(draft, data=data, wavelengths=values["wavelengths"], variance=values["variance"])
        values["variance"] = given.variance * factors**2


def _small_files(draft: Draft, layout: Layout) -> dict[str, Any]:
    def star_spectrum(path: Path) -> np.ndarray:
        table = read_pairs(path).values
        return np.atleast_1d(table) if table.ndim < 2 else read_spectrum(path)

    def transmission(path: Path) -> np.ndarray:
        table = read_pairs(path)
        if table.unit is None or not table.unit.is_equivalent(u.mas) or table.values.ndim != 2:
            return table.values
        return in_pixels(draft, table.values * (table.unit.to(u.mas), 1))

    readers = {
        "star_spectrum": star_spectrum,
        "transmission": transmission,
        "spot_ratio": lambda path: read_column(path, "spot_ratio").values,
        "spots": lambda path: _image(path).load(),
    }
    return {
        name: read(path) for name, read in readers.items() if isinstance(path := draft.values.get(name), Path)
    }


def in_pixels(draft: Draft, table: np.ndarray) -> np.ndarray:
    """Rows of milliarcseconds and a value, as rows of pixels and that value."""
    probe = _checked(
        draft, data=np.empty((1, 1, 1)), wavelengths=1, pixel_scale=draft.values.get("pixel_scale")
    )
    return np.column_stack([probe.pixels(table[:, 0] * u.mas), table[:, 1]])
