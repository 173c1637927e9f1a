"""A survey's outcome, and its files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from astropy.table import QTable

from s4hci import __version__
from s4hci.inference.false_alarms import DETECTION_LEVEL
from s4hci.plots import draw, epochs
from s4hci.plots.style import NotebookFigure, colours, logarithmic, pdf, png, styled
from s4hci.report.page import render
from s4hci.results.files import write_ecsv
from s4hci.results.folder import Folder
from s4hci.results.tables import as_grid
from s4hci.surveys.star import Star
from s4hci.surveys.statistics import left_out
from s4hci.text import FORMAT, counted, printable

FILES = (
    "candidates.ecsv",
    "completeness.ecsv",
    "completeness_[1-9].pdf",
    "chance.ecsv",
    "chance.pdf",
    "report.html",
)


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """The searches of many stars, ranked together.

    Attributes:
        stars: Every star that was given, by name.
        candidates: Those of all searched stars, the least likely to be noise first.
        completeness: Its mean over the stars, for each template, separation and contrast.
        folder: Where it all is.
        notes: Of files that were kept aside.
        chance: With a grid of masses: the sum over the stars of the chance of detection.
    """

    stars: tuple[Star, ...]
    candidates: QTable
    completeness: QTable
    folder: Path
    notes: tuple[str, ...] = ()
    chance: QTable | None = None

    @property
    def searched(self) -> list[Star]:
        return [star for star in self.stars if not star.error]

    @property
    def broken(self) -> list[Star]:
        return [star for star in self.stars if star.error]

    @property
    def detections(self) -> QTable:
        """The candidates whose false-alarm probability over the whole survey is below 0.01."""
        return self.candidates[self.candidates["survey_detected"]]

    @property
    def verdict(self) -> str:
        if not self.searched:
            return "No star could be searched"
        sources, stars = counted(len(self.detections), "source"), counted(len(self.searched), "star")
        return f"{sources.capitalize()} detected in a survey of {stars}"

    def rows(self) -> list[dict[str, str]]:
        """The candidates as text."""
        return [_cells(row) for row in self.candidates]

    def __repr__(self) -> str:
        return f"<Survey: {self.verdict.lower()}; {len(self.broken)} broken>"


def _cells(row: Any) -> dict[str, str]:
    bound, on_sky = "≤ " * bool(row["upper_bound"]), np.isfinite(row["separation_mas"])
    return {
        "#": f"{row['rank']}{'**' if row['survey_detected'] else '*' * bool(row['detected'])}",
        "star": str(row["star"]),
        "separation": f"{row['separation_mas']:.0f} mas" if on_sky else f"{row['separation']:.1f} px",
        "PA °": f"{row['position_angle']:.1f}{' (detector)' * (not row['oriented'])}",
        "sigma": f"{row['significance']:.1f}",
        "false alarm: star": f"{bound}{row['false_alarm_probability']:.2g}",
        "survey": f"{bound}{row['survey_false_alarm_probability']:.2g}",
        "expected": f"{bound}{row['expected_false_alarms']:.2g}",
        "contrast": f"{row['contrast']:.2e}{' (relative)' * bool(row['relative'])}",
        "template": str(row["template"]),
        "flags": ", ".join(
            word
            for flag, word in {"doubts": "doubtful", "warned": "warning", "near_mask": "near mask"}.items()
            if row[flag]
        ),
    }


def save(survey: Survey, folder: Folder) -> None:
    """The files do not say which stars were skipped, so that a rerun gives the same ones."""
    unfit = left_out(survey.stars)
    stamp = {
        "format_version": FORMAT,
        "s4hci_version": __version__,
        "searched": {printable(star.name): printable(star.source) for star in survey.searched},
        "broken": {printable(star.name): printable(star.error) for star in survey.broken},
    }
    mean = {
        "false_alarm_probability": DETECTION_LEVEL,
        "left_out": {printable(name): reason for name, reason in unfit.items()},
    }
    links = {printable(star.name): f"./{quote(os.fsencode(star.name))}/report.html" for star in survey.stars}
    figures = _figures(survey)
    pictures = {name: png(figure, 120) for name, figure in figures.items()}
    tables = {"candidates": (survey.candidates, stamp), "completeness": (survey.completeness, stamp | mean)}
    tables |= {} if survey.chance is None else {"chance": (survey.chance, stamp)}
    with folder.writing() as stage:
        for name, (table, meta) in tables.items():
            write_ecsv(QTable(table, meta=meta), stage / f"{name}.ecsv")
        for name, figure in figures.items():
            (stage / f"{name}.pdf").write_bytes(pdf(figure))
        names = {path.name for path in stage.iterdir()}
        page = render(
            "survey.html", survey=survey, links=links, pictures=pictures, left_out=unfit, files=names
        )
        (stage / "report.html").write_bytes(page.encode())


def _figures(survey: Survey) -> dict[str, Any]:
    table = survey.completeness
    figures: dict[str, Any] = {
        f"completeness_{number}": _completeness(table[table["template"] == name])
        for number, name in enumerate(dict.fromkeys(table["template"]), 1)
    }
    if survey.chance is not None:
        values = *as_grid(survey.chance), "Stars", len(survey.searched)
        figures["chance"] = draw({"chance": lambda canvas: epochs.chance(canvas, *values)})
    return figures


def _completeness(table: QTable) -> NotebookFigure:
    """One template's mean completeness."""
    on_sky = "separation_mas" in table.colnames
    separations = np.unique(table["separation_mas"] / 1000 if on_sky else table["separation"])
    contrasts = np.unique(table["contrast"])
    shares = 100 * np.reshape(table["completeness"], (len(separations), -1)).T
    with styled():
        figure = NotebookFigure((5.6, 4.0), layout="constrained")
        axes = figure.subplots()
        mesh = axes.pcolormesh(separations, contrasts, shares, cmap=colours("Blues"), vmin=0, vmax=100)
        bar = figure.colorbar(mesh, label="Mean completeness (%)", pad=0.02, aspect=28)
        for level, style in ((50, "-"), (95, "--")):
            if shares.max() > level and len(separations) > 1:
                axes.contour(separations, contrasts, shares, [level], colors="darkorange", linestyles=style)
            bar.ax.axhline(level, linestyle=style, color="darkorange")
        axes.set(xlabel=f"Separation ({'arcsec' if on_sky else 'px'})", ylabel="Contrast")
        axes.set(ylim=(contrasts[0], contrasts[-1]))
        axes.set_title(f"{table['template'][0]}, over {counted(int(table['stars'][0]), 'star')}")
        logarithmic(axes)
    return figure
