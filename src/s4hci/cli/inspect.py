"""`s4hci inspect`."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Files, Overwrite, Reading
from s4hci.errors import InputError

PICTURE = "inspect.png"


def inspect(
    files: Files,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="For the picture; by default a temporary folder."),
    ] = None,
    *,
    overwrite: Overwrite = False,
    reading: Reading,
) -> None:
    """Show what was understood of the files, where each value came from, and whether the data agree."""
    from s4hci.io import read
    from s4hci.pipeline.detect import inspected
    from s4hci.plots import draw, maps, png
    from s4hci.prepare import centred, with_psf
    from s4hci.results.facts import facts
    from s4hci.results.folder import Folder

    folder = output and Folder.at(output, "inspection", [PICTURE], overwrite)
    with terminal.progress_bar():
        obs = given = read(files, **reading.keywords())
        doubts = []
        try:
            obs = centred(obs)
            with suppress(InputError):  # the table then says that the PSF is unknown
                obs = obs if obs.psf is not None or obs.subtracted else with_psf(obs)
        except InputError as error:  # what was read is still worth showing, and the picture most of all
            doubts.append(str(error))
        findings, refusals = ((), []) if doubts else inspected(given)
        picture = png(draw({"centring": maps.centring}, obs=obs))
    folder = folder or Folder.at(tempfile.mkdtemp(prefix="s4hci-"), "inspection", [PICTURE], False)
    with folder.writing() as stage:
        (stage / PICTURE).write_bytes(picture)
    terminal.table(({"What": f.name, "Value": f.value, "From": f.source} for f in facts(obs)), left=True)
    terminal.say()
    terminal.table((finding.row for finding in findings), left=True)
    terminal.notes([*obs.notes, *doubts, *refusals])
    terminal.say()
    terminal.say(f"The centring is shown in {folder.path / PICTURE}")
