"""How much deeper four equal epochs go than one, and the false alarms of stacks and of regions.

python benchmarks/epochs.py [STARS]
"""

import sys
import time

import numpy as np
from scipy import stats

import s4hci
from s4hci.inference.orbits import random_tracks

SMALL = {"exposures": 6, "channels": 8, "size": 71, "spots": False, "rotation": 30, "mirror": False}
HOST = s4hci.Star(ra=10, dec=-20, proper_motion=(50, 50), parallax=30, mass=1)
SCALE = 16.2


def stacks(stars: int, days: np.ndarray) -> None:
    """The gain compares the contrasts at which the stack and one epoch reach their own thresholds."""
    rng, gains, chances, seconds, found = np.random.default_rng(0), [], [], [], 0
    for star in range(stars):
        skies = [s4hci.simulate("charis", 4 * star + n, **SMALL) for n in range(4)]
        skies = [sky.replace(epoch=60000 + day, name="A") for sky, day in zip(skies, days, strict=True)]
        empty = [s4hci.run(sky, templates=["flat"]) for sky in skies]
        chances.append(s4hci.combine(empty, HOST).candidates["false_alarm_probability"][0])
        track = np.zeros(4)
        while not np.all((np.abs(track) > 15) & (np.abs(track) < 27)):
            track = random_tracks(rng, np.array([12.0]), 1, days)[0] * HOST.parallax / SCALE
        places = [(abs(at), np.degrees(np.arctan2(at.real, at.imag))) for at in track]
        pairs = zip(empty, places, strict=True)
        single = np.mean(
            [np.interp(at[0], one.limits.separations, one.limits.curve["contrast_50"]) for one, at in pairs]
        )
        planets = [s4hci.Companion(*at, single / 1.4) for at in places]
        results = [
            s4hci.run(s4hci.inject(*pair), templates=["flat"]) for pair in zip(skies, planets, strict=True)
        ]
        start = time.perf_counter()
        both = s4hci.combine(results, HOST)
        seconds.append(time.perf_counter() - start)
        found += bool(len(both.detections) or len(both.sources))
        if not len(both.sources):
            gains.append(1.4 * both.candidates["snr"][0] / both.threshold)
    print(f"Over {days[-1]:.0f} days: {found} of {stars} found at 1/1.4 of one epoch's limit;", end=" ")
    print(f"gain {np.mean(gains):.2f} +- {stats.sem(gains):.2f}; {max(seconds):.1f} s at most")
    print("  Empty stacks:", np.sort(chances).round(2))


def regions(stars: int) -> None:
    rng, chances = np.random.default_rng(0), []
    for seed in range(stars):
        sky = s4hci.simulate("charis", 100 + seed, **SMALL)
        near = s4hci.Region(rng.uniform(13, 27), rng.uniform(0, 360), 2)
        chances.append(min(s4hci.detect(sky, near=near).candidates["false_alarm_probability"], default=1))
    print(
        f"Of {stars} empty regions:",
        {level: int(np.sum(np.less(chances, level))) for level in (0.5, 0.1, 0.01)},
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 6
    stacks(count, np.arange(4.0))
    stacks(count, 300 * np.arange(4.0))
    regions(15 * count)
