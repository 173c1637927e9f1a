"""Printing. All text goes out as it is: nothing in it is markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from s4hci.results.text import flux_name, measured, peak_rows, verdict
from s4hci.text import printable


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = text if "utf" in encoding.lower() else _plain(text)
    print(printable(text).encode(encoding, "replace").decode(encoding))


def _plain(text: str) -> str:
    """Numbers in ASCII, so that no exponent is lost."""
    symbols = {"±": "+-", "≤": "<=", "σ": " sigma", "Δ": "d", "°": " deg"}
    symbols |= dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789", strict=True))
    return (
        text.replace(" × 10", "e")
        .replace(" 10⁻", " 1e-")
        .replace(" 10⁶", " 1e6")
        .translate(str.maketrans(symbols))
    )


def table(rows: Iterable[dict[str, str]], left: bool = False) -> None:
    """Columns under their headings. A row stays on one line, however narrow the terminal, for grep's sake."""
    cells = [{name: printable(cell) for name, cell in row.items()} for row in rows]
    if not cells:
        return
    cells.insert(0, {name: name for name in cells[0]})
    widths = {name: max(len(row[name]) for row in cells) for name in cells[0]}
    for row in cells:
        say("  ".join(f"{row[name]:{'<' if left else '>'}{n}}" for name, n in widths.items()).rstrip())


def notes(texts: Iterable[str]) -> None:
    for number, text in enumerate(texts):
        if not number:
            say()
        say(f"Note: {text}")


def peaks(found: Any, measurements: Sequence[Any] = ()) -> None:
    """The verdict on a `Detection`, and its ranked peaks."""
    say(f"{found.name + ': ' if found.name else ''}{verdict(found)}.")
    say()
    near = found.measurement
    table(peak_rows(found, measurements or [near] * bool(near))[: len(found.detections) + 10])
    say(f"A detection (*) has a false-alarm probability below 0.01, here from {found.threshold:.1f} sigma.")
    if near and not near.detected:
        ((name, limit),) = measured(near, flux_name(found, found.candidates)).items()
        say(f"At the given place, the {name}, is {limit}.")


@contextmanager
def progress_bar() -> Iterator[Any]:
    """A progress callback that keeps a bar on a terminal for each stage under way."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left:"),
        progress.TimeRemainingColumn(),
    )
    bars = progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=float("inf"),  # steps can be minutes apart
    )
    with bars:
        waiting, tasks = bars.add_task("Working", total=None), {}

        def advance(stage: str, done: int, steps: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(printable(stage), total=steps)
            bars.update(tasks[stage], completed=done, total=steps)
            if done >= steps:
                bars.remove_task(tasks.pop(stage))
            bars.update(waiting, visible=not tasks)

        yield advance
