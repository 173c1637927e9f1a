"""One module for each instrument's files."""

from collections.abc import Callable
from dataclasses import dataclass

from s4hci.io import saved
from s4hci.io.draft import Draft
from s4hci.io.files import File


@dataclass(frozen=True)
class Reader:
    name: str
    recognises: Callable[[File], bool]
    describe: Callable[[Draft], None]
    choose: Callable[[list[File]], list[File]] = list
    bundled: bool = False
    complete: bool = False


READERS = [Reader("s4hci", saved.recognises, saved.describe, bundled=True, complete=True)]


def refusal(file: File) -> str | None:
    return None
