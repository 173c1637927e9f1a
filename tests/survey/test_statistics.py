from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from s4hci.results.folder import Folder
from s4hci.surveys.result import FILES, Survey, save
from s4hci.surveys.star import Star
from s4hci.surveys.statistics import anywhere, left_out, mean_completeness, ranking


def star(name, peaks=(), scale=10.0, relative=False, shares=(0, 0.5, 1), first=-100, coverage=1.0):
    """Searched at 2, 3 and 4 px, with the same completeness at each. Peaks are probability and sigmas."""
    chance, sigmas = np.reshape(peaks, (-1, 2)).T
    columns = {"false_alarm_probability": chance, "significance": sigmas, "upper_bound": chance <= 1e-6}
    columns |= {"detected": chance < 0.01, "template": ["flat"] * len(chance), "doubts": 0 * chance}
    limits = SimpleNamespace(
        templates=("flat",),
        separations=np.arange(1.0, 5),
        contrasts=10 ** ((first + np.arange(len(shares))) / 20),
        completeness=np.array([[np.full(len(shares), np.nan), shares, shares, shares]]),
        curve={"coverage": np.full(4, coverage)},
        pixel_scale=scale,
        relative=relative,
        oriented=True,
    )
    return Star(name, Path(name), candidates=QTable(columns), limits=limits)


@given(st.floats(1e-9, 1), st.integers(1, 5000))
def test_the_surveys_probability_is_binomial(probability, stars):
    assert anywhere(probability, stars) == pytest.approx(stats.binom.sf(0, stars, probability), rel=1e-9)


def test_candidates_rank_by_probability_and_a_bound_stays_one():
    stars = [star("a", [(1e-6, 9), (0.008, 6)]), star("b", [(1e-6, 30), (0.001, 5), (1, 1)]), star("c")]
    table = ranking(stars)
    assert list(zip(table["star"], table["candidate"], strict=True)) == [
        *[("b", 1), ("a", 1), ("b", 2), ("a", 2), ("b", 3)]
    ]
    assert table["survey_false_alarm_probability"][2:] == pytest.approx([0.002997001, 0.023808512, 1])
    assert table["expected_false_alarms"][2:] == pytest.approx([0.003, 0.024, 3])
    rows = Survey(tuple(stars), table, QTable(), Path()).rows()
    assert [row["#"] for row in rows] == ["1**", "2**", "3**", "4*", "5"]
    assert [row["survey"] for row in rows[1:3]] == ["≤ 3e-06", "0.003"] and rows[0]["expected"] == "≤ 3e-06"


def test_completeness_is_averaged_on_the_sky_and_unsearched_places_count_as_none():
    stars = [star("fine"), star("coarse", scale=20.0, first=-99, coverage=0.5)]
    stars += [star("unscaled", scale=None), star("relative", relative=True)]
    table = mean_completeness(stars)

    def at(mas):
        return table["completeness"][table["separation_mas"] == mas]

    assert at(10) == pytest.approx([0, 0, 0, 0])
    assert at(20) == pytest.approx([0, 0.25, 0.5, 0.5])
    assert at(40) == pytest.approx([0, 0.25, 0.625, 0.75])
    assert at(80) == pytest.approx([0, 0, 0.125, 0.25])
    assert set(table["stars"]) == {2} and list(left_out(stars)) == ["unscaled", "relative"]
    assert mean_completeness([stars[2]])["separation"].max() == 4


def test_a_star_with_no_limit_lowers_the_mean():
    assert mean_completeness([star("a"), star("b", shares=())])["completeness"].max() == 0.5


def test_a_survey_of_only_broken_stars_still_says_why(tmp_path):
    survey = Survey((Star("a", Path("a"), "No <cube>."),), ranking([]), mean_completeness([]), tmp_path)
    save(survey, Folder.at(tmp_path, "survey", FILES, False))
    assert QTable.read(tmp_path / "candidates.ecsv").meta["broken"] == {"a": "No <cube>."}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "No star could be searched" in page and "No &lt;cube&gt;." in page
