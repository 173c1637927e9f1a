import html
import json
import re
import shutil
import subprocess

import pytest
from results import AWKWARD, result

from s4hci.text import printable

# Added to a copy of the page: it moves the slider, and then writes down what a reader would see.
PROBE = """<script>addEventListener("load", () => {
  const frames = [...document.querySelectorAll("[data-channel]")];
  const shown = () => frames.filter(i => i.offsetWidth).map(i => i.alt);
  const before = shown(), slider = document.getElementById("channel");
  slider.value = 0;
  slider.dispatchEvent(new Event("input"));
  document.body.dataset.seen = JSON.stringify({
    before, after: shown(), label: document.getElementById("wavelength").textContent,
    answer: document.getElementById("answer").innerText,
    bottom: document.getElementById("answer").getBoundingClientRect().bottom,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    broken: [...document.images].filter(i => !i.naturalWidth).length,
    scripts: document.scripts.length, title: document.title,
  });
});</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_in_a_browser(saved, tmp_path):
    page = tmp_path / "alone.html"
    page.write_text((saved / "report.html").read_text("utf-8").replace("</body>", f"{PROBE}</body>"), "utf-8")
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1280,720"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search('data-seen="([^"]*)"', dom)[1]))

    row = result().candidates[0]
    for words in (
        "1 source detected",
        f"{row['separation_mas']:.0f} mas",
        "false-alarm",
        "How deep",
        "One epoch",
    ):
        assert words in seen["answer"]
    assert seen["bottom"] < 720
    assert (seen["broken"], seen["overflow"], seen["scripts"]) == (0, 0, 2)
    assert seen["title"].startswith(printable(AWKWARD))
    bluest = f"{result().cubes.wavelengths[0]:.3f} µm"
    assert seen["after"] == [bluest] * 3 != seen["before"]
    assert seen["label"] == bluest


def test_the_report_needs_no_other_file(saved):
    targets = re.findall(r'(?:src|href)="([^"]{0,5})', (saved / "report.html").read_text("utf-8"))
    assert {target if target == "data:" else target[0] for target in targets} == {"data:", "#"}


def test_a_notebook_shows_the_answer_with_the_name_as_text():
    for shown, pictures in ((result(), 2), (result().detection, 1)):
        page = shown._repr_html_()
        assert "1 source detected" in page and page.count("<img") == pictures
        assert "<script>" not in page and printable(AWKWARD) in html.unescape(page)
