"""`s4hci image`."""

from s4hci.cli import terminal
from s4hci.cli.options import Files, Machine, Output, Overwrite, Reading, Reference, Separations, length


def image(
    files: Files,
    output: Output,
    *,
    overwrite: Overwrite = False,
    reference: Reference = None,
    separations: Separations = None,
    reading: Reading,
    machine: Machine,
) -> None:
    """Image the sky without the star, so that a disk keeps its flux."""
    from s4hci.compute import using
    from s4hci.pipeline.image import imaged
    from s4hci.pipeline.run import from_files
    from s4hci.pipeline.settings import Settings
    from s4hci.results.folder import Folder
    from s4hci.results.picture import FILES

    span = separations and tuple(length("--separations", text) for text in separations)
    settings = Settings().updated(reading.keywords(), source=files, references=reference, separations=span)
    folder = Folder.at(output, "image", FILES, overwrite)
    with terminal.progress_bar() as progress, using(machine.threads, machine.device, progress):
        picture = from_files(imaged, settings, folder, machine.memory)
        picture.save(output, overwrite)
    terminal.notes(picture.notes)
    terminal.say()
    terminal.say(f"Wrote {' and '.join(FILES)} in {output}")
