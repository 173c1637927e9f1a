"""Arrays in files to one (exposure, channel, y, x) array."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.io.draft import Planes
from s4hci.io.files import MOST_VALUES, Image

TIME_FIRST, WAVELENGTH_FIRST = "time,wavelength", "wavelength,time"
_AXIS_WORDS = {"t": r"t|n|time|exposures?|frames?", "w": r"w|l|c|wavelengths?|wave|channels?|lambda"}


def axis_order(axes: Any) -> str:
    """One of the two orders, from any way of spelling it."""
    text = str(axes).lower()
    words = list(text) if re.fullmatch(r"[tnwlc]{2}(yx)?", text) else re.findall(r"[a-z]+", text)
    kinds = "".join(next((k for k, names in _AXIS_WORDS.items() if re.fullmatch(names, w)), w) for w in words)
    if kinds.removesuffix("yx") not in ("tw", "wt"):
        raise InputError(f"axes is {axes!r}; give {TIME_FIRST!r} or {WAVELENGTH_FIRST!r}.")
    return TIME_FIRST if kinds[0] == "t" else WAVELENGTH_FIRST


@dataclass(frozen=True)
class Layout:
    """How the arrays of a sequence map to (exposure, channel, y, x).

    Attributes:
        channels: How many wavelengths there are.
        origin: Where they came from, for messages.
        axes: The order of a 4-D array's leading axes, if known.
    """

    channels: int
    origin: str
    axes: str | None = None

    def order(self, image: Image) -> str:
        """Of the leading axes of a 4-D array."""
        first, second = image.shape[:2]
        if self.axes is None and first == second == self.channels > 1:
            raise InputError(
                f"{image.path} has shape {image.shape} and {self.channels} wavelengths, so its axis order "
                f"cannot be told; give axes as {TIME_FIRST!r} or {WAVELENGTH_FIRST!r}."
            )
        return self.axes or (TIME_FIRST if second == self.channels else WAVELENGTH_FIRST)

    def shape(self, image: Image) -> tuple[int, ...]:
        """The array's, as (exposure, channel, y, x)."""
        lead, frame = image.shape[:-2], image.shape[-2:]
        if len(frame) < 2 or len(lead) > 2 or min(frame) < 2:
            raise InputError(
                f"{image.path} holds an array of shape {image.shape}; give frames on 2 to 4 axes."
            )
        if len(lead) == 2:
            lead = lead if self.order(image) == TIME_FIRST else lead[::-1]
        else:
            lead = (math.prod(lead), 1) if self.channels == 1 else (1, math.prod(lead))
        if lead[1] != self.channels:
            order = f" with axes {self.axes!r}" if self.axes and len(image.shape) == 4 else ""
            raise InputError(
                f"{image.path} has shape {image.shape}{order}, which does not match the {self.channels} "
                f"wavelengths ({self.origin}); give one wavelength per channel."
            )
        return (*lead, *frame)

    def joined(self, images: list[Image]) -> tuple[int, ...]:
        """The shape of all the arrays, one after another in time."""
        shapes = [self.shape(image) for image in images]
        for image, shape in zip(images, shapes, strict=True):
            if shape[2:] != shapes[0][2:]:
                raise InputError(
                    f"{image.path} has shape {image.shape}, but {images[0].path} has {images[0].shape}; "
                    "give the files of one sequence, with frames of one size."
                )
        return sum(shape[0] for shape in shapes), *shapes[0][1:]

    def stack(self, images: list[Image], dtype: str = "f4") -> np.ndarray:
        """All the arrays, one after another in time."""
        out = _allocate(self.joined(images), dtype, images[0])
        ends = np.cumsum([self.shape(image)[0] for image in images])

        def fill(job: tuple[Image, np.ndarray]) -> None:
            image, part = job
            swapped = len(image.shape) == 4 and self.order(image) == WAVELENGTH_FIRST
            image.fill(part.swapaxes(0, 1) if swapped else part.reshape(image.shape))

        each(fill, zip(images, np.split(out, ends[:-1]), strict=True))
        return out

    def variance(self, planes: Planes) -> np.ndarray:
        """Infinite where an inverse variance says that nothing is known."""
        out = self.stack(planes.images)
        for cube in out if planes.power != 1 else ():
            if planes.power < 0:
                cube[(cube <= 0) | (cube == np.float32(1e-15))] = 0
            with np.errstate(divide="ignore", over="ignore"):
                cube **= planes.power
        return out

    def flagged(self, planes: Planes) -> tuple[np.ndarray, int]:
        """Which values are unusable, and how many of those are saturated."""
        if planes.bits < 0:
            return self.stack(planes.images, "?"), 0
        flags = self.stack(planes.images, "u1" if planes.bits < 256 else "u4")
        saturated = sum(np.count_nonzero(cube & planes.saturated) for cube in flags)
        flags &= planes.bits
        return flags > 0, int(saturated)


def _allocate(shape: tuple[int, ...], dtype: str, first: Image) -> np.ndarray:
    count, memory = math.prod(shape), psutil.virtual_memory().total
    size = count * np.dtype(dtype).itemsize
    if count > MOST_VALUES or size > memory:
        limit = f"{MOST_VALUES:,} values" if count > MOST_VALUES else f"{memory / 1e9:.1f} GB of memory here"
        raise InputError(
            f"{first.path} starts a sequence of shape {shape}, which needs {size / 1e9:.1f} GB, past the "
            f"limit of {limit}; give fewer exposures, or crop the frames."
        )
    return np.empty(shape, dtype)
