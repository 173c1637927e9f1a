"""The default detector on sequences of awkward shapes."""

import numpy as np
import pytest

from s4hci import Companion, detect, simulate
from s4hci.geometry import from_polar

COMPANION = Companion(21, 250, 3e-4)


def sky(**settings):
    return simulate("p1640", 0, [COMPANION], **{"exposures": 4, "channels": 12, "size": 71} | settings)


def reversed_channels():
    obs = sky()
    flipped = {"data": obs.data[:, ::-1], "wavelengths": obs.wavelengths[::-1], "psf": obs.psf[::-1]}
    return obs.replace(**flipped, spot_ratio=None)


def cropped():
    obs = sky(rotation=30)
    return obs.replace(data=obs.data[..., 5:-2, :-3], center=obs.center - (0, 5))


def with_variance():
    obs = sky()
    data, variance = obs.data.copy(), np.abs(obs.data) + 25
    variance[..., 50:54, 20:24] *= 1e4
    data[..., 50:54, 20:24] += np.sqrt(variance[..., 50:54, 20:24]) * np.random.default_rng(0).normal(
        size=(4, 12, 4, 4)
    )
    return obs.replace(data=data, variance=variance)


def less_background():
    obs = sky(channels=1, exposures=15, rotation=70)
    return obs.replace(data=obs.data - np.quantile(obs.data, 0.4))


CASES = {
    "two channels": lambda: sky(channels=2, exposures=8, rotation=50),
    "two exposures": lambda: sky(exposures=2, rotation=40),
    "even frames": lambda: sky(size=72),
    "mirrored": lambda: sky(mirror=True, rotation=-30),
    "descending": reversed_channels,
    "oblong and off centre": cropped,
    "noisy patch": with_variance,
    "negative values": less_background,
}


@pytest.mark.parametrize("case", CASES)
def test_the_companion_is_the_only_detection(case):
    (row,) = detect(CASES[case]()).detections
    assert abs(from_polar(row["separation"], row["position_angle"]) - from_polar(21, 250)) < 0.5
    assert row["contrast"] == pytest.approx(3e-4, rel=0.1 + 2 / row["snr"])


def test_a_narrow_annulus_can_be_searched():
    found = detect(sky(), separations=(19, 23))
    assert np.isnan(found.snr[35, 50]) and found.detections["separation"][0] == pytest.approx(21, abs=0.3)
