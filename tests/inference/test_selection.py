"""Searching some of the exposures, some of the channels, or a sector."""

from functools import cache

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st

import s4hci
from s4hci import Companion, InputError, Observation
from s4hci.io import write

EAST, NORTH = Companion(20, 90, 3e-4), Companion(24, 5, 3e-4)


@cache
def star():
    return s4hci.simulate("p1640", 2, [EAST, NORTH], exposures=4, channels=12, size=71, spots=False)


@given(st.sets(st.integers(0, 3), min_size=1), st.sets(st.integers(0, 3), min_size=1))
def test_every_list_follows_the_selection(exposures, channels):
    e, c = np.meshgrid(np.arange(4.0), np.arange(4.0), indexing="ij")
    data = (10 * e + c + 1)[..., None, None] * np.ones((4, 4))
    lists = {
        "variance": data[0],
        "mask": np.eye(4, dtype=bool),
        "spot_ratio": c[0],
        "exposure_times": e[:, 0],
    }
    obs = Observation(data, 1 + c[0], data[0], e[:, 0], np.stack([e, c], -1), **lists)
    part = obs.select(list(exposures), ",".join(map(str, channels)))
    e, c = np.meshgrid(sorted(exposures), sorted(channels), indexing="ij")
    np.testing.assert_array_equal(part.data[..., 0, 0], 10 * e + c + 1)
    np.testing.assert_array_equal(part.centers, np.stack([e, c], -1))
    np.testing.assert_array_equal([part.angles, part.exposure_times], [e[:, 0]] * 2)
    for values in part.wavelengths, part.psf[:, 0, 0], part.variance.ravel()[::16], part.spot_ratio + 1:
        np.testing.assert_array_equal(values, c[0] + 1)
    np.testing.assert_array_equal(part.mask, obs.mask)


@pytest.mark.parametrize("wanted", ["2-9", "3-1", "a", "", [], [4], [0.5], [False] * 4])
def test_a_selection_outside_the_data_is_refused(wanted):
    with pytest.raises(InputError, match="some of 0 to 3"):
        star().select(exposures=wanted)


def test_a_sector_has_fewer_trials_and_only_its_own_sources():
    whole, part = (s4hci.detect(star(), templates="flat", sector=s) for s in (None, (330, 30) * u.deg))
    assert len(whole.detections) == 2
    (row,) = part.detections
    assert row["position_angle"] == pytest.approx(5, abs=1)
    assert np.all((part.candidates["position_angle"] + 33) % 360 < 66)
    assert part.threshold < whole.threshold
    assert np.isfinite(part.snr).sum() / np.isfinite(whole.snr).sum() == pytest.approx(1 / 6, abs=0.03)
    coverage = s4hci.limits(star(), found=part).curve["coverage"]
    assert 0.1 < coverage.max() < 0.22


def test_a_run_keeps_its_selection_in_its_settings(tmp_path):
    write(star(), tmp_path / "star")
    choices = {"exposures": "0,2-3", "channels": range(1, 12), "sector": (60, 120), "templates": "flat"}
    first = s4hci.run(tmp_path / "star", tmp_path / "out", **choices)
    (one,) = first.measurements
    assert (one.position_angle, one.contrast) == pytest.approx((90, 3e-4), rel=0.1)
    np.testing.assert_array_equal(one.wavelengths, star().wavelengths[1:])
    again = s4hci.run(settings=tmp_path / "out").detection
    assert len(again.search.scene.obs.data) == 3
    np.testing.assert_array_equal(again.snr, first.detection.snr)
