import pickle
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
from astropy import units as u
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

import s4hci
from s4hci import InputError, Observation
from s4hci.observation import channel_means

DATA = np.arange(2 * 3 * 5 * 7, dtype="f4").reshape(2, 3, 5, 7)
MICRONS = np.array([1.2, 1.4, 1.6])


def observe(**changes):
    return Observation(**{"data": DATA, "wavelengths": MICRONS} | changes)


@pytest.mark.parametrize(
    "data", [DATA.astype(">f8"), DATA.astype(">f4"), DATA.astype("u2"), DATA.tolist(), DATA * u.adu]
)
def test_data_become_native_single_precision(data):
    obs = observe(data=data)
    assert obs.data.dtype == np.dtype("=f4")
    np.testing.assert_array_equal(obs.data, DATA)


def test_three_axes_are_one_exposure_or_one_channel():
    assert observe(data=DATA[0]).data.shape == (1, 3, 5, 7)
    obs = Observation(DATA[0], 3.8, np.ones((3, 3)), np.zeros((3, 1)), variance=DATA[0], mask=DATA[0] > 9)
    assert obs.data.shape == obs.variance.shape == obs.mask.shape == (3, 1, 5, 7)
    assert (obs.psf.shape, obs.angles.shape) == ((1, 3, 3), (3,))


def test_data_are_shared_and_cannot_be_changed_through_the_observation():
    obs = observe()
    assert np.shares_memory(obs.data, DATA)
    assert DATA.flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        obs.data[0] = 0
    with pytest.raises(FrozenInstanceError):
        obs.mirror = True


def test_quantities_become_plain_numbers():
    obs = observe(
        wavelengths=[1200 * u.nm, 1.4 * u.um, 16000 * u.AA],
        angles=[0, np.pi] * u.rad,
        center=[3, 2] * u.pix,
        pixel_scale=0.02 * u.arcsec / u.pix,
        mask_radius=0.1 * u.arcsec,
        north_offset=30 * u.arcmin,
        diameter=800 * u.cm,
        exposure_times=2 * u.min,
        epoch=Time("2000-01-01"),
    )
    assert obs.wavelengths == pytest.approx(MICRONS)
    assert obs.rotations == pytest.approx([0.5, 180.5])
    assert (obs.pixel_scale, obs.mask_radius, obs.diameter, obs.epoch) == pytest.approx((20, 5, 8, 51544))
    assert obs.exposure_times.tolist() == [120, 120]
    assert obs.centers.tolist() == [[[3, 2]] * 3] * 2


def test_a_star_spectrum_in_janskys_becomes_flux_per_wavelength():
    expected = 1e-26 * 2.99792458e14 / MICRONS**2
    assert observe(star_spectrum=np.ones(3) * u.Jy).star_spectrum == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_masked_array_adds_to_the_mask():
    obs = observe(data=np.ma.masked_less(DATA, 4), mask=DATA > 200)
    np.testing.assert_array_equal(obs.mask, (DATA < 4) | (DATA > 200))


def test_angles_orient_an_observation():
    assert not observe().oriented
    assert not observe().replace(name="Vega").oriented
    assert observe().replace(angles=[0, 1]).oriented
    assert not observe(angles=[0, 1], oriented=False).oriented


def test_copies_keep_everything_and_do_not_search_for_the_star():
    obs = observe(transmission=[[9, 5, 0], [1, 0.5, 0]], star_spectrum=[[1, 2], [2, 2]], mirror=True)
    for copy in (obs.replace(gain=2), pickle.loads(pickle.dumps(obs))):
        assert not copy.has_center
        assert copy.mirror
        assert copy.transmission.tolist() == [[0, 0], [5, 0.5], [9, 1]]
        assert copy.star_spectrum.tolist() == [2, 2, 2]
    assert repr(obs) == "<Observation: 2 exposures, 3 channels (1.2 to 1.6 um), 7 x 5 px>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", DATA[0, 0]),
        ("data", DATA[:0]),
        ("data", DATA.swapaxes(0, 1)),
        ("data", "cube.fits"),
        ("data", DATA * 1j),
        ("wavelengths", [1200, 1400, 1600]),
        ("wavelengths", [1.2, 1.6, 1.4]),
        ("wavelengths", [1.2, np.nan, 1.6]),
        ("wavelengths", MICRONS * u.kg),
        ("angles", [10]),
        ("angles", [0, np.inf]),
        ("angles", np.ma.masked_equal([0, -999], -999)),
        ("psf", np.ones((2, 5, 5))),
        ("psf", np.zeros((3, 5, 5))),
        ("center", (2, 6)),
        ("center", (1, 2, 3)),
        ("mask_radius", -1),
        ("pixel_scale", 0),
        ("gain", [1, 2]),
        ("variance", np.ones((7, 5))),
        ("mask", np.ones((2, 5, 7))),
        ("mirror", "False"),
        ("transmission", [[0, 0], [5, 50], [9, 100]]),
        ("transmission", np.empty((0, 2))),
        ("exposure_times", [1, 2, 3]),
        ("exposure_times", [60, -1]),
        ("spot_ratio", -1e-4),
        ("star_spectrum", [1, 0, 1]),
        ("star_spectrum", [1, np.inf, 1]),
        ("star_spectrum", [[1.3, 1], [2, 1]]),
    ],
)
def test_impossible_values_are_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        observe(**{name: value})


def test_an_angle_needs_a_pixel_scale():
    with pytest.raises(InputError, match="pixel scale"):
        observe(mask_radius=90 * u.mas)


@given(st.floats(-1, 1), st.integers(1, 20), st.booleans())
def test_channel_means_of_a_line_are_its_values(slope, channels, falling):
    microns, wavelengths = np.linspace(0.5, 3, 30), np.linspace(1.2, 1.8, channels)[:: -1 if falling else 1]
    table = np.column_stack([microns, 5 + slope * microns])
    table[7, 1] = np.nan
    assert channel_means("line", table, wavelengths) == pytest.approx(5 + slope * wavelengths)


def test_channel_means_average_what_is_finer_than_a_channel():
    microns = np.linspace(1, 2, 5000)
    table = np.column_stack([microns, 1 + np.cos(2 * np.pi * microns / 0.04)])
    assert channel_means("ripple", table, MICRONS) == pytest.approx(1, abs=0.02)


def test_reading_the_centre_changes_nothing_else():
    sky = s4hci.simulate("charis", exposures=2, channels=6, size=61)
    obs = Observation(sky.data, sky.wavelengths)
    before = {field.name: vars(obs)[field.name] for field in fields(obs)}
    np.testing.assert_allclose(obs.center.mean((0, 1)), sky.centers.mean((0, 1)), atol=0.5)
    assert all(vars(obs)[name] is value for name, value in before.items())
    assert not obs.has_center and not obs.replace(name="other").has_center
