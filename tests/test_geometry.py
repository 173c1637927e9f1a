import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from s4hci.geometry import (
    Sampler,
    from_polar,
    lanczos,
    offsets,
    polar,
    rescale,
    rotation,
    shift,
    to_detector,
    to_polar,
)

SHAPE = (41, 47)
angles = st.floats(-360, 360)
nudges = st.tuples(st.floats(-4, 4), st.floats(-4, 4))


def gaussian(x, y, sigma=2.0, shape=SHAPE):
    rows, columns = np.indices(shape)
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2)).astype("f4")


def linear_maps(nudge, angle):
    center = np.add((23, 20), nudge)
    return [
        shift(SHAPE, nudge),
        shift(SHAPE, [nudge, nudge[::-1]], (30, 52)),
        rescale(SHAPE, center, [0.7, 1.6], 33),
        polar(SHAPE, center, np.arange(3, 30), np.linspace(0, 6, 20)),
        rotation(SHAPE, center, angle, mirror=True),
        Sampler.at(np.linspace(-9, 60, 11), np.linspace(-3, 44, 11), SHAPE, wrap=True),
    ]


@given(nudges, angles)
def test_each_transpose_is_the_adjoint(nudge, angle):
    rng = np.random.default_rng(0)
    for forward in linear_maps(nudge, angle):
        x = rng.standard_normal((2, *SHAPE))
        y = rng.standard_normal(forward(x).shape)
        assert np.vdot(forward(x), y) == pytest.approx(np.vdot(x, forward.T(y)), abs=1e-8)


def test_maps_run_on_any_array_library_and_keep_single_precision():
    images = np.random.default_rng(0).standard_normal((2, *SHAPE), "f4")
    for forward in linear_maps((0.3, -1.2), 25):
        there = forward(strict.asarray(images))
        back = forward.T(there)
        assert there.dtype == back.dtype == strict.float32
        np.testing.assert_allclose(np.from_dlpack(back), forward.T(forward(images)), atol=1e-5)


@given(nudges)
def test_a_shifted_gaussian_is_the_gaussian_at_the_new_place(nudge):
    moved = shift(SHAPE, nudge)(gaussian(22, 19, 1.3))
    np.testing.assert_allclose(moved, gaussian(22 + nudge[0], 19 + nudge[1], 1.3), atol=3e-3)


@given(st.floats(0, 1), st.floats(1, 3))
def test_interpolation_keeps_a_constant(fraction, width):
    # A ripple here would print a grid of a bright halo into every rescaled channel.
    assert lanczos(np.array([30 + fraction]), 61, width).sum() == pytest.approx(1, abs=1e-5)


def test_a_whole_pixel_shift_is_exact_and_brings_in_zeros():
    image = np.random.default_rng(0).random(SHAPE)
    np.testing.assert_allclose(
        shift(SHAPE, (3, -2))(image), np.pad(image[2:, :-3], ((0, 2), (3, 0))), atol=1e-6
    )


@given(nudges, st.floats(0.5, 1.8))
def test_rescaling_magnifies_about_the_centre(nudge, step):
    x, y = 23 + nudge[0], 20 + nudge[1]
    scaled = rescale(SHAPE, (x, y), step, 40)(gaussian(x + 5, y - 3, 3))
    np.testing.assert_allclose(
        scaled, gaussian(19.5 + 5 / step, 19.5 - 3 / step, 3 / step, (40, 40)), atol=3e-3
    )


def test_shrinking_does_not_alias():
    stripes = np.cos(0.9 * np.pi * np.arange(101)) * np.ones((101, 1))
    assert np.abs(rescale((101, 101), (50, 50), 2, 21)(stripes)).max() < 0.01


@pytest.mark.parametrize(("mirror", "x"), [(False, 17.32), (True, -17.32)])
def test_rotation_by_30_degrees_follows_pyklip_and_vip(mirror, x):
    turned = rotation((61, 65), (31, 29), 30, mirror)(gaussian(51, 29, shape=(61, 65)))
    np.testing.assert_allclose(turned, gaussian(31 + x, 39, shape=(61, 65)), atol=0.01)
    assert to_detector(complex(x, 10), 30, mirror) == pytest.approx(20, abs=1e-3)


@given(nudges)
def test_the_polar_transform_is_exact_for_a_quadratic(nudge):
    def surface(x, y):
        return 1 + 0.3 * x - 0.2 * y + 0.01 * x * y - 0.02 * x**2

    x, y, radii, turns = 23 + nudge[0], 20 + nudge[1], np.arange(1, 13.0), np.linspace(0, 6, 17)
    values = polar(SHAPE, (x, y), radii, turns)(surface(*np.indices(SHAPE)[::-1]))
    np.testing.assert_allclose(
        values, surface(x + np.outer(radii, np.cos(turns)), y + np.outer(radii, np.sin(turns))), atol=1e-4
    )


def test_beyond_the_edge_is_zero_unless_it_wraps():
    image, x, y = np.arange(20.0).reshape(4, 5), np.array([-3.0, 7, 1]), np.array([1.0, 2, 9])
    assert Sampler.at(x, y, (4, 5))(image).tolist() == [0, 0, 0]
    assert Sampler.at(x, y, (4, 5), wrap=True)(image).tolist() == [7, 12, 0]


def test_north_is_up_and_east_is_left():
    np.testing.assert_allclose(from_polar(2, np.array([0, 90, 180, 270])), [2j, -2, -2j, 2], atol=1e-12)
    assert offsets((3, 4), (1, 2))[0, 3] == 2 - 2j


@given(st.floats(0.1, 100), angles)
def test_position_angles_come_back(separation, angle):
    length, found = to_polar(from_polar(separation, angle))
    assert (length, (found - angle + 180) % 360) == pytest.approx((separation, 180))
    assert 0 <= found < 360


def test_due_north_is_not_360_degrees():
    assert to_polar(1e-17 + 1j)[1] == 0
