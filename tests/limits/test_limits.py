"""The stated limits, against companions planted through the public functions and found by full refits."""

from dataclasses import fields
from functools import cache

import numpy as np
import pytest
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import s4hci
from s4hci import Companion, InputError
from s4hci.geometry import from_polar, offsets
from s4hci.inference.limits import chance_above

SMALL = {"exposures": 4, "channels": 12, "size": 81}


@cache
def star(seed=0):
    return s4hci.simulate("p1640", seed, **SMALL)


@cache
def searched(seed=0):
    return s4hci.detect(star(seed), templates=["flat"])


@cache
def limits(seed=0):
    return s4hci.limits(star(seed), found=searched(seed))


def planted(curve, column, separations, turn):
    return [
        Companion(r, 97 * turn + 137 * index, curve[column][curve["separation"] == r][0])
        for index, r in enumerate(separations)
    ]


def recovered(found, companion):
    """The significance of the peak at a companion, and whether that is a detection."""
    offset = from_polar(companion.separation, companion.position_angle)
    x, y = found.center + (offset.real, offset.imag)
    near = found.candidates[np.hypot(found.candidates["x"] - x, found.candidates["y"] - y) < found.fwhm]
    if not len(near):
        return found.significance[round(y), round(x)], False
    return near["significance"][0], near["detected"][0]


def test_propagated_companions_at_the_limit_come_out_at_five_sigma():
    results = []
    for seed in range(3):
        for turn in range(3):
            companions = planted(limits(seed).curve, "contrast", np.array([16, 22, 28, 33]) + turn, turn)
            found = s4hci.detect(s4hci.simulate("p1640", seed, companions, **SMALL), templates=["flat"])
            results += [recovered(found, companion)[0] for companion in companions]
    assert np.mean(results) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize(("column", "share"), [("contrast_50", 0.5), ("contrast_95", 0.95)])
def test_the_stated_completeness_holds(column, share):
    hits = []
    for seed in range(3):
        for turn in range(3):
            companions = planted(limits(seed).curve, column, np.array([16, 22, 28, 33]) + turn, turn + 3)
            found = s4hci.detect(s4hci.inject(star(seed), companions), templates=["flat"])
            hits += [recovered(found, companion)[1] for companion in companions]
    assert stats.binomtest(int(sum(hits)), len(hits), share).pvalue > 0.005


def test_the_limit_holds_on_beta_pic(real_data):
    obs = s4hci.read(real_data / "naco-beta-pic", wavelengths="3.8", center=(51.1, 51.0))
    stated, results = s4hci.limits(obs), []
    assert np.isnan(stated.maps[0, 63, 63]) and "taken out" in stated.notes[0]
    for turn in range(4):
        companions = planted(stated.curve, "contrast", np.array([23, 28, 33, 38]) + turn, turn)
        found = s4hci.detect(s4hci.inject(obs, companions))
        results += [recovered(found, companion)[0] for companion in companions]
    assert np.mean(results) == pytest.approx(5, abs=0.75)  # 16 draws of a unit normal


@pytest.mark.parametrize("method", [s4hci.KLIP(), s4hci.LOCI(), s4hci.PCA(), s4hci.S4(15, 9)], ids=repr)
def test_every_method_shows_five_sigma_at_its_own_limit(method):
    settings = {"method": method, "templates": ["flat"], "separations": (24, 28)}
    plain = s4hci.detect(star(), **settings)
    stated = s4hci.limits(star(), separations=(24, 28), found=plain)
    assert list(stated.curve["separation"]) == [24, 25, 26, 27, 28]
    gains = []
    for turn in range(2):
        rows, columns = np.array([(40, 66), (16, 30)] if turn else [(66, 40), (30, 16)]).T
        places = offsets(plain.snr.shape, plain.center)[rows, columns]
        contrasts = stated.maps[0, rows, columns]
        companions = [
            Companion(abs(z), np.angle(z / 1j, deg=True), c) for z, c in zip(places, contrasts, strict=True)
        ]
        found = s4hci.detect(s4hci.inject(star(), companions), **settings)
        gains += list(found.significance[rows, columns])
    assert np.median(gains) == pytest.approx(5, rel=0.3)


@pytest.mark.parametrize("method", [None, s4hci.KLIP()], ids=repr)
def test_zero_flux_reproduces_the_plain_run_bit_for_bit(method):
    obs = s4hci.simulate("gpi", exposures=4, channels=4, size=61, registered=False)
    plain, zero = (s4hci.detect(o, method) for o in (obs, s4hci.inject(obs, Companion(20, 30, 0.0, "T6"))))
    np.testing.assert_array_equal(zero.template_snr, plain.template_snr)
    np.testing.assert_array_equal(zero.candidates.as_array(), plain.candidates.as_array())


def test_a_bright_companion_is_taken_out_first():
    curve = limits().curve
    obs = s4hci.inject(star(), Companion(25, 0, 20 * curve["contrast"][24]))
    beside = s4hci.limits(obs, templates=["flat"])
    assert np.isnan(beside.maps[0, 65, 40]) and beside.curve["coverage"][24] < 1
    assert np.nanmedian(beside.maps[0, :40] / limits().maps[0, :40]) == pytest.approx(1, abs=0.25)


def test_curve_map_and_completeness_agree():
    stated, radius = limits(), np.abs(offsets(limits().maps.shape, limits().center))
    for row, shares in zip(stated.curve[15:35], stated.completeness[0, 15:35], strict=True):
        ring = stated.maps[0, np.abs(radius - row["separation"]) < 0.5]
        assert 1 / np.mean(1 / ring) == pytest.approx(row["contrast"], rel=0.1)
        assert np.all(np.diff(shares) > -1e-12)
        at = np.interp([row["contrast_50"], row["contrast_95"]], stated.contrasts, shares)
        assert at == pytest.approx([0.5, 0.95], abs=0.02)
        assert row["photon_limit"] < row["contrast"] < row["raw_contrast"] and 0 < row["throughput"] < 1
        assert row["delta_mag"] == pytest.approx(-2.5 * np.log10(row["contrast"]))
        assert row["separation_mas"] == pytest.approx(19.2 * row["separation"])
    lenient = s4hci.limits(star(), found=searched(), false_alarm_probability=0.3)
    assert np.nanmedian(lenient.curve["contrast_50"] / stated.curve["contrast_50"]) < 0.95
    np.testing.assert_array_equal(lenient.curve["contrast"], stated.curve["contrast"])


def test_limits_hold_only_plain_values_and_repeat():
    again = s4hci.limits(star(), templates=["flat"])
    np.testing.assert_array_equal(again.maps, limits().maps)
    plain = (np.ndarray, QTable, tuple, str, float, bool, type(None))
    assert all(isinstance(getattr(again, field.name), plain) for field in fields(again))


def test_the_photon_limit_is_that_of_an_ideal_filter():
    obs, row = star(), limits().curve[27]
    ring = np.abs(np.abs(offsets(obs.data.shape, obs.center)) - 28) < 0.75
    variance = np.median(obs.data.mean(0)[:, ring], 1) / obs.gain / len(obs.data)
    error = np.sum(obs.psf.astype(float) ** 2 / variance[:, None, None]) ** -0.5
    assert row["photon_limit"] == pytest.approx(5 * error / np.interp(28, *obs.transmission.T), rel=0.05)


def test_the_coronagraph_makes_limits_shallower():
    open_, half = (
        s4hci.limits(star().replace(transmission=table), templates=["flat"]).curve
        for table in (None, [[0, 0.5], [100, 0.5]])
    )
    assert np.nanmedian(half["contrast"] / open_["contrast"]) == pytest.approx(2, rel=0.05)
    assert open_["near_mask"][13] and not open_["near_mask"][25] and not half["near_mask"].any()


def reasons(stated):
    curve = stated.curve
    for name in "contrast", "contrast_50", "throughput", "delta_mag":
        np.testing.assert_array_equal(np.isnan(curve[name]), curve["reason"] != "")
    np.testing.assert_array_equal(np.isnan(stated.completeness).all(2).ravel(), curve["reason"] != "")
    return dict(zip(curve["separation"], curve["reason"], strict=True))


def test_every_nan_has_its_reason():
    why = reasons(s4hci.limits(star(), separations=(2, 500), found=searched()))
    assert (why[2], why[9], why[10]) == ("under the mask", "under the mask", "too near the mask to search")
    assert (why[20], why[50]) == ("", "not searched")
    hidden = s4hci.limits(star(), templates=["flat"], separations=(1, 5))
    assert set(reasons(hidden).values()) == {"under the mask"} and np.isnan(hidden.maps).all()


def test_an_opaque_ring_has_no_throughput():
    obs = star().replace(transmission=[[0, 0], [20, 0], [22, 1], [100, 1]])
    stated = s4hci.limits(obs, templates=["flat"])
    why = reasons(stated)
    assert why[14] == why[20] == "no throughput" and why[26] == ""
    assert np.isnan(stated.maps[0, 40, 55])


def test_a_model_that_absorbs_sources_has_no_throughput(monkeypatch):
    found = searched()
    monkeypatch.setattr(s4hci.WhitenedS4, "fit", lambda *_: found.search.fit.filter)
    stated = s4hci.limits(star(), separations=(15, 30), found=found)
    assert set(reasons(stated).values()) == {"no throughput"} and np.isnan(stated.maps).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"false_alarm_probability": 0}, "between"),
        ({"false_alarm_probability": "0.01"}, "between"),
        ({"separations": (30, 20)}, "in that order"),
        ({"separations": 20}, "in that order"),
        ({"method": s4hci.KLIP()}, "already decides"),
        ({"found": "results/"}, "no fitted model"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        s4hci.limits(star(), **{"found": searched()} | arguments)


def test_the_search_of_another_star_is_refused():
    with pytest.raises(InputError, match="another observation"):
        s4hci.limits(star(1), found=searched(0))


@given(st.floats(2, 9), st.floats(0, 15))
def test_the_peak_follows_the_noncentral_chi_law(threshold, snr):
    expected = stats.ncx2.sf(threshold**2, 3, max(snr, 1e-3) ** 2)
    assert chance_above(np.array(threshold), np.array(snr)) == pytest.approx(expected, abs=1e-6)
