"""Whole surveys, on real processes."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psutil
import pytest
from astropy.table import QTable
from browser import assert_links_resolve, seen_in_browser
from loopback import cluster, until
from results import assert_same, contents
from typer.testing import CliRunner

import s4hci
from s4hci.cli import app

MISHAPS = ("--preload", Path(__file__).with_name("mishaps.py"))
STARS = ("2019/HD 1", "2020/HD 1")


def s4(*words):
    return CliRunner().invoke(app, ["survey", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def here(nights, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(nights, tmp_path / "here"))
    Path("red.txt").write_text("1.0 1.0\n2.6 2.0\n")
    return Path.cwd()


def test_killing_a_worker_or_the_command_loses_nothing(here, tmp_path):
    options = [*STARS, "--template", "red.txt"]
    gate = here / STARS[1] / "wait"
    with cluster(tmp_path) as dask:
        workers = {worker.pid: worker for worker in (dask.worker(*MISHAPS), dask.worker(*MISHAPS))}
        options += ["--scheduler", dask.address]
        assert s4(*options, "-o", "calm").exit_code == 0

        def held():
            return {int(path.stem) for path in gate.parent.glob("*.pid")}

        gate.touch()
        command = subprocess.Popen([sys.executable, "-m", "s4hci", "survey", *options, "-o", "rough"])
        try:
            workers[until(held).pop()].kill()
            until(lambda: len(held()) == 2)  # the command has passed the star to the other worker
        finally:
            command.kill()
            command.wait()
        assert not Path("rough/candidates.ecsv").exists()
        first = contents(here / "rough" / "2019-HD 1")
        gate.unlink()  # the surviving worker goes on with the dead command's star, beside the rerun
        again = s4(*options, "-o", "rough")
    assert again.exit_code == 0 and again.stdout.count("skipped") == 2
    assert first and contents(here / "rough" / "2019-HD 1") == first
    for name in ("candidates.ecsv", "completeness.ecsv", "report.html"):
        assert Path("rough", name).read_bytes() == Path("calm", name).read_bytes()
    best = QTable.read("rough/candidates.ecsv")[0]
    assert (best["star"], best["template"], best["survey_detected"]) == ("2020-HD 1", "red", True)
    assert (best["separation"], best["position_angle"]) == pytest.approx((15, 70), abs=1)


def test_broken_stars_stop_no_other(here, tmp_path, monkeypatch):
    monkeypatch.setattr("s4hci.surveys.cluster.PATIENCE", 0)
    for name in ("crash", "die"):
        (shutil.copytree(STARS[0], here / f"a-{name}") / name).touch()
    Path("a-empty").mkdir()
    with cluster(tmp_path) as dask:
        dask.worker(*MISHAPS), dask.worker(*MISHAPS)
        shutil.move(STARS[1], "sound")
        outcome = s4("a-*", "sound", "-o", "out", "--template", "flat", "--scheduler", dask.address)
    assert outcome.exit_code == 1 and "1 source detected in a survey of 1 star; 3 broken" in outcome.stdout
    table, page = QTable.read("out/candidates.ecsv"), Path("out/report.html").read_text("utf-8")
    causes = {
        "a-crash": "ZeroDivisionError: on purpose",
        "a-die": "worker died",
        "a-empty": "no science cube",
    }
    for name, cause in causes.items():
        assert cause in table.meta["broken"][name] and cause in page and cause in outcome.stderr
    assert set(table["star"]) == {"sound"} and table.meta["format_version"] == 2


def test_the_local_cluster_is_on_loopback_and_gives_what_run_gives(here):
    name, listening = "<b>#1 & 星", set()
    shutil.move(STARS[1], name)

    def look(star):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            listening.update(c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN)

    Path("out").mkdir()
    Path("out/s4hci-survey.json").write_text('{"files": ["candidates.ecsv"]}')
    Path("out/candidates.ecsv").write_text("my remarks")
    survey = s4hci.survey([name, "out"], "out", templates=["flat"], finished=look)
    assert listening == {"127.0.0.1"} and [star.name for star in survey.stars] == [name]
    assert_same(s4hci.load(here / "out" / name).candidates, s4hci.run(name, templates=["flat"]).candidates)
    page = Path("out/report.html").read_text("utf-8")
    if shutil.which("chromium"):
        links = seen_in_browser(
            here / "out/report.html", "return [...document.links].map(a => a.getAttribute('href'))", here
        )
        assert (own := here / "out" / name / "report.html") in assert_links_resolve(
            here / "out/report.html", links
        )
        assert here / "out/report.html" in assert_links_resolve(own)
    assert "<b>#1" not in page and 'href="./%3Cb%3E%231%20%26%20%E6%98%9F/report.html#candidate-1"' in page
    assert [path.read_text() for path in Path("out").glob("*.kept-*")] == ["my remarks"] and survey.notes


def test_a_table_of_stars_gives_masses_and_their_summed_chance(here, monkeypatch):
    monkeypatch.setattr("s4hci.surveys.cluster.local", lambda *_: nullcontext())
    monkeypatch.setattr("s4hci.surveys.cluster.Dispatch.stars", lambda _, due: (t.run(1, None) for t in due))
    monkeypatch.setattr("s4hci.report.storage._figures", lambda *_: {})
    monkeypatch.setattr("s4hci.report.storage.report", lambda *_: "A page")
    Path("stars.csv").write_text("name,parallax,age,mag_H\n2019-HD 1,50,20,4\n2020-HD 1,100,20,4")
    Path("grid.csv").write_text("age,mass,H\n10,1,17\n10,60,7\n100,1,20\n100,60,10")
    survey = s4hci.survey(STARS, "out", templates=["flat"], star="stars.csv", grid="grid.csv")
    assert survey.candidates["separation_au"][0].value == pytest.approx(15 * 16.2 / 100, rel=0.05)
    assert 1 < survey.candidates["mass"][0].value < 60
    each = [star.limits.chance["probability"] for star in survey.stars]
    assert QTable.read("out/chance.ecsv")["expected"].data == pytest.approx(sum(each).data, nan_ok=True)


def test_a_rerun_starts_a_cluster_only_for_the_stars_that_need_one(here, monkeypatch):
    started = []

    @contextmanager
    def local(workers, threads):
        yield started.append((workers, threads))

    monkeypatch.setattr("s4hci.surveys.cluster.local", local)
    monkeypatch.setattr("s4hci.surveys.cluster.Dispatch.stars", lambda _, due: (t.run(1, None) for t in due))
    monkeypatch.setattr("s4hci.report.storage._figures", lambda *_: {})
    monkeypatch.setattr("s4hci.report.storage.report", lambda *_: "A page")

    def fates():
        told = []
        s4hci.survey(STARS, "out", templates=["flat"], workers=2, threads=2, finished=told.append)
        return {star.name: star.error or star.skipped for star in told}

    assert fates() == {"2019-HD 1": False, "2020-HD 1": False} and started == [(2, 1)]
    before = contents(here / "out")
    assert fates() == {"2019-HD 1": True, "2020-HD 1": True} and started == [(2, 1)]
    assert contents(here / "out") == before
    Path(STARS[0], "cube.fits").write_text("spoilt")
    spoilt, sound = map(fates().get, ("2019-HD 1", "2020-HD 1"))
    assert "cube.fits" in spoilt and sound is True and started == [(2, 1), (1, 2)]


def test_a_scheduler_that_dies_is_one_error(here, tmp_path, monkeypatch):
    monkeypatch.setattr("s4hci.surveys.cluster.CONTACT", 2)
    with cluster(tmp_path) as dask, pytest.raises(s4hci.InputError, match="stopped answering"):
        dask.worker()
        scheduler = dask.processes[0]
        s4hci.survey(["gone", *STARS], "out", scheduler=dask.address, finished=lambda _: scheduler.kill())


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}", "127.0.0.1:{}x"])
def test_an_unreachable_scheduler_is_one_line(here, monkeypatch, address):
    monkeypatch.setattr("s4hci.surveys.cluster.CONTACT", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        outcome = s4(*STARS, "-o", "out", "--scheduler", address.format(closed.getsockname()[1]))
    assert outcome.exit_code == 2 and "cannot be reached" in outcome.stderr
    assert outcome.stderr.count("\n") == 1 and not Path("out").exists()


def test_without_dask_the_extra_is_named(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = s4(*STARS, "-o", "out")
    assert outcome.exit_code == 2 and "extra 'cluster'" in outcome.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-o out --angles none.txt", "none.txt does not exist"),
        ("-o out --template none.txt", "none.txt"),
        ("-o out --reference none", "none does not exist"),
        ("-o out --workers 0", "workers is 0"),
        ("-o out --memory -1", "memory is -1"),
        ("-o out --device abacus", "abacus"),
        ("-o red.txt", "is a file"),
        ("-o .", "report.html is not part of an earlier survey"),
    ],
)
def test_what_would_fail_every_star_is_refused_first(here, line, words):
    Path("report.html").write_text("mine")
    before = contents(here)
    outcome = s4(*STARS, *line.split())
    assert outcome.exit_code == 2 and words in outcome.stderr and contents(here) == before
