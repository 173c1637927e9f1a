from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from literal_s4 import LiteralRing
from scipy import ndimage
from small_scenes import flat_source, small_scene, strongest, value_at

import s4hci
from s4hci import S4, InputError
from s4hci.companion import Source, template
from s4hci.compute import using
from s4hci.prepare import prepare

SMALL = S4(components=20, ring_width=14, holdout=6)


def difference(model, scene, steps):
    """For each number of components: rms of the fast path less Algorithm 1, over the ring's noise."""
    d, fit = scene.separations[0], model.fit(scene)
    obs = scene.obs.replace(data=scene.data())
    ring = LiteralRing(obs, d, model.ring_width, model.patch_width, model.holdout)
    exact = np.array([ring.detection(step, model.counts) for step in steps]).T
    ours = np.array([fit.rings[d].maps[k].scores @ (1 / obs.psf.sum((1, 2))) for k in model.counts])
    noise = ours[:, 15:-15].std(1)  # companions are planted at angle 0
    return np.sqrt(np.mean((ours[:, steps] - exact) ** 2, 1)) / noise


@pytest.mark.parametrize(
    ("sequence", "contrast"),
    [
        ({}, 0),
        ({}, 3),
        ({}, 2000),
        ({"noise": 1.0}, 0),
        ({"rotation": 50, "mirror": True}, 3),
        ({"channels": 6, "exposures": 12}, 0),
        ({"channels": 6, "exposures": 12}, 10),
    ],
    ids=["empty", "bright", "very bright", "noisy", "turning", "more samples", "more samples and bright"],
)
def test_the_fast_path_agrees_with_algorithm_1(sequence, contrast):
    scene = small_scene(**{"exposures": 5, "channels": 12, "separations": (14, 14)} | sequence)
    scene = scene.plus([flat_source(scene, 14 + 0j, contrast)])
    model = S4(components=(40, 10), ring_width=16, holdout=8)
    assert np.all(difference(model, scene, [0, 2, 5, 8, 10, 13, 30, 50, 84]) < 0.05)


def test_the_fast_path_agrees_at_the_papers_settings():
    obs = s4hci.simulate("p1640", exposures=5, channels=12, seed=1)
    scene = replace(prepare(obs), separations=(20, 20))
    scene = replace(scene, obs=scene.obs.replace(mask=None))
    assert difference(S4(), scene, range(0, 126, 21)) < 0.05


@settings(max_examples=10)
@given(st.integers(1, 12), st.integers(8, 12), st.integers(1, 5), st.integers(0, 9), st.integers(1, 3))
def test_any_settings_agree_with_algorithm_1(components, ring_width, patch_width, holdout, exposures):
    scene = small_scene(exposures, channels=3, separations=(12, 12))
    assert difference(S4(components, ring_width, patch_width, holdout), scene, [0, 19, 41, 75]) < 0.05


def test_the_map_and_the_residual_are_algorithm_1s_on_the_sky():
    scene = small_scene(rotation=30, mirror=True)
    fit, ring = SMALL.fit(scene), LiteralRing(scene.obs, 14, 14, 3, 6)
    scores = np.tensordot(1 / scene.obs.psf.sum((1, 2)), fit.scores, 1)
    for step, (x, y) in {0: (39, 25), 22: (25, 39), 44: (11, 25)}.items():
        assert scores[y, x] == pytest.approx(
            ring.detection(step, [20])[0], abs=0.05 * scores[scene.searched].std()
        )
        middle = ring.residuals(step, [20])[0].mean(0).reshape(8, 14, 3)[:, 7, 1]
        np.testing.assert_allclose(fit.residual()[:, y, x], middle, atol=0.05 * middle.std())


def test_eigenpatches_are_the_rings_principal_components():
    scene = small_scene()
    variances, patches = SMALL.fit(scene).eigenpatches(14)
    literal = np.concatenate(LiteralRing(scene.obs, 14, 14).patches)
    samples = (literal - literal.mean(0)).reshape(len(literal), -1)
    _, values, vectors = np.linalg.svd(samples, full_matrices=False)
    assert patches.shape == (20, *literal.shape[1:])
    np.testing.assert_allclose(variances, values[:20] ** 2 / (len(samples) - 1), rtol=1e-3)
    np.testing.assert_allclose(np.abs(np.sum(patches.reshape(20, -1) * vectors[:20], 1)), 1, atol=1e-3)


def test_several_numbers_of_components_give_what_each_gives_alone():
    scene, flat = small_scene(), np.ones((1, 8))
    fit = replace(SMALL, components=[10, 30]).fit(scene)
    np.testing.assert_array_equal(fit.scores, fit.at(10).scores)
    for count in (10, 30):
        alone = replace(SMALL, components=count).fit(scene)
        assert np.std(fit.at(count).scores - alone.scores) < 0.03 * alone.scores.std()
        np.testing.assert_allclose(fit.at(count).response(flat), alone.response(flat), rtol=0.03)
    with pytest.raises(InputError, match="20 components were not fitted"):
        fit.at(20)


def test_the_response_holds_on_and_between_the_rings():
    scene = small_scene(rotation=30, separations=(10, 15), transmission=[(0, 0.0), (20, 0.8)])
    fit, white = SMALL.fit(scene), template("white", scene.obs).contrast
    response, ratios = fit.response(white[None])[0], []
    for place in (13 + 0j, 5 + 12j, -9 + 10j, -11 - 6j, 4 - 14j, 8 - 8j):
        change = SMALL.fit(scene.plus([Source(place, 0.01 * white)])).scores - fit.scores
        ratios.append(
            value_at(scene, np.tensordot(white, change, 1) / 0.01, place) / value_at(scene, response, place)
        )
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)
    assert np.std(ratios) < 0.04


def test_another_array_library_gives_the_same_filter():
    mask = np.zeros((1, 1, 51, 51), bool)
    mask[..., 20:24, 9:15] = True
    scene, flat = small_scene(rotation=30, separations=(12, 13), mask=mask), np.ones((1, 8))
    expected = SMALL.fit(scene)
    with using(device=array_api_strict):
        fit = SMALL.fit(scene)
        variances = fit.eigenpatches(12)[0]
    np.testing.assert_allclose(fit.scores, expected.scores, atol=1e-3 * expected.scores.std())
    np.testing.assert_allclose(fit.response(flat), expected.response(flat), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(variances, expected.eigenpatches(12)[0], rtol=1e-4)


def test_components_are_capped_by_the_training_set_and_the_note_says_so():
    scene = small_scene(exposures=1)
    fit = S4().fit(scene.plus([flat_source(scene, 5 + 12j, 1.5)]))
    assert fit.notes == (
        "At 11 to 15 px, the training set allows fewer than 100 components, so S4 used as few as 48.",
    )
    assert strongest(scene, fit.scores.sum(0)) == 5 + 12j
    assert not SMALL.fit(scene).notes


def test_repeated_exposures_add_no_components_that_could_absorb_a_companion():
    scene = small_scene(exposures=1)
    scene = scene.plus([flat_source(scene, 5 + 12j, 1.5)])
    thrice = replace(scene, obs=scene.obs.replace(data=scene.obs.data[[0, 0, 0]], angles=None))
    once = S4().fit(scene).scores
    assert np.std(S4().fit(thrice).scores / 3 - once) < 0.05 * once.std()


def test_one_channel_does_not_absorb_the_companion():
    scene = small_scene(exposures=8, channels=1, rotation=80)
    most, capped = (S4(k).fit(scene).response(np.ones((1, 1)))[0, scene.searched] for k in (1, 100))
    assert np.median(capped / most) > 0.2


def test_short_rings_shrink_the_holdout():
    fit = S4(components=3).fit(small_scene(separations=(2, 6), mask_radius=0))
    assert any("At 2 to 4 px, the ring is too short" in note for note in fit.notes)
    assert np.isfinite(fit.scores).all()


def test_only_the_rings_asked_for_are_computed():
    scene = small_scene(separations=(11.5, 13.2))
    fit = SMALL.fit(scene)
    assert list(fit.rings) == [11, 12, 13, 14]
    assert not fit.scores[:, np.abs(np.abs(scene.offsets) - 12.5) >= 2.5].any()


def test_a_ring_that_leaves_the_frame_still_finds_a_companion_in_a_corner():
    scene = small_scene(size=41, separations=(20, 22))
    fit = SMALL.fit(scene.plus([flat_source(scene, 15 + 15j, 3)]))
    assert strongest(scene, fit.scores.sum(0)) == 15 + 15j
    assert fit.response(np.ones((1, 8)))[0, 20, 40] == 0


@pytest.mark.parametrize("height", [1e2, 1e4, 1e6])
def test_one_outlier_that_fills_the_leading_components_leaves_finite_maps(height):
    scene = small_scene(exposures=12, channels=1, noise=0, separations=(12, 12))
    data = scene.obs.data.copy()
    data[0, 0, 25, 37] = height
    scores = S4(5, 4, 5, 3).fit(replace(scene, obs=scene.obs.replace(data=data))).scores
    assert np.isfinite(scores).all()
    assert scores.any()


def test_blank_data_give_blank_maps():
    scene = small_scene()
    assert not SMALL.fit(replace(scene, obs=scene.obs.replace(data=0 * scene.obs.data))).scores.any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("components", value) for value in (0, 2.5, [], [10, -1], "ten", None)],
        *[("ring_width", 0), ("patch_width", 0), ("patch_width", 200), ("holdout", -1), ("holdout", 60)],
    ],
)
def test_impossible_settings_are_refused(name, value):
    with pytest.raises(InputError, match=name):
        S4(**{name: value}).fit(small_scene())


def test_patches_of_one_value_are_refused():
    with pytest.raises(InputError, match="one value"):
        S4(ring_width=1, patch_width=1).fit(small_scene(channels=1))


def test_kappa_and_b_is_among_the_top_three_peaks_of_the_real_cube(real_data):
    folder = real_data / "charis-kappa-and"
    scene = prepare(s4hci.read(folder / "cube.fits", wavelengths=folder / "wavelengths.fits"), (55, 58))
    scores = np.tensordot(template("white", scene.obs).contrast, S4().fit(scene).scores, 1)
    scores[~scene.searched] = 0
    y, x = np.nonzero((scores == ndimage.maximum_filter(scores, 5)) & (scores > 0))
    top = np.argsort(-scores[y, x])[:3]
    assert np.hypot(x[top] - 50, y[top] - 75.5).min() < 2
