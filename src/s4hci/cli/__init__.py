"""The command `s4hci`, and the only code that prints.

A command is a function in a module of its own, listed in `COMMANDS`. Modules here import the rest of the
package inside their functions, so that `--help` does not wait for SciPy and Astropy.
"""

import atexit
import gc
import signal
from typing import Annotated

import typer

from s4hci import __version__
from s4hci.cli.combine import combine
from s4hci.cli.command import command
from s4hci.cli.demo import demo
from s4hci.cli.detect import detect
from s4hci.cli.image import image
from s4hci.cli.inspect import inspect
from s4hci.cli.recover import recover
from s4hci.cli.run import run
from s4hci.cli.simulate import simulate
from s4hci.cli.survey import survey

COMMANDS = (run, survey, inspect, detect, image, combine, recover, simulate, demo)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for function in COMMANDS:
    app.command()(command(function))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"s4hci {__version__}")
        raise typer.Exit


@app.callback()
def _s4hci(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find and measure faint planets in coronagraphic images and integral-field cubes."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop also tidies up
    # The libraries' objects live to the end. Searching them for garbage, again and again as they are imported
    # and once more at the exit, would take much of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="s4hci")
