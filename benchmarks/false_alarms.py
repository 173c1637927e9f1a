"""How often empty simulated stars give a candidate below each false-alarm probability.

python benchmarks/false_alarms.py [--stars 80] [--first-seed 1000] [--real FOLDER KEYWORDS]

With --real, the stars are one ADI sequence, less its companions and with its angles shuffled. KEYWORDS are
those of `s4hci.read`, as JSON.
"""

import argparse
import json

import numpy as np

import s4hci

LEVELS = (0.5, 0.1, 0.01)
SKIES = {
    "p1640": ("p1640", {"exposures": 5, "channels": 16}),
    "gpi": ("gpi", {"exposures": 8, "channels": 12}),
    "sphere": ("sphere", {"size": 101, "exposures": 8, "channels": 16}),
    "charis": ("charis", {"exposures": 6, "channels": 12}),
    "charis, one exposure": ("charis", {"exposures": 1}),
    "one channel, 40 deg": ("gpi", {"exposures": 20, "channels": 1, "rotation": 40}),
    "one channel, 15 deg": ("sphere", {"size": 101, "exposures": 12, "channels": 1, "rotation": 15}),
    "one channel, two rolls": ("gpi", {"exposures": 2, "channels": 1, "rotation": 12}),
    "two channels, 50 deg": ("p1640", {"size": 71, "exposures": 8, "channels": 2, "rotation": 50}),
    "dual band, 20 deg": (
        "sphere",
        {"size": 101, "exposures": 10, "wavelengths": [1.59, 1.67], "rotation": 20},
    ),
    "four channels, no rotation": ("sphere", {"size": 101, "exposures": 3, "channels": 4, "rotation": 0}),
    "p1640, references": ("p1640", {"size": 71, "exposures": 3, "channels": 8, "shared": 0.8}),
    "one channel, references": ("sphere", {"exposures": 3, "channels": 1, "rotation": 0, "shared": 0.8}),
}
REFERENCES = 4  # where the stars share their aberrations


def least_probability(preset, settings, seed):
    seeds = [seed + 10_000 * n for n in range(1 + REFERENCES * ("shared" in settings))]
    settings = {"size": 81, "spots": False} | settings
    star, *others = (s4hci.simulate(preset, n, instrument_seed=seed, **settings) for n in seeds)
    return s4hci.detect(star, references=others, threads=1).candidates["false_alarm_probability"].min()


def shuffled(obs, seeds):
    search = s4hci.detect(obs).search
    empty = search.scene.obs.replace(data=search.scene.minus(one.source for one in search.detections).data())
    skies = (empty.replace(angles=np.random.default_rng(seed).permutation(obs.angles)) for seed in seeds)
    return [s4hci.detect(sky).candidates["false_alarm_probability"].min() for sky in skies]


def row(name, chances):
    shares = "".join(f"{np.mean(np.less(chances, level)):10.1%}" for level in LEVELS)
    print(f"{name:30}{len(chances):6}{shares}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, default=80, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--real", nargs=2, metavar=("FOLDER", "KEYWORDS"))
    given = parser.parse_args()
    print(f"{'':30} stars" + "".join(f"{f'< {level}':>10}" for level in LEVELS))
    seeds, everything = range(given.first_seed, given.first_seed + given.stars), []
    for name, sky in () if given.real else SKIES.items():
        row(name, chances := [least_probability(*sky, seed) for seed in seeds])
        everything += chances
    if given.real:
        everything = shuffled(s4hci.read(given.real[0], **json.loads(given.real[1])), seeds)
    row("all", everything)
