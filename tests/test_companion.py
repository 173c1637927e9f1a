import numpy as np
import pytest
from astropy import units as u
from astropy.modeling.models import BlackBody
from hypothesis import given
from hypothesis import strategies as st

from s4hci import Companion, InputError, Observation
from s4hci.companion import Source, template, throughput, with_sources

MICRONS = np.array([1.2, 1.4, 1.6])
FLUX = np.array([4.0, 2, 1])[:, None, None]
BANDS = {"YJH": (0.97, 1.8, 32), "YJ": (0.96, 1.33, 39), "H": (1.49, 1.8, 37), "JHK": (1.16, 2.37, 22)}


def gaussian(x, y, shape):
    rows, columns = np.indices(shape)
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * 1.6**2))


def blank(**changes):
    settings = {"psf": FLUX * gaussian(10, 10, (21, 21)), "center": (30.4, 27.8), "angles": [0, 30]}
    return Observation(np.zeros((2, 3, 55, 61)), MICRONS, **settings | changes)


def band(*limits):
    return Observation(np.zeros((1, limits[2], 1, 1)), np.linspace(*limits))


@given(st.floats(0, 60), st.floats(0, 360), st.booleans(), st.sampled_from([(21, 21), (20, 24)]))
def test_a_companion_is_the_psf_at_its_place_even_across_the_edge(separation, angle, mirror, shape):
    psf = FLUX * gaussian((shape[1] - 1) / 2, (shape[0] - 1) / 2, shape)
    obs = blank(psf=psf, mirror=mirror, north_offset=7)
    data = with_sources(obs, [Companion(separation, angle, 2.0, [1, 2, 3]).source(obs)])
    for cube, turn in zip(data, (-7, 23) if mirror else (7, 37), strict=True):
        direction = np.radians(90 + (-angle if mirror else angle) - turn)
        x, y = 30.4 + separation * np.cos(direction), 27.8 + separation * np.sin(direction)
        np.testing.assert_allclose(cube, [[[4]], [[4]], [[3]]] * gaussian(x, y, (55, 61)), atol=0.015)


@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 3, 2), (2, 1, 2)])
def test_a_companion_moves_with_the_star(shape):
    obs = blank(center=np.random.default_rng(0).uniform(24, 32, shape), angles=None)
    data = with_sources(obs, [Source(9 - 4j, np.ones(3))])
    for frame in np.ndindex(2, 3):
        x, y = obs.centers[frame]
        np.testing.assert_allclose(data[frame] / FLUX[frame[1]], gaussian(x + 9, y - 4, (55, 61)), atol=3e-3)


def test_the_mask_dims_a_companion_and_its_negative_takes_it_out():
    obs = blank(transmission=[[20, 1], [0, 0], [10, 0.5]])
    source = Companion(15, 0, 0.1).source(obs)
    data = with_sources(obs, [source])
    np.testing.assert_allclose(data[0].sum((1, 2)), 0.075 * obs.psf.sum((1, 2)), rtol=1e-3)
    assert np.abs(with_sources(obs.replace(data=data), [-source])).max() < 1e-7
    assert not obs.data.any()
    assert throughput(blank(), np.array([0, 5])).tolist() == [1, 1]


def test_quantities_are_converted():
    source = Companion(0.2 * u.arcsec, np.pi / 2 * u.rad, 1 * u.percent).source(blank(pixel_scale=10))
    assert source.offset == pytest.approx(-20)
    assert source.contrast == pytest.approx(0.01)


@pytest.mark.parametrize(
    "arguments",
    [
        (-1, 0, 1e-4),
        (10, np.nan, 1e-4),
        (10, "north", 1e-4),
        (10, 3 * u.m, 1e-4),
        (10, 0, None),
        (10, 0, 12 * u.mag),
        (10, 0, [1e-4, 2e-4, 3e-4]),
        ([10, 20], [0, 90], [1e-4, 1e-4]),
        (1 * u.arcsec, 0, 1e-4),
    ],
)
def test_impossible_companions_are_refused(arguments):
    with pytest.raises(InputError):
        Companion(*arguments).source(blank())


def test_flat_is_equal_contrast_and_white_is_equal_counts():
    assert template("flat", blank()).contrast.tolist() == [1, 1, 1]
    assert template("white", blank()).contrast == pytest.approx(np.array([1, 2, 4]) * 3 / 7)
    with pytest.raises(InputError, match="psf"):
        template("white", blank(psf=None))


def test_a_table_of_flux_is_divided_by_the_star():
    obs, microns = band(1.0, 2.0, 40), np.linspace(0.9, 2.1, 500)
    flux = BlackBody(4000 * u.K)(microns * u.um).value / microns**2
    table = np.column_stack([microns, flux])[::-1]
    assert template(table, obs.replace(star_temperature=4000)).contrast == pytest.approx(1, rel=1e-3)
    assert template(table, obs.replace(star_spectrum=table)).contrast == pytest.approx(1)
    assert np.all(np.diff(template(table, obs).contrast) > 0)


@pytest.mark.parametrize(
    "spectrum",
    ["M5", "T10", "", None, {}, [1, 2], [1, np.nan, 1], [np.inf, -np.inf, 1], [0, 0, 0], [1, 2, 3] * u.Jy]
    + [[[1.3, 1], [1.5, 1]], [[1200, 1], [1600, 1]], [[1, 2], [3]]],
)
def test_unusable_spectra_are_refused(spectrum):
    with pytest.raises(InputError, match="spectrum"):
        template(spectrum, blank())


@given(st.sampled_from("LTlt"), st.sampled_from(["", "0", "3.5", "9"]), st.floats(0.5, 5), st.integers(1, 9))
def test_every_dwarf_is_positive_with_a_mean_of_one(letter, digits, start, channels):
    contrast = template(letter + digits, band(start, 1.7 * start, channels)).contrast
    assert contrast.min() > 0
    assert contrast.mean() == pytest.approx(1)


def test_methane_deepens_through_the_t_dwarfs():
    obs = band(1.58, 1.68, 2)
    ratios = [np.divide(*template(name, obs).contrast) for name in ("L5", "T0", "T3", "T6", "T9")]
    assert ratios == sorted(ratios)
    assert ratios[0] < 1 < 2 < ratios[3]


@pytest.mark.parametrize("name", ["L0", "L4", "L8", "T2", "T6"])
@pytest.mark.parametrize("limits", BANDS.values(), ids=BANDS)
def test_dwarfs_resemble_the_spex_standards(real_data, name, limits):
    obs = band(*limits)
    real = template(np.loadtxt(real_data / "spex" / f"{name}.txt"), obs).contrast
    model = template(name, obs).contrast
    assert real @ model > 0.99 * np.linalg.norm(real) * np.linalg.norm(model)
