"""The estimate against the arrays that are really made, and the refusals."""

import re
import tracemalloc
from functools import cache
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import s4hci
from s4hci import KLIP, LOCI, PCA, S4, Companion, InputError, WhitenedS4
from s4hci.compute import free_memory, using
from s4hci.io import write
from s4hci.io.files import Image
from s4hci.pipeline import run as running
from s4hci.pipeline.detect import searched
from s4hci.pipeline.memory import GIGABYTE, LIBRARIES, Job
from s4hci.pipeline.settings import Settings
from s4hci.prepare import prepare
from s4hci.report.storage import result_folder

PLANET = Companion(20, 70, 1e-4)


@cache
def star(seed=0, exposures=6, flawed=False):
    sizes = {"exposures": 6, "channels": 16, "size": 71, "center_error": 0, "spots": False}
    obs = s4hci.simulate("sphere", seed, [PLANET] * (seed == 0), **sizes)
    angles, center = np.linspace(0, 40, exposures), obs.centers.mean((0, 1))
    data = obs.data[np.arange(exposures) % 6]
    obs = s4hci.Observation(data, obs.wavelengths, obs.psf, angles, center, obs.mask_radius, 7.46, diameter=8)
    if not flawed:
        return obs
    rng = np.random.default_rng(seed)
    data = np.where(rng.random(data.shape) < 1e-3, np.nan, data)
    centers = center + rng.normal(0, 0.3, (exposures, 16, 2))
    return obs.replace(data=data, variance=np.abs(data) + 1, mask=data > 1e30, center=centers)


def size(*stars):
    return sum(a.nbytes for obs in stars for a in (obs.data, obs.variance, obs.mask) if a is not None)


def traced(function):
    """The result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def figures(function, *arguments, memory=0.01, **keywords):
    """The gigabytes that a refusal asks for."""
    with pytest.raises(InputError, match=f"needs about .* but only {memory:.3g} GB is allowed") as refusal:
        function(*arguments, memory=memory, **keywords)
    return [float(number) for number in re.findall(r"([\d.]+) GB", str(refusal.value))[:1]]


@pytest.fixture(scope="module", autouse=True)
def imported():
    """Libraries are counted apart, so those that load late must not load while arrays are traced."""
    s4hci.limits(star(), separations=(12, 16))


@pytest.mark.parametrize(
    ("method", "separations"),
    [
        (WhitenedS4(), None),
        (PCA(), None),
        (KLIP(5), (18, 22)),
        (LOCI(references=5), (18, 22)),
        (S4(20), (20, 21)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_search_and_its_limits_hold_less_than_the_estimate_but_not_far_less(method, separations):
    obs = star(1)
    peak = traced(lambda: s4hci.limits(obs, method, ["flat"], separations))[1]
    estimate = Job(None, method).to_finish(prepare(obs, separations), [obs], 1) - LIBRARIES - size(obs)
    assert peak < estimate < 3 * peak


def test_so_does_a_spectrum_of_flawed_data():
    obs = star(flawed=True)
    peak = traced(lambda: s4hci.characterize(obs, PLANET))[1]
    estimate = Job(None, WhitenedS4(), spectra=True).to_finish(prepare(obs), [obs], 1) - LIBRARIES - size(obs)
    assert peak < estimate < 2.5 * peak


def test_so_does_a_search_with_references():
    obs, stars = star(1), [star(2, flawed=True), star(3)]
    peak = traced(lambda: s4hci.detect(obs, templates=["flat"], references=stars))[1]
    estimate = Job(None, WhitenedS4(), references=stars).to_finish(prepare(obs), [obs], 1)
    assert peak < estimate - LIBRARIES - size(obs, *stars) < 2.5 * peak


@pytest.mark.parametrize("flawed", [False, True])
def test_so_does_the_preparation(flawed):
    obs = star(1, 60, flawed)
    scene, peak = traced(lambda: prepare(obs))
    mended = not np.shares_memory(scene.obs.data, obs.data)
    assert peak < Job(None, WhitenedS4()).to_prepare(obs, mended, 1) - LIBRARIES - size(obs) < 2 * peak
    assert peak < (2.8 if flawed else 1.7) * obs.data.nbytes  # one copy of the data, and one of the variance


@pytest.mark.parametrize("function", [s4hci.detect, s4hci.limits, s4hci.run, s4hci.characterize])
def test_the_figure_of_a_refusal_is_enough(function, monkeypatch):
    class Admitted(Exception):
        pass

    def stop(*_):
        raise Admitted

    monkeypatch.setattr(WhitenedS4, "fit", stop)
    arguments = star(flawed=True), *[PLANET] * (function is s4hci.characterize)
    (figure,) = figures(function, *arguments)
    with pytest.raises(Admitted):
        function(*arguments, memory=figure)
    assert figures(function, *arguments, memory=round(figure - 0.03, 2))[0] <= figure


def test_an_earlier_search_does_not_lift_the_limit():
    found = s4hci.detect(star(), separations=(16, 24))
    assert figures(s4hci.limits, star(), found=found)
    assert figures(s4hci.characterize, star(), PLANET, found=found)


def test_a_copy_is_refused_before_it_is_made_and_only_if_it_is_needed():
    clean = star(1, 60)
    data = clean.data.copy()
    data[-1, 3, 20, 20] = np.nan
    job = Job(Job(None, PCA()).to_prepare(clean, False, 1) / GIGABYTE + 1e-4, PCA())
    assert np.shares_memory(job.prepare(clean).obs.data, clean.data)
    flawed = clean.replace(data=data)
    assert traced(lambda: pytest.raises(InputError, job.prepare, flawed))[1] < data.nbytes


def test_a_tight_limit_takes_threads_away_and_changes_no_result():
    obs, job = star(1), Job(None, WhitenedS4())
    scene = prepare(obs)
    memory = job.to_finish(scene, [obs], 2) / GIGABYTE + 1e-6
    with using(threads=4):
        assert (job.threads(scene, obs), Job(memory, WhitenedS4()).threads(scene, obs)) == (4, 2)
    free, tight = (s4hci.detect(obs, None, ["flat"], threads=4, memory=limit) for limit in (None, memory))
    np.testing.assert_array_equal(tight.template_snr, free.template_snr)


def test_without_a_limit_what_is_free_decides(monkeypatch):
    obs = star()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(InputError, match="GB is free"):
        s4hci.detect(obs, memory=100)


def test_the_copy_is_not_counted_again_once_it_has_taken_what_was_free(monkeypatch):
    obs, job = star(1, 60, flawed=True), Job(None, PCA())
    free = job.to_prepare(obs, True, 1) - LIBRARIES - size(obs) + obs.data.nbytes
    resident = SimpleNamespace(rss=LIBRARIES + size(obs))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: resident)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=free - tracemalloc.get_traced_memory()[0])
    )
    scene, peak = traced(lambda: job.prepare(obs))
    assert np.isfinite(scene.obs.data).all() and peak < free


@pytest.mark.parametrize("memory", [0, -1, np.nan, "2GB"])
def test_a_limit_is_a_positive_number(memory):
    with pytest.raises(InputError, match="positive number of gigabytes"):
        s4hci.characterize(star(), PLANET, memory=memory)


def test_a_full_size_sequence_is_refused_from_its_header(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "cube.npy", "w+", "f4", (100, 39, 290, 290))  # a sparse file
    monkeypatch.setattr(Image, "slabs", None)
    given = {"wavelengths": np.linspace(0.96, 1.64, 39), "angles": np.linspace(0, 30, 100)}
    given |= {"pixel_scale": 7.46, "diameter": 8}
    settings, folder = Settings(tmp_path, given), result_folder(tmp_path / "out", False, whole=False)
    search = figures(running.from_files, searched, settings, folder, memory=1.5)
    whole = figures(s4hci.run, tmp_path, memory=1.5, **given)
    assert 3.1 <= search[0] < whole[0] < 6  # the first was measured


def test_reference_stars_are_counted_before_they_are_read(tmp_path):
    write(star(1, 60), tmp_path / "star")
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", "f4", (4000, 16, 71, 71))
    alone = figures(s4hci.run, tmp_path / "star")[0]
    assert figures(s4hci.run, tmp_path / "star", references=["a", "b", "c"])[0] > alone + 3 * 0.019
    others = {"references": [tmp_path / "huge.npy"], "wavelengths": star().wavelengths}
    (figure, *_), peak = traced(lambda: figures(s4hci.run, tmp_path / "star", memory=1, **others))
    assert figure > 1.29 and peak < 0.1 * GIGABYTE


def test_files_are_let_go_once_they_are_mended(tmp_path):
    obs, held = star(1, 60, flawed=True), []
    write(obs, tmp_path / "star")

    def step(*_):
        held.append(tracemalloc.get_traced_memory()[0])

    folder = result_folder(tmp_path / "out", False, whole=False)
    traced(lambda: running.from_files(step, Settings(tmp_path / "star"), folder, None))
    assert 0.8 * size(obs) < held[0] < 1.2 * size(obs)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_container_s_or_a_batch_job_s_limit_is_seen(line, file, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64e9))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=1e9))
    assert free_memory(tmp_path) == 64e9
    texts = {"proc/self/cgroup": f"2:cpu:/\n{line}", f"sys/fs/cgroup/{file}": "4000000000"}
    for name, text in (texts | {"sys/fs/cgroup/job/step/memory.max": "max"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert free_memory(tmp_path) == 3e9
