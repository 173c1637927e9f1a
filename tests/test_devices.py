"""The public functions on another array library, which stands in for a GPU."""

import pickle
from dataclasses import replace
from functools import cache

import array_api_strict as strict
import numpy as np
import pytest

import s4hci
from s4hci import Companion, WhitenedS4, characterize, detect, limits, simulate
from s4hci.companion import Source, template_bank
from s4hci.compute import using
from s4hci.inference.fit import Fit
from s4hci.inference.maps import SnrMaps
from s4hci.prepare import prepare

SMALL = {"exposures": 3, "channels": 8, "size": 61, "spots": False, "shared": 0.8}
COMPANION = Companion(20, 70, 3e-4)


@pytest.fixture(autouse=True)
def no_silent_downloads(monkeypatch):
    """NumPy may read a strict array as if it were its own, which CuPy forbids."""

    def refuse(*args, **options):
        raise TypeError("An array left its device without `to_host`.")

    for door in "__array__", "__buffer__":
        monkeypatch.setattr(type(strict.ones(1)), door, refuse)
    with pytest.raises(TypeError):
        np.sqrt(strict.ones(1))


@cache
def star(seed=0):
    return simulate("p1640", seed, [] if seed else [COMPANION], **SMALL)


def job(searching, following, **choices):
    found = detect(star(), templates=["flat"], device=searching, **choices)
    curve = limits(star(), found=found, device=following).curve
    one = characterize(star(), COMPANION, found=found, device=following)
    return found.candidates[0], curve["contrast"], one


@pytest.mark.parametrize(
    ("searching", "following", "choices"),
    [
        (strict, strict, {"references": [1, 2, 3]}),
        (strict, "cpu", {}),
        ("cpu", strict, {}),
        (strict, strict, {"method": s4hci.S4(components=10), "separations": (18, 22)}),
    ],
)
def test_searches_limits_and_spectra_are_the_cpu_s(searching, following, choices):
    choices = choices | {"references": [star(seed) for seed in choices.get("references", ())]}
    (row, curve, one), expected = job(searching, following, **choices), job("cpu", "cpu", **choices)
    assert row["significance"] == pytest.approx(expected[0]["significance"], abs=0.02)
    assert np.isfinite(curve).any()
    np.testing.assert_allclose(curve, expected[1], rtol=0.02)
    errors = np.sqrt(np.diag(expected[2].spectrum_covariance))
    assert np.abs((one.spectrum - expected[2].spectrum) / errors).max() < 0.1


@pytest.mark.parametrize("settings", [{"exposures": 9, "rotation": 60, "mirror": True}, {"channels": 1}])
def test_a_whole_run_with_flaws_and_references_stays_on_the_device(settings):
    obs, *others = (simulate("p1640", seed, **SMALL | settings) for seed in range(4))
    obs = s4hci.inject(obs, Companion(20, 70, 1e-2 if settings.get("channels") else 3e-4))
    data = obs.data.copy()
    data[1, :, 30:36, 10:16] = np.nan
    there, here = (s4hci.run(obs.replace(data=data), references=others, device=d) for d in (strict, "cpu"))
    (one,), (other,) = there.measurements, here.measurements
    assert one.contrast == pytest.approx(other.contrast, abs=0.1 * other.contrast_error)


@pytest.mark.parametrize(("preset", "settings"), [("p1640", {}), ("sphere", {"size": 101, "exposures": 10})])
def test_rounding_moves_a_map_by_under_a_hundredth_of_a_sigma(preset, settings):
    scene = prepare(simulate(preset, 3, **settings))
    data = scene.obs.data * (1 + 2e-7 * np.random.default_rng(0).standard_normal(scene.obs.data.shape, "f4"))
    one, other = (
        SnrMaps(Fit(WhitenedS4(), s), template_bank("flat", s.obs)).snr[0]
        for s in (scene, replace(scene, obs=scene.obs.replace(data=data)))
    )
    assert 0 < np.abs(one - other)[scene.searched].max() < 0.01


def test_a_refit_uploads_neither_the_data_nor_each_source(monkeypatch):
    scene, upload, sent = prepare(simulate("gpi", 0, size=61, channels=6)), strict.asarray, []

    def counted(array, **options):
        if isinstance(array, np.ndarray):
            sent.append(array)
        return upload(array, **options)

    def uploads(sources):
        sent.clear()
        WhitenedS4().fit(scene.plus(Source(18 * np.exp(1j * n), np.full(6, 1e-7)) for n in range(sources)))
        return len(sent), any(np.shares_memory(array, scene.obs.data) for array in sent)

    monkeypatch.setattr(strict, "asarray", counted)
    with using(device=strict):
        first, few, many = uploads(0), uploads(1), uploads(20)
    assert first[1]
    assert few == many == (few[0], False)


def test_a_search_with_references_can_be_sent_to_another_process():
    found = detect(star(), templates=["flat"], references=[star(1), star(2), star(3)])
    copy = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(limits(star(), found=copy).maps, limits(star(), found=found).maps)
