"""Check the stated limits against full refits, and time them against one `detect`.

python benchmarks/limits_check.py [--preset p1640] [--method WhitenedS4] [--propagated] [--saved FILE]
"""

import argparse
import time
from functools import partial

import numpy as np

import s4hci
from s4hci.geometry import from_polar
from s4hci.inference.peaks import values_at

COLUMNS = ("contrast", "contrast_50", "contrast_95")


def companions_at(limits, column, count, rng, known=()):
    """Companions at the stated contrast, at random searched places far from each other and the known."""
    rows, planted = limits.curve[np.isfinite(limits.curve[column]) & (limits.curve["template"] != "line")], []
    for _ in range(100 * count):
        row, angle = rows[rng.integers(len(rows))], rng.uniform(0, 360)
        offset = from_polar(row["separation"], angle)
        x, y = np.rint(limits.center + (offset.real, offset.imag)).astype(int)
        apart = all(
            abs(offset - from_polar(other.separation, other.position_angle)) > 5 * limits.fwhm
            and abs(row["separation"] - other.separation) > limits.fwhm
            for other in planted
        )
        apart &= all(np.hypot(x - row["x"], y - row["y"]) > 2.5 * limits.fwhm for row in known)
        if len(planted) < count and apart and np.isfinite(limits.maps[0, y, x]):
            planted.append(s4hci.Companion(row["separation"], angle, row[column], str(row["template"])))
    return planted


def outcome(found, companion):
    """Separation, the significance at the companion's place and at its peak, and whether it is detected."""
    offset = from_polar(companion.separation, companion.position_angle)
    x, y = found.center + (offset.real, offset.imag)
    snr = values_at(found.search.snr[found.templates.index(companion.spectrum)], x, y)
    there = found.search.significance(snr, companion.separation, line=False)
    near = found.candidates[np.hypot(found.candidates["x"] - x, found.candidates["y"] - y) < found.fwhm]
    peak = near["significance"].max() if len(near) else there
    return companion.separation, float(there), float(peak), bool(near["detected"].any())


def check(obs, plant, runs, count, seed=0, columns=COLUMNS, **settings):
    """The cost of `limits` in detects, and for each column the outcomes of companions planted at it."""
    detect, rng = partial(s4hci.detect, threads=1, **settings), np.random.default_rng(seed)
    known = detect(obs).detections  # first, so that neither timing pays for imports
    start = time.process_time()
    detect(obs)
    middle = time.process_time()
    limits = s4hci.limits(obs, threads=1, **settings)
    cost = (time.process_time() - middle) / (middle - start)
    outcomes = {column: [] for column in columns}
    for column in columns * runs:
        companions = companions_at(limits, column, count, rng, known)
        found = detect(plant(companions))
        outcomes[column] += [outcome(found, companion) for companion in companions]
    return cost, {column: np.array(rows) for column, rows in outcomes.items()}


def report(name, results):
    """One line for the pooled results of `check`."""
    line = f"{name}: {np.mean([cost for cost, _ in results]):.1f} detects"
    for column in results[0][1]:
        _, there, peak, detected = np.concatenate([outcomes[column] for _, outcomes in results]).T
        if column == "contrast":
            error = there.std(ddof=1) / len(there) ** 0.5
            line += f"; at 5 sigma {there.mean():.2f} +- {error:.2f}, peak {peak.mean():.2f} (n={len(there)})"
        else:
            line += f"; at {column[-2:]} % {detected.sum():.0f} of {len(detected)}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="p1640")
    parser.add_argument("--method", default="WhitenedS4", choices=["WhitenedS4", "S4", "KLIP", "LOCI", "PCA"])
    parser.add_argument("--propagated", action="store_true", help="send the companions through the optics")
    parser.add_argument("--saved", help="an observation to use in place of the simulator, as `read` takes it")
    parser.add_argument("--stars", type=int, default=3)
    parser.add_argument("--runs", type=int, default=4, help="refits for each star and each stated contrast")
    parser.add_argument("--companions", type=int, default=3, help="in each refit")
    options = parser.parse_args()
    results = []
    for seed in range(1 if options.saved else options.stars):
        simulate = partial(s4hci.simulate, options.preset, seed)
        obs = s4hci.read(options.saved) if options.saved else simulate()
        plant = simulate if options.propagated and not options.saved else partial(s4hci.inject, obs)
        method = getattr(s4hci, options.method)()
        results.append(check(obs, plant, options.runs, options.companions, seed, method=method))
    report(options.saved or options.preset, results)


if __name__ == "__main__":
    main()
