"""What holds for the survey as a whole: its ranking, its false alarms and its completeness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable

from s4hci.inference.false_alarms import DETECTION_LEVEL
from s4hci.results.limits import STEPS_PER_DECADE, Limits
from s4hci.results.tables import described
from s4hci.surveys.star import Star
from s4hci.text import printable

_CANDIDATES = {
    "rank": (int, None, "in the survey, from 1"),
    "star": (str, None, "the name of its folder"),
    "candidate": (int, None, "its rank at that star"),
    "x": (float, ".2f", "pixel column in the star's maps, from 0"),
    "y": (float, ".2f", "pixel row in the star's maps, from 0"),
    "separation": (float, ".2f", "pixels"),
    "separation_mas": (float, ".1f", "milliarcseconds; NaN if the plate scale is unknown"),
    "position_angle": (float, ".2f", "degrees from North through East; unless oriented, from +y through -x"),
    "snr": (float, ".1f", "signal over noise"),
    "significance": (float, ".1f", "Gaussian sigmas"),
    "false_alarm_probability": (float, ".2g", "over all places and templates of its own star"),
    "survey_false_alarm_probability": (float, ".2g", "that noise makes so unlikely a peak at any star"),
    "expected_false_alarms": (float, ".2g", "how many stars would show so unlikely a peak of noise"),
    "upper_bound": (bool, None, "the three figures before are this or less"),
    "detected": (bool, None, f"its star's probability is below {DETECTION_LEVEL}"),
    "survey_detected": (bool, None, f"the survey's probability is below {DETECTION_LEVEL}"),
    "contrast": (float, ".3g", "mean over channels; only a relative flux if relative"),
    "delta_mag": (float, ".2f", "magnitudes fainter than the star; NaN if relative"),
    "separation_au": (float, ".2f", "projected; NaN without a parallax"),
    "mass": (float, ".3g", "Jupiter masses; NaN without a grid, or beyond it"),
    "template": (str, None, "the best one"),
    "near_mask": (bool, None, "dimmed by an unknown amount"),
    "doubts": (int, None, "doubtful checks in the star's report, which checks detections and the best peaks"),
    "warned": (bool, None, "the star's report has a warning, as of extended light"),
    "oriented": (bool, None, "North is known"),
    "relative": (bool, None, "the star's flux is unknown"),
}


def anywhere(probability: Any, stars: int) -> Any:
    """That at least one of so many independent searches has an event of this probability."""
    with np.errstate(divide="ignore"):
        return -np.expm1(stars * np.log1p(-np.asarray(probability, float)))


def ranking(stars: Sequence[Star]) -> QTable:
    """The candidates of these searched stars, the least likely to be noise first."""
    rows = [row for star in stars for row in _rows(star, len(stars))]
    rows.sort(key=lambda row: (row["false_alarm_probability"], -row["significance"]))
    for rank, row in enumerate(rows, 1):
        row["rank"] = rank
    table = QTable()
    for name, (kind, style, description) in _CANDIDATES.items():
        table[name] = np.array([row.get(name, np.nan) for row in rows], kind)
        table[name].info.format, table[name].info.description = style, description
    table["separation_au"].unit, table["mass"].unit = u.au, u.Mjup
    return table


def _rows(star: Star, searches: int) -> list[dict[str, Any]]:
    assert star.candidates is not None and star.limits is not None
    facts = {"star": printable(star.name), "warned": bool(star.warnings)}
    facts |= {"oriented": star.limits.oriented, "relative": star.limits.relative}
    rows = []
    for number, row in enumerate(star.candidates, 1):
        chance = anywhere(row["false_alarm_probability"], searches)
        wide = {
            "survey_false_alarm_probability": chance,
            "expected_false_alarms": searches * row["false_alarm_probability"],
            "survey_detected": chance < DETECTION_LEVEL,
        }
        rows.append(
            {name: getattr(cell, "value", cell) for name, cell in dict(row).items()}
            | facts
            | wide
            | {"candidate": number, "template": printable(row["template"])}
        )
    return rows


def left_out(stars: Sequence[Star]) -> dict[str, str]:
    """The stars whose limits share no scale with the rest, each with the reason."""
    limits = {star.name: star.limits for star in stars if star.limits}
    on_sky = any(one.pixel_scale and not one.relative for one in limits.values())
    return {
        name: "its flux is unknown" if one.relative else "its plate scale is unknown"
        for name, one in limits.items()
        if one.relative or (on_sky and not one.pixel_scale)
    }


def mean_completeness(stars: Sequence[Star]) -> QTable:
    """For each template, separation and contrast: the mean over stars of the share that would be detected."""
    unfit = left_out(stars)
    limits = [star.limits for star in stars if star.limits and star.name not in unfit]
    on_sky = all(one.pixel_scale for one in limits)
    names = ("template", "separation_mas" if on_sky else "separation", "contrast", "completeness", "stars")
    descriptions = (
        *("the spectrum", "milliarcseconds" if on_sky else "pixels", "mean over channels"),
        "the mean share that its star's search would detect; a place that was not searched counts as 0",
        "in the mean",
    )
    if not any(len(one.contrasts) for one in limits):
        return QTable(names=names, dtype=(str, float, float, float, int), descriptions=descriptions)
    step = min(one.pixel_scale or 1 for one in limits)
    reach = max(one.separations[-1] * (one.pixel_scale or 1) for one in limits)
    separations = step * np.arange(1, np.ceil(reach / step - 1e-9) + 1)
    steps = np.rint(STEPS_PER_DECADE * np.log10(np.concatenate([one.contrasts for one in limits])))
    contrasts = 10 ** (np.arange(steps.min(), steps.max() + 1) / STEPS_PER_DECADE)
    templates = list(dict.fromkeys(name for one in limits for name in one.templates))
    groups = [[one for one in limits if name in one.templates] for name in templates]
    means = [
        sum(_regridded(one, name, separations, contrasts) for one in group) / len(group)
        for name, group in zip(templates, groups, strict=True)
    ]
    axes = np.meshgrid([printable(name) for name in templates], separations, contrasts, indexing="ij")
    counts = np.repeat([len(group) for group in groups], axes[0][0].size)
    return QTable([*map(np.ravel, (*axes, means)), counts], names=names, descriptions=descriptions)


def summed_chance(stars: Sequence[Star]) -> QTable | None:
    """For each mass and semi-major axis: at how many stars such a companion would be detected."""
    tables = [star.limits.chance for star in stars if star.limits and star.limits.chance is not None]
    if not tables:
        return None
    chances = np.array([table["probability"] for table in tables])
    counts = np.isfinite(chances).sum(0)
    return described(
        {
            name: (tables[0][name], ".3g", tables[0][name].info.description)
            for name in ("mass", "semi_major_axis")
        }
        | {
            "expected": (
                np.where(counts, np.nansum(chances, 0), np.nan),
                ".3f",
                "detections, if every star had one",
            ),
            "stars": (counts, None, "whose grid reaches this mass"),
        }
    )


def _regridded(limits: Limits, template: str, separations: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """(separation, contrast), for whole rings. Beyond its own contrasts, it errs on the low side."""
    if not len(limits.contrasts):
        return np.zeros((len(separations), len(contrasts)))
    index = limits.templates.index(template)
    coverage = np.reshape(limits.curve["coverage"], (len(limits.templates), -1))[index]
    shares = np.nan_to_num(limits.completeness[index] * np.asarray(coverage)[:, None])
    radii = limits.separations * (limits.pixel_scale or 1)
    by_contrast = [
        np.interp(_snapped(np.log(contrasts)), _snapped(np.log(limits.contrasts)), ring, 0) for ring in shares
    ]
    return np.transpose(
        [np.interp(_snapped(separations), _snapped(radii), line, 0, 0) for line in np.transpose(by_contrast)]
    )


def _snapped(values: np.ndarray) -> np.ndarray:
    """So that rounding cannot put the end of a grid outside itself."""
    return values.round(9)
