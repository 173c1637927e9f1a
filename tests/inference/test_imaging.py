from functools import cache

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import s4hci
from s4hci import Disk, InputError

RING = Disk(18, 60, 30, flux=1e-2)


@cache
def empty():
    return s4hci.simulate("charis", 3, exposures=10, channels=1, size=61, spots=False, rotation=80)


@cache
def picture():
    return s4hci.image(s4hci.inject(empty(), RING))


def test_a_ring_keeps_its_flux():
    truth, known = picture().blurred(RING), np.isfinite(picture().flux)
    assert np.linalg.norm((picture().flux - truth)[known]) < 0.4 * np.linalg.norm(truth[known])


def test_an_empty_star_agrees_with_zero():
    sky = s4hci.image(empty())
    assert np.nanmean(np.abs(sky.flux / sky.error) > 3) < 0.01


def test_a_fitted_ring_is_the_injected_one():
    fit = picture().fit(Disk(20, 55, 40))
    for name, largest in {"radius": 1, "inclination": 4, "position_angle": 4, "flux": 4e-3}.items():
        assert abs(fit.values[name] - getattr(RING, name)) < 3 * fit.errors[name] < 3 * largest
    assert picture().chi_square(RING) < picture().chi_square(Disk(18, 60, 60, flux=1e-2))


def test_the_near_side_is_ninety_degrees_before_the_major_axis():
    image = Disk(18, 60, 0, anisotropy=0.5).contrast(empty())
    rows, columns = np.indices(image.shape[-2:]) - 30
    assert np.sum(image * columns) > 0 and np.sum(image * rows**2) > np.sum(image * columns**2)


def test_the_image_is_saved_with_its_sky_coordinates(tmp_path):
    with fits.open(picture().save(tmp_path)) as hdus:
        np.testing.assert_array_equal(hdus[0].data, picture().flux)
        assert abs(WCS(hdus[0].header).pixel_scale_matrix[1, 1]) > 0


def test_what_cannot_be_imaged_is_refused():
    with pytest.raises(InputError, match="shape"):
        picture().chi_square(np.zeros((5, 5)))
    with pytest.raises(InputError):
        s4hci.image(empty().replace(angles=np.zeros(10)))
