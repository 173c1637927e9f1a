"""The experiments of Fergus et al. (2014), sections III and IV, on simulated P1640 data.

python benchmarks/paper.py [--figures FOLDER] [--only EXPERIMENT ...]
"""

import argparse
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import s4hci
from s4hci.companion import template
from s4hci.compute import using
from s4hci.geometry import from_polar, to_polar
from s4hci.inference.fit import Fit
from s4hci.inference.noise import ring_moments
from s4hci.measure import paper
from s4hci.prepare import prepare

# The paper's pixels, taken as counted from 1 in a 101 px frame.
TABLE_1 = [(35, 70), (40, 30), (60, 70), (65, 35)]
TABLE_2 = [(26, 72), (30, 40), (56, 72), (67, 30), (75, 70)]
MIDDLE = 51 + 51j
SEARCH = (16, 35)  # pixels: the paper's Algorithm 1 leaves out the edge of the field
COMPONENTS = (200, 100, 50, 25, 10)  # the first is for the tables
# Four planets placed and coloured roughly as HR 8799's: milliarcseconds, degrees, contrast and type.
PLANETS = {
    "b": (1710, 66, 1e-5, "T2"),
    "c": (950, 325, 2e-5, "L7"),
    "d": (660, 215, 2e-5, "L7"),
    "e": (390, 255, 2.5e-5, "L7"),
}


@cache
def star(exposures):
    return s4hci.simulate("p1640", seed=exposures, exposures=exposures)


@cache
def scene():
    return prepare(star(5), SEARCH)


def scores(model, fitted):
    """(1, y, x). S4 searches with the paper's white companion, and the others with a flat contrast."""
    spectrum = template("white" if isinstance(model, s4hci.S4) else "flat", star(5))
    return np.tensordot(spectrum.contrast[None], fitted.scores, 1)


def ring_snr(model, scene):
    """(y, x): over the noise of the whole ring, as the paper has it."""
    fit = Fit(model, scene)
    mean, sigma = ring_moments(image := scores(model, fit.filter), fit)
    return ((image - mean) / sigma)[0]


@cache
def source(place, share):
    """The source at one of the paper's places, moved onto the nearest of S4's rings."""
    separation, angle = to_polar(complex(*place) - MIDDLE)
    reddish = star(5).wavelengths ** 2
    return paper.companion_at_share(star(5), round(separation), angle, share, reddish).source(star(5))


@cache
def empty_maps(model):
    """Scores, their mean and their noise without companions, for each number of components."""
    fit = Fit(model, scene())
    images = [scores(model, fitted) for fitted in variants(model, fit.filter)]
    return [(image, *ring_moments(image, fit)) for image in images]


def variants(model, fit):
    return [fit.at(k) for k in model.counts] if isinstance(model, s4hci.S4) else [fit]


@cache
def trial(model, place, share):
    """(variant, 2): sigmas and rank of one source, planted alone and left in the data, as in the paper."""
    planted = source(place, share)
    near = np.abs(scene().offsets - planted.offset) < scene().fwhm + 1
    data = scene().plus([planted])
    if isinstance(model, s4hci.S4):  # its rings are fitted apart, so only the source's own is redone
        ring = round(abs(planted.offset))
        data = replace(data, separations=(ring, ring))
        near &= np.abs(np.abs(scene().offsets) - ring) <= 0.5
    results = []
    for (empty, mean, sigma), fit in zip(empty_maps(model), variants(model, model.fit(data)), strict=True):
        snr = ((np.where(near, scores(model, fit), empty) - mean) / sigma)[0]
        image = np.where(scene().searched, snr, np.nan)
        results.append(paper.sigmas_and_rank(image, *scene().pixel(planted.offset), 0.8 * scene().fwhm))
    return np.array(results)


def table(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def cell(sigmas, rank):
    return "-" if np.isnan(sigmas) else f"{sigmas:.1f} / {rank:.0f}"


def mean_sigmas(model, share):
    """For each variant, over the places of Table 2; a source without a peak counts as 0."""
    return np.mean([np.nan_to_num(trial(model, place, share)[:, 0]) for place in TABLE_2], 0)


def table_1(_):
    shares, s4 = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1), s4hci.S4(COMPONENTS)
    for name, model in (f"S4, K = {COMPONENTS[0]}", s4), ("WhitenedS4", s4hci.WhitenedS4()):
        rows = [[place, *(cell(*trial(model, place, share)[0]) for share in shares)] for place in TABLE_1]
        table(f"Table 1, {name}: sigmas / rank", ["Place", *(f"{100 * s:g} %" for s in shares)], rows)


def table_2(_):
    shares = (0.01, 0.02, 0.04, 0.06)
    models = {"S4": s4hci.S4(COMPONENTS), "LOCI": s4hci.LOCI(), "WhitenedS4": s4hci.WhitenedS4()}
    rows = [
        [place, name, *(cell(*trial(model, place, share)[0]) for share in shares)]
        for place in TABLE_2
        for name, model in models.items()
    ]
    rows += [["Mean", name, *(f"{mean_sigmas(m, s)[0]:.1f}" for s in shares)] for name, m in models.items()]
    table("Table 2: sigmas / rank", ["Place", "Method", *(f"{100 * s:g} %" for s in shares)], rows)


def settings(_):
    shares = (0.02, 0.06)
    means = np.transpose([mean_sigmas(s4hci.S4(COMPONENTS), share) for share in shares])
    rows = {f"K = {k}": row for k, row in sorted(zip(COMPONENTS, means, strict=True))}
    others = {
        "Phi = 1": s4hci.S4(patch_width=1),
        "Phi = 5": s4hci.S4(patch_width=5),
        "Hold-out 0": s4hci.S4(holdout=0),
        "Hold-out 5": s4hci.S4(holdout=5),
    }
    rows |= {name: [mean_sigmas(model, share)[0] for share in shares] for name, model in others.items()}
    rows = [[name, *(f"{value:.1f}" for value in row)] for name, row in rows.items()]
    table("Mean sigmas, with one of the paper's settings changed", ["Setting", "2 %", "6 %"], rows)


def sensitivity(folder):
    rows, maps = [], {}
    for exposures in 5, 10, 15:
        for name, model in ("S4", s4hci.S4()), ("WhitenedS4", s4hci.WhitenedS4()):
            found = s4hci.detect(star(exposures), model, ["flat"], SEARCH)
            share, contrast = paper.sensitivity_map(found)[0], paper.absolute_contrast(found)
            radius, ring = found.search.scene.separation, contrast.separations == 30
            maps[f"{name}, {exposures} exposures"] = 100 * share
            medians = [np.nanmedian(share[np.abs(radius - r) < 2]) for r in (16, 24, 34)]
            rows.append(
                [
                    exposures,
                    name,
                    *(f"{100 * median:.1f} %" for median in medians),
                    f"{100 / np.nanmedian(paper.shot_noise(found)):.3f} %",
                    *(f"{np.median(part[:, ring]):.1e}" for part in (contrast.before, contrast.after)),
                ]
            )
    header = ["Exposures", "Method", "16 px", "24 px", "34 px", "Shot noise", "Before", "After"]
    table("Sensitivity, as a share of the speckles; and the absolute contrast at 30 px", header, rows)
    draw(folder, "sensitivity.png", maps, "per cent of the speckles", 0, 10)


def four_planets(folder):
    scale = star(5).pixel_scale
    planets = [s4hci.Companion(mas / scale, *rest) for mas, *rest in PLANETS.values()]
    obs = s4hci.simulate("p1640", seed=8799, companions=planets, size=201, spots=False)
    ready = prepare(obs, (14, 94))
    radius, rings = np.abs(ready.offsets), [round(planet.separation) for planet in planets]
    bands = [
        replace(ready, separations=(r - 4, r + 4), searched=ready.searched & (np.abs(radius - r) <= 4))
        for r in rings
    ]
    places = [from_polar(planet.separation, planet.position_angle) for planet in planets]
    shares = [
        p.contrast / paper.companion_at_share(obs, p.separation, p.position_angle, 1, p.spectrum).contrast
        for p in planets
    ]
    rows, maps = [["Share of the data", *(f"{100 * share:.0f} %" for share in shares)]], {}
    for name, model in {
        "S4, R = 13": s4hci.S4(ring_width=13),
        "KLIP": s4hci.KLIP(),
        "WhitenedS4": s4hci.WhitenedS4(),
    }.items():
        maps[name] = np.full(ready.searched.shape, np.nan)
        for band in bands:  # S4 takes about a second a ring, so only those near a planet are searched
            maps[name][band.searched] = ring_snr(model, band)[band.searched]
        pixels = [ready.pixel(place) for place in places]
        rows.append(
            [name, *(cell(*paper.sigmas_and_rank(maps[name], *p, ready.fwhm, pixels)) for p in pixels)]
        )
    table("Four planets: sigmas / rank, each apart from the other three", ["", *PLANETS], rows)
    draw(folder, "four_planets.png", maps, "S/N", -3, 10)


def draw(folder, name, maps, label, low, high):
    if folder is None:
        return
    figure = Figure((10, 3.2 * len(maps) / 3), layout="constrained")
    panels = figure.subplots(len(maps) // 3, 3, squeeze=False)
    for axes, (title, image) in zip(panels.T.flat, maps.items(), strict=True):
        shown = axes.imshow(image, origin="lower", vmin=low, vmax=high)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown, ax=panels, label=label)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name, dpi=80)


def main():
    experiments = {f.__name__: f for f in (table_1, table_2, settings, sensitivity, four_planets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    parser.add_argument("--figures", type=Path, help="a folder for the maps")
    options = parser.parse_args()
    with using(threads=1):
        for name in options.only:
            experiments[name](options.figures)
            print(f"\n{time.process_time():.0f} s of CPU so far", flush=True)


if __name__ == "__main__":
    main()
