"""`combine`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations
from os import PathLike
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable
from scipy import special

from s4hci.compute import Progress, using
from s4hci.errors import InputError
from s4hci.geometry import offsets
from s4hci.inference.false_alarms import DETECTION_LEVEL
from s4hci.inference.motion import HEAVIEST, Motions, Position
from s4hci.inference.stacking import Epoch, Track, moves, stack
from s4hci.report.objects import Combination, load
from s4hci.results.limits import SIGMAS
from s4hci.results.result import Result
from s4hci.results.tables import described
from s4hci.star import Star
from s4hci.text import folded

TOGETHER = 7.0  # days, within which nights are stacked in place if the star's parallax is unknown
SAME_STAR = 2 / 60  # degrees
VARIATION = (0.25, 1.0)  # of a source's log contrast between epochs: in one band, and between bands


def combine(
    results: Iterable[Any],
    star: Star | str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Combination:
    """Match the sources of several epochs, tell companions from background stars, and stack the maps.

    Args:
        results: Of `run` on one star, from any instruments; or their folders.
        star: A `Star`, or its TOML file; by default the one that the results hold.
        output: The folder to write in. Without one, nothing is written.
    """
    runs = _checked(results)
    star = Star.of(star or max((run.star for run in runs), key=lambda one: len(one.stated())))
    for known in (run.star for run in runs):
        star = star if known.ra is None or known.dec is None else star.at((known.ra, known.dec))
    dates, detected = (
        np.array([run.epoch for run in runs], float),
        [_positions(n, run) for n, run in enumerate(runs)],
    )
    if np.ptp(dates) > TOGETHER and any(detected):
        star.need("telling companions from background stars", "ra", "dec", "proper_motion", "parallax")
    motions, maps = Motions(star, dates), _maps(runs)
    tracks = motions.linked(detected)
    verdicts = [motions.judged(track, partial(_chance, runs, maps, track)) for track in tracks]
    with using(threads, progress=progress):
        candidates, threshold, note = _stacked(maps, star)
    cautions = {
        f"The star's mass is unknown, so {HEAVIEST:g} solar masses are allowed for.": tracks
        and not star.mass,
        "The star's motion is unknown, so no source can be told from a background star.": tracks
        and not motions.known,
        "Some of the data are simulated.": any("simulated" in note for run in runs for note in run.notes),
    }
    both = Combination(
        _sources(runs, tracks, verdicts),
        _position_table(dates, tracks),
        candidates,
        _epoch_table(runs),
        threshold,
        star.name or runs[0].detection.name,
        (note, *(caution for caution, applies in cautions.items() if applies)),
        motions,
        tuple(tracks),
        tuple([runs[one.epoch].measurements[one.rank] for one in track] for track in tracks),
    )
    if output is not None:
        both.save(output, overwrite)
    return both


def _checked(given: Iterable[Any]) -> list[Result]:
    """In the order of time."""
    runs = {}
    for number, one in enumerate([given] if isinstance(given, str | PathLike | Result) else given, 1):
        label = f"{one} (result {number})" if isinstance(one, str | PathLike) else f"Result {number}"
        runs[label] = run = load(one) if isinstance(one, str | PathLike) else one
        if not isinstance(run, Result):
            raise InputError(f"{label} holds no limits and no positions; give a result of `run`.")
        faults = {
            "has no date; run it again with an epoch": run.epoch is None,
            "has no pixel scale; run it again with a pixel_scale": not run.detection.pixel_scale,
            "does not know where North is; run it again with its angles": not run.detection.oriented,
            "has detections that could not be measured; run it again": len(run.measurements)
            < len(run.detection.detections),
        }
        for fault in filter(faults.__getitem__, faults):
            raise InputError(f"{label} {fault}.")
    if len(runs) < 2:
        raise InputError("There is nothing to combine; give at least two results.")
    for (first, one), (second, other) in combinations(runs.items(), 2):
        if not _same_star(one, other):
            names = one.detection.name, other.detection.name
            raise InputError(
                f"{first} and {second} are of different stars, {names[0]!r} and "
                f"{names[1]!r}; give one star's, under one name."
            )
        if np.array_equal(one.detection.snr, other.detection.snr, equal_nan=True):
            raise InputError(f"{first} and {second} are of the same data; give each epoch once.")
    return sorted(runs.values(), key=lambda run: run.epoch or 0)


def _same_star(one: Result, other: Result) -> bool:
    """By their coordinates, or else by their names."""
    a, b = one.star, other.star
    if a.ra is not None and b.ra is not None and a.dec is not None and b.dec is not None:
        return bool(
            np.hypot(((a.ra - b.ra + 180) % 360 - 180) * np.cos(np.radians(a.dec)), a.dec - b.dec) < SAME_STAR
        )
    return len({folded(run.detection.name) for run in (one, other)} - {""}) < 2


def _positions(epoch: int, run: Result) -> list[Position]:
    positions = []
    for rank, one in enumerate(run.measurements):
        sine, cosine = np.sin(np.radians(one.position_angle)), np.cos(np.radians(one.position_angle))
        turn = np.column_stack([[sine, cosine], np.radians(one.separation) * np.array([cosine, -sine])])
        turn *= one.pixel_scale
        positions.append(
            Position(epoch, rank, turn[:, 0] * one.separation, turn @ one.polar_covariance() @ turn.T)
        )
    return positions


def _same_band(one: Result, other: Result) -> bool:
    absolute = not (one.detection.relative or other.detection.relative)
    return absolute and abs(np.log(one.cubes.wavelengths.mean() / other.cubes.wavelengths.mean())) < 0.1


def _maps(runs: list[Result]) -> list[Epoch]:
    """Of a shared template, if any. Detections are blanked, and no peak counts above the threshold."""
    shared = [
        name for name in runs[0].detection.templates if all(name in run.detection.templates for run in runs)
    ]
    maps = []
    for run in runs:
        found = run.detection
        kind = found.templates.index(shared[0]) if shared else 0
        snr, sensitivity = found.template_snr[kind].clip(max=found.threshold), SIGMAS / run.limits.maps[kind]
        for row in found.detections:
            snr[
                np.abs(offsets(snr.shape, (row["x"], row["y"]))) < (2 + np.cbrt(row["snr"]) / 2) * found.fwhm
            ] = np.nan
        assert run.epoch and found.pixel_scale
        maps.append(Epoch(run.epoch, snr, sensitivity, found.center, found.fwhm, found.pixel_scale))
    if all(_same_band(run, runs[0]) for run in runs):
        return maps
    # A companion's colour is unknown, so bands count alike.
    return [replace(one, sensitivity=one.sensitivity / np.nanmedian(one.sensitivity)) for one in maps]


def _chance(
    runs: list[Result], maps: list[Epoch], track: list[Position], epoch: int, places: np.ndarray
) -> np.ndarray:
    """That this epoch would detect the source at each of these offsets."""
    run, seen = runs[epoch], min(track, key=lambda one: not _same_band(runs[one.epoch], runs[epoch]))
    if run.detection.relative or runs[seen.epoch].detection.relative:
        return np.zeros(len(places))
    sensitivity = maps[epoch].read(SIGMAS / run.limits.maps[0], places @ [1, 1j])
    spread = VARIATION[0 if _same_band(run, runs[seen.epoch]) else 1] * special.ndtri(
        (np.arange(len(places)) + 0.5) / len(places)
    )
    contrast = runs[seen.epoch].candidates["contrast"][seen.rank] * np.exp(spread)
    return special.ndtr(contrast * sensitivity - run.detection.threshold)


def _stacked(maps: list[Epoch], star: Star) -> tuple[QTable, float, str]:
    span = np.ptp([one.mjd for one in maps])
    orbits = moves(maps, star) if star.parallax else span > TOGETHER
    if orbits and not (star.parallax and star.mass):
        tracks, threshold = list[Track](), np.nan
        note = f"The maps were not stacked: over {span:.0f} days that needs the star's mass and parallax."
    else:
        tracks, threshold, tried = stack(maps, star if orbits else None)
        note = f"The maps were stacked {f'along {tried:,} orbits' if orbits else 'in place'}."
    places = np.array([track.offsets for track in tracks], complex).reshape(-1, len(maps))
    first = np.array([row[np.isfinite(row)][0] for row in places], complex)
    chances = np.array([track.false_alarm_probability for track in tracks])
    table = described(
        _polar(first)
        | {
            "snr": ([track.snr for track in tracks], ".1f", "of the stack"),
            "false_alarm_probability": (chances, ".2g", "over all places and orbits"),
            "detected": (chances < DETECTION_LEVEL, None, f"the probability is below {DETECTION_LEVEL}"),
            "semi_major_axis": (
                [track.axis for track in tracks] * u.au,
                ".1f",
                "of one orbit among the many that fit",
            ),
            "east": (places.real * u.mas, ".0f", "at each epoch; NaN where it is off the maps"),
            "north": (places.imag * u.mas, ".0f", "at each epoch"),
        }
    )
    return table, threshold, note


def _polar(places: np.ndarray) -> dict[str, Any]:
    """Plain numbers, as the same columns of a search are."""
    return {
        "separation_mas": (np.abs(places), ".1f", "milliarcseconds, when it was first seen"),
        "position_angle": (
            np.degrees(np.arctan2(places.real, places.imag)) % 360,
            ".2f",
            "degrees from North through East",
        ),
    }


def _sources(
    runs: list[Result], tracks: list[list[Position]], verdicts: list[tuple[float, str, list[int]]]
) -> QTable:
    missed = [", ".join(f"{runs[n].epoch:.1f}" for n in verdict[2]) for verdict in verdicts]
    return described(
        {"source": (np.arange(len(tracks)) + 1, None, "from 1")}
        | _polar(np.array([complex(*track[0].offset) for track in tracks], complex))
        | {
            "detections": (np.array(list(map(len, tracks)), int), None, "the epochs that detected it"),
            "odds": ([verdict[0] for verdict in verdicts], ".2g", "bound against background, from even odds"),
            "verdict": (
                np.array([verdict[1] for verdict in verdicts], str),
                None,
                "at odds of 100 either way",
            ),
            "missed": (
                np.array(missed, str),
                None,
                "the dates whose limits say that it should have been seen",
            ),
        }
    )


def _position_table(dates: np.ndarray, tracks: list[list[Position]]) -> QTable:
    every = [one for track in tracks for one in track]
    east, north = np.reshape([one.offset for one in every], (-1, 2)).T * u.mas
    return described(
        {
            "source": (np.repeat(np.arange(len(tracks)) + 1, list(map(len, tracks))), None, "from 1"),
            "epoch": (dates[[one.epoch for one in every]], ".3f", "modified Julian date"),
            "east": (east, ".1f", "of the star"),
            "north": (north, ".1f", "of the star"),
            "covariance": (
                np.reshape([one.covariance for one in every], (-1, 2, 2)) * u.mas**2,
                ".3g",
                "with the calibration's errors",
            ),
        }
    )


def _epoch_table(runs: list[Result]) -> QTable:
    return described(
        {
            "epoch": ([run.epoch for run in runs], ".3f", "modified Julian date"),
            "instrument": ([run.fact("instrument") for run in runs], None, "its name"),
            "wavelength": ([run.cubes.wavelengths.mean() for run in runs] * u.um, ".2f", "the mean"),
            "detections": ([len(run.detection.detections) for run in runs], None, "of its own"),
        }
    )
