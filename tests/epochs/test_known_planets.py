import numpy as np
import pytest
from astropy import units as u
from results import empty_star

import s4hci
from s4hci import Companion, InputError, Region

REGION = Region(17 * 16.2 * u.mas, 70, 2)


def test_an_empty_region_gives_limits_and_a_lower_threshold():
    blind, near = s4hci.detect(empty_star()), s4hci.detect(empty_star(), near=REGION)
    assert 2.4 < near.threshold < 3.6 < blind.threshold
    assert not len(near.detections) and not near.measurement.detected
    assert np.all(near.measurement.upper_limits > 0)
    assert np.all(np.hypot(*(near.candidates[axis] - getattr(near.measurement, axis) for axis in "xy")) < 3)


def test_a_planet_in_its_region_is_measured():
    one = s4hci.detect(s4hci.inject(empty_star(), Companion(17.5, 72, 1e-4)), near=REGION).measurement
    assert one.detected and (one.separation, one.position_angle) == pytest.approx((17.5, 72), abs=1.5)
    assert abs(one.contrast - 1e-4) < 3 * one.contrast_error


def test_a_region_off_the_search_is_refused():
    with pytest.raises(InputError):
        s4hci.detect(empty_star(), near=Region(200, 70, 2))


def test_injected_companions_come_back_as_predicted(tmp_path):
    table = s4hci.recover(empty_star(), 9, output=tmp_path).table
    assert len(table) == 9 and abs(table["detected"].sum() - table["probability"].sum()) < 3
    assert np.sqrt(np.nanmean(table["contrast_deviation"] ** 2)) < 2
    assert {path.suffix for path in tmp_path.glob("recovery.*")} == {".ecsv", ".png", ".pdf"}


def test_a_quiet_region_does_not_speak_against_the_angles():
    found = s4hci.detect(s4hci.inject(empty_star(), Companion(20, 250, 1e-4)), near=REGION)
    assert not len(found.detections) and "contradicts" not in {one.verdict for one in found.findings}
