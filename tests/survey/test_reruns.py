"""What a rerun skips, redoes and keeps. The tasks run in this process, and reuse one search."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locket import lock_file
from results import contents

import s4hci
from s4hci.compute import threads_in_use
from s4hci.pipeline.settings import Settings
from s4hci.surveys import survey as running
from s4hci.surveys.names import named, sources
from s4hci.surveys.records import Record, star_records
from s4hci.surveys.star import Task


@pytest.fixture(scope="module")
def searched(nights):
    return s4hci.run(nights / "2019" / "HD 1", templates=["flat"])


@pytest.fixture
def task(nights, searched, tmp_path, monkeypatch):
    def run(settings, **machine):
        inputs = settings.inputs(settings.observation())
        return replace(searched, settings=settings.verified(inputs).toml(), version=str(threads_in_use()))

    monkeypatch.setattr("s4hci.surveys.star.run", run)
    monkeypatch.setattr("s4hci.report.storage._figures", lambda *_: {})
    monkeypatch.setattr("s4hci.report.storage.report", lambda *_: "A page")
    source = shutil.copytree(nights / "2019" / "HD 1", tmp_path / "data")
    np.savetxt(tmp_path / "angles.txt", [0, 20, 40])
    star_records(tmp_path / "out").mkdir(parents=True)
    settings = Settings(source, {"angles": str(tmp_path / "angles.txt")})
    task = Task("star", settings, tmp_path / "out", False, None)
    assert fate(task) == "done"
    return task


def fate(task):
    star = task.run(3, None)
    return star.error or ("skipped" if star.skipped else "done")


def test_only_a_change_that_matters_redoes_a_star(task, tmp_path, monkeypatch):
    assert s4hci.load(task.output / "star").version == "3"  # the threads that it was given
    (tmp_path / "data" / "cube.fits").touch()
    (tmp_path / "data" / "README").write_text("Clear night")
    assert fate(task) == "skipped"
    changes = [
        lambda: np.savetxt(tmp_path / "angles.txt", [0, 20, 41]),
        lambda: (task.output / "star" / "contrast.fits").unlink(),
        lambda: monkeypatch.setattr(s4hci, "__version__", "99"),
    ]
    for change in changes:
        change()
        assert (fate(task), fate(task)) == ("done", "skipped")
    assert fate(replace(task, settings=replace(task.settings, separations=(12, 18)))) == "done"
    assert not list(task.output.rglob("*.kept-*"))


def test_an_added_exposure_redoes_a_star(task, tmp_path):
    obs, folder = task.settings.observation(), tmp_path / "bare"
    folder.mkdir()
    task = replace(task, name="bare", settings=Settings(folder, {"wavelengths": obs.wavelengths}))
    for number, cube in enumerate(obs.data):
        np.save(folder / f"cube{number}.npy", cube)
        assert (fate(task), fate(task)) == ("done", "skipped")


def test_an_array_too_large_to_record_is_never_taken_for_unchanged(task, monkeypatch):
    monkeypatch.setattr("s4hci.pipeline.settings._MOST_NUMBERS", 2)
    task = replace(task, settings=replace(task.settings, overrides={"angles": np.arange(3.0)}))
    assert (fate(task), fate(task)) == ("done", "done")


def test_a_users_files_are_kept(task):
    folder = task.output / "star"
    whole = (folder / "candidates.ecsv").read_text()
    (folder / "candidates.ecsv").write_text("my remarks")
    (folder / "mine.txt").write_text("mine")
    (note,) = task.run(1, None).notes
    (kept,) = folder.glob("candidates.kept-*.ecsv")
    assert kept.name in note and kept.read_text() == "my remarks"
    assert (folder / "candidates.ecsv").read_text() == whole and (folder / "mine.txt").read_text() == "mine"


def test_a_result_from_elsewhere_needs_overwrite(task):
    (star_records(task.output) / "star.json").write_text("{ damaged")
    before = contents(task.output)
    assert "--overwrite" in fate(task) and contents(task.output) == before
    assert fate(replace(task, overwrite=True)) == "done"


def test_a_star_that_breaks_keeps_its_earlier_result(task, tmp_path):
    before, cube = contents(task.output), (tmp_path / "data" / "cube.fits")
    whole = cube.read_bytes()
    cube.write_bytes(whole[:4000])
    assert "cube.fits" in fate(task) and contents(task.output) == before
    cube.write_bytes(whole)
    assert fate(task) == "skipped"


def test_a_star_waits_for_whoever_is_writing_it(task):
    with ThreadPoolExecutor() as pool:
        with lock_file(str(star_records(task.output) / "star.lock")):
            outcome = pool.submit(fate, task)
            assert not wait([outcome], 0.5).done
        assert outcome.result() == "skipped"


def test_a_worker_with_another_version_or_disk_says_so(task, tmp_path):
    assert "not 99" in fate(replace(task, version="99"))
    assert "cannot see" in fate(replace(task, output=tmp_path / "unshared"))


@given(
    st.lists(st.lists(st.sampled_from(["a", "A", "b", "a-b", ".a", "report.html"]), min_size=1, max_size=3))
)
def test_names_never_collide_whatever_the_order(folders):
    paths = list({Path("/nowhere", *parts) for parts in folders})
    stars = named(paths, Path("/nowhere/out"), ["report.html"])
    assert len({name.casefold() for name in stars} - {"report.html"}) == len(paths)
    assert stars == named(paths[::-1], Path("/nowhere/out"), ["report.html"])


def test_a_name_stays_with_its_star(tmp_path):
    old, new = tmp_path.resolve() / "2019" / "HD 1.5", tmp_path.resolve() / "2020" / "HD 1.5"
    star_records(tmp_path).mkdir(parents=True)
    Record(str(old)).save(star_records(tmp_path) / "HD 1.5.json")
    assert named([new], tmp_path, ()) == {"2020-HD 1.5": new}
    assert named([new, old], tmp_path, ()) == {"HD 1.5": old, "2020-HD 1.5": new}


def test_a_star_given_twice_counts_once_and_is_not_its_own_reference(nights, monkeypatch):
    monkeypatch.chdir(nights)
    old, new = sources(["*/HD 1", "2019/../2019/HD 1/", nights / "2020" / "HD 1"], ())
    settings = running._portable(Settings(references=("2019/HD 1", "2020/HD 1")))
    assert running._for_star(settings, old).references == (str(new),)


def test_workers_are_as_many_as_cores_and_memory_allow(tmp_path):
    with (tmp_path / "cube.fits").open("wb") as file:
        file.truncate(80_000_000)  # so that a worker is reckoned at 1 GB
    tasks = [Task("star", Settings(tmp_path), tmp_path, False, None)]
    assert [running._workers(tasks, *machine) for machine in [(8, 2.5), (1, 2.5), (8, 0.1)]] == [2, 1, 1]


def test_a_disk_without_locks_will_do(task, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert (fate(task), fate(replace(task, name="other"))) == ("skipped", "done")
