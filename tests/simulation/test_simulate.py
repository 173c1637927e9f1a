import subprocess
import sys

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from s4hci import Companion, InputError, simulate
from s4hci.companion import with_sources
from s4hci.compute import using
from s4hci.simulation import PRESETS

SMALL = {"exposures": 3, "channels": 6, "size": 61}
CLEAN = SMALL | {"noise": False, "flat_error": 0, "center_error": 0}


def centroid(image, near, radius):
    """The place, as x + iy, on which a Gaussian window settles."""
    y, x = np.indices(image.shape)
    places = x + 1j * y
    for _ in range(30):
        weights = image * np.exp(-((np.abs(places - near) / radius) ** 2))
        near = (weights * places).sum() / weights.sum()
    return near


def light_of(companion, preset, **settings):
    """The empty observation, and what the companion adds to it."""
    empty = simulate(preset, **settings)
    return empty, simulate(preset, companions=[companion], **settings).data - empty.data


def likeness(first, second):
    """The correlation of two images' fine structure, away from the mask."""
    ring = np.abs(np.hypot(*np.indices(first.shape) - 30) - 23) < 6
    fine = [(image / ndimage.gaussian_filter(image, 3))[ring] for image in (first, second)]
    return np.corrcoef(fine)[0, 1]


@pytest.mark.parametrize(
    ("preset", "channels", "band", "scale", "mask", "mirror"),
    [
        ("p1640", 32, (0.969, 1.797), 19.2, 9.7, False),
        ("gpi", 37, (1.4946, 1.7974), 14.161, 8.7, True),
        ("sphere", 39, (0.9575, 1.6358), 7.46, 12.4, False),
        ("CHARIS", 22, (1.1596, 2.3693), 16.2, 7.0, False),
    ],
)
def test_presets_are_complete_observations_of_their_instruments(preset, channels, band, scale, mask, mirror):
    obs = simulate(preset, exposures=2, size=41)
    assert obs.data.shape == (2, channels, 41, 41)
    assert np.isfinite(obs.data).all()
    assert obs.wavelengths[[0, -1]] == pytest.approx(band, abs=1e-4)
    assert (obs.pixel_scale, obs.mask_radius, obs.mirror) == (scale, mask, mirror)
    assert (obs.instrument, obs.oriented, set(obs.conditions)) == (
        preset.upper(),
        True,
        {"airmass", "seeing"},
    )
    assert obs.center.tolist() == [20, 20]
    middle = obs.psf.shape[-1] // 2
    assert obs.psf.shape[-1] % 2 == 1
    assert all(abs(centroid(psf, middle * (1 + 1j), 2) - middle * (1 + 1j)) < 0.05 for psf in obs.psf)
    assert 0.8 < obs.psf.sum((1, 2)).mean() * obs.gain / PRESETS[preset.lower()].photons < 1
    assert np.all(obs.data.max((0, 2, 3)) < 0.03 * obs.psf.max((1, 2)))


def test_the_default_is_the_papers_sequence():
    obs = simulate("p1640")
    assert obs.data.shape == (10, 32, 101, 101)
    assert not obs.angles.any()
    counts = obs.psf.sum((1, 2))
    assert counts[16] < 0.2 * counts[22]  # water at 1.4 um


@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "jwst"])
@pytest.mark.parametrize("registered", [True, False])
def test_a_propagated_companion_agrees_with_the_forward_model(preset, registered):
    companion = Companion(23.3, 70, 1e-3, np.linspace(1, 2, 6))
    obs, light = light_of(companion, preset, **SMALL, noise=False, registered=registered, angle=40)
    model = with_sources(obs, [companion.source(obs)]) - obs.data
    np.testing.assert_allclose((light * model).sum((0, 2, 3)) / (model**2).sum((0, 2, 3)), 1, atol=0.03)
    assert np.linalg.norm(light - model) < 0.08 * np.linalg.norm(model)


@pytest.mark.parametrize("separation", [8, 10, 12, 15])
def test_the_transmission_is_what_a_companion_suffers(separation):
    companion = Companion(separation, 200, 0.1)
    obs, light = light_of(companion, "gpi", **CLEAN)
    full = with_sources(obs.replace(transmission=None), [companion.source(obs)]) - obs.data
    passed = (light * full).sum() / (full**2).sum()
    assert passed == pytest.approx(np.interp(separation, *obs.transmission.T), abs=0.06)


@pytest.mark.parametrize(("mirror", "position_angle"), [(False, 300), (True, 60)])
def test_rotation_and_mirror_follow_the_fields_convention(mirror, position_angle):
    # Turned by +30 degrees, (20, 0) lands on (17.3, 10), or on (-17.3, 10) with the mirror.
    companion = Companion(20 * 19.2 * u.mas, position_angle, 1e-2)
    _, light = light_of(companion, "p1640", **CLEAN, angle=30, mirror=mirror, offset=(-2.3, 1.4))
    assert centroid(light[1, 4], 47 + 31j, 2) == pytest.approx(47.7 + 31.4j, abs=0.03)


def test_the_field_turns_by_the_stated_amount():
    angles = simulate("gpi", **SMALL | {"exposures": 5}, rotation=-40, angle=10).angles
    assert angles[[0, 2, 4]] == pytest.approx([30, 10, -10])


def test_a_source_beyond_the_field_does_not_wrap_into_it():
    for separation in range(70, 260, 20):
        obs, light = light_of(Companion(separation, 90, 1e-2), "p1640", **CLEAN | {"exposures": 1})
        assert light.max() < 1e-3 * 1e-2 * obs.psf.max()


@pytest.mark.parametrize(
    ("preset", "size", "per_micron", "direction"),
    [("p1640", 251, 66, 64), ("gpi", 141, 37.5, 21.5), ("sphere", 141, 47.4, 57), ("charis", 141, 25.6, -18)],
)
def test_spots_have_the_instruments_geometry_and_stated_flux(preset, size, per_micron, direction):
    settings = CLEAN | {"exposures": 1, "wavelengths": [1.55], "channels": 1, "size": size, "static": 5}
    settings |= {"out_of_pupil": 0, "amplitude": 0, "wavelength_error": 0, "resolving_power": 500}
    obs = simulate(preset, **settings)
    spots = (obs.data - simulate(preset, spots=False, **settings).data)[0, 0]
    expected = complex(*obs.center) + per_micron * 1.55 * np.exp(
        1j * np.radians(direction + 90 * np.arange(4))
    )
    found = np.array([centroid(spots, place, 2.5) for place in expected])
    assert np.abs(found - expected).max() < 0.3
    assert abs(found.mean() - complex(*obs.center)) < 0.05
    near = np.hypot(*np.indices(spots.shape) - np.array([found[0].imag, found[0].real])[:, None, None]) < 8
    core = np.hypot(*np.indices(obs.psf.shape[1:]) - obs.psf.shape[1] // 2) < 8
    assert spots[near].sum() / obs.psf[0][core].sum() == pytest.approx(obs.spot_ratio[0], rel=0.15)


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.parametrize("error", [0, 0.2])
def test_the_stated_centre_is_as_wrong_as_asked(registered, error):
    settings = CLEAN | {"size": 21, "mask_radius": 0, "center_error": error, "registered": registered}
    misses = []
    for seed in range(8):
        obs = simulate("p1640", seed, **settings, offset=(0.3, -1.2))
        stated = (obs.centers @ [1, 1j]).ravel()
        misses += [
            centroid(im, at, 2) - at for im, at in zip(obs.data.reshape(-1, 21, 21), stated, strict=True)
        ]
    assert np.sqrt(np.mean(np.abs(misses) ** 2) / 2) == pytest.approx(error, abs=0.02 + error / 4)
    assert (np.ptp(stated.imag) > 0.3) != registered


def test_a_seed_gives_the_same_data_on_any_number_of_threads():
    with using(threads=2):
        twice = simulate("sphere", 3, **SMALL)
    np.testing.assert_array_equal(twice.data, simulate("sphere", 3, **SMALL).data)


def test_a_companion_changes_neither_speckles_nor_noise_elsewhere():
    obs, light = light_of(Companion(20, 90, 1e-4), "p1640", **SMALL)
    assert np.abs(light[..., 35:]).max() < 2e-3 * light.max()


def test_noise_is_that_of_the_photons_and_the_detector():
    settings = SMALL | {"gain": 2.5, "read_noise": 30}
    clean = simulate("gpi", noise=False, **settings).data * 2.5
    pulls = (simulate("gpi", **settings).data * 2.5 - clean) / np.sqrt(clean + 30**2)
    for part in (clean < np.median(clean), clean > np.quantile(clean, 0.9)):
        assert (pulls[part].mean(), pulls[part].std()) == pytest.approx((0, 1), abs=0.04)


def test_companions_see_the_flat_field_and_the_crosstalk():
    line = Companion(20, 0, 0.1, [0, 1, 0])
    settings = CLEAN | {"wavelengths": [1.58, 1.6, 1.62], "channels": 3, "crosstalk": 0.1}
    _, even = light_of(line, "p1640", **settings)
    np.testing.assert_allclose(even.sum((0, 2, 3)) / even.sum(), [0.1, 0.8, 0.1], atol=1e-3)
    _, uneven = light_of(line, "p1640", **settings | {"flat_error": 0.05})
    lit = even[0] > 1e-3 * even.max()
    flat = uneven[:, lit] / even[:, lit]
    assert flat.std() == pytest.approx(0.05, rel=0.2)
    assert flat.std(0).max() < 1e-3


def test_speckles_grow_with_wavelength_and_drift_with_time():
    obs = simulate("p1640", **CLEAN | {"exposures": 12, "wavelengths": [1.5, 1.7], "channels": 2})
    blue, red = obs.data[0]
    grown = ndimage.map_coordinates(blue, 30 + (np.indices(blue.shape) - 30) * 1.5 / 1.7)
    assert likeness(grown, red) > 0.85 > 0.5 > likeness(blue, red)
    soon, late = (np.mean([likeness(*obs.data[[t, t + lag], 1]) for t in range(4)]) for lag in (1, 8))
    assert 0.995 > soon > late > 0.7


def test_stars_share_speckles_only_as_far_as_asked():
    def mean_likeness(shared, same_instrument=True):
        settings = CLEAN | {"exposures": 1, "channels": 1, "apodization": 0.1, "mask_radius": 12, "drift": 0}
        stars = [
            simulate("p1640", seed, **settings, shared=shared, instrument_seed=0 if same_instrument else seed)
            for seed in range(8)
        ]
        return np.mean([likeness(a.data[0, 0], b.data[0, 0]) for a, b in zip(stars, stars[1:], strict=False)])

    # Intensities correlate as the square of the fields.
    assert mean_likeness(1.0) > 0.9
    assert mean_likeness(0.8) == pytest.approx(0.64, abs=0.15)
    assert abs(mean_likeness(0.0)) < 0.2
    assert abs(mean_likeness(0.8, same_instrument=False)) < 0.2


@given(
    preset=st.sampled_from(sorted(PRESETS)),
    seed=st.integers(0, 2**40),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(8, 40)),
    switches=st.fixed_dictionaries(dict.fromkeys(("spots", "halo", "registered", "mirror"), st.booleans())),
)
def test_any_small_shape_gives_finite_data(preset, seed, shape, switches):
    obs = simulate(preset, seed, exposures=shape[0], channels=shape[1], size=shape[2], **switches)
    assert obs.data.shape == (*shape, shape[2])
    assert np.isfinite(obs.data).all()
    assert np.isfinite(obs.psf).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"preset": "hubble"}, "p1640, gpi, sphere, charis"),
        ({"exposure": 3}, "no setting 'exposure'; try exposures"),
        ({"exposures": 0}, "exposures is 0"),
        ({"channels": 2.5}, "whole number"),
        ({"size": "61"}, "size is '61'"),
        ({"shared": 1.2}, "up to 1"),
        ({"static": np.nan}, "static is nan"),
        ({"photons": np.inf}, "photons is inf"),
        ({"spots": "no"}, "True or False"),
        ({"seed": -1}, "seed is -1"),
        ({"offset": (0, 80)}, "inside the frame"),
        ({"wavelengths": [1500, 1600]}, "microns"),
        ({"wavelengths": []}, "one value per channel"),
        ({"companions": [(20, 0, 1e-4)]}, "s4hci.Companion"),
        ({"size": 100_000}, "GB"),
    ],
)
def test_impossible_settings_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        simulate(**arguments)


def test_hcipy_is_imported_only_when_used():
    code = "import sys, s4hci.simulation; sys.exit('hcipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
