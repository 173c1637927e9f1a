"""How much deeper reference stars make the 5 sigma limit, on simulated sequences without rotation.

python benchmarks/references.py [--stars 20] [--runs 3]
"""

import argparse

import numpy as np

import s4hci

SKIES = {"p1640": {"exposures": 5, "size": 81}, "sphere": {"exposures": 4, "size": 101, "rotation": 0}}
INNER = 6  # lambda/D


def gains(preset, shared, count, run):
    """The geometric mean gain inside and outside `INNER`."""
    seeds = range(100 * run, 100 * run + count + 1)
    star, *others = (s4hci.simulate(preset, seed, shared=shared, **SKIES[preset]) for seed in seeds)
    searches = [s4hci.detect(star, templates=["flat"], references=stars) for stars in ((), others)]
    alone, helped = (s4hci.limits(star, found=found).curve for found in searches)
    gain, inner = (
        np.log(alone["contrast"] / helped["contrast"]),
        alone["separation"] < INNER * searches[0].fwhm,
    )
    return np.nanmean(gain[inner]), np.nanmean(gain[~inner])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, default=20)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for preset in SKIES:
        for shared in 0.8, 0.0:
            inner, outer = np.exp(
                np.mean([gains(preset, shared, arguments.stars, n) for n in range(arguments.runs)], 0)
            )
            print(
                f"{preset:7} shared {shared:.0%}: {inner:.2f} inside {INNER} lambda/D, {outer:.2f} outside",
                flush=True,
            )
