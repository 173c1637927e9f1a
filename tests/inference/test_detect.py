"""`detect`, on skies whose companions were propagated through the simulator's optics, and on real data."""

from functools import cache

import numpy as np
import pytest

import s4hci
from s4hci import Companion, InputError, detect, inject, simulate
from s4hci.geometry import from_polar
from s4hci.io import read_spectrum

SMALL = {"exposures": 5, "channels": 16, "size": 81, "center_error": 0}


@cache
def empty():
    return simulate("p1640", 1, **SMALL)


@cache
def searched():
    return detect(empty(), templates=["flat"])


def at_snr(snr, separation, angle, spectrum="flat"):
    """A companion that would have this S/N under the frozen filter if its spectrum were flat."""
    search = searched().search
    sensitivity = search.fit.read(search.residual.sensitivity[0], from_polar(separation, angle))
    return Companion(separation, angle, float(snr / sensitivity), spectrum)


def row_of(found, companion):
    table = found.candidates
    places = from_polar(table["separation"], table["position_angle"])
    distance = np.abs(places - from_polar(companion.separation, companion.position_angle))
    assert distance.min() < 1.5
    return table[distance.argmin()]


def test_an_empty_star_gives_normalised_maps_and_no_detection():
    found = searched()
    assert len(found.candidates) >= 10 and not len(found.detections)
    assert np.all(np.diff(found.candidates["significance"]) <= 0)
    assert found.snr.shape == (81, 81) and tuple(found.center) == (40, 40)
    assert np.isnan(found.snr[40, 40]) and np.isnan(found.snr[0, 0])
    assert np.nanmean(found.snr) == pytest.approx(0, abs=0.05)
    assert np.nanstd(found.snr) == pytest.approx(1, abs=0.1)
    assert np.nanmax(np.abs(found.significance) - np.abs(found.snr)) <= 0


@pytest.mark.parametrize(
    ("preset", "settings", "contrast"),
    [
        ("p1640", SMALL, 6e-5),
        ("gpi", {"exposures": 8, "size": 81}, 5e-6),
        ("sphere", {"exposures": 6, "channels": 20, "size": 91}, 6e-6),
        ("charis", {"exposures": 1, "size": 81}, 6e-5),
        ("gpi", {"exposures": 20, "channels": 1, "size": 81, "rotation": 60}, 1e-4),
    ],
)
def test_a_companion_is_the_only_detection_with_its_place_and_contrast(preset, settings, contrast):
    companion = Companion(23.3, 71, contrast)
    found = detect(simulate(preset, 2, companions=[companion], **settings))
    (row,) = found.detections
    assert (
        abs(from_polar(row["separation"], row["position_angle"]) - from_polar(23.3, 71))
        < 0.15 + 1.5 * found.fwhm / row["snr"]
    )
    assert abs(np.log(row["contrast"] / contrast)) < 0.05 + 3 / row["snr"]
    assert row["delta_mag"] == pytest.approx(-2.5 * np.log10(row["contrast"]))
    assert found.snr[round(row["y"]), round(row["x"])] == pytest.approx(row["snr"], rel=0.3)


@pytest.mark.parametrize("contrast", [3e-4, 3e-3, 0.02, 0.3])
def test_a_source_of_any_brightness_is_found_and_its_side_lobes_are_not(contrast):
    found = detect(simulate("p1640", 1, companions=[Companion(20, 200, contrast, "L2")], **SMALL))
    (row,) = found.detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((20, 200), abs=0.4)
    assert row["contrast"] == pytest.approx(contrast, rel=0.15)


def test_a_bright_source_does_not_hide_a_faint_one_on_its_ring():
    bright, faint = at_snr(90, 25, 30), at_snr(18, 25, 150)
    found = detect(inject(empty(), [bright, faint]), templates=["flat"])
    alone = row_of(detect(inject(empty(), faint), templates=["flat"]), faint)
    assert len(found.detections) == 2
    assert row_of(found, faint)["snr"] > 0.7 * alone["snr"]


def test_four_companions_on_one_ring_keep_their_signal():
    four = [at_snr(14, 24, angle) for angle in (10, 95, 215, 300)]
    together = detect(inject(empty(), four), templates=["flat"])
    alone = [row_of(detect(inject(empty(), one), templates=["flat"]), one)["snr"] for one in four]
    assert np.mean([row_of(together, one)["snr"] for one in four]) > 0.75 * np.mean(alone)


def test_the_bank_finds_a_real_t_dwarf_far_better_than_a_flat_template(real_data):
    spectrum = read_spectrum(real_data / "spex" / "T6.txt")
    companions = [Companion(25, angle, 4e-6, spectrum) for angle in (40, 170, 290)]
    obs = simulate("p1640", 3, companions=companions)
    bank, flat = detect(obs), detect(obs, templates=["flat"])
    assert [row_of(bank, one)["template"] for one in companions] == ["T6"] * 3
    x, y = (np.rint([row_of(bank, one)[axis] for one in companions]).astype(int) for axis in "xy")
    assert bank.snr[y, x].mean() > 1.5 * flat.snr[y, x].mean()


def test_zero_flux_changes_nothing_and_units_change_next_to_nothing():
    obs = empty()
    again = detect(inject(obs, Companion(20, 10, 0)), templates=["flat"])
    np.testing.assert_array_equal(again.snr, searched().snr)
    for unit in 3e-19, 7e11:
        scaled = detect(obs.replace(data=obs.data * unit, psf=obs.psf * unit), templates=["flat"])
        assert np.nanstd(scaled.snr - searched().snr) < 0.02
        assert scaled.candidates["contrast"][0] == pytest.approx(
            searched().candidates["contrast"][0], rel=0.03
        )


@pytest.mark.parametrize(("preset", "contrast"), [("p1640", 2e-5), ("gpi", 3e-6)])
def test_flawed_data_keep_their_companion_and_gain_no_other(preset, contrast):
    companion, rng = Companion(25, 250, contrast), np.random.default_rng(0)
    obs = simulate(preset, 4, companions=[companion], exposures=10, size=81)
    data = obs.data.copy()
    data[..., rng.integers(81, size=15), rng.integers(81, size=15)] = 30 * data.max()
    data[rng.random(data.shape) < 0.01] = data[..., 12:14, :] = np.nan
    data[:, 9] = data[6] = 0
    clean, flawed = detect(obs), detect(obs.replace(data=data))
    assert len(flawed.detections) == 1
    assert row_of(flawed, companion)["significance"] > 0.85 * row_of(clean, companion)["significance"]


def test_nothing_is_searched_where_a_companion_stays_on_one_speckle():
    with pytest.raises(InputError, match="moves too little"):
        detect(simulate("gpi", size=61, exposures=8, channels=1, rotation=3))
    found = detect(simulate("gpi", size=81, exposures=8, channels=1, rotation=6))
    assert np.isnan(found.snr[40, 55]) and np.isfinite(found.snr[40, 65])
    assert not len(found.detections)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"templates": []}, "No template"),
        ({"templates": ["M5"]}, "unknown"),
        ({"method": s4hci.S4}, "not a speckle model"),
        ({"device": "tpu"}, "unknown"),
        ({"threads": 0}, "1 or more"),
        ({"memory": 0.01}, r"needs about 0\.\d\d GB"),
        ({"memory": -1}, "positive"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        detect(empty(), **settings)
