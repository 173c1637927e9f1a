"""`s4hci combine`."""

from typing import Annotated

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Count, Host, Output, Overwrite


def combine(
    results: Annotated[list[str], typer.Argument(metavar="DIRS...", help="Folders that `s4hci run` wrote.")],
    output: Output,
    *,
    star: Host = None,
    overwrite: Overwrite = False,
    threads: Annotated[Count, typer.Option(help="By default, one per core.")] = None,
) -> None:
    """Match several epochs of one star, tell companions from background stars, and stack the maps."""
    import s4hci
    from s4hci.results.text import source_rows, stack_rows

    with terminal.progress_bar() as progress:
        both = s4hci.combine(results, star, output, overwrite=overwrite, threads=threads, progress=progress)
    terminal.say(f"{both.verdict}.")
    for rows in filter(None, (source_rows(both), stack_rows(both))):
        terminal.say()
        terminal.table(rows)
    terminal.notes(both.notes)
    terminal.say()
    terminal.say(f"The report is {output / 'report.html'}")
