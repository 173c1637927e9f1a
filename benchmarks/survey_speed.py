"""A survey of simulated P1640 stars on a `dask scheduler`, with one and then two one-thread `dask worker`s.

Each time is the wall time of the whole command, into a new folder, from when the workers have connected.
The ratio needs two idle cores.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from distributed import Client

import s4hci
from s4hci.io import write

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from loopback import cluster  # noqa: E402

SMALL = {"exposures": 3, "channels": 8, "size": 61, "spots": False}
COMPANION = s4hci.Companion(22, 70, 3e-5)  # at every fifth star


def timed_survey(stars, output, workers):
    with cluster(output.parent) as dask:
        for _ in range(workers):
            dask.worker()
        with Client(dask.address) as client:
            client.wait_for_workers(workers, timeout=120)
        command = [sys.executable, "-m", "s4hci", "survey", *stars, "-o", output, "--scheduler", dask.address]
        start = perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stars", nargs="?", type=int, default=50, help="how many; 50 by default")
    parser.add_argument("--small", action="store_true", help="small stars, to check the script")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stars = [Path(scratch, "data", f"star{seed:03}") for seed in range(options.stars)]
        for seed, folder in enumerate(stars):
            obs = s4hci.simulate(
                "p1640", seed, [COMPANION] * (seed % 5 == 0), **(SMALL if options.small else {})
            )
            write(obs, folder)
        print(f"{len(stars)} stars of shape {obs.data.shape}", flush=True)
        seconds, tables = [], set()
        for workers in (1, 2):
            output = Path(scratch, f"with-{workers}")
            seconds.append(timed_survey(stars, output, workers))
            tables.add((output / "candidates.ecsv").read_bytes())
            print(f"{workers} worker{'s' * (workers > 1)}: {seconds[-1]:.1f} s", flush=True)
    print(f"ratio: {seconds[0] / seconds[1]:.2f}; the tables {'agree' if len(tables) == 1 else 'DIFFER'}")


if __name__ == "__main__":
    main()
