"""A result's folder, and what goes in it."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci import __version__
from s4hci.errors import InputError
from s4hci.inference.cubes import Cubes
from s4hci.plots import pdf, png
from s4hci.report.exports import write_orbitize
from s4hci.report.page import render, report
from s4hci.results import files
from s4hci.results.archive import ARCHIVE, write_archive
from s4hci.results.combination import Combination
from s4hci.results.detection import Detection
from s4hci.results.folder import Folder
from s4hci.results.limits import Limits
from s4hci.results.measurement import Measurement
from s4hci.results.result import Result
from s4hci.text import FORMAT, STAMP, printable

_OF_DETECT = (ARCHIVE, "significance.fits", "significance.png", "candidates.ecsv", "near_spectrum.ecsv")
_FIGURES = (
    *("significance", "residual", "eigenpatches", "contrast", "completeness"),
    *("quality", "chance", "image", "spectrum_[1-9]"),
)
_OF_RUN = (
    *("report.html", "settings.toml", "orbitize.csv", "residual.fits", "contrast.fits", "image.fits"),
    *(f"{name}.ecsv" for name in ("contrast", "completeness", "chance", "quality", "spectrum_[1-9]")),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
)
_OF_COMBINE = (
    *("report.html", "sources.ecsv", "positions.ecsv", "candidates.ecsv", "epochs.ecsv", "orbitize.csv"),
    "track_[1-9].p[nd][gf]",
)


def result_folder(path: str | PathLike[str], overwrite: bool = False, whole: bool = True) -> Folder:
    """The folder for a `whole` result, or for a detection alone. It is refused now if it will not do."""
    return Folder.at(path, "result", _OF_DETECT + _OF_RUN * whole, overwrite)


def save(result: Result | Detection, folder: Folder, cubes: Cubes | None = None, survey: str = "") -> None:
    """`survey` is the link from the report to that of its survey."""
    found = result.detection if isinstance(result, Result) else result
    cubes = result.cubes if isinstance(result, Result) else cubes
    with folder.writing() as stage:
        pictures = _write_figures(_figures(result, found, cubes), stage, isinstance(result, Result))
        write_archive(result, stage / ARCHIVE)
        files.write_maps(found, stage / "significance.fits")
        files.write_table(found.candidates, found, stage / "candidates.ecsv")
        if near := found.measurement:
            files.write_table(near.table(), found, stage / "near_spectrum.ecsv", near.notes)
        if cubes:
            files.write_cubes(cubes, found, stage / "residual.fits")
        if isinstance(result, Result):
            _write_measures(result, stage)
            (stage / "settings.toml").write_bytes(result.settings.encode())
            names = {path.name for path in stage.iterdir()}
            (stage / "report.html").write_bytes(report(result, pictures, names, survey).encode())


def save_combination(both: Combination, path: str | PathLike[str], overwrite: bool) -> Path:
    folder = Folder.at(path, "combination", _OF_COMBINE, overwrite)
    meta = {
        "format_version": FORMAT,
        "s4hci_version": __version__,
        "star": printable(both.name),
        "notes": list(both.notes),
    }
    with folder.writing() as stage:
        pictures = _write_figures({f"track_{n}": both.plot(n) for n in both.sources["source"]}, stage)
        for name in ("sources", "positions", "candidates", "epochs"):
            files.write_ecsv(QTable(getattr(both, name), meta=meta), stage / f"{name}.ecsv")
        bound = [
            seen
            for seen, row in zip(both.measurements, both.sources, strict=True)
            if row["verdict"] != "background"
        ]
        _write_orbits([(number, one) for number, seen in enumerate(bound, 1) for one in seen], stage)
        names = {path.name for path in stage.iterdir()}
        page = render("combination.html", both=both, pictures=pictures, files=names)
        (stage / "report.html").write_bytes(page.encode())
    return folder.path / "report.html"


def _write_figures(figures: dict[str, Any], stage: Path, for_print: bool = True) -> dict[str, bytes]:
    """Returns them as PNG."""
    pictures = {name: png(figure) for name, figure in figures.items()}
    for name, figure in figures.items():
        (stage / f"{name}.png").write_bytes(pictures[name])
        if for_print:
            (stage / f"{name}.pdf").write_bytes(pdf(figure))
    return pictures


def _figures(result: Result | Detection, found: Detection, cubes: Cubes | None) -> dict[str, Any]:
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
        optional = {"chance": result.limits.chance, "image": result.picture}
        figures |= {kind: result.plot(kind) for kind, part in optional.items() if part is not None}
    return figures


def _write_measures(result: Result, stage: Path) -> None:
    found, limits = result.detection, result.limits
    files.write_table(limits.curve, found, stage / "contrast.ecsv", limits.notes)
    files.write_table(_completeness(limits), found, stage / "completeness.ecsv", limits.notes)
    maps = {"CONTRAST": (limits.maps, "The contrast of 5 sigma, for each template in TEMPLn")}
    files.images(maps, found, limits.notes).writeto(stage / "contrast.fits")
    for rank, one in enumerate(result.measurements, 1):
        files.write_table(one.table(), found, stage / f"spectrum_{rank}.ecsv", one.notes)
    files.write_table(_quality(result), found, stage / "quality.ecsv")
    if limits.chance is not None:
        files.write_table(limits.chance, found, stage / "chance.ecsv", limits.notes)
    if result.picture:
        result.picture.hdus().writeto(stage / "image.fits")
    if found.oriented and found.pixel_scale and result.epoch:
        _write_orbits([(rank, one) for rank, one in enumerate(result.measurements, 1) if one.detected], stage)


def _write_orbits(sure: list[tuple[int, Measurement]], stage: Path) -> None:
    if sure:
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


def _quality(result: Result) -> QTable:
    quality = result.quality
    exposures, channels = np.indices(quality.starlight.shape)
    return QTable(
        [values.ravel() for values in (exposures, channels, quality.starlight, quality.masked)],
        names=("exposure", "channel", "starlight", "masked"),
        descriptions=("from 0", "from 0", "as in the figure", "the share of the values"),
    )
