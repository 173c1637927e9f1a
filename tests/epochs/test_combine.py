from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from results import SMALL
from scipy import ndimage
from typer.testing import CliRunner

import s4hci
from s4hci import Companion, InputError, Star
from s4hci.cli import app
from s4hci.inference.motion import Motions
from s4hci.inference.orbits import kepler
from s4hci.inference.stacking import Epoch, stack

HOST = Star(ra=355.10, dec=44.33, proper_motion=(20.0, -10.0), parallax=3.0, mass=1.0)
DATES = 56000.0, 58096.0


@cache
def epoch(number):
    """A companion, and a background star that moves 115 mas West and 57 mas North."""
    field = (
        1j * 18 * np.exp(-1j * np.radians(200))
        + number * complex(*Motions(HOST, np.array(DATES)).background_track(np.array(DATES))[1]) / 16.2
    )
    sources = [
        Companion(17, 70, 3e-4),
        Companion(abs(field), np.degrees(np.arctan2(field.real, field.imag)), 3e-4),
    ]
    return s4hci.run(
        s4hci.simulate("charis", number, sources, **SMALL).replace(epoch=DATES[number], name="A")
    )


@pytest.mark.parametrize(
    "star, dates, change",
    [
        ((311.29, -31.34, (281.4, -359.9), 102.9), (59855, 60035), (-312.78, 108.52)),
        ((355.10, 44.33, (80.7, -18.7), 19.4), (56000, 58096), (-445.89, 96.51)),
    ],
)
def test_the_background_track_is_erfa_s(star, dates, change):
    dates = np.array(dates, float)
    np.testing.assert_allclose(Motions(Star(*star), dates).background_track(dates)[1], change, atol=0.02)


@pytest.mark.parametrize(
    "elements, mjd, offset",
    [
        ((10, 0.1, 89, 200, 32, 0.7, 51.4, 1.75), 60000, 297.525 + 476.227j),
        ((40, 0.4, 30, 60, 120, 0.25, 25, 1.5), 57000, 724.353 + 747.824j),
    ],
)
def test_orbits_are_orbitize_s(elements, mjd, offset):
    axis, eccentricity, *angles, tau, parallax, mass = elements
    anomaly = 2 * np.pi * ((mjd - 58849) / (365.2569 * np.sqrt(axis**3 / mass)) - tau)
    assert abs(kepler(axis * parallax, eccentricity, *np.radians(angles), anomaly) - offset) < 0.01


def test_a_companion_is_told_from_a_background_star(tmp_path):
    folders = [str(epoch(n).save(tmp_path / str(n)).parent) for n in (1, 0)]
    (tmp_path / "star.toml").write_text(
        "ra = 355.1\ndec = 44.33\nproper_motion = [20, -10]\nparallax = 3\nmass = 1"
    )
    words = ["combine", *folders, "--star", str(tmp_path / "star.toml"), "-o", str(tmp_path / "both")]
    assert (
        "1 companion, 1 background star in 2 epochs"
        in CliRunner().invoke(app, words, catch_exceptions=False).stdout
    )
    sources = Table.read(tmp_path / "both/sources.ecsv")
    assert {row["verdict"]: round(row["position_angle"], -1) for row in sources} == {
        "companion": 70,
        "background": 200,
    }
    orbit = Table.read(tmp_path / "both/orbitize.csv", comment="#")
    assert list(orbit["epoch"]) == list(DATES) and np.allclose(orbit["pa"], 70, atol=1.5)


def test_results_that_cannot_be_combined_are_refused():
    first, second = epoch(0), epoch(1)
    changes = {
        "different stars": {"name": "B"},
        "pixel scale": {"pixel_scale": None},
        "North": {"oriented": False},
    }
    faults = {
        words: replace(second, detection=replace(second.detection, **c)) for words, c in changes.items()
    }
    for words, other in (faults | {"no date": replace(second, facts=()), "same data": first}).items():
        with pytest.raises(InputError, match=words):
            s4hci.combine([first, other], HOST)
    with pytest.raises(InputError, match="proper_motion"):
        s4hci.combine([first, second], Star(ra=1, dec=2, parallax=8))


def test_a_result_of_the_last_release_can_be_combined():
    old = s4hci.load(Path(__file__).parents[1] / "report/format-1-0.2.0")
    old = replace(old, facts=epoch(0).facts, detection=replace(old.detection, name="A"))
    both = s4hci.combine([old, epoch(1)], HOST)
    assert len(both.positions) == len(old.measurements) + 2 and np.isfinite(both.threshold)


def noise(rng, mjd, offset=0j, snr=0):

    place = np.arange(61) - 30 + 1j * (np.arange(61) - 30)[:, None]
    image = ndimage.gaussian_filter(rng.standard_normal((61, 61)), 1.2, mode="wrap")
    image = image / image.std() + snr * np.exp(-(abs(place + offset.conjugate() / 20) ** 2) / (4 * 1.2**2))
    image[(abs(place) < 8) | (abs(place) > 28)] = np.nan
    return Epoch(mjd, image, 1 + 0 * image, np.array([30, 30]), 4.0, 20.0)


def test_the_stack_follows_an_orbit_that_no_epoch_shows():
    rng, days = np.random.default_rng(1), 60000 + 300.0 * np.arange(4)
    truth = kepler(10 * 40, 0.2, 0.6, 1, 2, 2 * np.pi * (days - 60000) / (365.2569 * 10**1.5))
    tracks, threshold, _ = stack(
        [noise(rng, *pair, 3.5) for pair in zip(days, truth, strict=True)], Star(parallax=40, mass=1)
    )
    assert np.abs(tracks[0].offsets - truth).max() < 50
    assert tracks[0].snr > threshold > tracks[1].snr


def test_false_alarms_of_stacks_are_as_stated():
    rng = np.random.default_rng(1)
    chances = [
        stack([noise(rng, 60000 + n) for n in range(3)], None)[0][0].false_alarm_probability
        for _ in range(40)
    ]
    assert 0.35 < np.mean(chances) < 0.7 and np.sum(np.less(chances, 0.01)) <= 1
