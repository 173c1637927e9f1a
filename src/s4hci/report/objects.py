"""The results as users get them, which can also show and save their pages; and `load`."""

from os import PathLike
from pathlib import Path
from typing import Any

from s4hci.errors import InputError
from s4hci.results import combination, detection, result
from s4hci.results.archive import ARCHIVE, read_archive


class Detection(detection.Detection):
    __doc__ = detection.Detection.__doc__

    def _repr_html_(self) -> str:
        from s4hci.report.page import summary  # late, as Matplotlib takes longer to load than a small search

        return summary(self)


class Result(result.Result):
    __doc__ = result.Result.__doc__

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `s4hci run` writes. Returns the path of the report."""
        from s4hci.report import storage

        storage.save(self, place := storage.result_folder(folder, overwrite))
        return place.path / "report.html"

    def _repr_html_(self) -> str:
        from s4hci.report.page import summary

        return summary(self.detection, self)


class Combination(combination.Combination):
    __doc__ = combination.Combination.__doc__

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `s4hci combine` writes. Returns the path of the report."""
        from s4hci.report import storage

        return storage.save_combination(self, folder, overwrite)


def load(path: str | PathLike[str]) -> Any:
    """What was saved in a folder: the `Result` of `run`, or the `Detection` of `s4hci detect`."""
    path = Path(path).expanduser()
    archive = path / ARCHIVE if path.is_dir() else path
    if not archive.is_file():
        raise InputError(f"{archive} does not exist; give a folder that `s4hci run` or `s4hci detect` wrote.")
    return read_archive(archive, Detection, Result)
