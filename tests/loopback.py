"""A real `dask scheduler` and `dask worker` processes on loopback, for tests and benchmarks."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Cluster:
    """Its processes work in `folder`, and log there."""

    def __init__(self, folder):
        self.folder, self.processes, self.address = Path(folder), [], None

    def start(self, *words):
        with (self.folder / "dask.log").open("ab") as log:
            command = [sys.executable, "-m", "dask", *map(str, words), *LOOPBACK]
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))
        return self.processes[-1]

    def worker(self, *options):
        """One process with one thread, which nothing starts again if it dies."""
        alone = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", self.folder]
        return self.start("worker", self.address, *alone, *options)


@contextmanager
def cluster(folder):
    made, file = Cluster(folder), Path(folder) / "scheduler.json"
    try:
        made.start("scheduler", "--port", 0, "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        made.address = json.loads(file.read_text())["address"]
        yield made
    finally:
        for process in reversed(made.processes):
            process.kill()
            process.wait()
        file.unlink(missing_ok=True)
