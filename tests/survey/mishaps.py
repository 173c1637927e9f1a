"""Preloaded by a test's workers: a reader that fails, or waits, when a file beside the cube tells it to."""

import os
import time

import s4hci


def recognises(file):
    folder = file.path.parent
    if (folder / "crash").exists():
        raise ZeroDivisionError("on purpose")
    if (folder / "die").exists():
        os._exit(1)
    if (folder / "wait").exists():
        (folder / f"{os.getpid()}.pid").touch()
        while (folder / "wait").exists():
            time.sleep(0.05)
    return False


s4hci.register_reader("mishaps", recognises, dict)
