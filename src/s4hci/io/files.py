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
_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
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
    offset: int | None = None  # where plain FITS values start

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
            if "ZIMAGE" in self.header:
                with fits.open(self.path) as hdus:
                    yield from (hdus[self.index].section[i] for i in range(self.shape[0]))
            elif self.offset is None:
                yield from (
                    np.load(self.path, mmap_mode="r").reshape(self.shape)[i] for i in range(self.shape[0])
                )
            else:
                # Astropy's sections rewind after each read, which is quadratic in a gzipped file.
                dtype = np.dtype(_TYPES[self.header["BITPIX"]])
                size = math.prod(self.shape[1:]) * dtype.itemsize
                with _stream(self.path) as stream:
                    stream.seek(self.offset)
                    for _ in range(self.shape[0]):
                        yield self._physical(np.frombuffer(stream.read(size), dtype).reshape(self.shape[1:]))

    def load(self, dtype: Any = "f8") -> np.ndarray:
        return self.fill(np.empty(self.shape, dtype))

    def fill(self, out: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            for index, slab in enumerate(self.slabs()):
                out[index] = slab
        return out

    def _physical(self, stored: np.ndarray) -> np.ndarray:
        scale, zero = float(self.header.get("BSCALE", 1)), float(self.header.get("BZERO", 0))
        values = stored if (scale, zero) == (1, 0) else stored.astype(float) * scale + zero
        if stored.dtype.kind != "f" and "BLANK" in self.header:
            return np.where(stored == self.header["BLANK"], np.nan, values)
        return values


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
            start = stream.read(6)
        if not start:
            raise InputError(f"{path} is empty; copy it again.")
        if start == b"\x93NUMPY":
            return _npy(path)
        return _fits(path) if start == b"SIMPLE" else _foreign(path)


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
    images = (Image(path, array.shape or (1,)),) if array.size else ()
    return File(path, (), images, _too_large(array.shape))


def _fits(path: Path) -> File:
    headers: list[fits.Header] = []
    images, fault = [], ""
    with _stream(path) as stream:
        while not fault and (block := stream.read(2880)).startswith((b"SIMPLE", b"XTENSION")):
            if not headers and b"\n" in block[:82]:
                return _foreign(path)
            header = _header(block, stream)
            prefix = "Z" if "ZIMAGE" in header else ""
            shape = tuple(int(header[f"{prefix}NAXIS{n}"]) for n in range(header[f"{prefix}NAXIS"], 0, -1))
            offset, size = stream.tell(), header.data_size
            if any(length < 0 for length in shape) or size < 0 or header["BITPIX"] not in _TYPES:
                raise ValueError("a header gives an impossible size")
            if shape and all(shape) and (prefix or str(header.get("XTENSION", "IMAGE")).strip() == "IMAGE"):
                images.append(Image(path, shape, header, len(headers), offset))
            headers.append(header)
            if size and not (fault := _too_large(shape)):
                stream.seek(offset + size - 1)
                if not stream.read(1):
                    fault = f"is truncated: its header claims data of shape {shape}; copy it again"
                stream.seek(offset + header.data_size_padded)
    if not (fault or images or any("TFIELDS" in header for header in headers)):
        fault = _NO_ARRAY
    return File(path, tuple(headers), tuple(images), fault)


def _header(block: bytes, stream: Any) -> fits.Header:
    blocks = [block]
    while not any(block[start : start + 8] == b"END     " for start in range(0, len(block), 80)):
        block = stream.read(2880)
        if not block or 2880 * len(blocks) > MOST_HEADER_BYTES:
            raise EOFError("a header has no end")
        blocks.append(block)
    return fits.Header.fromstring(b"".join(blocks))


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
