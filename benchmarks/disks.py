"""Simulated rings: how often one gives a detection, and how planets on them and fits of them come back.

python benchmarks/disks.py [--stars 10] [--first-seed 0] [--parts false planets fits]
"""

import argparse

import numpy as np

import s4hci
from s4hci.geometry import from_polar

SKIES = {
    "p1640": {"exposures": 4, "channels": 8, "size": 71, "spots": False},
    "gpi": {"exposures": 16, "channels": 1, "size": 71, "rotation": 50, "spots": False},
    "charis": {"exposures": 6, "channels": 4, "size": 71, "spots": False},
    "jwst": {"size": 71},
}


def star_with_ring(preset, seed):
    """The ring holds 500 to 5,000 times the contrast of one sigma at its radius, which is returned too."""
    rng, obs = np.random.default_rng(seed), s4hci.simulate(preset, seed, **SKIES[preset])
    radius, curve = rng.uniform(19, 26), s4hci.limits(obs, templates="flat").curve
    sigma = np.interp(radius, curve["separation"], curve["contrast"]) / 5
    ring = s4hci.Disk(
        radius,
        np.degrees(np.arccos(rng.uniform(0.05, 0.7))),
        rng.uniform(0, 360),
        sigma * np.exp(rng.uniform(np.log(500), np.log(5000))),
        inner_slope=rng.uniform(5, 20),
        outer_slope=-rng.uniform(4, 15),
        anisotropy=rng.uniform(0, 0.5),
    )
    return s4hci.inject(obs, ring), ring, sigma


def false(obs, ring, sigma):
    return [len(s4hci.detect(obs).detections) > 0]


def planets(obs, ring, sigma):
    """The errors of contrast and of position of a planet on one end, over their stated values."""
    planet = s4hci.Companion(ring.radius, ring.position_angle, 20 * sigma + ring.flux / 15)
    one = s4hci.characterize(s4hci.inject(obs, planet), planet)
    miss = abs(from_polar(one.separation, one.position_angle) - from_polar(ring.radius, ring.position_angle))
    flux = one.contrast / planet.contrast - 1, (one.contrast - planet.contrast) / one.contrast_error
    return [one.detected, *flux, miss]


def fits(obs, ring, sigma):
    """Each parameter's error over its stated one."""
    fit = s4hci.image(obs).fit(s4hci.Disk(ring.radius + 2, ring.inclination - 6, ring.position_angle + 6))
    return [(fit.values[name] - getattr(ring, name)) / fit.errors[name] for name in fit.names[:4]]


COLUMNS = {
    false: "a detection",
    planets: "detected, relative error of flux, the same in sigmas, error of place (px)",
    fits: "in sigmas: radius, inclination, position angle, flux",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, default=10, help="for each preset")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--parts", nargs="+", default=[part.__name__ for part in COLUMNS])
    given = parser.parse_args()
    for part in (part for part in COLUMNS if part.__name__ in given.parts):
        seeds = enumerate(np.repeat(list(SKIES), given.stars), given.first_seed)
        rows = np.array([part(*star_with_ring(preset, seed)) for seed, preset in seeds], float)
        print(f"{part.__name__}, {len(rows)} rings ({COLUMNS[part]}):", flush=True)
        print("  mean", rows.mean(0).round(2), "rms", np.sqrt(np.mean(rows**2, 0)).round(2))
        print("  each", rows.T.round(1).tolist(), flush=True)
