"""Files to observations, and back."""

from s4hci.io.files import File
from s4hci.io.reader import read, read_if, register_reader
from s4hci.io.saved import write
from s4hci.io.side_files import read_spectrum

__all__ = ["File", "read", "read_if", "read_spectrum", "register_reader", "write"]
