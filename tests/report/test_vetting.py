"""Each check passes a planet, and doubts the impostor that it is meant for."""

from dataclasses import replace

import numpy as np
import pytest
from results import PLANET, SMALL, empty_star, result
from scipy import ndimage

import s4hci
from s4hci.inference.vetting import vet
from s4hci.results.warnings import extended_light


def verdicts(light):
    found = s4hci.detect(empty_star().replace(data=empty_star().data + light), templates=["flat"])
    assert found.candidates[0]["separation"] == pytest.approx(PLANET.separation, abs=2)
    checks = vet(found.search)[0].checks
    return {name: check.verdict for name, check in checks.items()}


def light_of(companions):
    return s4hci.inject(empty_star(), companions).data - empty_star().data


def test_a_planet_passes_every_check_and_is_no_extended_light():
    assert [check.verdict for check in result().vettings[0].checks.values()] == ["passed"] * 4
    assert result().warnings == ()


@pytest.mark.parametrize("contrast", [2e-3, 0.03])
def test_a_bright_companion_passes_and_shows_in_every_channel(contrast):
    bright = s4hci.run(s4hci.simulate("charis", 1, [replace(PLANET, contrast=contrast)], **SMALL))
    (row,) = bright.detection.detections
    assert [check.verdict for check in bright.vettings[0].checks.values()] == ["passed"] * 4
    assert bright.cubes.snr[:, round(row["y"]), round(row["x"])].min() > 0


def test_a_ghost_in_the_earlier_exposures_is_doubted():
    assert verdicts(light_of(PLANET) * np.reshape([1, 1, 0, 0], (4, 1, 1, 1)))["exposures"] == "doubtful"


def test_light_in_the_blue_alone_does_not_pass():
    assert verdicts(light_of(PLANET) * (np.arange(8) < 3)[:, None, None])["band"] != "passed"


def test_a_source_that_drifts_with_wavelength_is_doubted():
    drifting = [s4hci.Companion(16 + k / 3.5, 70, PLANET.contrast / 8, np.eye(8)[k]) for k in range(8)]
    assert verdicts(light_of(drifting))["position"] == "doubtful"


def test_a_blob_is_doubted():
    assert verdicts(2 * ndimage.gaussian_filter(light_of(PLANET), (0, 0, 1.5, 1.5)))["shape"] == "doubtful"


def test_an_inclined_ring_is_flagged_and_an_empty_star_is_not():
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    ring = [
        s4hci.Companion(abs(z), np.angle(z, deg=True), 1e-5) for z in 21 * np.cos(turn) + 12j * np.sin(turn)
    ]
    assert (
        "extended light"
        in extended_light(s4hci.detect(s4hci.inject(empty_star(), ring), templates="flat").search)[0]
    )
    assert extended_light(s4hci.detect(empty_star()).search) == []
