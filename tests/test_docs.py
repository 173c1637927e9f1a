import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from results import PLANET, SMALL, star
from typer.testing import CliRunner

import s4hci
from s4hci.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\S*)\n(.*?)```", re.DOTALL)


def text(page):
    return (ROOT / page).read_text("utf-8")


def follow(page):
    """Run a page's examples in order, in the working directory. Returns the names that they define."""
    names = {}
    for skipped, language, code in BLOCK.findall(text(page)):
        if language == "python":
            compiled = compile(code, page, "exec")
            skipped or exec(compiled, names)
        elif language == "toml":
            Path("star.toml").write_text(code)
        elif language == "sh" and not skipped:
            for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
                if program == "s4hci":
                    outcome = CliRunner().invoke(app, words, catch_exceptions=False)
                    assert outcome.exit_code == 0, outcome.stderr
                elif program == "make":
                    assert f"\n{words[0]}:" in text("Makefile")
                else:
                    assert program == "source"
    return names


def assert_is(row, separation=17, position_angle=70, contrast=PLANET.contrast):
    assert (row["separation"], row["position_angle"]) == pytest.approx((separation, position_angle), abs=1.5)
    assert row["contrast"] == pytest.approx(contrast, rel=0.25)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Those that the pages name, without the figures, which other tests draw."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("s4hci.report.storage._figures", lambda *_: {})
    monkeypatch.setattr("s4hci.report.storage.report", lambda *_: "A page")
    monkeypatch.setattr("s4hci.io.reader.READERS", list(s4hci.io.reader.READERS))
    obs = star().replace(name="A", epoch=56000)
    s4hci.io.write(obs, "night")
    fits.writeto("cube.fits", obs.data)
    fits.writeto("psf.fits", obs.psf)
    np.save("vip_cube.npy", obs.data.swapaxes(0, 1))
    np.savetxt("microns.txt", obs.wavelengths)
    np.savetxt("angles.txt", obs.angles)
    Path("grid.csv").write_text("age,mass,H\n10,1,17\n10,60,7\n100,1,20\n100,60,10")


def test_the_readme(files):
    shutil.copytree("night", "demo/data")  # a smaller star than `make demo` leaves there
    for result in (follow("README.md")["result"], s4hci.load("out")):
        assert_is(result.detection.detections[0])


def test_the_tutorial(files):
    if (real := ROOT.parent / "shared/data/naco-beta-pic").is_dir():
        shutil.copytree(real, "betapic")
    else:
        options = {"wavelengths": [3.8], "pixel_scale": 27.19, "exposures": 20, "size": 71, "rotation": 80}
        obs = s4hci.simulate(
            "sphere", 0, s4hci.Companion(16.6, 211, 7.2e-4), spots=False, mask_radius=4, **options
        )
        Path("betapic").mkdir()
        for name, values in {
            "cube": obs.data[:, 0],
            "angles": obs.angles + 104.39,
            "psf": obs.psf / 764939.6,
        }.items():
            fits.writeto(f"betapic/{name}.fits", values)
        for key, pixel in zip(("PSFCENTX", "PSFCENTY"), obs.center, strict=True):
            fits.setval("betapic/cube.fits", key, value=float(pixel))
    names = follow("docs/tutorial.md")
    assert_is(s4hci.load("out").candidates[0], 16.6, 211, 7.2e-4)
    assert names["planet"].separation_mas == pytest.approx(452, abs=10)
    assert_is(max(names["again"].detections, key=lambda row: row["separation"]), 25, 70, 3e-4)
    assert Path("look/inspect.png").is_file() and Path("out/orbitize.csv").is_file()


def test_reading_data(files):
    assert follow("docs/data.md")["obs"].pixel_scale == 16.2
    assert len(s4hci.read("saved").data) == 3 and len(s4hci.read("made").wavelengths) == 6


def test_using_results(files):
    assert_is(follow("docs/results.md")["result"].candidates[0])
    assert Path("both.pdf").is_file() and Path("b_covariance.dat").is_file()


def test_imaging_a_disk(files):
    assert follow("docs/disks.md")["ring"].radius == pytest.approx(18, abs=1)


def test_from_candidates_to_planets(files):
    s4hci.io.write(s4hci.simulate("charis", 2, PLANET, **SMALL).replace(name="A", epoch=56001), "later")
    assert follow("docs/epochs.md")["found"].measurement.detected
    assert 1 < s4hci.load("first").candidates["mass"][0].value < 60 and Path("both/orbitize.csv").is_file()


def test_switching(files):
    assert follow("docs/switching.md")["found"].candidates["position_angle"][0] == pytest.approx(70, abs=3)


def test_the_reference_has_every_public_name():
    documented = set(re.findall(r":: s4hci\.(\w+)", text("docs/reference.md")))
    assert set(s4hci.__all__) <= documented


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
    listed = re.findall(r"^\| \[.*?\]\(docs/(\w+\.md)\) \| [A-Z][^|]*\|$", text("README.md"), re.MULTILINE)
    assert {*listed, "index.md"} == {page.name for page in ROOT.glob("docs/*.md")}
