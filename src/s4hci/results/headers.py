"""FITS headers: where an image lies on the sky, and who made it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from astropy.io import fits

from s4hci import __version__
from s4hci.text import FORMAT, printable


def on_the_sky(
    images: dict[str, tuple[np.ndarray, str]], grid: Any, coordinates: tuple[float, float] | None = None
) -> fits.HDUList:
    """Images by name, each with a line on what it holds, on a result's grid. The first is the primary HDU."""
    hdus = fits.HDUList()
    for name, (image, meaning) in images.items():
        hdu = (fits.ImageHDU if hdus else fits.PrimaryHDU)(np.asarray(image, "f4"))
        hdu.header["EXTNAME"], hdu.header["CONTENT"] = name, card(meaning)
        hdu.header.update(_axes(grid, coordinates))
        hdus.append(hdu)
    return hdus


def _axes(grid: Any, coordinates: tuple[float, float] | None) -> dict[str, Any]:
    """Celestial if the star's place, North and the scale are known; else offsets from the star."""
    step, unit = (grid.pixel_scale, "mas") if grid.pixel_scale else (1.0, "pixel")
    axes = [("XOFFSET", step, "along the detector's x"), ("YOFFSET", step, "along the detector's y")]
    origin = (0.0, 0.0)
    if grid.oriented and grid.pixel_scale and coordinates:
        axes, unit, origin = (
            [("RA---TAN", -step / 3.6e6, ""), ("DEC--TAN", step / 3.6e6, "")],
            "deg",
            coordinates,
        )
    elif grid.oriented:
        axes = [("RAOFFSET", -step, "East of the star"), ("DEOFFSET", step, "North of the star")]
    cards: dict[str, Any] = {}
    for n, ((kind, delta, meaning), star, value) in enumerate(zip(axes, grid.center, origin, strict=True), 1):
        cards |= {f"CTYPE{n}": (kind, meaning), f"CUNIT{n}": unit, f"CRPIX{n}": (star + 1, "the star")}
        cards |= {f"CRVAL{n}": value, f"CDELT{n}": delta}
    return cards


def account(star: str, notes: Iterable[str]) -> fits.Header:
    header = fits.Header()
    header["CREATOR"] = f"s4hci {__version__}"
    header["S4FORMAT"] = (FORMAT, "format of this s4hci result")
    header["LONGSTRN"] = ("OGIP 1.0", "long text goes on in CONTINUE cards")
    header["OBJECT"] = card(star)
    for note in notes:
        header.add_comment(card(note))
    return header


def card(text: str) -> str:
    """FITS allows only printable ASCII."""
    return printable(text).encode("ascii", "backslashreplace").decode()
