import inspect
import re
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from typer.testing import CliRunner

import s4hci
from s4hci.cli import app
from s4hci.io import write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def text(page):
    return (ROOT / page).read_text("utf-8")


def follow(page):
    """Run a page's examples in order, in the working directory. Returns the names that they define."""
    names = {}
    for language, code in BLOCK.findall(text(page)):
        if language == "python":
            exec(code, names)
            continue
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "s4hci":
                outcome = CliRunner().invoke(app, words, catch_exceptions=False)
                assert outcome.exit_code == 0, outcome.stderr
            elif program == "make":
                assert f"\n{words[0]}:" in text("Makefile")
            else:
                assert program == "source"
    return names


def assert_is(row, separation, position_angle, contrast):
    assert (row["separation"], row["position_angle"]) == pytest.approx((separation, position_angle), abs=1)
    assert row["contrast"] == pytest.approx(contrast, rel=0.25)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_finds_the_planet_in_a_folder_and_in_plain_arrays():
    planet = s4hci.Companion(17, 70, 1e-4)
    star = s4hci.simulate("charis", 1, [planet], exposures=4, channels=12, size=61)
    write(star, "demo/data")  # a smaller star than `make demo` leaves there
    fits.writeto("cube.fits", star.data)
    fits.writeto("psf.fits", star.psf)
    np.savetxt("microns.txt", star.wavelengths)
    np.savetxt("angles.txt", star.angles)
    for result in (follow("README.md")["result"], s4hci.load("out")):
        (row,) = result.detection.detections
        assert_is(row, 17, 70, 1e-4)


def test_the_tutorial_finds_what_it_plants():
    names = follow("docs/tutorial.md")
    for found in (names["result"], names["found"], s4hci.load("klip")):
        assert_is(found.candidates[0], 300 / 16.2, 70, 1e-4)
    _, fake = sorted(names["again"].detections, key=lambda row: row["position_angle"])
    assert_is(fake, 20, 250, 1e-4)
    for name in ("look/inspect.png", "out/report.html", "limits.pdf", "spectrum.pdf"):
        assert Path(name).is_file()


def test_the_api_page_finds_what_it_plants_and_names_every_result():
    names = follow("docs/api.md")
    assert_is(names["best"], 300 / 16.2, 70, 1e-4)
    assert len(names["planet"].spectrum) == 4
    attributes = [field.name for kind in (names["obs"], names["found"]) for field in fields(kind)]
    mentioned = set(re.findall(r"`(\w+)[`(]", text("docs/api.md")))
    assert {*s4hci.__all__, *attributes, *names["best"].colnames} - mentioned == set()


def test_the_api_page_gives_the_real_signatures():
    listed = re.findall(r"^\| `(\w+)\((.*?)\)`", text("docs/api.md"), re.MULTILINE)
    functions = {name for name in s4hci.__all__ if inspect.isfunction(getattr(s4hci, name))}
    assert {name for name, _ in listed} == functions
    for name, arguments in listed:
        stated = re.findall(r"\w+", arguments)
        real = inspect.signature(getattr(s4hci, name)).parameters
        assert [argument for argument in real if argument in stated] == stated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', BLOCK.sub("", text(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[(\w+\.md)\]\(docs/\1\)", text("README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
