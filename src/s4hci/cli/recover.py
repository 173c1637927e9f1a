"""`s4hci recover`."""

from typing import Annotated

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Files, Machine, Output, Overwrite, Reading, Searching


def recover(
    files: Files,
    output: Output,
    *,
    overwrite: Overwrite = False,
    count: Annotated[int, typer.Option(help="How many companions to inject.")] = 24,
    seed: Annotated[int, typer.Option(help="Chooses their places and contrasts.")] = 0,
    searching: Searching,
    reading: Reading,
    machine: Machine,
) -> None:
    """Inject companions into the data, search afresh, and compare with the limits and the errors."""
    import s4hci
    from s4hci.pipeline.settings import Settings

    settings = Settings().updated(reading.keywords(), source=files, **searching.keywords())
    with terminal.progress_bar() as progress:
        obs, keywords = settings.observation(), settings.search() | machine.keywords()
        recovery = s4hci.recover(obs, count, seed, output, overwrite=overwrite, progress=progress, **keywords)
    terminal.say(recovery.summary)
    terminal.say(f"Wrote recovery.ecsv, recovery.png and recovery.pdf in {output}")
