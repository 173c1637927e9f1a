"""Time and peak memory of the commands on a folder of full-size SPHERE files, against the exposures.

python benchmarks/full_size.py [--size 290] [--exposures 10 100] [--commands detect run] [--device cuda]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from astropy.io import fits

import s4hci

DISTINCT = 10  # exposures are simulated once and blended, as a full sequence would take a minute


def sequence(size, exposures, preset="sphere", seed=0, **settings):
    """Drifting speckles under 30 degrees of rotation, with fresh photon noise in every exposure."""
    obs = s4hci.simulate(preset, seed, size=size, exposures=DISTINCT, photons=1e13, **settings)
    rng, data = np.random.default_rng(seed), np.empty((exposures, *obs.data.shape[1:]), "f4")
    scale = 500 / np.median(obs.data[0])
    for cube, at in zip(data, np.linspace(0, DISTINCT - 1.001, exposures), strict=True):
        cube[:] = scale * ((1 - at % 1) * obs.data[int(at)] + at % 1 * obs.data[int(at) + 1])
        cube += np.sqrt(cube.clip(0) + 25) * rng.standard_normal(cube.shape, "f4")
    known = {name: getattr(obs, name) for name in ("center", "mask_radius", "pixel_scale", "diameter")}
    return s4hci.Observation(data, obs.wavelengths, scale * obs.psf, np.linspace(-15, 15, exposures), **known)


def save(obs, folder):
    """A file for each exposure, as users bring them; and the command's options."""
    (folder / "star").mkdir()
    for index, cube in enumerate(obs.data):
        fits.writeto(folder / "star" / f"cube{index:04}.fits", cube)
    options = ["--center", *obs.center, "--pixel-scale", obs.pixel_scale, "--diameter", obs.diameter]
    for name in ("wavelengths", "angles", "psf"):
        fits.writeto(folder / f"{name}.fits", getattr(obs, name))
        options += [f"--{name}", folder / f"{name}.fits"]
    return [folder / "star", *options]


def timed(*arguments):
    """The seconds and the peak gigabytes of one command."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "s4hci", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert not status, "the command failed"
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def simulate(size, exposures, folder):
    return save(s4hci.inject(sequence(size, exposures), s4hci.Companion(size / 5, 70, 3e-6)), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=290)
    parser.add_argument("--exposures", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--commands", nargs="+", default=["detect", "run"])
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    for count in given.exposures:
        with tempfile.TemporaryDirectory() as scratch:
            with ProcessPoolExecutor(1) as pool:  # or the commands would inherit the simulation's peak
                options = pool.submit(simulate, given.size, count, Path(scratch)).result()
            for command in given.commands:
                seconds, peak = timed(
                    command, *options, "-o", Path(scratch, command), "--device", given.device
                )
                print(
                    f"{command:7}{count:5} x 39 x {given.size}^2: {seconds:5.1f} s, {peak:.2f} GB", flush=True
                )
