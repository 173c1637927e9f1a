"""What every speckle model promises to the code downstream."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from small_scenes import flat_source, small_scene, strongest, value_at

from s4hci import KLIP, LOCI, PCA, S4, InputError, WhitenedS4
from s4hci.companion import Source, template_bank
from s4hci.compute import using
from s4hci.geometry import rotation

MODELS = [WhitenedS4(), S4(components=20, ring_width=14, holdout=6), KLIP(), LOCI(), PCA()]
PLACE = 5 + 12j
SEQUENCES = {
    "spectral": {},
    "angular": {"channels": 1, "exposures": 12, "rotation": 80},
    "combined": {"rotation": 40},
    "mirrored": {"rotation": -40, "mirror": True, "north_offset": 70},
    "off-centre": {"rotation": 40, "crop": True},
    "one exposure": {"exposures": 1},
}

pytestmark = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def sequence(name, **changes):
    settings = SEQUENCES[name] | changes
    crop, scene = settings.pop("crop", False), small_scene(**settings)
    if crop:  # frames that are neither square nor centred
        obs = scene.obs.replace(data=scene.obs.data[..., 4:, :-2], center=(25, 21))
        scene = replace(scene, obs=obs, searched=scene.searched[4:, :-2])
    return scene


def with_obs(scene, **changes):
    return replace(scene, obs=scene.obs.replace(**changes))


def test_settings_are_frozen_and_name_their_templates(model):
    with pytest.raises(FrozenInstanceError):
        model.components = 1
    assert hash(model) == hash(replace(model))
    assert len(template_bank(model.default_templates, small_scene().obs)) == len(model.default_templates)


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_companion_is_the_strongest_peak_at_its_place_on_the_sky(model, name):
    scene = sequence(name)
    fit = model.fit(scene.plus([flat_source(scene, PLACE, 1.5)]))
    for cube in (fit.scores, fit.residual()):
        assert cube.shape == scene.obs.data.shape[1:]
        assert np.isfinite(cube).all()
    assert abs(strongest(scene, fit.scores.sum(0)) - PLACE) <= 1
    assert abs(strongest(scene, fit.residual().sum(0)) - PLACE) < 1.5
    assert all(isinstance(note, str) for note in fit.notes)


@pytest.mark.parametrize("name", ["spectral", "angular", "mirrored"])
def test_the_frozen_filter_is_linear_and_gives_about_what_a_refit_does(model, name):
    scene = sequence(name, separations=(8, 21), transmission=[(0, 0.0), (20, 0.8)])
    fit, ratios = model.fit(scene), []
    for place in 13 + 3j, -16.5 - 8j, -5 + 14.5j, 6 - 15j:
        source = Source(place, 0.003 * scene.obs.wavelengths**3)
        frozen, change = fit.apply([source]), model.fit(scene.plus([source])).scores - fit.scores
        ratios.append(
            np.divide(
                *(value_at(scene, np.tensordot(source.contrast, m, 1), place) for m in (change, frozen))
            )
        )
    assert 0.6 < np.mean(ratios) < 1.15
    np.testing.assert_allclose(fit.apply([source * -100]), -100 * frozen, atol=0.1 * np.abs(frozen).max())


@pytest.mark.parametrize("name", SEQUENCES)
def test_the_terms_turned_to_the_sky_add_up_to_the_scores(model, name):
    scene = sequence(name)
    fit, obs = model.fit(scene), scene.obs
    terms = fit.terms
    turns = (rotation(obs.data.shape, obs.center, angle, obs.mirror) for angle in terms.angles)
    total = sum(turn(part.sum(0)) for turn, part in zip(turns, terms.scores, strict=True))
    assert np.corrcoef(total[scene.searched], fit.scores.sum(0)[scene.searched])[0, 1] > 0.9
    assert sorted(n for group in terms.exposures for n in group) == list(range(len(obs.data)))
    assert terms.information.min() >= 0 and terms.information.sum(0)[scene.searched].min() > 0


def test_added_sources_count_as_data_and_the_data_are_left_alone(model):
    scene = small_scene(rotation=40)
    planted, before = scene.plus([flat_source(scene, PLACE, 0.5)]), scene.obs.data.copy()
    scores, expected = model.fit(planted).scores, model.fit(with_obs(scene, data=planted.data())).scores
    assert (
        np.std(scores - expected) < 0.15 * expected.std()
    )  # a model's `memo` may be from before the sources
    np.testing.assert_array_equal(scene.obs.data, before)


def test_threads_do_not_change_the_result(model):
    scene = small_scene(rotation=40)
    with using(threads=2):
        shared = model.fit(scene).scores
    np.testing.assert_array_equal(shared, model.fit(scene).scores)


@pytest.mark.parametrize("unit", [1e-20, 1e12])
def test_the_unit_of_flux_changes_neither_contrast_nor_residual(model, unit):
    scene = small_scene()
    fit = model.fit(scene)
    scaled = model.fit(with_obs(scene, data=scene.obs.data * unit, psf=scene.obs.psf * unit))
    contrast, same = (
        f.scores.sum(0)[scene.searched] / f.apply([flat_source(scene, PLACE, 1)]).sum(0).max()
        for f in (fit, scaled)
    )
    assert np.std(same - contrast) < 0.05 * contrast.std()
    assert np.std(scaled.residual() / unit - fit.residual()) < 0.05 * fit.residual().std()


def test_masked_values_have_no_effect_and_make_no_peak(model):
    scene = small_scene(rotation=20)
    mask = np.zeros(scene.obs.data.shape, bool)
    mask[..., :7, :] = mask[:, :, 20:25, 9:15] = mask[1, 3] = mask[:, 6] = mask[2] = True
    source = [flat_source(scene, PLACE, 1.5)]
    # WhitenedS4 interpolates across a mask's edge, and so relies on the stand-ins there being plausible.
    values, tolerance = ((0, 1e4), 1e-4)
    if isinstance(model, WhitenedS4):
        values, tolerance = (0.7 * scene.obs.data, 1.3 * scene.obs.data), 0.2
    clean, spoilt = (
        model.fit(with_obs(scene, mask=mask, data=np.where(mask, value, scene.obs.data)).plus(source))
        for value in values
    )
    assert np.std(spoilt.scores - clean.scores) <= tolerance * clean.scores.std()
    assert abs(strongest(scene, spoilt.scores.sum(0)) - PLACE) < 0.5
    assert not spoilt.scores[6].any()


def test_a_single_frame_gives_finite_maps_or_is_refused(model):
    scene = small_scene(exposures=1, channels=1)
    if isinstance(model, WhitenedS4):
        with pytest.raises(InputError, match="cannot be told from a speckle"):
            model.fit(scene)
        return
    fit = model.fit(scene)
    assert fit.scores.any()
    assert np.isfinite([fit.scores, fit.residual(), fit.apply([flat_source(scene, PLACE, 1)])]).all()
