"""Do `characterize`'s errors hold? Companions pass through the simulator's optics and are measured.

python benchmarks/spectra_check.py [--skies N] [--spectra FILE ...] [SETUP ...]

Each FILE holds rows of microns and flux; without any, the built-in L and T dwarfs are used.
"miss at 10" is the rms error of the position in resolution elements, scaled to a S/N of 10. "bias" is that of
the mean contrast, and "pull" is its error in sigmas. "matched bias" is that of the true spectrum's amount,
fitted under the covariance. "cost" is the CPU time for all of a sky's companions over that of `detect`.
"""

import argparse
import time

import numpy as np
from astropy.table import Table

import s4hci
from s4hci.companion import template
from s4hci.geometry import from_polar
from s4hci.simulation.presets import choose
from s4hci.simulation.sequence import Night

SETUPS = {
    "p1640": {"exposures": 6, "size": 91},
    "gpi": {"exposures": 8, "channels": 18, "size": 81},
    "charis": {"exposures": 8, "size": 81},
    "sphere": {"exposures": 16, "channels": 13, "size": 121},
}
PER_SKY = 4
FAINTEST = 8.0  # sigmas
GROUPS = {"8 to 15": (0, 15), "15 to 50": (15, 50), "over 50": (50, np.inf), "all": (0, np.inf)}


def draw(empty, spectra, rng):
    """Companions a quarter turn apart, from the faintest to as bright as the speckles, with their S/N."""
    search = s4hci.detect(empty, templates=spectra).search
    scene = search.scene
    inner, outer = scene.separations[0] + 2 * scene.fwhm, scene.separations[1] - scene.fwhm
    drawn = []
    for angle in rng.uniform(0, 360) + 360 * np.arange(PER_SKY) / PER_SKY:
        separation, index = rng.uniform(inner, outer), rng.integers(len(spectra))
        offset = complex(from_polar(separation, angle))
        if not scene.searched[np.abs(scene.offsets - offset) < scene.fwhm].all():
            continue
        sensitivity = search.fit.read(search.residual.sensitivity[index], offset)
        # As bright as the speckles: the same light in 5 x 5 pixels, over all channels.
        middle = scene.obs.psf.shape[1] // 2
        core = scene.obs.psf[:, middle - 2 : middle + 3, middle - 2 : middle + 3].mean((1, 2))
        speckles = scene.obs.data[0][:, np.abs(scene.separation - separation) < 1].mean(1)
        brightest = speckles.sum() / (core @ search.maps.spectra[index])
        share = np.clip(rng.uniform(-0.1, 1.1), 0, 1)
        contrast = (FAINTEST / sensitivity) ** (1 - share) * brightest**share
        drawn.append((s4hci.Companion(separation, angle, contrast, spectra[index]), contrast * sensitivity))
    return drawn


def simulated(setup, seed, spectra):
    """An observation, and for each companion: itself, its S/N, and its contrast after crosstalk."""
    settings = SETUPS[setup] | {"center_error": 0}
    drawn = draw(s4hci.simulate(setup, seed, **settings), spectra, np.random.default_rng(seed))
    obs = s4hci.simulate(setup, seed, [companion for companion, _ in drawn], **settings)
    mixing, recorded = Night(choose(setup, settings), seed).spectrograph.mixing, obs.psf.sum((1, 2))
    star = np.linalg.solve(mixing, recorded)
    return obs, [
        (c, snr, mixing @ (star * c.contrast * template(c.spectrum, obs).contrast) / recorded)
        for c, snr in drawn
    ]


def judge(obs, truths):
    """A row for each companion."""
    start = time.process_time()
    found = s4hci.detect(obs)
    middle = time.process_time()
    measured = s4hci.characterize(obs, [companion for companion, *_ in truths], found=found)
    cost = (time.process_time() - middle) / (middle - start)
    rows = []
    for one, (companion, snr, truth) in zip(measured, truths, strict=True):
        place, live = companion.source(obs).offset + complex(*obs.center), np.isfinite(one.spectrum)
        miss, wrong = np.array([one.x - place.real, one.y - place.imag]), (one.spectrum - truth)[live]
        covariance = one.spectrum_covariance[np.ix_(live, live)]
        weights = np.linalg.solve(covariance, truth[live])
        rows.append(
            {
                "snr": snr,
                "detected": one.detected,
                "chi2": wrong @ np.linalg.solve(covariance, wrong) / live.sum(),
                "ellipse": miss @ np.linalg.solve(one.position_covariance, miss),
                "miss": np.hypot(*miss) / one.fwhm,
                "bias": wrong.mean() / truth[live].mean(),
                "matched": weights @ wrong / (weights @ truth[live]),
                "pull": wrong.mean() / one.contrast_error,
                "cost": cost,
            }
        )
    return rows


def summary(rows):
    rows = Table(rows)
    lines = []
    for name, (low, high) in GROUPS.items():
        group = rows[(low <= rows["snr"]) & (rows["snr"] < high)]
        if len(seen := group[group["detected"]]):
            lines.append(
                {
                    "S/N": name,
                    "count": len(group),
                    "missed": len(group) - len(seen),
                    "reduced chi2": group["chi2"].mean(),
                    "in ellipse": np.mean(seen["ellipse"] < -2 * np.log(1 - 0.68)),
                    "miss at 10": np.sqrt(np.mean((seen["miss"] * seen["snr"] / 10) ** 2)),
                    "bias": group["bias"].mean(),
                    "+-": group["bias"].std() / len(group) ** 0.5,
                    "matched bias": group["matched"].mean(),
                    "+- ": group["matched"].std() / len(group) ** 0.5,
                    "rms pull": np.sqrt(np.mean(group["pull"] ** 2)),
                    "cost": group["cost"].mean(),
                }
            )
    table = Table(lines)
    table.round(3)
    return "\n".join(table.pformat(max_width=-1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", default=list(SETUPS))
    parser.add_argument("--skies", type=int, default=15)
    parser.add_argument("--seed", type=int, default=100, help="of the first sky")
    parser.add_argument("--spectra", nargs="+", default=[])
    options = parser.parse_args()
    spectra = [np.loadtxt(path) for path in options.spectra] or ["L1", "L8", "T2", "T8"]
    everything = []
    for setup in options.setups:
        seeds = range(options.seed, options.seed + options.skies)
        rows = [row for seed in seeds for row in judge(*simulated(setup, seed, spectra))]
        print(setup, summary(rows), sep="\n", flush=True)
        everything += rows
    print("together", summary(everything), sep="\n")


if __name__ == "__main__":
    main()
