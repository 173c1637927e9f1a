"""A result's folder."""

from os import PathLike

from s4hci.detection import Detection
from s4hci.report import files
from s4hci.report.figures import plot, png
from s4hci.report.folder import Folder


def result_folder(path: str | PathLike[str], overwrite: bool = False) -> Folder:
    return Folder.at(path, "result", ["significance.fits", "significance.png", "candidates.ecsv"], overwrite)


def save(found: Detection, folder: Folder) -> None:
    with folder.writing() as stage:
        files.write_maps(found, stage / "significance.fits")
        files.write_table(found.candidates, found, stage / "candidates.ecsv")
        (stage / "significance.png").write_bytes(png(plot(found)))
