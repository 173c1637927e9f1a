"""`s4hci detect`."""

from s4hci.cli import terminal
from s4hci.cli.options import Files, Machine, Output, Overwrite, Reading, Searching


def detect(
    files: Files,
    output: Output,
    *,
    overwrite: Overwrite = False,
    searching: Searching,
    reading: Reading,
    machine: Machine,
) -> None:
    """Search one star: a significance map and ranked peaks."""
    import s4hci
    from s4hci.pipeline.settings import Settings
    from s4hci.report import storage

    settings = Settings().updated(reading.keywords(), source=files, **searching.keywords())
    folder = storage.result_folder(output, overwrite)
    with terminal.progress_bar() as progress:
        obs, search = settings.observation(), settings.search()
        folder.check(settings.inputs(obs, search.get("references", ())))
        found = s4hci.detect(obs, **search, **machine.keywords(), progress=progress)
        storage.save(found, folder)
    terminal.peaks(found)
    terminal.notes(found.notes)
    terminal.say()
    terminal.say(f"Wrote significance.fits, significance.png and candidates.ecsv in {output}")
