import inspect
import shutil
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable
from results import AWKWARD, PLANET, SMALL, assert_same, contents, star
from typer.testing import CliRunner

import s4hci
from s4hci.cli import app, terminal
from s4hci.cli.options import Machine, Reading, Searching
from s4hci.io import reader, write
from s4hci.pipeline.settings import METHODS, Settings
from s4hci.text import printable


def s4(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return write(star(), tmp_path_factory.mktemp("night")).parent


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """Bare arrays in the working directory, as a user of another tool has them."""
    monkeypatch.chdir(tmp_path)
    fits.writeto("cube.fits", star().data)
    np.savetxt("microns.txt", star().wavelengths)
    np.savetxt("red dwarf.txt", [[1.0, 1.0], [2.6, 0.3]])
    return tmp_path


def test_help_imports_nothing_heavy():
    code = "import sys, s4hci.cli; print({'numpy', 'scipy', 'astropy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert b"simulate" in subprocess.check_output([sys.executable, "-m", "s4hci", "--help"])


def test_every_keyword_has_an_option():
    options = {field.name for group in (Reading, Searching, Machine) for field in fields(group)}
    options |= {f"{name}s" for name in options}
    keywords = {*reader.ATTRIBUTES, *reader.OPTIONS, *inspect.signature(s4hci.detect).parameters}
    keywords |= {field.name for name in METHODS.values() for field in fields(getattr(s4hci, name))}
    assert keywords - options == {"data", "files", "provenance", "distortion", "obs", "progress"}


def test_simulate_saves_what_python_simulates(tmp_path):
    sizes = [
        "--exposures",
        "2",
        "--channels",
        "3",
        "--size",
        "41",
        "--set",
        "spots=false",
        "--set",
        "read-noise=3",
        "--seed",
        "4",
    ]
    assert s4("simulate", "gpi", "-o", tmp_path, *sizes, "--companion", "200mas,70,1e-3,T6").exit_code == 0
    planet = s4hci.Companion(200 * u.mas, 70, 1e-3, "T6")
    made = s4hci.simulate("gpi", 4, [planet], exposures=2, channels=3, size=41, spots=False, read_noise=3)
    np.testing.assert_array_equal(s4hci.read(tmp_path).data, made.data)
    assert s4("simulate", "-o", tmp_path).exit_code == 2


def test_inspect_tells_the_sources_and_prints_a_name_as_text(night, tmp_path):
    said = s4("inspect", night, "--pixel-scale", 15, "-o", tmp_path).stdout
    assert printable(AWKWARD) in said and "\x1b" not in said
    assert any(
        line.startswith("pixel scale") and "15 mas" in line and "given" in line for line in said.split("\n")
    )
    assert (tmp_path / "inspect.png").read_bytes().startswith(b"\x89PNG")


def test_detect_can_write_beside_the_data_again_and_again(night, tmp_path):
    folder = shutil.copytree(night, tmp_path / "night")
    before = contents(folder)
    said = s4("detect", folder, "-o", folder, "--template", "flat,T6", "--residuals").stdout
    first = QTable.read(folder / "candidates.ecsv")
    assert "1 source detected" in said and (folder / "residual.fits").exists()
    assert (first[0]["separation"], first[0]["position_angle"]) == pytest.approx((17, 70), abs=0.7)
    assert first[0]["contrast"] == pytest.approx(PLANET.contrast, rel=0.25)
    assert s4("detect", folder, "-o", folder).exit_code == 2
    assert s4("detect", folder, "-o", folder, "--template", "flat,T6", "--overwrite").exit_code == 0
    assert_same(s4hci.load(folder).candidates, first)
    assert before.items() <= contents(folder).items() and not (folder / "residual.fits").exists()


def test_settings_repeat_a_run_from_anywhere_until_an_input_changes(plain, monkeypatch):
    options = [
        "--wavelengths",
        "microns.txt",
        "--center",
        "27",
        "27",
        "--pixel-scale",
        "16.2",
        "--separations",
        "200mas",
        "22",
    ]
    first = s4("run", "cub*.fits", "-o", "one", *options, "--template", "red dwarf.txt", "--method", "klip")
    assert "detector's frame" in first.stdout and "relative flux" in first.stdout
    page = (plain / "one" / "report.html").read_text("utf-8")
    assert "angles are in the detector's frame" in page and "fluxes and limits are relative" in page
    monkeypatch.chdir(plain / "one")
    assert s4("run", "--settings", "settings.toml", "-o", "../two").exit_code == 0
    assert_same(s4hci.load(plain / "two"), s4hci.load(plain / "one"))
    assert s4hci.load(plain / "two").detection.templates == ("red dwarf",)

    fits.writeto(plain / "cube.fits", 2 * star().data, overwrite=True)
    again = s4("run", "--settings", "settings.toml", "-o", "../three")
    assert again.exit_code == 2 and "cube.fits has changed" in again.stderr and not (plain / "three").exists()


def test_a_reference_star_is_read_like_the_target_and_checksummed(plain):
    fits.writeto("other.fits", s4hci.simulate("charis", 2, **SMALL).data)
    options = ["--wavelengths", "microns.txt", "--template", "flat", "--reference", "other.fits"]
    assert s4("run", "cube.fits", "-o", "out", *options).exit_code == 0
    assert str(plain / "other.fits") in Settings.load("out").checksums
    assert "reference" in " ".join(s4hci.load("out").notes)


def test_settings_keep_arrays_units_and_methods_and_notice_a_new_file(tmp_path):
    overrides = {"wavelengths": [1100, 1200] * u.nm, "center": np.array([3.0, 4.0]), "name": AWKWARD}
    method, templates = s4hci.S4((5, 10), holdout=4), {"mine": np.array([1.0, 2.0])}
    (tmp_path / "a").write_text("abc")
    settings = Settings("a.fits", overrides, method, templates).verified([str(tmp_path / "a")])
    (tmp_path / "settings.toml").write_text(settings.toml(), "utf-8")
    loaded = Settings.load(tmp_path)
    assert loaded.method == method and loaded.overrides["wavelengths"].unit == u.nm
    assert_same({**loaded.overrides, **loaded.templates}, overrides | templates)
    assert loaded.checksums[str(tmp_path / "a")].startswith("ba7816bf8f01cfea")  # the standard's own example
    with pytest.raises(s4hci.InputError, match="settings.toml has been added"):
        loaded.verified([str(tmp_path / "a"), str(tmp_path / "settings.toml")])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[broken", "unusable as settings"),
        ("format_version = 3", "format_version is 3"),
        ("format_version = 1\nfiles = 5", "its files is 5"),
        ("format_version = 1\nfile = 'cube.fits'", "unknown key 'file'"),
        ("format_version = 1\nfiles = 'cube.fits'\n[read]\nwavelength = 3", "give wavelengths"),
        ("format_version = 1\n[method]\nname = 's4'\ncomponents = 'many'", "components"),
        (Settings(object()).toml(), "given in memory"),
    ],
)
def test_unusable_settings_are_refused(plain, text, words):
    (plain / "settings.toml").write_text(text)
    outcome = s4("run", "--settings", "settings.toml", "-o", "out")
    assert outcome.exit_code == 2 and words in outcome.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("detect [red]no[/red].fits", "[red]no[/red].fits matches no file"),
        ("inspect microns.txt", "microns.txt"),
        ("detect cube.fits", "wavelengths"),
        ("detect cube.fits --wavelengths 1.6", "cube.fits"),
        ("run", "No input"),
        ("run --settings none.toml", "none.toml"),
        ("run CUBE --method magic", "'magic' is unknown"),
        ("run CUBE --method s4 --components 0", "components"),
        ("run CUBE --method pca --holdout 3", "no setting holdout"),
        ("run CUBE --components 3", "no setting components"),
        ("run CUBE --template Z9", "'Z9' is unknown"),
        ("run CUBE --template none.txt", "none.txt"),
        ("run CUBE --separations 20 10", "separations"),
        ("run CUBE --separations 3kg 10", "'3kg'"),
        ("run CUBE --separations 0.1arcsec 0.3arcsec", "pixel scale"),
        ("run CUBE --center 500 3", "outside"),
        ("run CUBE --mask-radius -2", "mask_radius"),
        ("run CUBE --condition seeing", "NAME=NUMBER"),
        ("run CUBE --reference none", "none does not exist"),
        ("run CUBE --threads 0", "threads"),
        ("run CUBE --memory 1e-6", "memory"),
        ("detect CUBE --device abacus", "abacus"),
        ("simulate hubble", "'hubble' is unknown"),
        ("simulate --companion 20,70", "--companion"),
        ("simulate --set seing=1", "seeing"),
        ("simulate --set seed=1", "seed"),
        ("simulate --exposures 0", "exposures"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(plain, line, words):
    before = contents(plain)
    outcome = s4(
        *line.replace("CUBE", "cube.fits --wavelengths microns.txt --center 27 27").split(), "-o", "out"
    )
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert words in outcome.stderr and outcome.stderr.count("\n") == 1
    assert contents(plain) == before


@pytest.mark.parametrize("command", ["run", "detect", "inspect"])
def test_an_unusable_folder_is_refused_before_the_input_is_read(plain, command):
    assert "cube.fits is a file" in s4(command, "none.fits", "-o", "cube.fits/out").stderr


def test_ctrl_c_leaves_nothing(night, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("s4hci.results.files.write_table", interrupt)
    outcome = s4("detect", night, "-o", tmp_path / "out", "--template", "flat")
    assert outcome.exit_code == 130 and "Interrupted" in outcome.stderr and not contents(tmp_path)


def test_a_terminal_shows_progress_and_the_time_left(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with terminal.progress_bar() as progress:
        progress("[b]Fitting", 1, 4)
    shown = capsys.readouterr().err
    assert "[b]Fitting" in shown and "25%" in shown and "left:" in shown


def test_the_demo_finds_what_it_planted_and_takes_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").write_text("mine")
    assert "Found 2 of 2 planted companions, and no other sources." in s4("demo").stdout
    assert len(s4hci.load("demo-2").measurements) == 2 and (tmp_path / "demo").read_text() == "mine"
