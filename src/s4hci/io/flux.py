"""Bring exposures of different lengths, and the unocculted star, to one unit."""

from pathlib import Path
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import Image, open_file
from s4hci.io.generic import exposure_time, per_second
from s4hci.io.stacking import Layout

SAME_TIME = 0.01  # exposure times that differ by less than this share count as equal


def equalise(draft: Draft, data: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """Per exposure, the factor that brings it to the median exposure time; None if none is needed."""
    if times.min() <= 0:
        raise InputError(f"{draft.first.path}: an exposure time is {times.min():g} s; give exposure_times.")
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


def side_frames(image: Image, layout: Layout, origin: str) -> np.ndarray:
    """(exposure, channel, y, x) of a PSF or waffle file, which follows the data's axis order if in doubt."""
    doubt = len(image.shape) == 4 and image.shape[0] == image.shape[1]
    return Layout(layout.channels, origin, layout.axes if doubt else None).stack([image])


def unocculted(draft: Draft, psf: Any, layout: Layout, times: np.ndarray | None) -> Any:
    """(channel, y, x): the mean image of the star, in the data's units."""
    scale = draft.values.get("psf_scale")
    sources = psf if isinstance(psf, list) else [psf]
    if not all(isinstance(source, Path | Image) for source in sources):
        psf = mean_frame(psf) if isinstance(psf, np.ndarray) and psf.ndim == 4 else psf
        return psf if scale is None else np.multiply(psf, scale)
    stacks = []
    for source in sources:
        image = source if isinstance(source, Image) else open_file(source).checked().image()
        frames = side_frames(image, layout, layout.origin)
        if stacks and frames.shape[1:] != stacks[0].shape[1:]:
            raise InputError(f"{image.path} differs in shape from {sources[0]}; give PSFs of one size.")
        factor = scale or (_time_ratio(draft, source, times) if isinstance(source, Path) else 1)
        stacks.append(frames * np.float32(factor))
    return mean_frame(np.concatenate(stacks))


def _time_ratio(draft: Draft, path: Path, times: np.ndarray | None) -> float:
    """What brings an unocculted frame to the data's exposure time, going by both headers."""
    file = open_file(path)
    own = exposure_time([file])[0]
    if times is None or not own > 0:
        return 1
    science, data_rate, psf_rate = float(np.median(times)), draft.values.get("per_second"), per_second(file)
    if psf_rate is None or draft.given("per_second"):
        psf_rate = data_rate
    if data_rate is None:
        if abs(own / science - 1) > SAME_TIME:
            note = (
                f"{path.name} was exposed for {own:g} s and the data for {science:g} s, and nothing says whether "
                "they hold counts or rates, so contrasts are relative. Give per_second or psf_scale."
            )
            draft.offer("relative", True, "the PSF's exposure time differs from the data's", note)
        return 1
    ratio = (1 if data_rate else science) / (1 if psf_rate else own)
    if ratio != 1:
        draft.notes.append(f"{path.name} was multiplied by {ratio:g} for its exposure time.")
    return ratio
