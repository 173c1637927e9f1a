"""Speckles that a model cannot cancel are not detections."""

import numpy as np
import pytest

from s4hci import PCA, Companion, detect, simulate

SMALL = {"size": 81, "exposures": 3, "rotation": 0, "shared": 0.8}


@pytest.mark.parametrize(
    ("method", "microns", "references"),
    [(None, (1.6,), 6), (None, (1.0, 1.2), 6), (None, (1.0, 1.2), 0), (PCA(), (1.0, 1.2, 1.4, 1.6), 0)],
)
def test_empty_stars_with_few_channels_and_no_rotation(method, microns, references):
    stars = [simulate("sphere", seed, wavelengths=microns, **SMALL) for seed in range(7)]
    for index, star in enumerate(stars[: 4 if references else None]):
        others = (stars[index + 1 :] + stars[:index])[:references]
        assert not len(detect(star, method, references=others).detections)


def test_the_noise_of_the_detector_has_no_skew():
    def cost(photons, **settings):
        search = detect(simulate("p1640", 1, photons=photons, size=81, **settings)).search
        return np.median(search.noise.snr(5, np.arange(20, 30)) / search.look.noise.snr(5, np.arange(20, 30)))

    assert cost(1e7) < 1.04 < cost(1e9)
    assert cost(1e7, exposures=2, channels=4) < 2  # too few frames to fit the noise law on


@pytest.mark.parametrize(("preset", "separation"), [("p1640", 13), ("sphere", 16)])
@pytest.mark.parametrize("contrast", [0.03, 0.3])
def test_a_binary_by_the_coronagraph_stands_above_any_tail(preset, separation, contrast):
    found = detect(simulate(preset, 1, [Companion(separation, 70, contrast)], channels=12, **SMALL))
    (row,) = found.detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((separation, 70), abs=2)
