"""Crowded, bright and odd sources, and the things that only look like one."""

from functools import cache

import numpy as np
import pytest

from s4hci import KLIP, LOCI, PCA, S4, Companion, detect, inject, limits, simulate
from s4hci.geometry import from_polar, offsets, to_polar

PLACE = 22 * np.exp(0.5j)


@cache
def star(rotation=40, size=81, exposures=6):
    return simulate(
        "p1640",
        1,
        exposures=exposures,
        channels=12,
        size=size,
        rotation=rotation,
        center_error=0,
        spots=False,
    )


@cache
def one_sigma(*sky):
    """The contrast of one sigma at 22 px."""
    return limits(star(*sky), templates="flat").curve["contrast"][21] / 5


def planet(sigmas, place=PLACE, spectrum="flat", sky=()):
    return Companion(*to_polar(place), sigmas * one_sigma(*sky), spectrum)


def light(obs, companion):
    return inject(obs, companion).data - obs.data


def assert_found(found, *planted):
    """Each of them, and nothing else that noise would not give one star in a thousand."""
    rows = found.detections
    hit = np.abs(np.array(from_polar(rows["separation"], rows["position_angle"]))[:, None] - planted) < 1
    assert hit.any(0).all()
    assert np.all(rows["false_alarm_probability"][~hit.any(1)] > 1e-3)


def test_a_crowded_field_is_no_disk_and_has_no_cap():
    sky, grid = (40, 111, 4), np.arange(-44, 45, 11)
    places = [z for z in (grid + 1j * grid[:, None]).ravel() if 20 < abs(z) < 46][:36]
    assert_found(
        detect(inject(star(*sky), [planet(25, z, sky=sky) for z in places]), templates="flat"), *places
    )


@pytest.mark.parametrize(("count", "gap"), [(3, 2.0), (5, 1.8)])
def test_sources_side_by_side_are_each_found(count, gap):
    places = 26 * np.exp(1j * (1 + np.arange(count) * gap * 2.9 / 26))
    assert_found(detect(inject(star(), [planet(25, z) for z in places])), *places)


@pytest.mark.parametrize("method", [None, KLIP(10)], ids=repr)
def test_a_brighter_companion_is_never_much_less_significant(method):
    sigmas = []
    for brightness in 30, 300, 3e3, 3e4:
        companion = planet(brightness)
        found = detect(
            simulate("p1640", 1, [companion], exposures=6, channels=12, size=81, rotation=40, spots=False),
            method,
        )
        assert_found(found, PLACE)
        assert found.candidates["contrast"][0] == pytest.approx(companion.contrast, rel=0.12)
        sigmas.append(found.candidates["significance"][0])
    assert np.all(sigmas > 0.85 * np.maximum.accumulate(sigmas))


@pytest.mark.parametrize("method", [KLIP(10), LOCI(), PCA(), S4(20, 10)], ids=repr)
def test_every_method_finds_a_companion_and_its_contrast(method):
    found = detect(inject(star(), planet(200)), method, separations=(16, 28))
    assert_found(found, PLACE)
    assert found.candidates["contrast"][0] == pytest.approx(200 * one_sigma(), rel=0.1)


@pytest.mark.parametrize("preset", ["p1640", "sphere"])
@pytest.mark.parametrize("contrast", [0.03, 0.3])
def test_a_binary_by_the_coronagraph_is_a_detection(preset, contrast):
    binary = Companion({"p1640": 13, "sphere": 16}[preset], 70, contrast)
    (row,) = detect(simulate(preset, 1, [binary], channels=12, size=81, exposures=3, rotation=0)).detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((binary.separation, 70), abs=2)


@pytest.mark.parametrize(("rotation", "channel"), [(40, 1), (0, 8)])
def test_a_line_is_found_by_default(rotation, channel):
    line = planet(8, spectrum=np.arange(12) == channel, sky=(rotation,))
    found = detect(inject(star(rotation), line))
    assert_found(found, PLACE)
    assert found.candidates["template"][0] in ("line", "T6")  # which peaks in channel 8
    assert found.candidates["contrast"][0] == pytest.approx(line.contrast, rel=0.3)


@pytest.mark.parametrize("rotation", [0, 8, 40])
@pytest.mark.parametrize(("depth", "width"), [(0.3, 1.5), (0.7, 1.0)])
def test_dust_makes_no_planet(rotation, depth, width):
    obs = star(rotation)
    dust = 1 - depth * np.exp(-(np.abs(offsets((81, 81), (64, 45))) ** 2) / (2 * width**2))
    assert_found(detect(obs.replace(data=obs.data * dust)))


@pytest.mark.parametrize("rotation", [6, 20])
def test_a_ghost_on_the_detector_is_no_planet_and_hides_none(rotation):
    obs = star(rotation)
    ghost = light(obs.replace(angles=0 * obs.angles), planet(60, -18 + 12j, sky=(rotation,)))
    found = detect(obs.replace(data=inject(obs, planet(40, sky=(rotation,))).data + ghost))
    assert_found(found, PLACE)


@pytest.mark.parametrize("rotation", [0, 40])
def test_a_flash_in_one_exposure_is_no_planet(rotation):
    obs = star(rotation)
    flash = light(obs, planet(150, sky=(rotation,))) * (np.arange(6) == 2)[:, None, None, None]
    found = detect(obs.replace(data=obs.data + flash))
    assert_found(found)
    assert any("no candidates" in note for note in found.notes)


@pytest.mark.parametrize("seed", range(4))
def test_two_channels_give_no_planets_beside_a_bright_one_and_rounding_does_not_matter(seed):
    obs = simulate("p1640", seed, [Companion(21, 250, 3e-4)], exposures=8, channels=2, size=71, rotation=50)
    noise = 1 + 1e-7 * np.random.default_rng(0).standard_normal(obs.data.shape)
    one, other = detect(obs), detect(obs.replace(data=obs.data * noise))
    assert_found(one, from_polar(21, 250))
    assert other.candidates["snr"][0] == pytest.approx(one.candidates["snr"][0], rel=0.01)


def test_the_map_is_a_filter_s_output_with_its_side_lobes():
    found = detect(inject(star(), planet(100)), templates="flat")
    distance = np.abs(offsets(found.snr.shape, found.center) - PLACE) / found.fwhm
    assert np.nanmax(found.snr) == pytest.approx(found.candidates["snr"][0], rel=0.15)
    assert np.nanmin(found.snr[distance > 2]) < -0.03 * np.nanmax(found.snr)
    assert np.nanstd(found.snr[distance > 12]) == pytest.approx(1, abs=0.3)


def test_a_bright_flaw_that_photometry_mistakes_for_a_source_is_no_detection():
    obs = star(exposures=7)
    obs = obs.replace(angles=[0, 30, 40, 0.2, 20, 10, 0.4])  # the first, the middle and the last agree
    stripe = np.exp(-((np.arange(81) - 40) ** 2) / 8 - (np.arange(81)[:, None] - 66) ** 2 / 30)
    assert np.all(
        detect(obs.replace(data=obs.data + 2 * obs.data.max() * stripe)).candidates["significance"] < 5.5
    )
