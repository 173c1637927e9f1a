"""The stamp on every file, and text that is safe to show."""

from typing import Any

from s4hci import __version__

FORMAT = 2  # of every file in a result
FORMATS = range(1, FORMAT + 1)  # that can be read
STAMP = f"s4hci {__version__}, format_version {FORMAT}"


def printable(text: Any) -> str:
    """With control characters, and bytes of a file name that are no text, spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
