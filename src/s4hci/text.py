"""The stamp on every file, and text that is safe to show."""

import math
import re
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


def power(exponent: int) -> str:
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def scientific(value: float) -> str:
    mantissa, _, exponent = f"{value:.1e}".partition("e")
    return f"{mantissa} × {power(int(exponent))}" if exponent else "unknown"


def with_error(value: float, error: float, exponent: bool = False) -> str:
    """Rounded to the error, which keeps two digits if it starts with 1 or 2, and else one."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return scientific(value) if exponent else f"{value:.4g}"
    if exponent:
        shift = math.floor(math.log10(max(abs(value), error)))
        return f"({with_error(value / 10**shift, error / 10**shift)}) × {power(shift)}"
    places = -math.floor(math.log10(error / 2.95))
    return " ± ".join(f"{round(number, places):.{max(places, 0)}f}" for number in (value, error))


def folded(name: str) -> str:
    """Without case, spaces or punctuation, so that two spellings of a name compare equal."""
    return re.sub(r"[\W_]", "", name).casefold()
