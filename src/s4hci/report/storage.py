"""A result's folder, and what goes in it."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np
from astropy.table import QTable

from s4hci.errors import InputError
from s4hci.inference.cubes import Cubes
from s4hci.plots import png
from s4hci.report.exports import write_orbitize
from s4hci.report.page import report
from s4hci.results import files
from s4hci.results.archive import ARCHIVE, write_archive
from s4hci.results.detection import Detection
from s4hci.results.folder import Folder
from s4hci.results.limits import Limits
from s4hci.results.result import Result
from s4hci.text import STAMP

_OF_DETECT = (ARCHIVE, "significance.fits", "significance.png", "candidates.ecsv")
_OF_CUBES = ("residual.fits", "residual.png", "eigenpatches.png")
_OF_RUN = (
    *("report.html", "settings.toml", "contrast.ecsv", "contrast.fits", "contrast.png", "completeness.ecsv"),
    *("completeness.png", "spectrum_[1-9].ecsv", "spectrum_[1-9].png", "orbitize.csv", "quality.png"),
)


def result_folder(path: str | PathLike[str], overwrite: bool = False, whole: bool = True) -> Folder:
    """The folder for a `whole` result, or for a detection alone. It is refused now if it will not do."""
    return Folder.at(path, "result", _OF_DETECT + (_OF_CUBES + _OF_RUN) * whole, overwrite)


def save(result: Result | Detection, folder: Folder, cubes: Cubes | None = None) -> None:
    found = result.detection if isinstance(result, Result) else result
    cubes = result.cubes if isinstance(result, Result) else cubes
    pictures = _pictures(result, found, cubes)
    with folder.writing() as stage:
        write_archive(result, stage / ARCHIVE)
        files.write_maps(found, stage / "significance.fits")
        files.write_table(found.candidates, found, stage / "candidates.ecsv")
        for name, picture in pictures.items():
            (stage / f"{name}.png").write_bytes(picture)
        if cubes:
            files.write_cubes(cubes, found, stage / "residual.fits")
        if isinstance(result, Result):
            _write_measures(result, stage)
            (stage / "settings.toml").write_bytes(result.settings.encode())
            (stage / "report.html").write_bytes(report(result, pictures).encode())


def _pictures(result: Result | Detection, found: Detection, cubes: Cubes | None) -> dict[str, bytes]:
    figures = {"significance": found.plot()}
    if cubes:
        figures["residual"] = found.plot("residual", cubes=cubes)
        if found.has_eigenpatches:
            with suppress(InputError):  # the middle ring may hold no data
                figures["eigenpatches"] = found.plot("eigenpatches")
    if isinstance(result, Result):
        figures |= {"contrast": result.plot("limits")}
        figures |= {kind: result.plot(kind) for kind in ("completeness", "quality")}
        figures |= {f"spectrum_{rank}": one.plot() for rank, one in enumerate(result.measurements, 1)}
    return {name: png(figure) for name, figure in figures.items()}


def _write_measures(result: Result, stage: Path) -> None:
    found, limits = result.detection, result.limits
    files.write_table(limits.curve, found, stage / "contrast.ecsv", limits.notes)
    files.write_table(_completeness(limits), found, stage / "completeness.ecsv", limits.notes)
    maps = {"CONTRAST": (limits.maps, "The contrast of 5 sigma, for each template in TEMPLn")}
    files.images(maps, found, limits.notes).writeto(stage / "contrast.fits")
    for rank, one in enumerate(result.measurements, 1):
        files.write_table(one.table(), found, stage / f"spectrum_{rank}.ecsv", one.notes)
    sure = [(rank, one) for rank, one in enumerate(result.measurements, 1) if one.detected]
    if sure and found.oriented and found.pixel_scale and sure[0][1].epoch:
        ranks, measurements = zip(*sure, strict=True)
        path = write_orbitize(measurements, stage / "orbitize.csv", ranks)
        path.write_text(f"# {STAMP}\n{path.read_text()}")


def _completeness(limits: Limits) -> QTable:
    axes = np.meshgrid(limits.templates, limits.separations, limits.contrasts, indexing="ij")
    table = QTable(
        [values.ravel() for values in (*axes, limits.completeness)],
        names=("template", "separation", "contrast", "completeness"),
        descriptions=("the spectrum", "pixels", "mean over channels", "the share that would be detected"),
        meta={"false_alarm_probability": limits.false_alarm_probability},
    )
    return table[np.isfinite(table["completeness"])]
