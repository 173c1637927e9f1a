"""`survey`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from s4hci.compute import Progress, free_memory, threads_in_use, using
from s4hci.errors import InputError
from s4hci.io.paths import Paths, expand
from s4hci.io.reader import check_keywords, sequences
from s4hci.io.stars import read_stars
from s4hci.models.protocol import Model
from s4hci.pipeline.memory import GIGABYTE
from s4hci.pipeline.settings import Settings
from s4hci.results.folder import Folder
from s4hci.star import Star as Host
from s4hci.surveys.names import named, sources
from s4hci.surveys.records import LEDGER, Record, keep_changed, star_records, written
from s4hci.surveys.result import FILES, Survey, save
from s4hci.surveys.star import Star, Task
from s4hci.surveys.statistics import mean_completeness, ranking, summed_chance

STAGE, WAITING = "Stars", "Waiting for a worker"
# A worker's memory is reckoned at so many gigabytes, and so many times the size of the files that it reads.
LIBRARIES, COPIES = 0.6, 5


def survey(
    stars: Paths,
    output: str | PathLike[str],
    *,
    scheduler: Any = None,
    workers: int | None = None,
    method: Model | None = None,
    templates: Any = None,
    separations: tuple[Any, Any] | None = None,
    sector: tuple[Any, Any] | None = None,
    references: Iterable[Any] | None = None,
    star: Any = None,
    grid: str | PathLike[str] | None = None,
    settings: Settings | str | PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
    finished: Callable[[Star], None] | None = None,
    **overrides: Any,
) -> Survey:
    """`run` for every star, on a Dask cluster, and one ranking of all their candidates.

    A star whose earlier result still holds is skipped. A broken one raises nothing: see `Survey.broken`.
    The keywords are those of `run`, which apply to every star, and:

    Args:
        stars: A folder, or one file, for each star. A glob gives a star for each match.
        output: The survey's folder, in which each star gets its own.
        star: A table with a row for each star, or a `Star` for each by name. Names are those of the folders.
        scheduler: The address of a Dask scheduler, or a cluster. By default a local one is started.
        workers: Of the local cluster; by default as many as the cores and the memory allow.
        threads, memory: For the whole local cluster; with a scheduler, the most for each star.
        overwrite: Whether to replace results that the survey did not write, or that were changed since.
        finished: Called with each star's outcome, as it comes.
    """
    if not find_spec("distributed"):
        raise InputError("A survey needs Dask, which is not installed; install s4hci's extra 'cluster'.")
    for name, value in {"workers": workers, "threads": threads, "memory": memory}.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} is {value}; give a positive number.")
    if overrides.get("near"):
        raise InputError("near is one star's region; give it to `run`, not to a survey.")
    if scheduler is not None and workers:
        raise InputError("Both a scheduler and a number of workers are given; give one.")
    settings = Settings.of(settings).updated(
        overrides, method=method, templates=templates, separations=separations
    )
    settings = _portable(settings.updated({}, sector=sector, references=references, grid=grid))

    folder = Folder.at(Path(output).expanduser().resolve(), "survey", FILES, overwrite=True)
    ours = (*FILES, folder.manifest, LEDGER)
    paths = sources(stars, {folder.path, *(folder.path / name for name in ours)})
    host = _hosts(star)
    each = dict(pair for path in paths for pair in _sequences(settings, path))
    tasks = [
        Task(
            name,
            each[path].updated({}, star=host(name, path)),
            folder.path,
            overwrite,
            device,
            os.path.realpath(path),
        )
        for name, path in named(list(each), folder.path, ours).items()
    ]
    tell, outcomes = progress or (lambda *_: None), dict[str, Star]()

    def note(star: Star) -> None:
        outcomes[star.name] = star
        tell(STAGE, len(outcomes), len(tasks))
        if finished:
            finished(star)

    tell(STAGE, 0, len(tasks))
    if scheduler is None:  # a rerun may then need no cluster, which takes seconds to start
        with using(threads, device):
            threads = threads_in_use()
            for outcome in filter(None, map(Task.skipped, tasks)):
                note(outcome)
    if due := [task for task in tasks if task.name not in outcomes]:
        from s4hci.surveys import cluster

        if scheduler is None:
            assert threads
            workers = min(workers or (1 if device == "cuda" else _workers(due, threads, memory)), len(due))
            threads, memory = max(1, threads // workers), memory and memory / workers
            connection = cluster.local(workers, threads)
        else:
            connection = cluster.remote(scheduler)
        with connection as client:
            star_records(folder.path).mkdir(parents=True, exist_ok=True)
            dispatch = cluster.Dispatch(client, threads, memory, lambda idle: tell(WAITING, int(not idle), 1))
            for outcome in dispatch.stars(due):
                note(outcome)
    return _concluded([outcomes[name] for name in sorted(outcomes)], folder, overwrite)


def _concluded(stars: list[Star], folder: Folder, overwrite: bool) -> Survey:
    path, searched = folder.path / LEDGER / "survey.json", [star for star in stars if not star.error]
    notes = [note for star in stars for note in star.notes]
    notes += [] if overwrite else keep_changed(folder, Record.load(path) or Record())
    outcome = Survey(
        tuple(stars),
        ranking(searched),
        mean_completeness(searched),
        folder.path,
        tuple(notes),
        summed_chance(searched),
    )
    save(outcome, folder)
    Record(outputs=written(folder)).save(path)
    return outcome


def _portable(settings: Settings) -> Settings:
    """With absolute paths. A file that is missing here is refused, lest a worker find one of its own."""
    check_keywords(settings.overrides)
    replace(settings, references=()).search()
    for path in _paths(settings.references):
        expand(path)
    return replace(settings.absolute(), checksums={})


def _hosts(given: Any) -> Callable[[str, Path], Any]:
    """Each star's own values, by the name of its result's folder or of its own."""
    if not isinstance(given, str | PathLike | Mapping | None):
        raise InputError(
            f"star is a {type(given).__name__}; give a table of stars, or a dict of them by name."
        )
    table = read_stars(Path(given).expanduser()) if isinstance(given, str | PathLike) else given

    def host(name: str, path: Path) -> Any:
        if table is None:
            return None
        for key in (name, path.name, path.stem, path.name.rpartition("-")[0]):
            if key in table:
                return Host.of(table[key])
        raise InputError(f"The table of stars has no row named {name!r}; add one, if only with empty cells.")

    return host


def _sequences(settings: Settings, path: Path) -> list[tuple[Path, Settings]]:
    """A folder's one sequence; or each star and filter of a JWST programme, as if it had a folder there."""
    settings, choices = _for_star(settings, path), []
    with suppress(InputError):  # it is reported when the star is run
        choices = sequences(path) if any(file.name.startswith("jw") for file in expand(path)) else []
    wanted = [
        c for c in choices if all(settings.overrides.get(key, value) == value for key, value in c.items())
    ]
    return [(path / "-".join(c.values()).replace("/", "-"), settings.updated(c)) for c in wanted] or [
        (path, settings)
    ]


def _for_star(settings: Settings, path: Path) -> Settings:
    """The survey's own stars may be the references: each then learns from the others."""
    itself = os.path.realpath(path)
    others = [s for s in settings.references if not (isinstance(s, str) and os.path.realpath(s) == itself)]
    return replace(settings, source=path, references=tuple(others))


def _workers(tasks: Sequence[Task], cores: int, memory: float | None) -> int:
    """One for each core, or as many as could all take the largest star at once."""
    largest = max(_gigabytes([task.settings.source]) for task in tasks)
    need = LIBRARIES + COPIES * (largest + _gigabytes(tasks[0].settings.references))
    free = free_memory() / GIGABYTE
    return max(1, min(cores, int(min(free, memory or free) / need)))


def _gigabytes(stars: Iterable[Any]) -> float:
    size = 0
    for path in _paths(stars):
        with suppress(InputError, OSError):  # the star's own task reports that
            size += sum(file.stat().st_size for file in expand(path))
    return size / GIGABYTE


def _paths(stars: Iterable[Any]) -> list[Any]:
    parts = (part for star in stars for part in (star if isinstance(star, list | tuple) else [star]))
    return [part for part in parts if isinstance(part, str | PathLike)]
