import html
import re

import numpy as np
import pytest
from browser import assert_links_resolve, needs_browser, seen_in_browser
from hypothesis import given
from hypothesis import strategies as st
from results import AWKWARD, result

from s4hci.results import text
from s4hci.text import printable, with_error

# It moves the slider, points at the curve, clicks a candidate on the map, and says what a reader sees.
PROBE = """
const frames = [...document.querySelectorAll("[data-channel]")], at = id => document.getElementById(id);
const shown = () => frames.filter(i => i.offsetWidth).map(i => i.alt), before = shown();
const bottom = at("answer").getBoundingClientRect().bottom;
at("channel").value = 0;
at("channel").dispatchEvent(new Event("input"));
Plotly.Fx.hover("curve", {xval: 0.3});
at("map").emit("plotly_click", {points: [{data: at("map").data[1], text: "1"}]});
return {
  before, bottom, after: shown(), label: at("wavelength").textContent, answer: at("answer").innerText,
  card: at("candidate-1").innerText, hash: location.hash,
  hover: at("curve").querySelector(".hoverlayer").textContent,
  broken: [...document.images].filter(i => !i.naturalWidth).length, title: document.title,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
};"""


@needs_browser
def test_the_report_in_a_browser(saved, tmp_path):
    seen = seen_in_browser(saved / "report.html", PROBE, tmp_path, width=1280)
    for words in ("1 source detected", "false-alarm", "How deep", "One epoch"):
        assert words in seen["answer"]
    for value in list(text.quantities(result().detection, 0, result().measurements).values())[:3]:
        assert "±" in value and value in seen["answer"] and value in seen["card"]
    assert seen["bottom"] < 720
    assert (seen["broken"], seen["overflow"], seen["hash"]) == (0, 0, "#candidate-1")
    assert "e-" in seen["hover"].replace("−", "-") or "×" in seen["hover"]
    assert seen["title"].startswith(printable(AWKWARD))
    bluest = f"{result().cubes.wavelengths[0]:.3f} µm"
    assert seen["after"] == [bluest] * 3 != seen["before"]
    assert seen["label"] == bluest


@needs_browser
def test_the_report_fits_a_phone(saved, tmp_path):
    assert seen_in_browser(saved / "report.html", PROBE, tmp_path, width=360)["overflow"] == 0


def test_the_report_shows_without_any_other_file_and_links_to_each(saved):
    page = re.sub(r"(?s)<script>.*?</script>", "", (saved / "report.html").read_text("utf-8"))
    assert set(re.findall(r'src="([^"]{0,5})', page)) == {"data:"}
    offered = {path.name for path in saved.iterdir() if path.suffix in (".ecsv", ".fits", ".pdf", ".csv")}
    assert offered <= set(re.findall(r'href="([^"]*)', page))
    assert_links_resolve(saved / "report.html")


def test_the_table_of_limits_reads_the_curve():
    curve = result().limits.curve[: len(result().limits.separations)]
    for row in text.limit_rows(result().limits):
        mas = float(row["separation"].split()[0])
        assert mas % 10 == 0
        assert row["Δmag"] == f"{np.interp(mas, curve['separation_mas'], curve['delta_mag']):.1f}"


@pytest.mark.parametrize(
    "numbers, words",
    [
        ((451.26, 3.2), "451 ± 3"),
        ((211.049, 0.14), "211.05 ± 0.14"),
        ((7104.0, 42.0), "7100 ± 40"),
        ((7.24e-4, 4.1e-5, True), "(7.2 ± 0.4) × 10⁻⁴"),
    ],
)
def test_a_value_is_rounded_to_its_error(numbers, words):
    assert with_error(*numbers) == words


@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e3))
def test_rounding_loses_little_of_a_value_or_its_error(value, error):
    shown = [float(part) for part in with_error(value, error).split("±")]
    assert shown == pytest.approx([value, error], abs=0.18 * error)


def test_a_notebook_shows_the_answer_with_the_name_as_text():
    for shown, pictures in ((result(), 2), (result().detection, 1)):
        page = shown._repr_html_()
        assert "1 source detected" in page and page.count("<img") == pictures
        assert "<script>" not in page and printable(AWKWARD) in html.unescape(page)
