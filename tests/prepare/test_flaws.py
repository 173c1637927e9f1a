import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import s4hci
from s4hci.prepare import prepare

RADIUS = np.hypot(*np.mgrid[-45:46, -45:46])
ZONE = (RADIUS > 12) & (RADIUS < 40)


def mended(sky, data, **changes):
    obs = prepare(sky.obs.replace(data=data, **changes)).obs
    assert np.isfinite(obs.data).all()
    return obs


def masked(obs):
    return np.broadcast_to(False if obs.mask is None else obs.mask, obs.data.shape)


def fill_error(sky, obs, where):
    """The rms error at these pixels, over the speckles' level at their radius."""
    rings = RADIUS.round().astype(int)
    level = np.array([np.bincount(rings.ravel(), frame.ravel()) for frame in sky.noiseless.mean(0)])
    level = (level / np.bincount(rings.ravel()))[:, rings]
    return np.sqrt(np.mean(((obs.data - sky.noiseless) / level)[where & ZONE] ** 2))


def test_clean_data_are_not_copied(sky):
    obs = prepare(sky.obs).obs
    assert np.shares_memory(obs.data, sky.obs.data)
    assert obs.mask is None


@pytest.mark.parametrize(("shared", "limit"), [(0, 0.08), (1, 0.15), (2, 0.15)])
@pytest.mark.parametrize("marker", [np.nan, np.inf, 0.0, 1e7, -1e30])
def test_lone_flaws_are_filled_and_nothing_else_changes(sky, marker, shared, limit):
    shape = sky.obs.data.shape
    bad = np.broadcast_to((np.random.default_rng(0).random(shape[shared:]) < 0.004) & ZONE, shape)
    data = np.where(bad, np.float32(marker), sky.obs.data)
    before, obs = data.copy(), mended(sky, data)
    assert np.array_equal(data, before, equal_nan=True)
    assert np.mean(obs.data[~bad] != data[~bad]) < 1e-4
    assert np.mean(obs.data[bad] != data[bad]) > 0.99
    assert fill_error(sky, obs, bad & (obs.data != data)) < limit
    assert obs.mask is None
    assert any("filled" in note for note in obs.notes)


def test_a_stripe_is_filled_from_other_exposures_but_masked_if_none_shows_it(sky):
    data = sky.obs.data.copy()
    data[1, :, 60:62] = data[:, :, :, 20:22] = np.nan
    obs, passing = mended(sky, data), np.zeros(data.shape, bool)
    passing[1, :, 60:62, 25:] = True
    assert fill_error(sky, obs, passing) < 0.15
    assert not masked(obs)[passing].any()
    assert masked(obs)[..., 20:22].all()
    assert masked(obs).mean() < 2.1 / 91


def test_variance_and_mask_mark_flaws(sky):
    data, variance, mask = sky.obs.data.copy(), np.abs(sky.obs.data) + 9, np.zeros(sky.obs.data.shape, bool)
    variance[0, 1, 20, 30], variance[2, 3, 60, 61], variance[4, 5, 30, 60], mask[3, 3, 25, 25] = (
        0,
        np.nan,
        -1,
        True,
    )
    bad = ~(variance > 0) | mask
    data[bad] *= 1.9
    obs = mended(sky, data, variance=variance, mask=mask)
    assert np.array_equal(obs.data != data, bad)
    assert fill_error(sky, obs, bad) < 0.15
    assert np.all((obs.variance > 0) & np.isfinite(obs.variance))
    assert np.array_equal(obs.variance[~bad], variance[~bad])


@pytest.mark.parametrize("padding", [np.nan, 0.0, 1e-15])
def test_the_field_s_edge_is_one_plane_of_mask(sky, padding):
    y, x = np.mgrid[-45:46, -45:46]
    outside = np.maximum(np.abs(0.9 * x + 0.44 * y), np.abs(0.9 * y - 0.44 * x)) > 36
    scene = prepare(sky.obs.replace(data=np.where(outside, padding, sky.obs.data)))
    assert scene.obs.mask.shape == (1, 1, 91, 91)
    assert np.count_nonzero(scene.obs.mask[0, 0] != outside) < 25
    assert 31 <= scene.separations[1] <= 35
    assert not (scene.searched & outside).any()


@pytest.mark.parametrize("ruin", ["nan", "zero", "noise", "garbage"])
def test_dead_channels_and_exposures_are_masked_whole(sky, ruin):
    data, rng = sky.obs.data.copy(), np.random.default_rng(1)
    for part in (data[:, 4], data[2]):
        noise = rng.normal(0, 3, part.shape)
        part[:] = {"nan": np.nan, "zero": 0, "noise": noise, "garbage": 1e5 * noise}[ruin]
    obs, dead = mended(sky, data), np.zeros((6, 8, 1, 1), bool)
    dead[:, 4] = dead[2] = True
    assert np.array_equal(obs.mask, dead)
    assert np.array_equal(np.where(dead, 0, obs.data), np.where(dead, 0, data))
    assert np.abs(obs.data).max() < 1.5 * sky.obs.data.max()


def test_a_second_night_is_not_taken_for_ruined_exposures(sky, build):
    data = np.concatenate([sky.obs.data, build(9, exposures=2).obs.data])
    assert mended(sky, data, angles=np.arange(8.0)).mask is None


def test_most_channels_may_be_dead(sky):
    data = sky.obs.data.copy()
    data[:, :6] = np.nan
    assert mended(sky, data).mask.ravel().tolist() == [True] * 6 + [False] * 2


@pytest.fixture(scope="module")
def coarse(build):
    return build(2, exposures=2, band=(1.0, 1.5, 4), per_micron=1.2, mask=4.0)


@settings(max_examples=40)
@given(
    st.floats(-5.5, -1),
    st.integers(8, 45),
    st.integers(-30, 30),
    st.sampled_from([0, 0.2, 0.5]),
    st.booleans(),
)
def test_a_companion_is_never_cleaned_away(sky, coarse, exponent, dx, dy, fraction, undersampled):
    sky = coarse if undersampled else sky
    data = sky.obs.data + sky.source((dx + fraction, dy), 10**exponent)
    obs = mended(sky, data)
    assert np.array_equal(obs.data, data)
    assert obs.mask is None


def test_a_companion_beside_a_missing_pixel_keeps_its_other_pixels(sky):
    data = sky.obs.data + sky.source((25, 10), 1e-2)
    data[:, :, 55, 70] = np.nan
    obs = mended(sky, data)
    assert np.array_equal(obs.data != data, np.isnan(data))


@pytest.mark.parametrize("kind", ["few counts", "very few counts", "oversubtracted", "rounded"])
def test_zero_and_negative_counts_are_no_flaws(sky, kind):
    rng = np.random.default_rng(2)
    data = {
        "few counts": rng.poisson(sky.noiseless / 100),
        "very few counts": rng.poisson(sky.noiseless / 1000),
        "oversubtracted": sky.obs.data - 300,
        "rounded": np.round(sky.obs.data - 150),
    }[kind].astype("f4")
    obs = mended(sky, data)
    assert np.mean((obs.data != data)[..., RADIUS > 7]) < (2e-3 if kind == "rounded" else 1e-9)
    assert not masked(obs)[..., RADIUS > 7].any()


def test_saturation_is_masked_and_noted(sky):
    top = np.quantile(sky.obs.data, 0.995).astype("f4")
    obs = mended(sky, np.minimum(sky.obs.data, top))
    assert np.array_equal(masked(obs), sky.obs.data >= top)
    assert any("saturated" in note for note in obs.notes)


@pytest.mark.parametrize("flat", [0, 0.01, 0.03])
def test_a_saturated_star_is_recognised_under_any_flat_field(flat):
    rng, radius = np.random.default_rng(0), np.hypot(*np.mgrid[-30:31, -30:31])
    halo = 1e6 / (1 + (radius / 3) ** 2) ** 1.5 * rng.lognormal(0, 0.02, (6, 1, 61, 61))
    data = np.minimum(halo, 1e6 / (1 + (8 / 3) ** 2) ** 1.5) * rng.normal(1, flat, (61, 61))
    stated = {
        "psf": 1e6 * np.exp(-(radius[20:41, 20:41] ** 2) / 4),
        "angles": np.linspace(0, 60, 6),
        "center": (30, 30),
    }
    scene = prepare(s4hci.Observation(data, [0.7], **stated))
    assert scene.obs.mask_radius == pytest.approx(8, abs=0.7)
    assert prepare(s4hci.Observation(halo, [0.7], **stated)).unsaturated is None


def test_real_negative_counts_stay(beta_pic):
    obs = prepare(beta_pic.replace(center=(51.1, 51.0))).obs
    assert np.mean(obs.data != beta_pic.data) < 1e-3
    assert obs.mask is None
