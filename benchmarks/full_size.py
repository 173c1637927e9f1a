"""Time and peak memory of `detect` on a full-size SPHERE sequence, and how they grow with the exposures.

python benchmarks/full_size.py [--size 290] [--exposures 10 30 100] [--device cuda]
"""

import argparse
import multiprocessing
import threading
import time

import numpy as np
import psutil

import s4hci
from s4hci.companion import template
from s4hci.compute import threads_in_use, using
from s4hci.inference.fit import Fit
from s4hci.inference.maps import SnrMaps
from s4hci.pipeline.memory import Job
from s4hci.prepare import prepare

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


def timed(function):
    """The result, the seconds, and the process's peak memory meanwhile."""
    process, peaks, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.01):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = function()
    done.set()
    return result, time.perf_counter() - start, max(peaks)


def one_map(scene, device):
    with using(device=device):
        return SnrMaps(Fit(s4hci.WhitenedS4(), scene), [template("flat", scene.obs)]).snr[0]


def measure(size, exposures, device):
    obs = sequence(size, exposures)
    found, seconds, peak = timed(lambda: s4hci.detect(obs))
    estimate = Job(None, s4hci.WhitenedS4()).to_finish(found.search.scene, [obs], threads_in_use())
    del found
    print(
        f"{exposures:4} x 39 x {size}^2 ({obs.data.nbytes / 1e9:.2f} GB): {seconds:5.1f} s, "
        f"{1e9 * seconds / obs.data.size:4.0f} ns a value, peak {peak / 1e9:.2f} GB "
        f"(estimated {estimate / 1e9:.2f})",
        flush=True,
    )
    if device:
        s4hci.detect(obs, device=device)  # compiles the kernels
        on_device = timed(lambda: s4hci.detect(obs, device=device))[1]
        scene = prepare(obs)
        (other, first, _), (_, again, _) = (timed(lambda: one_map(scene, device)) for _ in range(2))
        difference = np.abs(other - one_map(prepare(obs), "cpu"))[scene.searched]
        print(
            f"     {device}: detect {on_device:.2f} s ({seconds / on_device:.1f} times the CPU's speed); "
            f"one map {first:.2f} s, refit {again:.2f} s; the map differs from the CPU's by "
            f"{np.sqrt(np.mean(difference**2)):.4f} sigma rms, {difference.max():.4f} at most"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=290)
    parser.add_argument("--exposures", type=int, nargs="+", default=[10, 30, 100])
    parser.add_argument("--device")
    arguments = parser.parse_args()
    for count in arguments.exposures:  # a process each, so that each peak is its own
        child = multiprocessing.Process(target=measure, args=(arguments.size, count, arguments.device))
        child.start()
        child.join()
