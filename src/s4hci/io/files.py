"""FITS and .npy files: their headers at once, and their arrays a slab at a time."""

import math
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj
from astropy.utils.exceptions import AstropyWarning

from s4hci.errors import InputError

MOST_VALUES = 2**32  # in one array or sequence: 16 GiB as float32
MOST_HEADER_BYTES = 2**22
ARRAY_SUFFIX = re.compile(r"\.(fits?|fts|npy)(\.(gz|bz2|fz))?$", re.IGNORECASE)
_NO_ARRAY = "holds no array; give a file with data in it"
# Astropy meets a malformed header with any of these.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    AssertionError,
    zlib.error,
    fits.VerifyError,
)


@dataclass(frozen=True, eq=False)
class Image:
    """An array in a file, not yet loaded."""

    path: Path
    shape: tuple[int, ...]
    header: fits.Header = field(default_factory=fits.Header)
    index: int = 0
    plain: bool = False  # whether it is a .npy file

    @property
    def cards(self) -> "File":
        """Its own header alone."""
        return File(self.path, (self.header,))

    @property
    def name(self) -> str:
        return self.cards.text("EXTNAME").upper()

    def slabs(self) -> Iterator[np.ndarray]:
        """The array along its first axis, so that memory never holds it twice."""
        with complaining(self.path):
            if self.plain:
                yield from np.load(self.path, mmap_mode="r").reshape(self.shape)
                return
            with _hdus(self.path) as hdus:
                # A section of a compressed stream would rewind it at each read.
                whole = len(self.shape) < 3 or self.path.suffix.lower() in (".gz", ".bz2")
                values = hdus[self.index].data if whole else hdus[self.index].section
                yield from (values[index] for index in range(self.shape[0]))

    def load(self, dtype: Any = "f8") -> np.ndarray:
        return self.fill(np.empty(self.shape, dtype))

    def fill(self, out: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            for index, slab in enumerate(self.slabs()):
                out[index] = slab
        return out


@dataclass(frozen=True, eq=False)
class File:
    """What a file's headers say.

    Attributes:
        path: Where it is.
        headers: Of each HDU; none for .npy.
        images: Its arrays, not yet loaded.
        fault: Why the arrays cannot be loaded, if so. The headers may still say what the file is.
    """

    path: Path
    headers: tuple[fits.Header, ...] = ()
    images: tuple[Image, ...] = ()
    fault: str = ""

    @property
    def stem(self) -> str:
        return stem(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its main array."""
        return self.image().shape if self.images else ()

    def get(self, *keywords: str, default: Any = None) -> Any:
        """The value of the first of these keywords that any header has."""
        for keyword in keywords:
            for header in self.headers:
                try:
                    value = header.get(keyword)
                except fits.VerifyError:  # a malformed card says nothing
                    continue
                if value is not None and str(value).strip().lower() not in ("", "unavailable"):
                    return value
        return default

    def text(self, *keywords: str) -> str:
        return str(self.get(*keywords, default="")).strip()

    def number(self, *keywords: str) -> float:
        """The first of these keywords that holds a number, or else NaN."""
        for keyword in keywords:
            try:
                return float(self.text(keyword))
            except ValueError:
                continue
        return math.nan

    def extension(self, *names: str) -> Image | None:
        return next((image for image in self.images if image.name in names), None)

    def image(self, hdu: int | str | None = None) -> Image:
        """That HDU; by default the one named SCI or DATA, or else the first with the most axes."""
        if not self.images:
            raise InputError(f"{self.path} {self.fault or _NO_ARRAY}.")
        if hdu is None:
            plain = [image for image in self.images if image.name not in _NOT_DATA] or self.images
            return self.extension("SCI", "DATA") or max(plain, key=lambda image: len(image.shape))
        for image in self.images:
            if str(hdu).upper() in (str(image.index), image.name):
                return image
        held = ", ".join(f"{image.index} {image.name}".strip() for image in self.images)
        raise InputError(f"{self.path} has no array in HDU {hdu}; give one of these: {held}.")

    def checked(self) -> "File":
        if self.fault:
            raise InputError(f"{self.path} {self.fault}.")
        return self


VARIANCE_NAMES = {"VAR": 1, "VARIANCE": 1, "STAT": 1, "ERR": 2, "ERROR": 2, "IVAR": -1}  # power to variance
MASK_NAMES = ("DQ", "MASK", "BPM")
_NOT_DATA = {*VARIANCE_NAMES, *MASK_NAMES, "PSF"}


def stem(path: Path) -> str:
    """The file's name without its extensions."""
    return ARRAY_SUFFIX.sub("", path.name) if ARRAY_SUFFIX.search(path.name) else path.stem


def holds_arrays(path: Path) -> bool:
    return bool(ARRAY_SUFFIX.search(path.name))


@contextmanager
def complaining(path: Path) -> Iterator[None]:
    """Turn a library's complaint about a file into one that names it."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{path} does not exist; check the path.") from error
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}); give a readable file.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated or damaged ({error}); copy it again.") from error


def open_file(path: Path) -> File:
    """Read the headers, and check every size that they claim."""
    with complaining(path), warnings.catch_warnings(action="ignore", category=AstropyWarning):
        with _stream(path) as stream:
            start = stream.read(82)
        if not start:
            raise InputError(f"{path} is empty; copy it again.")
        if start.startswith(b"\x93NUMPY"):
            return _npy(path)
        return _fits(path) if start.startswith(b"SIMPLE") and b"\n" not in start else _foreign(path)


def main_image(path: Path) -> Image:
    return open_file(path).checked().image()


@contextmanager
def _stream(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw, get_readable_fileobj(raw, encoding="binary") as stream:
        yield stream


def _too_large(shape: tuple[int, ...]) -> str:
    if math.prod(shape) <= MOST_VALUES:
        return ""
    return (
        f"claims an array of shape {shape}, past the limit of {MOST_VALUES:,} values; "
        "check that its header is sound, or crop the frames"
    )


def _npy(path: Path) -> File:
    array = np.load(path, mmap_mode="r")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {array.dtype}; give real numbers.")
    images = (Image(path, array.shape or (1,), plain=True),) if array.size else ()
    return File(path, (), images, _too_large(array.shape))


def _hdus(path: Path) -> fits.HDUList:
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        return fits.open(path, memmap=False, ignore_missing_end=True)


def _fits(path: Path) -> File:
    headers, images, fault = [], [], ""
    with _hdus(path) as hdus, _stream(path) as stream:
        for index, hdu in enumerate(hdus):
            headers.append(hdu.header)
            shape = tuple(hdu.shape) if getattr(hdu, "is_image", False) else ()
            if hdu.size < 0 or min(shape, default=0) < 0:  # Astropy would seek back, and go round for ever
                raise ValueError("a header gives an impossible size")
            if not (shape and all(shape)):
                continue
            images.append(Image(path, shape, hdu.header, index))
            if not (fault := _too_large(shape)) and not isinstance(hdu, fits.CompImageHDU):
                stream.seek(hdu.fileinfo()["datLoc"] + hdu.size - 1)
                fault = (
                    ""
                    if stream.read(1)
                    else f"is truncated: its header claims data of shape {shape}; copy it again"
                )
            if fault:
                break
    if not (fault or images or any("TFIELDS" in header for header in headers)):
        fault = _NO_ARRAY
    return File(path, tuple(headers), tuple(images), fault)


def _foreign(path: Path) -> File:
    """Not FITS, though it may be a header saved as text, which can say what it came from."""
    with _stream(path) as stream:
        text = stream.read(MOST_HEADER_BYTES).decode("ascii", "ignore")
    if not re.search(r"^SIMPLE  =", text, re.MULTILINE):
        return File(
            path, fault="is neither a FITS nor a .npy file; give reduced cubes in one of these formats"
        )
    cards = re.findall(r"^(?:[A-Z0-9_ -]{8}=|HIERARCH ).{1,71}", text, re.MULTILINE)
    header = fits.Header.fromstring("\n".join(cards), sep="\n")
    return File(
        path, (header,), fault="is the text of a FITS header, without data; give the FITS file itself"
    )
