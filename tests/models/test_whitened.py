"""The default model's parts, each against plain arithmetic or a known truth."""

from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from small_scenes import flat_source, small_scene, value_at

import s4hci
from s4hci import WhitenedS4
from s4hci.companion import Source, template_bank
from s4hci.compute import using
from s4hci.geometry import offsets
from s4hci.inference.fit import Fit
from s4hci.inference.sources import Residual
from s4hci.models.whitened.bins import Bins
from s4hci.models.whitened.covariance import Cells, Precision
from s4hci.models.whitened.noise import NoiseLaw
from s4hci.models.whitened.plan import Plan
from s4hci.models.whitened.spectral import Flow, Infill, speckle_trends
from s4hci.models.whitened.stacks import MOST_STACKS, exposure_weights, stack_exposures, stack_references
from s4hci.models.whitened.zone import turned_sums
from s4hci.prepare import prepare

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


@given(st.floats(0.05, 50), st.floats(-20, 200))
def test_the_noise_law_has_its_slope_and_its_inverse(floor, light):
    law, around = NoiseLaw(floor), light + np.array([-1e-6, 0, 1e-6])
    values = law.stabilise(around)
    assert (values[2] - values[0]) / 2e-6 == pytest.approx(law.slope(around)[1], rel=1e-3)
    np.testing.assert_allclose(law.light(values), around, atol=1e-9)


@pytest.mark.parametrize(("noise", "low", "high"), [(lambda i: 0.02 * i, 0, 0.15), (lambda i: 0.05, 3, 99)])
def test_the_floor_follows_the_kind_of_noise(noise, low, high):
    rng = np.random.default_rng(0)
    light = 0.1 + rng.exponential(size=3000)
    frames = light + noise(light) * rng.standard_normal((24, 3000))
    assert low <= NoiseLaw.fit(frames.astype("f4"), rng.random(3000)).floor <= high


def test_the_zones_together_give_back_a_smooth_image():
    plan = Plan.of(small_scene(size=81, separations=(12, 26)))
    size, channels = plan.frame.size, len(plan.levels)
    places = offsets((size, size), [(size - 1) / 2] * 2)
    image = np.cos(5 * np.angle(places)) * np.cos(0.4 * abs(places))
    cube = np.broadcast_to(image[..., None, None], (size, size, 1, channels)).astype("f4")
    zones = plan.zones
    back = plan.from_zones([z.synthesise(z.analyse(z.sampler.leading(cube)))[:, :, 0] for z in zones])[0]
    inside = (abs(places) > 11) & (abs(places) < 20)
    # The transpose of a polar sampling has a fine ripple, which the PSF later smooths away.
    assert np.std(ndimage.gaussian_filter(back - image, 1)[inside]) < 0.03


@given(st.floats(-180, 180))
def test_stacks_are_turned_counter_clockwise(angle):
    theta = 2 * np.pi * np.arange(32) / 32
    turned = turned_sums(
        np.cos(3 * theta).astype("f4")[None, :, None, None], np.array([[angle]]), np.array([[2]])
    )
    np.testing.assert_allclose(turned[0, :, 0, 0], 2 * np.cos(3 * (theta - np.radians(angle))), atol=1e-4)


def test_the_precision_is_the_inverse_of_a_known_covariance():
    stacks, channels, count = 3, 5, 40000
    times = np.array([[4.0, 3, 2], [3, 4, 3], [2, 3, 4]])
    colours = 0.8 ** abs(np.arange(channels) - np.arange(channels)[:, None])
    covariance = np.kron(times, colours) + np.eye(stacks * channels)
    samples = (normal(0, count, stacks * channels) @ np.linalg.cholesky(covariance).T).astype("f4")
    cube = samples.reshape(count, stacks, channels)
    precision = Precision.fit(cube, Cells([0, count // 2, count], np.arange(2)), 1.0, np.zeros(channels))
    # A window halves each sample's worth; these have none, so the estimate is of twice the covariance.
    expected = samples @ np.linalg.inv(2 * covariance)
    assert np.std(precision(cube).reshape(count, -1) - expected) < 0.04 * expected.std()


@given(seeds)
def test_the_flow_is_its_own_transpose(seed):
    x, y, data = normal(seed, 3, 4, 6, 9, 5)
    flow = Flow.fit(data)
    assert np.vdot(flow(x), y) == pytest.approx(np.vdot(x, flow(y)), abs=1e-2)


def test_a_masked_channel_is_filled_from_its_speckle_s_others():
    spectra = np.vander(np.linspace(-1, 1, 20), 3) @ normal(0, 3, 500)
    trends = speckle_trends(spectra + 1e-3 * normal(1, 20, 500), np.ones(20, bool))
    weights = np.ones((1, 1, 20), "f4")
    weights[..., 7:13] = 0
    filled = Infill.of(weights, trends)((spectra[:, 0] * weights[:, :, None]).astype("f4"))
    np.testing.assert_allclose(filled.ravel(), spectra[:, 0], atol=0.01)


def test_wrong_wavelengths_are_found_from_the_speckles():
    scene = small_scene(size=81, channels=12, separations=(11, 35))
    errors = 1 + 0.004 * (-1) ** np.arange(12)
    steps = Plan.of(replace(scene, resolution=scene.resolution * errors)).frame.steps
    assert np.std(np.log(steps / scene.resolution)) < 0.0008


def test_a_spoilt_exposure_loses_its_weight_and_a_long_one_gains():
    obs = small_scene(exposures=8).obs
    data = obs.data.copy()
    data[3] += 3 * normal(0, *data[3].shape)
    weights = exposure_weights(obs.replace(data=data))
    assert weights[3] < 0.2 and np.all(np.delete(weights, 3) > 0.8)
    variance = np.where(np.arange(8) == 5, 0.8, 1)[:, None, None, None]
    assert exposure_weights(obs.replace(variance=variance))[5] == pytest.approx(1.25)


def test_a_thousand_exposures_make_few_stacks_and_none_is_lost():
    scene = small_scene(exposures=1, channels=1, size=21)
    obs = scene.obs.replace(data=np.ones((1000, 1, 21, 21)), angles=np.linspace(170, 900, 1000) % 360)
    stacks = stack_exposures(replace(scene, obs=obs, separations=(5, 500)))
    assert len(stacks) <= MOST_STACKS
    assert sorted(np.concatenate([stack.exposures for stack in stacks])) == list(range(1000))


@pytest.mark.parametrize("mirror", [False, True])
def test_a_stack_holds_a_source_as_its_exposures_do(mirror):
    scene = small_scene(exposures=6, rotation=1, mirror=mirror, north_offset=50)
    planted, (stack,) = scene.plus([flat_source(scene, 5 + 12j, 1)]), stack_exposures(scene)
    light = stack.image(planted) - stack.image(scene)
    np.testing.assert_allclose(light, (planted.data() - scene.obs.data).mean(0), atol=3e-3)


def test_binning_fine_channels_keeps_the_sensitivity():
    scene = prepare(s4hci.simulate("gpi", 0, exposures=4, size=71, spots=False))
    assert len(Bins.of(scene, True).shares) < 20
    flat = template_bank("flat", scene.obs)
    binned, whole = (
        Residual.of(Fit(WhitenedS4(wanted), scene), flat).sensitivity[0] for wanted in (True, False)
    )
    assert np.median(binned[scene.searched] / whole[scene.searched]) > 0.85


@pytest.mark.parametrize("settings", [{}, {"exposures": 9, "rotation": 60}, {"channels": 2, "rotation": 50}])
@pytest.mark.parametrize("place", [12 + 17j, -11 + 3j])
def test_the_jacobian_and_the_evidence_are_what_the_maps_show(settings, place):
    scene = small_scene(size=81, separations=(11, 35), noise=0.05, **settings)
    source = Source(place, scene.obs.wavelengths**2)
    fit = WhitenedS4().fit(scene.plus([source * 0.02]))
    ((scores, response),) = fit.evidence([source])
    shown, gained = (
        value_at(scene, np.tensordot(source.contrast, m, 1), place) for m in (fit.scores, fit.apply([source]))
    )
    assert source.contrast @ response == pytest.approx(gained, rel=0.05)
    assert source.contrast @ scores == pytest.approx(shown, abs=0.05 * abs(shown) + 0.2 * gained**0.5)
    assert source.contrast @ fit.jacobian(source) @ source.contrast == pytest.approx(gained, rel=0.3)


def test_a_held_out_source_is_not_learnt():
    scene = small_scene(size=81, separations=(11, 35), exposures=9, rotation=40)
    source = flat_source(scene, 12 + 17j, 0.3)
    clean, bent, held = (
        value_at(scene, WhitenedS4().fit(s).apply([source]).sum(0), source.offset)
        for s in (scene, scene.plus([source]), scene.plus([source], [source]))
    )
    assert bent < 0.6 * clean < held


def test_references_enter_frame_by_frame_while_that_is_affordable():
    few, many = (
        stack_references(
            replace(
                small_scene(channels=channels), references=(small_scene(exposures=9, channels=channels),) * 2
            )
        )
        for channels in (1, 24)
    )
    assert [len(stack.exposures) for _, stack in few] == [1] * 18
    assert [len(stack.exposures) for _, stack in many] == [3] * 6


@pytest.mark.parametrize("settings", [{}, {"exposures": 9, "rotation": 60, "mirror": True}])
def test_the_strict_array_api_gives_the_same_filter(settings):
    def results():
        scene = small_scene(**settings)
        mask = np.zeros(scene.obs.data.shape, bool)
        mask[1, :, 30:36, 10:16] = True
        scene = replace(scene, obs=scene.obs.replace(mask=mask), references=(small_scene(seed=1),))
        fit = WhitenedS4().fit(scene.minus([flat_source(scene, 5 + 12j, 0.1)]))
        return fit.scores, fit.residual(), fit.jacobian(flat_source(scene, 5 + 12j, 1)), fit.terms.scores

    with using(device=array_api_strict):
        strict = results()
    for found, expected in zip(strict, results(), strict=True):
        assert np.std(found - expected) < 0.01 * np.sqrt(np.mean(expected**2))
