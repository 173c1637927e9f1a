"""`s4hci run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from s4hci.cli import terminal
from s4hci.cli.options import FILES, Grid, Host, Machine, Output, Overwrite, Reading, Searching
from s4hci.results.text import ONE_EPOCH, depths, flux_name, quantities


def run(
    files: Annotated[list[str] | None, FILES] = None,
    *,
    output: Output,
    overwrite: Overwrite = False,
    settings: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Repeat the run that wrote this settings.toml; options override it."
        ),
    ] = None,
    star: Host = None,
    grid: Grid = None,
    searching: Searching,
    reading: Reading,
    machine: Machine,
) -> None:
    """Do the whole job for one star: detect, measure, set limits, and write a report."""
    import s4hci

    keywords: dict[str, Any] = (
        searching.keywords() | reading.keywords() | machine.keywords() | {"star": star, "grid": grid}
    )
    with terminal.progress_bar() as progress:
        result = s4hci.run(
            files or None, output, settings=settings, overwrite=overwrite, progress=progress, **keywords
        )
    show(result)
    terminal.say(f"The report is {output / 'report.html'}")


def show(result: Any) -> None:
    terminal.peaks(result.detection, result.measurements)
    for index in range(len(result.measurements)):
        if more := list(quantities(result.detection, index, result.measurements).items())[3:]:
            terminal.say(f"Source {index + 1}: {', '.join(f'{name} {value}' for name, value in more)}")
    terminal.say()
    flux = flux_name(result.limits, result.limits.curve)
    stated = ", ".join(f"{contrast} at {separation}" for separation, contrast in depths(result.limits))
    terminal.say(f"5 sigma {flux} ({result.limits.templates[0]}): {stated or 'none can be stated'}")
    doubts = [
        f"Source {rank} is doubtful. {check.question} {check.evidence}"
        for rank, vetting in enumerate(result.vettings[: len(result.detection.detections)], 1)
        for check in vetting.checks.values()
        if check.verdict == "doubtful"
    ]
    caveat = [ONE_EPOCH] if len(result.detection.detections) else []
    terminal.notes([*result.warnings, *doubts, *result.notes, *caveat])
    terminal.say()
