"""Real sequences: the known companion is the only detection."""

import numpy as np
import pytest

import s4hci
from s4hci.geometry import from_polar

# The keywords of `read`; the companion's published place, in pixels and degrees; and its contrast.
STARS = {
    "magao-hd142527": (
        {"wavelengths": 0.656, "pixel_scale": 7.95, "diameter": 6.5, "center": (60, 60)},
        (8.8, 110),
        2e-3,
    ),
    "keck-kappa-and": ({"wavelengths": 2.146, "diameter": 10, "center": (251, 251)}, (91.3, 50.6), None),
    "naco-beta-pic": (
        {"wavelengths": 3.8, "pixel_scale": 27.19, "psf_scale": 764939.6, "north_offset": -104.39},
        (16.6, 211),
        7e-4,
    ),
    "charis-kappa-and": ({}, (56.4, 117), None),
}


def assert_only(found, name):
    _, place, contrast = STARS[name]
    (row,) = found.detections
    assert abs(from_polar(row["separation"], row["position_angle"]) - from_polar(*place)) < 1
    assert found.relative or row["contrast"] == pytest.approx(contrast, rel=0.35)
    assert np.all(found.candidates["contrast"] > 0)


@pytest.mark.parametrize("name", STARS)
def test_the_whole_job_finds_and_measures_the_known_companion_alone(real_data, name):
    result = s4hci.run(real_data / name, **STARS[name][0])
    assert_only(result.detection, name)
    assert result.measurements[0].detected
    assert result.detection.relative == (STARS[name][2] is None)


@pytest.mark.parametrize(
    "method", [s4hci.KLIP(components=10, movement=1), s4hci.LOCI(), s4hci.PCA()], ids=repr
)
def test_every_method_finds_beta_pic_b_alone(real_data, method):
    assert_only(
        s4hci.detect(s4hci.read(real_data / "naco-beta-pic", **STARS["naco-beta-pic"][0]), method),
        "naco-beta-pic",
    )


def test_a_saturated_core_is_recognised_and_spoils_no_map_without_the_psf(real_data):
    found = s4hci.detect(
        s4hci.read(real_data / "magao-hd142527", **STARS["magao-hd142527"][0]).replace(psf=None)
    )
    assert 7 <= found.search.scene.obs.mask_radius <= 8.5
    assert any("saturated" in note for note in found.notes)
    assert 0.8 < np.nanstd(found.snr) < 1.3


@pytest.mark.parametrize("name", ["naco-beta-pic", "keck-kappa-and"])
def test_shuffled_angles_give_no_detection(real_data, name):
    obs = s4hci.read(real_data / name, **STARS[name][0])
    found = s4hci.detect(obs, separations=(8, 110))
    empty = s4hci.inject(
        obs,
        s4hci.Companion(
            *found.candidates["separation", "position_angle"][0], -found.candidates["contrast"][0]
        ),
    )
    for seed in range(2):
        shuffled = empty.replace(angles=np.random.default_rng(seed).permutation(obs.angles))
        assert s4hci.detect(shuffled, separations=(8, 110)).candidates["false_alarm_probability"][0] > 1e-3


def test_planets_on_a_real_halo_are_not_taken_for_a_ring(real_data):
    obs = s4hci.read(real_data / "naco-beta-pic", **STARS["naco-beta-pic"][0])
    planets = [s4hci.Companion(30, 100, 1e-4), s4hci.Companion(25, 280, 1e-4)]
    found = s4hci.detect(s4hci.inject(obs, planets))
    assert len(found.detections) == 3 and found.search.sky is None
