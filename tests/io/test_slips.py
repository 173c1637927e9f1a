"""Slips in what the user gives are converted or refused, and never give a wrong number."""

from functools import cache

import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable

import s4hci
from s4hci import InputError
from s4hci.io import read_spectrum
from s4hci.report.exports import write_species


@cache
def star():
    return s4hci.simulate("p1640", 1, exposures=3, channels=10, size=61, spots=False, center_error=0)


def read(folder, **keywords):
    np.save(folder / "cube.npy", star().data)
    return s4hci.read(folder / "cube.npy", wavelengths=star().wavelengths, **keywords)


@pytest.mark.parametrize(
    ("keyword", "words"),
    [
        ({"epoch": 2023.4}, "modified Julian"),
        ({"epoch": 2460091.5}, "modified Julian"),
        ({"pixel_scale": 0.01225}, r"arcseconds.*12\.25"),
        ({"negate_angles": "false"}, "True or False"),
        ({"per_second": "no"}, "True or False"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(keyword, words, tmp_path):
    with pytest.raises(InputError, match=words):
        s4hci.detect(read(tmp_path, **keyword))


@pytest.mark.parametrize("name", ["star.ecsv", "star.fits"])
@pytest.mark.parametrize(
    ("unit", "expected"), [(u.erg / u.s / u.cm**2 / u.AA, [10, 10]), (u.Jy, [2.998e-12, 2.998e-12 / 4])]
)
def test_a_stated_unit_of_flux_is_converted(name, unit, expected, tmp_path):
    QTable({"wavelength": [1e4, 2e4] * u.AA, "flux": [1.0, 1.0] * unit}).write(tmp_path / name)
    np.testing.assert_allclose(read_spectrum(tmp_path / name), np.transpose([[1, 2], expected]), rtol=1e-3)


@pytest.mark.parametrize("heading", ["separation_mas,transmission\n-,-", "separation,transmission\n[mas],-"])
def test_a_row_of_units_does_not_hide_the_names(heading, tmp_path):
    (tmp_path / "t.csv").write_text(heading + "\n0,0\n50,0.25\n150,1\n")
    obs = read(tmp_path, transmission=tmp_path / "t.csv", pixel_scale=10)
    np.testing.assert_allclose(obs.transmission, [[0, 0], [5, 0.25], [15, 1]])


def test_limits_refuse_the_search_of_other_values():
    found = s4hci.detect(star(), templates="flat", references=None)
    for other in star().replace(psf=10 * star().psf), star().replace(data=2 * star().data):
        with pytest.raises(InputError, match="another observation"):
            s4hci.limits(other, found=found)


def test_a_fit_with_the_exported_covariance_is_unbiased(tmp_path):
    planet = s4hci.Companion(20, 70, 5e-4)
    one = s4hci.characterize(s4hci.inject(star(), planet), planet, systematics={"star_flux": 0.5})
    spectrum, covariance = write_species(one, tmp_path / "b.dat", star_spectrum=np.ones(10))
    weights = np.linalg.inv(np.loadtxt(covariance)).sum(0)
    assert weights @ np.loadtxt(spectrum)[:, 1] / weights.sum() == pytest.approx(5e-4, rel=0.15)
    assert "relative error of 0.5" in spectrum.read_text()
