"""`s4hci simulate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from s4hci.cli import terminal
from s4hci.cli.options import Count, Number, Output, Overwrite, assignments, length
from s4hci.errors import InputError


def simulate(
    preset: Annotated[str, typer.Argument(help="p1640, gpi, sphere, charis or jwst.")] = "p1640",
    *,
    output: Output,
    overwrite: Overwrite = False,
    seed: Annotated[int, typer.Option(help="Chooses the speckles, the weather and the noise.")] = 0,
    companion: Annotated[
        list[str] | None,
        typer.Option(metavar="SEP,PA,CONTRAST,SPECTRUM", help="Such as 24,70,4e-6 or 450mas,70,4e-6,T6."),
    ] = None,
    exposures: Annotated[Count, typer.Option(help="How many.")] = None,
    channels: Annotated[Count, typer.Option(help="How many, over the preset's band.")] = None,
    size: Annotated[Count, typer.Option(help="Of the frames, in pixels.")] = None,
    rotation: Annotated[Number, typer.Option(help="Degrees that the field turns.")] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Any other setting, such as seeing=1.1 or spots=false."
        ),
    ] = None,
) -> None:
    """Simulate a sequence, and save it as a folder that the other commands read."""
    import s4hci
    from s4hci.compute import using

    named = {"exposures": exposures, "channels": channels, "size": size, "rotation": rotation}
    overrides = assignments("--set", setting, lambda text: json.loads(text.lower()))
    overrides |= {name: value for name, value in named.items() if value is not None}
    for name in overrides.keys() & {"preset", "seed", "companions"}:
        raise InputError(f"--set cannot give the {name}; see `s4hci simulate --help`.")
    companions = [_companion(text) for text in companion or ()]
    folder = observation_folder(output, overwrite)
    with terminal.progress_bar() as progress, using(progress=progress):
        obs = s4hci.simulate(preset, seed, companions, **overrides)
        save(obs, folder)
    terminal.say(f"Wrote {repr(obs).strip('<>').removeprefix('Observation: ')} in {output}")


def observation_folder(path: Path, overwrite: bool) -> Any:
    from s4hci.results.folder import Folder

    return Folder.at(path, "simulation", ["cube.fits", "wavelengths.fits", "psf.fits"], overwrite)


def save(obs: Any, folder: Any) -> None:
    from s4hci.io import write

    with folder.writing() as stage:
        try:
            write(obs, stage)
        except InputError as error:  # its message would name the hidden folder
            raise error.__cause__ or error from None


def _companion(text: str) -> Any:
    from s4hci.companion import Companion
    from s4hci.io import read_spectrum

    try:
        separation, angle, contrast, *rest = (part.strip() for part in text.split(",", 3))
        numbers = float(angle), float(contrast)
    except ValueError as error:
        raise InputError(
            f"--companion has {text!r}; give separation, position angle, contrast and, if it is not flat, "
            "a spectrum, as in 24,70,4e-6,T6."
        ) from error
    spectrum = rest[0] if rest else "flat"
    shape = read_spectrum(spectrum) if Path(spectrum).is_file() else spectrum
    return Companion(length("--companion", separation), *numbers, shape)
