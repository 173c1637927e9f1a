"""What a survey remembers of the files that it wrote, to know what is finished and what a user changed."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from uuid import uuid4

from s4hci.pipeline.settings import checksums
from s4hci.results.folder import Folder
from s4hci.text import FORMAT, FORMATS

LEDGER = ".survey"  # in the survey's folder


@dataclass(frozen=True)
class Record:
    """Attributes:
    source: The star's folder, with links resolved.
    settings: The text of the settings that were asked for, which includes s4hci's version.
    inputs: The SHA-256 of each file that was read, by path.
    outputs: The SHA-256 of each file that was written, by name.
    """

    source: str = ""
    settings: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Record | None":
        """None if it is absent or unusable: then nothing is known to be the survey's own."""
        try:
            content = json.loads(path.read_bytes())
            return cls(**content["record"]) if content["format_version"] in FORMATS else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{uuid4().hex}.tmp")
        draft.write_text(json.dumps({"format_version": FORMAT, "record": asdict(self)}, indent=1))
        draft.replace(path)


def star_records(output: Path) -> Path:
    """The folder that holds NAME.json and NAME.lock for each star."""
    return output / LEDGER / "stars"


def written(folder: Folder) -> dict[str, str]:
    """The SHA-256 that each file of the folder's set has now, by name."""
    sums = checksums([str(folder.path / name) for name in folder.earlier()])
    return {Path(path).name: digest for path, digest in sums.items()}


def keep_changed(folder: Folder, record: Record) -> list[str]:
    """Copy aside each file that is not as it was written, and say so. An edit cannot be told from damage."""
    notes = []
    for name, digest in written(folder).items():
        if digest != record.outputs.get(name):
            path = folder.path / name
            copy = shutil.copy2(path, path.with_stem(f"{path.stem}.kept-{digest[:8]}"))
            notes.append(f"{path} was not as the survey wrote it, and is kept as {Path(copy).name}.")
    return notes
