"""`s4hci detect`."""

from typing import Annotated

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Files, Machine, Output, Overwrite, Reading, Searching


def detect(
    files: Files,
    output: Output,
    *,
    overwrite: Overwrite = False,
    residuals: Annotated[
        bool, typer.Option("--residuals", help="Also write the residual cube and, for s4, its eigen-patches.")
    ] = False,
    searching: Searching,
    reading: Reading,
    machine: Machine,
) -> None:
    """Search one star: a significance map and ranked peaks."""
    from s4hci.compute import using
    from s4hci.inference.cubes import Cubes
    from s4hci.pipeline.detect import searched
    from s4hci.pipeline.run import from_files
    from s4hci.pipeline.settings import Settings
    from s4hci.report import storage
    from s4hci.results.warnings import extended_light

    settings = Settings().updated(reading.keywords(), source=files, **searching.keywords())
    folder = storage.result_folder(output, overwrite, whole=False)
    with terminal.progress_bar() as progress, using(machine.threads, machine.device, progress):
        found = from_files(searched, settings, folder, machine.memory)
        assert found.search is not None
        storage.save(found, folder, Cubes.of(found.search) if residuals else None)
    terminal.peaks(found)
    terminal.notes([*extended_light(found.search), *found.notes])
    terminal.say()
    terminal.say(f"Wrote significance.fits, significance.png and candidates.ecsv in {output}")
