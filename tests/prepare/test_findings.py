"""A slip in the input is mended or refused, and never gives a wrong number."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import s4hci
from s4hci import Companion, InputError

CONTRAST = 2e-4


@cache
def star():
    options = {"exposures": 8, "channels": 8, "size": 61, "spots": False, "rotation": 40}
    return s4hci.simulate("charis", 2, [Companion(19, 70, CONTRAST)], **options)


def assert_right(obs):
    (row,) = s4hci.detect(obs).detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((19, 70), abs=1)
    assert row["contrast"] == pytest.approx(CONTRAST, rel=0.15)


def test_sound_data_contradict_nothing():
    verdicts = {one.verdict for one in s4hci.detect(star()).findings}
    assert "agrees" in verdicts and "contradicts" not in verdicts


@pytest.mark.parametrize(
    "name, slip",
    [
        ("angles", np.negative),
        ("angles", np.radians),
        ("wavelengths", np.flip),
        ("center", lambda center: np.add(center, (3, -2))),
        ("psf", lambda psf: ndimage.zoom(psf, (1, 2.2, 2.2), order=1) / 2.2**2),
    ],
)
def test_a_slip_is_refused_by_name(name, slip):
    with pytest.raises(InputError, match=name):
        s4hci.detect(star().replace(**{name: slip(getattr(star(), name))}))


def test_a_null_test_can_insist():
    found = s4hci.detect(star().replace(angles=-star().angles, trust="angles"))
    assert found.search.scene.obs.angles == pytest.approx(-star().angles)


def test_cloud_does_not_dim_the_contrast():
    cloud = np.array([1, 1, 0.4, 0.3, 1, 0.5, 0.3, 1], "f4")
    assert_right(star().replace(data=star().data * cloud[:, None, None, None]))
    assert_right(star().replace(data=star().data * cloud[:, None, None, None], star_flux=cloud))


def test_a_hot_pixel_in_the_psf_is_mended():
    psf = star().psf.copy()
    psf[:, 1, 2] = 5 * psf.max()
    assert_right(star().replace(psf=psf))


def test_dithered_frames_are_centred_one_by_one():
    shifts = [(0, 0), (2, 0), (0, -2), (0, 0), (-2, 0), (0, 2), (0, 0), (0, 0)]
    assert_right(
        star().replace(
            data=np.array([np.roll(c, s, (1, 2)) for c, s in zip(star().data, shifts, strict=True)])
        )
    )


def test_a_psf_of_unit_sum_gives_no_contrast():
    assert s4hci.detect(star().replace(psf=star().psf / star().psf.sum((1, 2), keepdims=True))).relative
