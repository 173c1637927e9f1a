"""Bring exposures of different lengths, and the unocculted star, to one unit."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from s4hci.errors import InputError
from s4hci.geometry import shift
from s4hci.io.draft import Draft
from s4hci.io.files import Image, main_image, open_file
from s4hci.io.generic import counting_time, per_second
from s4hci.io.sequence import Layout

SAME_TIME = 0.01  # exposure times that differ by less than this share count as equal


def equalise(draft: Draft, data: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """Per exposure, the factor that brings it to the median exposure time; None if none is needed."""
    if np.ptp(times) <= SAME_TIME * times.max():
        return None
    if "per_second" not in draft.values:
        draft.offer("per_second", _is_rate(draft, data, times), "the exposures' brightness")
    if draft.values["per_second"]:
        return None
    draft.notes.append(
        f"Exposures of {times.min():g} to {times.max():g} s were scaled to {np.median(times):g} s."
    )
    return (np.median(times) / times).astype("f4")[:, None, None, None]


def _is_rate(draft: Draft, data: np.ndarray, times: np.ndarray) -> bool:
    """Counts grow in proportion to the exposure time, and rates do not."""
    light = np.array([np.nan_to_num(cube[:, ::2, ::2], posinf=0, neginf=0).sum(dtype=float) for cube in data])
    lit = light > 0
    light, times = np.log(light[lit]), np.log(times[lit])
    if len(light) < 2 or np.ptp(times) == 0:
        raise InputError(
            f"{draft.first.path}: the exposure times differ, but nothing says whether the values are counts "
            "or rates; give per_second."
        )
    as_rates, as_counts = (np.abs(x - np.median(x)).sum() for x in (light, light - times))
    return bool(as_rates <= as_counts)


def mean_frame(frames: np.ndarray) -> np.ndarray:
    """The mean along the first axis, of the values that are finite."""
    finite = np.isfinite(frames)
    with np.errstate(invalid="ignore"):
        return np.where(finite, frames, 0).sum(0) / finite.sum(0)


def brightest(cube: np.ndarray) -> np.ndarray:
    """(x, y): the centroid of the star's core in a (channel, y, x) cube, which a hot pixel cannot draw."""
    image = ndimage.median_filter(np.nan_to_num(cube, posinf=0, neginf=0).sum(0), 3)
    peak = np.unravel_index(image.argmax(), image.shape)
    excess = image - image[peak] / 3
    parts, _ = ndimage.label(excess > 0)
    return np.array(ndimage.center_of_mass(excess, parts, parts[peak]) if parts[peak] else peak)[::-1]


def side_frames(image: Image, layout: Layout) -> np.ndarray:
    """(exposure, channel, y, x) of a PSF or waffle file, which follows the data's axis order if in doubt."""
    doubt = len(image.shape) == 4 and image.shape[0] == image.shape[1]
    return Layout(layout.channels, layout.origin, layout.axes if doubt else None).stack([image])


def unocculted(draft: Draft, layout: Layout, times: np.ndarray | None) -> Any:
    """(channel, y, x): the mean image of the star, in the data's units."""
    psf, scale = draft.values["psf"], draft.values.get("psf_scale")
    sources = psf if isinstance(psf, list) else [psf]
    if not (sources and all(isinstance(source, Path | Image) for source in sources)):
        return psf if scale is None else np.multiply(psf, scale)
    frames: list[np.ndarray] = []
    for source in sources:
        image = source if isinstance(source, Image) else main_image(source)
        more = side_frames(image, layout)
        if frames and more.shape[1:] != frames[0].shape:
            raise InputError(f"{image.path} differs in shape from {sources[0]}; give PSFs of one size.")
        more *= _time_ratio(draft, source, times) if scale is None and isinstance(source, Path) else 1
        more *= 1 if scale is None else scale
        frames.extend(more)
    return mean_frame(_aligned([frame for frame in frames if np.any(frame > 0)] or frames))


def _aligned(frames: list[np.ndarray]) -> np.ndarray:
    """The star is moved about between unocculted frames, and their plain mean would smear it."""
    places = np.array([brightest(frame) for frame in frames])
    return np.array(
        [
            shift(frame.shape, move)(np.nan_to_num(frame, posinf=0, neginf=0))
            if np.abs(move).max() > 0.2
            else frame
            for frame, move in zip(frames, places[0] - places, strict=True)
        ]
    )


def _time_ratio(draft: Draft, path: Path, times: np.ndarray | None) -> float:
    """What brings an unocculted frame to the data's exposure time, going by both headers."""
    file = open_file(path)
    own, data_rate, psf_rate = counting_time(file), draft.values.get("per_second"), per_second(file)
    if draft.likely_counts and (times is None or np.isnan(own)):
        draft.notes.append(
            f"No exposure times are stated, so {path.name} is taken to be in the data's units."
        )
    if times is None or np.isnan(own):
        return 1
    science = float(np.median(times))
    if data_rate is None and abs(own / science - 1) <= SAME_TIME:
        return 1
    if data_rate is None and draft.likely_counts:
        draft.notes.append(
            "Values are taken to be counts, not rates, which is unverified; else give per_second."
        )
        data_rate = False
    if data_rate is None:
        note = (
            f"{path.name} was exposed for {own:g} s and the data for {science:g} s, and nothing says if they "
            "hold counts or rates, so contrasts are relative. Give per_second or psf_scale."
        )
        draft.offer("relative", True, "the PSF's exposure time differs from the data's", note)
        return 1
    psf_rate = data_rate if psf_rate is None or draft.given("per_second") else psf_rate
    ratio = (1 if data_rate else science) / (1 if psf_rate else own)
    if ratio != 1:
        draft.notes.append(f"{path.name} was multiplied by {ratio:g} for its exposure time.")
    return ratio
