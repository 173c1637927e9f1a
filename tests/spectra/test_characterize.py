import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits

import s4hci
from s4hci import Companion, InputError
from s4hci.inference.jacobian import positive
from s4hci.inference.spectra import annulus
from s4hci.models.whitened.stacks import stack_exposures

PLANET = Companion(20, 70, 6e-5, "T6")


@pytest.fixture(scope="module")
def obs(empty):
    return s4hci.inject(empty, PLANET)


@pytest.fixture(scope="module")
def found(obs):
    return s4hci.detect(obs)


@pytest.fixture(scope="module")
def one(obs, found):
    return s4hci.characterize(obs, found.candidates[0], found=found)


def misfit(one, companion, obs):
    """Reduced chi-square of the true spectrum, chi-square of the true place, and the mean's pull."""
    source, live = companion.source(obs), np.isfinite(one.spectrum)
    wrong = (one.spectrum - source.contrast)[live]
    miss = np.array([one.x - source.offset.real, one.y - source.offset.imag]) - obs.center
    return (
        wrong @ np.linalg.solve(one.spectrum_covariance[np.ix_(live, live)], wrong) / live.sum(),
        miss @ np.linalg.solve(one.position_covariance, miss),
        wrong.mean() / one.contrast_error,
    )


def assert_right(one, companion, obs):
    spectrum, place, pull = misfit(one, companion, obs)
    assert one.detected
    assert spectrum < 2.8
    assert place < 14
    assert abs(pull) < 3.5


@pytest.mark.parametrize("separation", [17, 30, 44])
def test_fitting_only_a_companions_rings_changes_little(separation, monkeypatch):
    planet = Companion(separation, 200, 5e-5)
    obs = s4hci.simulate("gpi", 3, [planet], exposures=20, channels=3, size=101, spots=False, center_error=0)
    found = s4hci.detect(obs)
    scene = found.search.scene
    rings = annulus(scene, [separation])
    assert rings.searched.sum() < 0.6 * scene.searched.sum()
    assert len(stack_exposures(rings)) == len(stack_exposures(scene))
    narrow = s4hci.characterize(obs, planet, found=found)
    monkeypatch.setattr("s4hci.inference.spectra.annulus", lambda scene, _: scene)
    whole = s4hci.characterize(obs, planet, found=found)
    assert_right(narrow, planet, obs)
    assert abs(narrow.contrast - whole.contrast) < whole.contrast_error
    assert narrow.contrast_error == pytest.approx(whole.contrast_error, rel=0.1)
    assert np.array_equal(np.isnan(narrow.data), np.isnan(whole.data))
    assert np.nanmax(np.abs(narrow.data - whole.data)) < 0.25 * np.nanmax(whole.data)


def test_a_candidate_is_measured(one, obs):
    assert_right(one, PLANET, obs)
    assert (one.separation, one.position_angle) == pytest.approx((20, 70), abs=0.3)
    assert one.contrast_error < 0.15 * one.contrast
    row, column = np.unravel_index(np.nanargmax(one.model), one.model.shape)
    np.testing.assert_allclose(one.corner + np.array([column, row]), (one.x, one.y), atol=1)
    assert np.nanmax(np.abs(one.residual)) < 0.6 * np.nanmax(one.data)


@pytest.mark.parametrize(
    "setup",
    [
        {"preset": "p1640", "exposures": 4, "channels": 12, "size": 61},
        {"preset": "gpi", "exposures": 4, "channels": 8, "size": 61},  # mirrored, and turning
    ],
)
def test_the_errors_hold_through_the_optics(setup):
    rng, misfits = np.random.default_rng(0), []
    settings = setup | {"center_error": 0, "crosstalk": 0}
    for seed in range(6):
        turn, faint = rng.uniform(0, 360), 2e-5 if setup["preset"] == "gpi" else 6e-5
        companions = [
            Companion(rng.uniform(17, 22), turn + 120 * i, faint * 2.5**i, rng.choice(["L2", "T4"]))
            for i in range(3)
        ]
        obs = s4hci.simulate(seed=seed, companions=companions, **settings)
        measured = s4hci.characterize(obs, companions)
        misfits += [misfit(one, companion, obs) for one, companion in zip(measured, companions, strict=True)]
    spectra, places, pulls = np.transpose(misfits)
    assert 0.7 < spectra.mean() < 1.4
    assert 0.45 < np.nanmean(places[np.isfinite(places)] < 2.28) < 0.9
    assert abs(pulls.mean()) < 0.7
    assert 0.55 < pulls.std() < 1.5


def test_a_source_far_above_the_speckles_keeps_its_flux(empty):
    bright = Companion(20, 200, 0.02, "L5")
    one = s4hci.characterize(s4hci.inject(empty, bright), bright)
    np.testing.assert_allclose(one.spectrum, bright.source(empty).contrast, rtol=0.02)


@pytest.mark.parametrize("other", [Companion(20, 82, 3e-4, "L5"), Companion(24.5, 70, 3e-4, "L5")])
def test_a_brighter_neighbour_that_was_not_asked_for_is_fitted_too(obs, other):
    both = s4hci.inject(obs, other)
    assert_right(s4hci.characterize(both, PLANET), PLANET, both)


def test_a_blend_is_parted_when_both_places_are_given(empty):
    pair = [Companion(20, 70, 3e-4, "L5"), Companion(20, 76, 3e-4, "T6")]
    measured = s4hci.characterize(s4hci.inject(empty, pair), pair)
    assert [one.contrast for one in measured] == pytest.approx([3e-4, 3e-4], rel=0.08)


def test_an_overstated_coupling_cannot_send_a_step_astray():
    true, pieced = np.array([[0.8, 0.3], [0.3, 0.2]]), np.array([[0.8, 0.41], [0.41, 0.2]])
    assert np.abs(np.linalg.eigvals(np.eye(2) - np.linalg.solve(positive(pieced), true))).max() < 1
    np.testing.assert_allclose(positive(true), true)


def test_empty_places_give_limits_that_hold(obs, found):
    places = [{"separation": 16 + i % 3 * 3.5, "position_angle": 110 + 25 * i} for i in range(12)]
    measured = s4hci.characterize(obs, places, found=found)
    assert not any(one.detected for one in measured)
    assert (measured[0].separation, measured[0].position_angle) == pytest.approx((16, 110))
    assert np.isnan(measured[0].position_covariance).all()
    assert all(0 < one.band()["upper_limit"] < 1e-4 for one in measured)
    assert 0.65 < np.mean([misfit(one, Companion(20, 0, 0), obs)[0] for one in measured]) < 1.35


def test_the_verdicts_are_those_of_detect(obs, found):
    measured = s4hci.characterize(obs, found.candidates[:4], found=found)
    assert [one.detected for one in measured] == list(found.candidates["detected"][:4])
    assert s4hci.characterize(obs, found.candidates[:0], found=found) == []


def test_every_way_to_give_a_place_agrees(one, obs, found):
    rough = (round(one.x), round(one.y))
    for place in (PLANET, one, rough, np.array(rough), {"x": one.x, "y": one.y}, (390 * u.mas, 71 * u.deg)):
        np.testing.assert_allclose(s4hci.characterize(obs, place, found=found).spectrum, one.spectrum)


def test_a_search_of_other_data_or_by_another_model_is_not_trusted(one, obs, empty):
    for other in (s4hci.detect(empty), s4hci.detect(obs, s4hci.PCA())):
        np.testing.assert_allclose(s4hci.characterize(obs, PLANET, found=other).spectrum, one.spectrum, 1e-3)


def test_dead_channels_are_nan(obs):
    data = obs.data.copy()
    data[:, 4], data[:, 7] = np.nan, 0
    one = s4hci.characterize(obs.replace(data=data), PLANET)
    assert list(np.flatnonzero(np.isnan(one.spectrum))) == [4, 7]
    assert np.isnan(one.spectrum_covariance[4]).all()
    assert np.nanmin(one.model) > -0.5 * np.nanmax(one.model)
    assert_right(one, PLANET, obs)


def test_the_datas_units_do_not_matter(one, obs):
    tiny = s4hci.characterize(obs.replace(data=obs.data * 1e-18, psf=obs.psf * 1e-18), PLANET, bins=3)
    np.testing.assert_allclose(tiny.spectrum, one.binned(3).spectrum, rtol=0.01)
    np.testing.assert_allclose(tiny.spectrum_error, one.binned(3).spectrum_error, rtol=0.01)


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ((30, 31), "outside the search"),
        ((500, 30), "outside the search"),
        ((np.nan, 30), "outside the search"),
        ("b", "not a place"),
        (None, "not a place"),
        ((1, 2, 3), "not a place"),
        ({"separation": 20}, "not a place"),
        ({"separation": -1, "position_angle": 0}, "impossible"),
        ([PLANET, PLANET], "too close"),
    ],
)
def test_bad_places_are_refused(obs, place, cause):
    with pytest.raises(InputError, match=cause):
        s4hci.characterize(obs, place)


def test_beta_pictoris_b(real_data):
    cube, psf, angles = (
        fits.getdata(real_data / "naco-beta-pic" / f"{n}.fits") for n in ("cube", "psf", "angles")
    )
    obs = s4hci.Observation(cube, [3.8], psf, angles, pixel_scale=27.19)
    one = s4hci.characterize(obs, {"separation": 17, "position_angle": 315})
    assert one.detected
    assert one.separation_mas == pytest.approx(460, abs=20)


def test_bright_companions_unlike_every_template_converge_on_their_spectra():
    ramp = np.linspace(0, 1, 18)
    spectra = 1.1 + np.sin(14 * ramp), 1.1 + np.cos(9 * ramp)
    pair = [Companion(21, 70 + 180 * i, 2e-4, spectrum) for i, spectrum in enumerate(spectra)]
    obs = s4hci.inject(s4hci.simulate("gpi", 1, exposures=8, channels=18, size=71, center_error=0), pair)
    for one, companion in zip(s4hci.characterize(obs, pair), pair, strict=True):
        assert_right(one, companion, obs)
        assert one.contrast == pytest.approx(2e-4, rel=0.02)
