import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s4hci import InputError, Observation, simulate
from s4hci.prepare import centred, find_star

CROSS = np.array([1, 1j])


def miss(sky, **changes):
    """The centring of a sky whose centre is withheld, and its worst error in any frame."""
    found = find_star(sky.obs.replace(center=None, **changes))
    return found, np.abs(found.center - sky.obs.centers).max()


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, np.pi), st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([1, 2]))
def test_spots_of_any_orientation_fix_a_drifting_star(build, seed, angle, dx, dy, pairs):
    spots = 10 * np.exp(1j * angle) * CROSS[:pairs]
    sky = build(
        seed, 3, shape=(100, 112), star=(55 + dx, 50 + dy), spots=spots, drift=(0.8, -0.5), jitter=0.5
    )
    found, worst = miss(sky)
    assert found.method == ("two", "four")[pairs - 1] + " satellite spots"
    assert worst < 0.1
    assert found.spots.shape == (3, 8, 2 * pairs, 2)
    arms = (found.spots - found.center[:, :, None]) @ [1, 1j] / (2 * sky.obs.wavelengths[:, None])
    assert np.abs(arms[..., None] - [*spots, *-spots]).min(-1).max() < 0.1


def test_spots_survive_flaws_and_a_bright_companion(build):
    sky = build(3, spots=11 * np.exp(1j) * CROSS, drift=(0.6, 0.3), jitter=0.3, star=(41.3, 48.6))
    rng, data = np.random.default_rng(0), sky.obs.data + sky.source((-20, 12), 2e-2)
    data[rng.random(data.shape) < 0.01] = np.nan
    data[rng.random(data.shape) < 0.003] = 1e7
    data[:, 3] = rng.normal(0, 3, data[:, 3].shape)
    data[:, :, :, 60] = np.nan
    found, worst = miss(sky, data=data)
    assert "four" in found.method
    assert worst < 0.1


def test_spots_that_leave_the_frame_in_the_red(build):
    found, worst = miss(build(4, spots=16 * np.exp(0.1j) * CROSS, drift=(0.4, 0.0)))
    assert "four" in found.method
    assert worst < 0.15


@pytest.mark.parametrize("spots", [(), 9 * CROSS])
def test_a_star_that_jumps_is_followed(build, spots):
    assert miss(build(5, spots=spots, jitter=5.0))[1] < 0.1


def test_a_blank_exposure_takes_its_neighbours_centre(spotted):
    data = spotted.obs.data.copy()
    data[2] = np.nan
    found, worst = miss(spotted, data=data)
    assert worst < 0.1
    assert "1 of 4 exposures" in found.method


def test_stated_spots_are_used_in_any_order(sky):
    arms = np.outer(sky.obs.wavelengths, 20 * np.array([1, -1j, 1j, -1]) * np.exp(0.3j))
    places = np.tile(44.2 + 46.1j + arms, (6, 1, 1))
    places[:, 2] = places[1, 5, 0] = np.nan
    found = find_star(sky.obs.replace(center=None, spots=np.stack([places.real, places.imag], -1)))
    assert np.allclose(found.center, (44.2, 46.1))
    assert "stated" in found.method


@pytest.mark.parametrize("band", [(1.1, 1.7, 8), (1.6, 1.6, 1)])
def test_point_symmetry_needs_no_spots(build, band):
    found, worst = miss(build(6, band=band, star=(38.7, 51.2), jitter=0.4))
    assert found.method == "the speckles' point symmetry"
    assert found.spots is None
    assert worst < 0.1
    assert found.error < 0.15


def test_lopsided_speckles_give_the_centre_by_their_expansion(build):
    found, worst = miss(build(7, star=(40.4, 49.3), symmetric=False, mask=-9, jitter=0.3))
    assert found.method == "the speckles' expansion with wavelength"
    assert worst < found.error < 0.5


def test_reading_the_centre_finds_it(spotted):
    obs = spotted.obs.replace(center=None)
    assert np.allclose(obs.center, 45, atol=0.1)
    assert centred(obs).provenance["center"] == "four satellite spots"
    assert 0 < centred(obs).center_error < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_frames_without_a_star_are_refused(seed):
    data = np.random.default_rng(seed).normal(100, 5, (2, 6, 64, 70))
    with pytest.raises(InputError, match="Give the centre"):
        find_star(Observation(data, np.linspace(1, 1.5, 6)))


def test_real_charis_cube(kappa_and):
    found = find_star(kappa_and)
    assert found.method == "four satellite spots"
    assert np.hypot(*(found.center.mean((0, 1)) - (100.1, 100.9))) < 0.3
    radii = np.hypot(*(found.spots - found.center[:, :, None])[0].T) / kappa_and.wavelengths
    assert radii.mean() == pytest.approx(26.24, abs=0.15)


def test_real_sequence_at_one_wavelength(beta_pic):
    assert np.hypot(*(find_star(beta_pic).center.mean((0, 1)) - (51.1, 51.0))) < 0.3


@pytest.mark.parametrize(("size", "seed"), [(55, 0), (55, 1), (61, 1), (71, 2)])
def test_small_frames_without_spots_are_not_centred_on_a_chance_symmetry(size, seed):
    obs = simulate("charis", seed, exposures=4, channels=8, size=size, spots=False, center_error=0)
    found = find_star(obs.replace(center=None))
    assert np.hypot(*(found.center.mean((0, 1)) - obs.center)) < min(0.35, 2 * found.error)


def test_a_chance_cross_of_speckles_does_not_oust_a_bright_pair_of_spots(build):
    sky = build(
        42, 3, shape=(100, 112), star=(56, 50), spots=10 * CROSS[:1] + 0j, drift=(0.8, -0.5), jitter=0.5
    )
    found, worst = miss(sky)
    assert found.method == "two satellite spots" and worst < 0.1
