"""S4 against Algorithm 1 as printed, on a simulated P1640 sequence at the paper's settings.

Both use every core. The printed algorithm is timed at a few places and extrapolated to all of them.
"""

import resource
import sys
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import s4hci
from s4hci.companion import template
from s4hci.compute import using
from s4hci.prepare import prepare

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from literal_s4 import LiteralRing  # noqa: E402

SEPARATIONS = np.arange(16, 36)
SAMPLED = (16, 22, 28, 35)
PLACES = 3  # on each sampled ring


def timed(function, *arguments):
    """The result, and seconds of wall and processor time."""
    start = np.array([perf_counter(), process_time()])
    result = function(*arguments)
    return result, (perf_counter(), process_time()) - start


def main():
    scene = prepare(s4hci.simulate("p1640", seed=0), (SEPARATIONS[0], SEPARATIONS[-1]))

    def detection_map():
        fit = s4hci.S4().fit(scene)
        return fit, fit.scores

    with using():
        (fit, _), fast = timed(detection_map)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )

    flux = scene.obs.psf.sum((1, 2)) @ (white := template("white", scene.obs).contrast) / len(white)
    costs, errors = [], []
    for d in SAMPLED:
        ring, ours = LiteralRing(scene.obs, d), fit.rings[d].maps[100].scores @ white / flux
        steps = np.arange(PLACES) * ring.count // PLACES
        exact, seconds = zip(*(timed(ring.detection, step, [100]) for step in steps), strict=True)
        costs.append(np.min(seconds, axis=0))
        errors.extend((ours[steps] - np.ravel(exact)) / ours.std())
    places = np.ceil(2 * np.pi * SEPARATIONS)
    slow = np.array([places @ np.interp(SEPARATIONS, SAMPLED, cost) for cost in np.transpose(costs)])

    print(f"data {scene.obs.data.shape}, {places.sum():.0f} places, peak memory {megabytes:.0f} MB")
    for name, ours, printed in zip(("wall", "processor"), fast, slow, strict=True):
        print(f"{name} time: {ours:.1f} s against {printed:.0f} s, {printed / ours:.0f} times faster")
    print(f"difference: {np.sqrt(np.mean(np.square(errors))):.3f} of the map's noise (rms)")


if __name__ == "__main__":
    main()
