"""Files for the next tool: orbitize!, species, and ECSV for everyone else."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from s4hci.errors import InputError
from s4hci.results import files
from s4hci.results.measurement import Measurement


def write_ecsv(one: Measurement, path: str | PathLike[str], overwrite: bool = False) -> Path:
    """Write `one.table()` as ECSV, which `QTable.read` reads back with its units."""
    with _writing([Path(path)], overwrite):
        files.write_ecsv(one.table(), Path(path))
    return Path(path)


def write_orbitize(
    measurements: Measurement | Iterable[Measurement],
    path: str | PathLike[str],
    objects: int | Iterable[int] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a CSV for orbitize!, with a row for each measurement. Its errors include the systematics.

    Args:
        objects: Each row's companion, counted from 1. By default, measurements that all share one epoch
            are different companions, and those that all differ in epoch are the same one.

    Raises:
        InputError: For a non-detection, or if North, the plate scale or the epoch is unknown.
    """
    rows = [measurements] if isinstance(measurements, Measurement) else list(measurements)
    for one in rows:
        _require_astrometry(one)
    covariance = np.array([one.polar_covariance() for one in rows]).reshape(-1, 2, 2)
    errors = np.sqrt(covariance.diagonal(0, 1, 2))
    table = Table(
        {
            "epoch": [one.epoch for one in rows],
            "object": _objects(rows, objects),
            "sep": [one.separation_mas for one in rows],
            "sep_err": errors[:, 0] * [one.pixel_scale for one in rows],
            "pa": [one.position_angle for one in rows],
            "pa_err": errors[:, 1],
            "seppa_corr": covariance[:, 0, 1] / errors.prod(1),
        }
    )
    with _writing([Path(path)], overwrite):
        table.write(path, format="ascii.csv", overwrite=True)
    return Path(path)


def write_species(
    one: Measurement, path: str | PathLike[str], star_spectrum: Any = None, overwrite: bool = False
) -> tuple[Path, Path]:
    """Write a spectrum and its covariance as text for species, and return their paths.

    The covariance goes beside `path`, with "_covariance" added to the name. Both leave out the channels that
    hold no information. The error of the star's flux is stated in the header, and is not in the errors:
    scaled by a noisy spectrum, it would make a fitted model too faint (Peelle's puzzle).

    Raises:
        InputError: If the star's spectrum is unknown, or the contrasts are only relative.
    """
    statistical = replace(one, systematics={**one.systematics, "star_flux": 0.0})
    flux, covariance = (part.value for part in statistical.flux(star_spectrum))
    scale = f"\nall fluxes share a further relative error of {one.systematics['star_flux']:g}"
    rows = np.array([i for i in np.argsort(one.wavelengths) if np.isfinite(flux[i])], int)
    columns = np.column_stack([one.wavelengths, flux, np.sqrt(covariance.diagonal())])
    paths = Path(path), Path(path).with_stem(f"{Path(path).stem}_covariance")
    with _writing(paths, overwrite):
        np.savetxt(paths[0], columns[rows], header="wavelength (um), flux and its error (W m-2 um-1)" + scale)
        np.savetxt(paths[1], covariance[np.ix_(rows, rows)], header="covariance (W m-2 um-1)^2")
    return paths


def _require_astrometry(one: Measurement) -> None:
    faults = {
        "nothing was detected at that place; give only detections": not one.detected,
        "North is unknown; give the observation its angles": not one.oriented,
        "the plate scale is unknown; give the observation a pixel_scale": one.pixel_scale is None,
        "the date is unknown; give the observation an epoch": one.epoch is None,
    }
    if found := [fault for fault, applies in faults.items() if applies]:
        raise InputError(f"No file for orbitize! can be written: {', and '.join(found)}.")


def _objects(rows: list[Measurement], objects: Any) -> np.ndarray:
    epochs = len({one.epoch for one in rows})
    if objects is None and epochs in (1, len(rows)):
        objects = range(1, len(rows) + 1) if epochs == 1 else 1
    numbers = np.array(list(objects) if isinstance(objects, Iterable) else [objects] * len(rows))
    if numbers.shape != (len(rows),) or numbers.dtype.kind not in "iu" or numbers.min() < 1:
        raise InputError(
            f"It is unclear which companions the {len(rows)} measurements are of; give at least one "
            "measurement, and `objects` with a whole number from 1 for each."
        )
    return numbers


@contextmanager
def _writing(paths: Iterable[Path], overwrite: bool) -> Iterator[None]:
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; give another name, or overwrite=True.")
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be written ({error.strerror}); give a file in a folder that exists and "
            "that you may write to."
        ) from error
