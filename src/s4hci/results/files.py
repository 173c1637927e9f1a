"""Maps as FITS and tables as ECSV, each stamped with what it is and what was assumed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import QTable

from s4hci import __version__
from s4hci.inference.cubes import Cubes
from s4hci.results.detection import Detection
from s4hci.results.headers import account, card, on_the_sky
from s4hci.text import FORMAT, printable


def stamp(found: Detection, notes: Iterable[str] = ()) -> dict[str, Any]:
    """What every output records."""
    return {
        "format_version": FORMAT,
        "s4hci_version": __version__,
        "star": printable(found.name),
        "method": found.method,
        "angles": "on the sky, from North through East" if found.oriented else "in the detector's frame",
        "fluxes": "relative: the star's flux is unknown" if found.relative else "contrast against the star",
        "provenance": {name: printable(source) for name, source in found.provenance.items()},
        "notes": [printable(note) for note in dict.fromkeys([*found.notes, *notes])],
    }


def write_table(table: QTable, found: Detection, path: Path, notes: Iterable[str] = ()) -> None:
    table = table.copy(copy_data=False)
    table.meta = {**table.meta, **stamp(found, notes)}
    write_ecsv(table, path)


def write_ecsv(table: QTable, path: Path) -> None:
    """Astropy ends its lines for the system, so the file must not do that again."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table.write(file, format="ascii.ecsv")


def images(
    maps: dict[str, tuple[np.ndarray, str]], found: Detection, notes: Iterable[str] = ()
) -> fits.HDUList:
    """Maps or stacks of maps by name, each with a line on what it holds. The first is the primary HDU."""
    hdus = on_the_sky(maps, found)
    hdus[0].header.extend(_account(found, notes))
    return hdus


def write_maps(found: Detection, path: Path) -> None:
    maps = {
        "SIGNIFICANCE": (found.significance, "Gaussian sigmas, for the best template at each place"),
        "SNR": (found.snr, "Signal over noise, for the best template at each place"),
        "TEMPLATE_SNR": (found.template_snr, "Signal over noise, for each template in TEMPLn"),
    }
    images(maps, found).writeto(path)


def write_cubes(cubes: Cubes, found: Detection, path: Path) -> None:
    maps = {
        "RESIDUAL": (cubes.residual, "The data less the speckle model, in the data's units"),
        "MEAN": (cubes.data, "The data, as the mean over exposures on the maps' grid"),
        "CHANNEL_SNR": (cubes.snr, "Each channel's part of the matched filter, over its noise"),
    }
    hdus = images(maps, found)
    hdus.append(fits.ImageHDU(cubes.wavelengths, fits.Header({"BUNIT": "um"}), name="WAVELENGTH"))
    hdus.writeto(path)


def _account(found: Detection, notes: Iterable[str]) -> fits.Header:
    facts = stamp(found, notes)
    header = account(found.name, facts["notes"])
    for key, name in {"METHOD": "method", "ANGLES": "angles", "FLUXES": "fluxes"}.items():
        header[key] = card(facts[name])
    header["PSFCENTX"], header["PSFCENTY"] = ((float(at), "the star, from 0") for at in found.center)
    header["FWHM"] = (found.fwhm, "pixels in a resolution element")
    if np.isfinite(found.threshold):
        header["THRESHLD"] = (found.threshold, "significance from which a peak is a detection")
    for number, name in enumerate(found.templates, 1):
        header[f"TEMPL{number}"] = card(name)
    for name, source in found.provenance.items():
        header.add_history(card(f"{name}: {source}"))
    return header
