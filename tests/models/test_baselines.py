from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize
from small_scenes import flat_source, small_scene, strongest, value_at

from s4hci import KLIP, LOCI, PCA, InputError, Observation
from s4hci.models.differential import Zone
from s4hci.prepare import prepare

seeds = st.integers(0, 1000)


def random_zone(seed, count=12):
    """Correlated frames, between any two of which a companion moves by the difference of their numbers."""
    rng = np.random.default_rng(seed)
    frames = rng.standard_normal((count, 80)) + rng.uniform(-1, 2, (count, 3)) @ rng.standard_normal((3, 80))
    return frames, Zone(frames @ frames.T, np.abs(np.subtract.outer(*[np.arange(count, dtype=float)] * 2)))


@given(seeds, st.integers(4, 12))
def test_klip_projects_each_frame_on_its_references_components(seed, components):
    frames, zone = random_zone(seed)
    models = KLIP(components, movement=2).coefficients(zone) @ frames
    for frame, model, moved in zip(frames, models, zone.moved, strict=True):
        vectors = np.linalg.svd(frames[moved >= 2], full_matrices=False)[2][:components]
        np.testing.assert_allclose(model, frame @ vectors.T @ vectors, atol=1e-8)


@given(seeds, st.sampled_from([0.0, 0.01, 1.0]))
def test_loci_minimises_its_stated_cost(seed, damping):
    frames, zone = random_zone(seed)
    mixing = LOCI(damping, movement=2).coefficients(zone)
    for frame, row, moved in zip(frames, mixing, zone.moved, strict=True):
        references = frames[moved >= 2]
        design = np.vstack([references.T, np.sqrt(damping) * np.diag(np.linalg.norm(references, axis=1))])
        target = np.r_[frame, np.zeros(len(references))]
        np.testing.assert_allclose(
            row[moved >= 2], optimize.lsq_linear(design, target, (0, np.inf), "bvls").x, atol=1e-6
        )
        assert not row[moved < 2].any()


@given(seeds, st.integers(1, 11))
def test_pca_is_a_truncated_svd(seed, components):
    frames, zone = random_zone(seed)
    vectors = np.linalg.svd(frames, full_matrices=False)[2][:components]
    np.testing.assert_allclose(
        np.matmul(*PCA(components).factors(zone)) @ frames, frames @ vectors.T @ vectors, atol=1e-8
    )


@pytest.mark.parametrize("model", [KLIP(), LOCI(), PCA()])
def test_speckles_go_and_part_of_a_companion_stays_in_the_datas_units(model):
    scene = small_scene(channels=16)
    residual = model.fit(scene).residual()
    assert residual[:, scene.searched].std() < 0.3 * scene.obs.data.mean(0)[:, scene.searched].std()
    change = model.fit(scene.plus([flat_source(scene, 13 + 0j, 0.05)])).residual() - residual
    assert 0.01 < value_at(scene, change.sum(0), 13 + 0j) / (0.05 * scene.obs.psf.max((1, 2)).sum()) < 1


@pytest.mark.parametrize("model", [KLIP(), LOCI()])
def test_a_noisy_channel_loses_its_weight(model):
    scene = small_scene(channels=16)
    data = scene.obs.data.copy()
    data[:, 5] += 10 * np.random.default_rng(1).standard_normal(data[:, 5].shape)
    scores = model.fit(replace(scene, obs=scene.obs.replace(data=data))).scores[:, scene.searched].std(1)
    assert scores[5] < 0.05 * np.median(scores)


def test_angles_a_whole_turn_apart_are_the_same_angle():
    scene = small_scene(exposures=6, rotation=30)
    wrapped = replace(scene, obs=scene.obs.replace(angles=scene.obs.angles + [0, 360, 0, -360, 360, 0]))
    scores = KLIP().fit(scene).scores
    np.testing.assert_allclose(KLIP().fit(wrapped).scores, scores, atol=1e-3 * scores.std())


@pytest.mark.parametrize("model", [KLIP(), LOCI(), PCA()])
def test_a_sequence_without_diversity_is_noted(model):
    assert "only the halo was subtracted" in model.fit(small_scene(channels=1)).notes[0]


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (KLIP, "components", 0),
        (KLIP, "components", 2.5),
        (KLIP, "movement", -1),
        (KLIP, "zone_width", np.nan),
        (LOCI, "damping", "much"),
        (LOCI, "references", 0),
        (PCA, "components", 0),
        (PCA, "components", 8),
    ],
)
def test_impossible_settings_are_refused(model, name, value):
    with pytest.raises(InputError, match=name):
        model(**{name: value}).fit(small_scene())


@pytest.mark.parametrize("model", [KLIP(), LOCI(), PCA()])
def test_beta_pic_b_is_the_strongest_peak_of_the_real_sequence(model, real_data):
    cube, psf, angles = (
        fits.getdata(real_data / "naco-beta-pic" / f"{n}.fits") for n in ("cube", "psf", "angles")
    )
    scene = prepare(Observation(cube, 3.8, psf, angles, center=(51.1, 51.0)))
    fit = model.fit(scene)
    assert (
        abs(strongest(scene, fit.scores[0] * np.sqrt(ring_precision(scene, fit.scores[0]))) - (12 + 12j))
        < 1.5
    )


def ring_precision(scene, image):
    rings = np.abs(scene.offsets).astype(int) // 3
    return 1 / (ndimage.median(image**2, rings, np.arange(rings.max() + 1))[rings] + 1e-30)
