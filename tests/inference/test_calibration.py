"""Empty stars of many kinds give peaks as often as the search says."""

import numpy as np
import pytest

from s4hci import PCA, detect, simulate

KINDS = [
    ("p1640", {"exposures": 3, "channels": 8, "size": 61}),
    ("gpi", {"exposures": 8, "channels": 1, "size": 61, "rotation": 40}),
    ("sphere", {"exposures": 4, "wavelengths": (1.59, 1.67), "size": 81, "rotation": 20}),
    ("charis", {"exposures": 4, "channels": 6, "size": 55}),
]
UNTURNED = {"size": 81, "exposures": 3, "rotation": 0, "shared": 0.8}


def test_the_false_alarm_rate_is_right_to_well_within_a_factor_of_three():
    """The expected count of peaks as high as a star's highest is exponential, with a mean of 1 if right.

    For 48 stars that mean is good to 14 %. A rate that is off by 3 gives 1/3 or 3.
    """
    stars = (
        simulate(preset, seed, spots=False, **settings) for preset, settings in KINDS for seed in range(12)
    )
    chances = np.array([detect(star).candidates["false_alarm_probability"][0] for star in stars])
    assert 0.55 < np.mean(-np.log1p(-chances.clip(max=0.9999))) < 1.9
    assert np.sum(chances < 0.01) <= 3


@pytest.mark.parametrize(
    ("method", "microns", "references"),
    [(None, (1.6,), 6), (None, (1.0, 1.2), 6), (None, (1.0, 1.2), 0), (PCA(), (1.0, 1.2, 1.4, 1.6), 0)],
)
def test_speckles_that_no_model_can_cancel_are_not_detections(method, microns, references):
    stars = [simulate("sphere", seed, wavelengths=microns, **UNTURNED) for seed in range(7)]
    found = [
        detect(star, method, references=(stars[index + 1 :] + stars[:index])[:references])
        for index, star in enumerate(stars[: 4 if references else None])
    ]
    assert min(one.candidates["false_alarm_probability"][0] for one in found) > 1e-3
