"""`s4hci survey`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Grid, Machine, Output, Reading, Searching
from s4hci.results.text import ONE_EPOCH
from s4hci.text import counted, printable

BROKEN_STAR = 1
FEWEST_ROWS = 10
_CLUSTER: dict[str, Any] = {"rich_help_panel": "The machine", "show_default": False}


def survey(
    stars: Annotated[
        list[str], typer.Argument(metavar="STAR_FOLDERS...", help="A folder, or one file, for each star.")
    ],
    output: Output,
    *,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace results that you changed or made with `run`.")
    ] = False,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A settings.toml for every star; options override it.")
    ] = None,
    star: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A row for each star: name, parallax, age and so on.")
    ] = None,
    grid: Grid = None,
    searching: Searching,
    reading: Reading,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler.", **_CLUSTER)
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Of the local cluster.", **_CLUSTER)
    ] = None,
    machine: Machine,
) -> None:
    """Run many stars on a cluster, and rank all their candidates. A rerun skips those that are done."""
    import s4hci
    from s4hci.surveys.survey import WAITING

    keywords: dict[str, Any] = (
        searching.keywords() | reading.keywords() | machine.keywords() | {"star": star, "grid": grid}
    )
    keywords |= {"scheduler": scheduler, "workers": workers, "settings": settings, "overwrite": overwrite}
    with terminal.progress_bar() as bar:

        def progress(stage: str, done: int, steps: int) -> None:
            if stage == WAITING and not done:  # it may be for long, so a log should show it too
                print("The scheduler has no worker; waiting for one.", file=sys.stderr, flush=True)
            bar(stage, done, steps)

        outcome = s4hci.survey(stars, output, progress=progress, finished=_announce, **keywords)
    _show(outcome)
    terminal.say(f"The report is {output / 'report.html'}")
    for one in outcome.broken:
        for line in (*one.trace.splitlines(), f"Error: {one.name} is broken. {one.error}"):
            typer.echo(printable(line), err=True)
    if outcome.broken:
        raise typer.Exit(BROKEN_STAR)


def _announce(star: Any) -> None:
    if star.error:
        terminal.say(f"{star.name}: broken")
    else:
        found = counted(int(star.candidates["detected"].sum()), "detection")
        terminal.say(f"{star.name}: {'skipped, as nothing has changed' if star.skipped else 'done'}; {found}")
    sys.stdout.flush()


def _show(outcome: Any) -> None:
    terminal.say()
    terminal.say(f"{outcome.verdict}{f'; {len(outcome.broken)} broken' * bool(outcome.broken)}.")
    if len(outcome.candidates):
        terminal.say()
        terminal.table(outcome.rows()[: max(FEWEST_ROWS, outcome.candidates["detected"].sum())])
        terminal.say(
            "The false-alarm probability is below 0.01 over the survey (**), or at its star alone (*)."
        )
    warnings = [f"{star.name}: {warning}" for star in outcome.stars for warning in star.warnings]
    terminal.notes([*warnings, *outcome.notes, *[ONE_EPOCH] * bool(len(outcome.detections))])
    terminal.say()
