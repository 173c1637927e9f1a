"""`s4hci demo`."""

from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Overwrite
from s4hci.cli.run import show
from s4hci.cli.simulate import observation_folder, save

PLANTED = ((24, 70, 1e-5, "T6"), (33, 205, 2e-5, "L5"))  # pixels, degrees, contrast, spectrum
FOUND_WITHIN = 1.5  # pixels


def demo(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The folder to write in; by default a new one, demo."
        ),
    ] = None,
    overwrite: Overwrite = False,
    seed: Annotated[int, typer.Option(help="Chooses the speckles, the weather and the noise.")] = 0,
) -> None:
    """Simulate a star with two planets, run the whole job on it, and see whether they are found."""
    import s4hci
    from s4hci.compute import using
    from s4hci.report.storage import result_folder

    names = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
    output = output or next(name for name in names if overwrite or not lexists(name))
    result_folder(output, overwrite)
    data = observation_folder(output / "data", overwrite)
    planted = [s4hci.Companion(*values) for values in PLANTED]
    with terminal.progress_bar() as progress, using(progress=progress):
        save(s4hci.simulate("p1640", seed, planted), data)
        result = s4hci.run(data.path, output, overwrite=overwrite)
    show(result)
    matches = [_match(companion, result) for companion in planted]
    terminal.table(map(_compared, planted, matches), left=True)
    found = sum(match is not None for match in matches)
    others = len(result.detection.detections) - found
    terminal.say(f"Found {found} of {len(planted)} planted companions, and {others or 'no'} other sources.")
    terminal.say(f"The report is {output / 'report.html'}")


def _match(companion: Any, result: Any) -> Any:
    """The detection at the companion's place, if there is one."""
    from s4hci.geometry import from_polar

    place = from_polar(companion.separation, companion.position_angle)
    for row in result.detection.detections:
        if abs(from_polar(row["separation"], row["position_angle"]) - place) < FOUND_WITHIN:
            return row
    return None


def _compared(companion: Any, row: Any) -> dict[str, str]:
    form = "{separation:.1f} px, {position_angle:5.1f}°, {contrast:.2e}, "
    planted = form.format(**vars(companion)) + companion.spectrum
    if row is None:
        return {"Planted": planted, "Found": "not found"}
    return {"Planted": planted, "Found": (form + "{template}, {significance:.0f} sigma").format(**row)}
