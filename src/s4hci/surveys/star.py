"""One star's task, as a worker runs it."""

import os
import threading
import tomllib
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci import __version__
from s4hci.compute import using
from s4hci.errors import InputError
from s4hci.inference.vetting import DOUBTFUL
from s4hci.pipeline.run import run
from s4hci.pipeline.settings import Settings, checksums
from s4hci.report import storage
from s4hci.report.objects import load
from s4hci.results.folder import Folder
from s4hci.results.limits import Limits
from s4hci.results.result import Result
from s4hci.surveys.records import Record, keep_changed, star_records, written

# Matplotlib's style and BLAS's thread count belong to the process, so it takes one star at a time.
_ALONE = threading.Lock()


@dataclass(frozen=True, eq=False)
class Star:
    """What the survey learnt of one star.

    Attributes:
        name: Of its folder in the survey's.
        source: Where its data are.
        error: Why it is broken; empty if it is not.
        trace: The traceback, if the error is not the input's fault.
        skipped: Whether its earlier result still held.
        candidates: As from `detect`, and `doubts`: how many of each one's checks were doubtful.
        limits: As from `limits`, without the maps.
        warnings: What puts its statistics in doubt.
        simulated: Whether its notes say that it is.
        notes: Of files that were kept aside.
    """

    name: str
    source: Path
    error: str = ""
    trace: str = field(default="", repr=False)
    skipped: bool = False
    candidates: QTable | None = field(default=None, repr=False)
    limits: Limits | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    simulated: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Task:
    """Every path in it is absolute, since a worker has a working directory of its own."""

    name: str
    settings: Settings
    output: Path
    overwrite: bool
    device: Any
    key: str = ""  # what the ledger knows the star by, if not its source
    version: str = field(default_factory=lambda: __version__)

    def broken(self, error: str, trace: str = "") -> Star:
        return Star(self.name, self.settings.source, error, trace)

    def run(self, threads: int, memory: float | None) -> Star:
        """Bring the star's folder up to date. A failure is returned, not raised."""
        try:
            if self.version != __version__:
                raise InputError(f"A worker has s4hci {__version__}, not {self.version}; install the same.")
            if not self._record.parent.is_dir():
                raise InputError(f"A worker cannot see {self.output}; give a folder that all machines share.")
            with _ALONE, self._lock(), using(threads):
                return self._updated(memory)
        except (InputError, OSError) as error:
            return self.broken(str(error))
        except MemoryError:
            return self.broken("The memory ran out; give each worker more, or use fewer workers.")
        except (Exception, SystemExit) as error:
            return self.broken(f"It crashed with {type(error).__name__}: {error}", traceback.format_exc())

    def skipped(self) -> Star | None:
        """The earlier outcome, if it still holds. Whatever goes wrong is left for `run` to report."""
        with suppress(Exception), self._lock():
            return self._earlier()
        return None

    @property
    def _record(self) -> Path:
        return star_records(self.output) / f"{self.name}.json"

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """A worker outlives a killed command, and may still be busy with this star."""
        from locket import lock_file  # Dask's own; the system frees its locks when a process dies

        with ExitStack() as stack:
            # Many clusters' disks have no locks. A star may then be run twice, but each result is whole.
            with suppress(OSError):
                stack.enter_context(lock_file(str(self._record.with_suffix(".lock"))))
            yield

    def _earlier(self) -> Star | None:
        record = Record.load(self._record)
        if record and self._holds(record, folder := storage.result_folder(self.output / self.name, True)):
            return self._summary(load(folder.path), skipped=True)
        return None

    def _updated(self, memory: float | None) -> Star:
        if star := self._earlier():
            return star
        record = Record.load(self._record)
        folder = storage.result_folder(self.output / self.name, self.overwrite or record is not None)
        result = run(settings=self.settings, memory=memory, device=self.device)
        inputs = tomllib.loads(result.settings)["checksums"]
        folder.check(inputs)
        notes = keep_changed(folder, record) if record and not self.overwrite else []
        source = self.key or os.path.realpath(self.settings.source)
        if not record:  # claimed first, so that a result is never there without its record
            Record(source).save(self._record)
        storage.save(result, folder, survey="../report.html")
        Record(source, self.settings.toml(), inputs, written(folder)).save(self._record)
        return self._summary(result, notes=tuple(notes))

    def _holds(self, record: Record, folder: Folder) -> bool:
        """Whether the result is whole, and a run would give it again."""
        settings, text = self.settings, self.settings.toml()
        described = "in_memory = true" not in text and (not settings.method or is_dataclass(settings.method))
        if not (described and text == record.settings and written(folder) == record.outputs):
            return False
        if checksums(list(record.inputs)) != record.inputs:
            return False
        # Only the reader knows which files count, and so whether one was added.
        inputs = settings.inputs(settings.observation(), settings.search()["references"])
        return set(inputs) == set(record.inputs)

    def _summary(self, result: Result, **more: Any) -> Star:
        candidates = result.candidates.copy()
        doubts = [sum(c.verdict == DOUBTFUL for c in vetting.checks.values()) for vetting in result.vettings]
        candidates["doubts"] = np.array(doubts + [0] * (len(candidates) - len(doubts)), int)
        return Star(
            self.name,
            self.settings.source,
            candidates=candidates,
            limits=replace(result.limits, maps=np.empty(0)),
            warnings=result.warnings,
            simulated=any("simulated" in note for note in result.notes),
            **more,
        )
