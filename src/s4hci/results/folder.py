"""Writing a set of files into a folder: all of them or none, and never over a file of the user's.

A manifest lists the files of each set, and only files that it lists are ever replaced or removed.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from os.path import lexists
from pathlib import Path
from uuid import uuid4

from s4hci import __version__
from s4hci.errors import InputError
from s4hci.text import FORMAT


@dataclass(frozen=True)
class Folder:
    """Attributes:
    kind: What the set is, such as "result". Sets of different kinds can share a folder.
    patterns: Globs for the names that the set may have, so that a clash is found before the work.
    """

    path: Path
    kind: str
    patterns: tuple[str, ...]
    overwrite: bool = False

    @classmethod
    def at(cls, path: str | PathLike[str], kind: str, patterns: Iterable[str], overwrite: bool) -> "Folder":
        """The folder, once it is known that the set can be written there. Nothing is left on the disk."""
        folder = cls(Path(path).expanduser(), kind, tuple(patterns), overwrite)
        folder.check()
        return folder

    @property
    def manifest(self) -> str:
        return f"s4hci-{self.kind}.json"

    def earlier(self) -> list[str]:
        """The names in the set that is there now."""
        path = self.path / self.manifest
        if not lexists(path):
            return []
        try:
            return [Path(name).name for name in json.loads(path.read_bytes())["files"]]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a list of s4hci's files; give another folder.") from error

    def check(self, inputs: Iterable[str | PathLike[str]] = ()) -> None:
        """Refuse if the folder cannot be written, or if writing would lose something, such as an input."""
        with self._complaining():
            tempfile.TemporaryFile(dir=self._nearest()).close()
            if self.path.is_dir():
                self._settle()  # after a process was killed
            ours = [name for name in self.earlier() if self._is_file(name)]
            self._refuse_strangers((p.name for glob in self.patterns for p in self.path.glob(glob)), ours)
            if ours and not self.overwrite:
                raise InputError(
                    f"{self.path} already holds an earlier {self.kind}; give --overwrite (in Python, "
                    "overwrite=True) to replace it, or another folder."
                )
            doomed = {self.path.resolve() / name for name in ours}
            for path in map(Path, inputs):
                if path.resolve() in doomed:
                    raise InputError(f"{path} is an input, and would be replaced; give another folder.")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A hidden folder to write the set in. The files take their places only if the block succeeds."""
        with self._complaining():
            stage = self._nearest() / f".s4hci-{uuid4().hex}"
            try:
                (new := stage / "new").mkdir(parents=True)
                yield new
                names = sorted(path.name for path in new.iterdir())
                listing = {"format_version": FORMAT, "s4hci_version": __version__, "files": names}
                (new / self.manifest).write_text(json.dumps(listing, indent=1))
                if self.path.exists():
                    self._swap(stage, names)
                else:
                    self.path.resolve().parent.mkdir(parents=True, exist_ok=True)
                    new.rename(self.path.resolve())
            finally:
                if not any(map(_is_swapped, stage.parent.iterdir())):
                    shutil.rmtree(stage, ignore_errors=True)

    def _swap(self, stage: Path, names: list[str]) -> None:
        """Each name first becomes a link to the old set, by way of one link that then turns to the new.

        So at every instant the names show one whole set, even if the process is killed.
        """
        self.check()
        ours = [name for name in (*self.earlier(), self.manifest) if self._is_file(name)]
        self._refuse_strangers(names, ours)
        every = list(dict.fromkeys([*ours, *names, self.manifest]))
        try:
            (stage / "old").mkdir()
            for name in ours:
                (stage / "old" / name).hardlink_to(self.path / name)
            (stage / "current").symlink_to("old")
            (stage / "next").symlink_to("new")
        except OSError:  # this disk has no links, so the manifest goes first: it lists what is ours
            for name in ours:
                (self.path / name).unlink()
            for name in (self.manifest, *names):
                (stage / "new" / name).replace(self.path / name)
            return
        try:
            for name in every:
                (stage / "link").symlink_to(Path(stage.name, "current", name))
                (stage / "link").replace(self.path / name)
            (stage / "next").replace(stage / "current")
        finally:
            self._settle()

    def _settle(self) -> None:
        """Turn the links of a swap into the files that they show."""
        for path in filter(_is_swapped, list(self.path.iterdir())):
            if path.exists():
                path.resolve().replace(path)
            else:
                path.unlink()

    def _is_file(self, name: str) -> bool:
        return (self.path / name).is_file() and not (self.path / name).is_symlink()

    def _refuse_strangers(self, names: Iterable[str], ours: list[str]) -> None:
        for name in names:
            if name not in ours and lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} is not part of an earlier {self.kind} of s4hci, so it is never "
                    "replaced; move it, or give another folder."
                )

    def _nearest(self) -> Path:
        """The folder itself, or else the one in which it will be made."""
        path = self.path.resolve()
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file; give a folder for the output.")
        return nearest

    @contextmanager
    def _complaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written ({error.strerror or error}), and is left as it was; "
                "give a folder that you may write in, on a disk with room."
            ) from error


def _is_swapped(path: Path) -> bool:
    return path.is_symlink() and path.readlink().match(".s4hci-*/current/*")
