"""How often empty simulated stars give a candidate below each false-alarm probability.

python benchmarks/false_alarms.py [--stars 30] [--first-seed 1000]
"""

import argparse

import numpy as np

import s4hci

LEVELS = (0.5, 0.1, 0.01)
SKIES = {
    "p1640": ("p1640", {}),
    "p1640, 5 exposures": ("p1640", {"exposures": 5}),
    "gpi": ("gpi", {"size": 101, "exposures": 12}),
    "gpi, one channel": ("gpi", {"size": 81, "exposures": 30, "channels": 1, "rotation": 40}),
    "sphere": ("sphere", {"size": 121, "exposures": 10}),
    "charis": ("charis", {"size": 101, "exposures": 8}),
    "charis, one exposure": ("charis", {"size": 141, "exposures": 1}),
    "p1640, four channels": ("p1640", {"exposures": 4, "channels": 4}),
    "sphere, two channels": ("sphere", {"size": 101, "wavelengths": [2.11, 2.25], "rotation": 20}),
    "gpi, one channel, 15 deg": ("gpi", {"size": 81, "exposures": 10, "channels": 1, "rotation": 15}),
    "p1640, references": ("p1640", {"size": 81, "exposures": 3, "shared": 0.8}),
    "gpi, one channel, references": ("gpi", {"size": 81, "channels": 1, "rotation": 0, "shared": 0.8}),
}
REFERENCES = 6  # where the stars share their aberrations


def least_probability(preset, settings, seed):
    seeds = [seed + 10_000 * n for n in range(1 + REFERENCES * ("shared" in settings))]
    star, *others = (s4hci.simulate(preset, n, instrument_seed=seed, **settings) for n in seeds)
    return s4hci.detect(star, references=others).candidates["false_alarm_probability"].min()


def row(name, chances):
    shares = "".join(f"{np.mean(np.less(chances, level)):10.1%}" for level in LEVELS)
    print(f"{name:30}{len(chances):6}{shares}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, default=30, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"{'':30} stars" + "".join(f"{f'< {level}':>10}" for level in LEVELS))
    everything = []
    for name, sky in SKIES.items():
        chances = [least_probability(*sky, arguments.first_seed + n) for n in range(arguments.stars)]
        row(name, chances)
        everything += chances
    row("all", everything)
