from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable, Table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from s4hci import InputError
from s4hci.geometry import from_polar, to_polar
from s4hci.inference.systematics import systematic_errors
from s4hci.report.exports import write_ecsv, write_orbitize, write_species
from s4hci.results.bands import band_weights, binning


def test_the_mean_leaves_out_dead_channels_and_counts_correlations(made):
    assert made.contrast == pytest.approx(7e-5 / 3)
    assert made.contrast_error == pytest.approx(23**0.5 * 1e-6 / 3)
    np.testing.assert_allclose(made.upper_limits, [16e-6, 26e-6, np.nan, 49e-6])


def test_bins_average_the_live_channels(made):
    two = made.binned(2)
    np.testing.assert_allclose(two.wavelengths, [1.55, 1.8])
    np.testing.assert_allclose(two.spectrum, [1.5e-5, 4e-5])
    np.testing.assert_allclose(two.spectrum_covariance, [[2.5e-12, 1e-12], [1e-12, 9e-12]])
    edges = made.binned([1000, 1450, 1650, 1750, 1800] * u.nm)
    np.testing.assert_allclose(edges.spectrum, [1.5e-5, np.nan, 4e-5])
    assert np.isnan(edges.spectrum_covariance[1]).all()


def test_a_finely_sampled_star_gives_the_same_flux_binned_or_not(made):
    star = np.column_stack([np.linspace(1, 2.2, 50), np.full(50, 3e-11)])
    np.testing.assert_allclose(made.binned(2).flux(star)[0].value, [4.5e-16, 12e-16])


@given(st.integers(1, 40), st.integers(1, 40))
def test_every_channel_is_in_one_bin_and_bins_are_even(channels, bins):
    members = binning(np.linspace(1, 2, channels), min(bins, channels))
    assert (members.sum(0) == 1).all()
    assert np.ptp(members.sum(1)) <= 1


@pytest.mark.parametrize("bins", [0, 5, 2.5, True, "4", [1.7, 1.6], [1500, 1800], [1.5], [1.5, np.nan]])
def test_bad_bins_are_refused(made, bins):
    with pytest.raises(InputError, match="bins is"):
        made.binned(bins)


def test_a_band_weights_channels_by_the_stars_light(made):
    band = made.band((1.45, 1.65))
    assert band["contrast"] == pytest.approx(1.25e-5, rel=1e-3)
    assert band["contrast_error"] == pytest.approx(np.hypot(46**0.5 / 4, 1.25) * 1e-6, rel=1e-3)
    assert band["delta_mag"] == pytest.approx(12.258, abs=1e-3)
    assert np.isnan(replace(made, relative=True).band()["delta_mag"])
    assert np.isnan(replace(made, detected=False).band()["delta_mag"])
    np.testing.assert_allclose(band_weights(made.wavelengths, "H") / 2000 * 0.29, [0.6, 1, 1, 0.3], atol=0.01)


@pytest.mark.parametrize("band", ["J", "Q", (1.7, 2.2), (1.6, 1.6), 1.6])
def test_a_band_that_the_channels_do_not_cover_is_refused(made, band):
    with pytest.raises(InputError, match="band"):
        made.band(band)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(5, 355))
def test_polar_errors_are_those_of_random_draws(made, angle):
    draws = np.random.default_rng(0).multivariate_normal([0, 0], made.position_covariance, 20000) @ [1, 1j]
    expected = np.cov(to_polar(from_polar(20, angle) + draws))
    got = replace(made, position_angle=angle).polar_covariance(systematics=False)
    np.testing.assert_allclose(got, expected, rtol=0.05, atol=0.005)


def test_orbitize_errors_hold_the_systematics(made, tmp_path):
    (row,) = Table.read(write_orbitize(made, tmp_path / "b.csv"))
    angle_error = np.hypot(np.degrees(0.2**0.5 / 20), 0.5)
    assert (row["epoch"], row["object"], row["sep"], row["pa"]) == (60000.5, 1, 200, 90)
    assert row["sep_err"] == pytest.approx(10 * 0.29**0.5)
    assert row["pa_err"] == pytest.approx(angle_error)
    assert row["seppa_corr"] == pytest.approx(np.degrees(0.03 / 20) / 0.29**0.5 / angle_error)


def test_orbitize_objects_follow_the_epochs(made, tmp_path):
    def objects(rows, **options):
        return list(Table.read(write_orbitize(rows, tmp_path / "b.csv", overwrite=True, **options))["object"])

    later = replace(made, epoch=61000.0)
    assert objects([made, made]) == [1, 2]
    assert objects([made, later]) == [1, 1]
    assert objects([made, made, later], objects=[2, 1, 2]) == [2, 1, 2]
    for unclear in ([made, made, later], []):
        with pytest.raises(InputError, match="unclear"):
            objects(unclear)


@pytest.mark.parametrize(
    "lack", [{"detected": False}, {"oriented": False}, {"pixel_scale": None}, {"epoch": None}]
)
def test_orbitize_gets_only_calibrated_detections(made, tmp_path, lack):
    with pytest.raises(InputError, match="orbitize"):
        write_orbitize(replace(made, **lack), tmp_path / "b.csv")
    assert not list(tmp_path.iterdir())


def test_species_gets_flux_with_statistical_errors_and_no_dead_channel(made, tmp_path):
    spectrum, covariance = map(np.loadtxt, write_species(made, tmp_path / "b.dat"))
    np.testing.assert_allclose(spectrum[:, :2], [[1.5, 2e-16], [1.6, 4e-16], [1.8, 4e-16]])
    np.testing.assert_allclose(covariance * 1e34, [[16, 4, 0], [4, 16, 4], [0, 4, 9]], atol=1e-9)
    np.testing.assert_allclose(spectrum[:, 2] ** 2, np.diag(covariance))
    for lack, cause in (({"relative": True}, "relative"), ({"star_spectrum": None}, "star's spectrum")):
        with pytest.raises(InputError, match=cause):
            write_species(replace(made, **lack), tmp_path / "c.dat")


def test_ecsv_keeps_units_and_text(made, tmp_path):
    table = QTable.read(write_ecsv(made, tmp_path / "b.ecsv"))
    np.testing.assert_array_equal(table["covariance"], made.spectrum_covariance)
    assert table["flux"][0].to_value("W m-2 um-1") == pytest.approx(2e-16, abs=0)
    assert table.meta["name"] == made.name
    assert table.meta["position"]["position_angle_deg"] == 90


def test_ecsv_names_what_is_not_calibrated(made):
    table = replace(made, relative=True, oriented=False, pixel_scale=None, detected=False).table()
    assert {"relative_contrast", "upper_limit"} <= set(table.colnames)
    assert not {"contrast", "flux"} & set(table.colnames)
    assert not [key for key in table.meta["position"] if "position_angle" in key or "mas" in key]


@pytest.mark.parametrize("write", [write_ecsv, write_orbitize, write_species])
def test_no_file_is_lost(made, tmp_path, write):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(InputError, match="exists"):
        write(made, tmp_path / "mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
    with pytest.raises(InputError, match="cannot be written"):
        write(made, tmp_path / "absent" / "file")


def test_systematics_come_from_the_user_then_the_observation(empty):
    errors, origins = systematic_errors(empty.replace(center_error=0.07), {"north": 6 * u.arcmin})
    assert errors == pytest.approx({"center": 0.07, "pixel_scale": 0.003, "north": 0.1, "star_flux": 0.05})
    assert list(origins.values()) == ["the observation", "default", "given", "default"]
    errors, _ = systematic_errors(empty, {"center": 9.6 * u.mas, "pixel_scale": 0.192 * u.mas})
    assert (errors["center"], errors["pixel_scale"]) == pytest.approx((0.5, 0.01))
    errors, _ = systematic_errors(empty.replace(oriented=False, relative=True, pixel_scale=None))
    assert np.isnan([errors["north"], errors["star_flux"], errors["pixel_scale"]]).all()


@pytest.mark.parametrize("bad", [{"centre": 1}, {"star_flux": 5}, {"north": -1}, {"north": "a"}, 0.1])
def test_bad_systematics_are_refused(empty, bad):
    with pytest.raises(InputError):
        systematic_errors(empty, bad)
