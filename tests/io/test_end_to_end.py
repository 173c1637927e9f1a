"""A simulated night, saved as each pipeline would, gives back the planted companion."""

from functools import cache

import formats
import numpy as np
import pytest

import s4hci

PLANET = s4hci.Companion(separation=27.3, position_angle=312, contrast=1e-4)
NIGHTS = {
    "p1640": {"exposures": 3, "size": 81, "registered": False, "offset": (0.4, -1.2)},
    "gpi": {"exposures": 6, "channels": 8, "size": 151, "angle": 170, "registered": False},
    "sphere": {"exposures": 6, "channels": 8, "size": 91, "angle": -40},
    "charis": {
        "exposures": 6,
        "wavelengths": 1.47746 * np.exp(0.034027 * np.arange(8)),
        "size": 121,
        "angle": 120,
        "registered": False,
    },
}
WRITERS = {
    "p1640": ("p1640", formats.p1640),
    "gpi": ("gpi", formats.gpi),
    "sphere-dc": ("sphere", formats.sphere_dc),
    "vlt-sphere": ("sphere", formats.vlt_sphere),
    "spherical": ("sphere", formats.spherical),
    "challenge": ("sphere", formats.challenge),
    "charis-dep": ("charis", formats.charis_dep),
    "charis-dpp": ("charis", formats.charis_dpp),
}


@cache
def night(preset):
    return s4hci.simulate(preset, seed=1, companions=[PLANET], **NIGHTS[preset])


@pytest.mark.parametrize("name", WRITERS)
def test_the_companion_comes_back(name, tmp_path):
    preset, write = WRITERS[name]
    write(night(preset), tmp_path)
    best = s4hci.detect(s4hci.read(tmp_path), templates=["flat"], separations=(18, 36)).candidates[0]
    separation, angle = (getattr(best[key], "value", best[key]) for key in ("separation", "position_angle"))
    place, truth = (r * np.exp(1j * np.radians(a)) for r, a in ((separation, angle), (27.3, 312)))
    assert abs(place - truth) < 0.3
    assert best["contrast"] == pytest.approx(PLANET.contrast, rel=0.1)


@pytest.mark.parametrize("name", ["spherical", "charis-dep"])
def test_values_without_inverse_variance_do_no_harm(name, tmp_path):
    preset, write = WRITERS[name]
    clean = night(preset)
    bad = np.random.default_rng(0).random(clean.data.shape) < 0.02
    write(clean.replace(data=np.where(bad, 1e7, clean.data), mask=bad), tmp_path)
    best = s4hci.detect(s4hci.read(tmp_path), templates=["flat"], separations=(18, 36)).candidates[0]
    assert best["contrast"] == pytest.approx(PLANET.contrast, rel=0.1)
