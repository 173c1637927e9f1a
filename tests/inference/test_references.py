"""Learning speckles from other stars."""

from functools import cache

import numpy as np
import pytest

import s4hci
from s4hci import Companion, InputError, detect, inject, simulate

SMALL = {"exposures": 4, "channels": 12, "size": 71}


@cache
def stars(shared, count=9, **settings):
    return [simulate("p1640", seed, shared=shared, **SMALL | settings) for seed in range(count)]


def depth(found):
    return np.median(found.search.residual.sensitivity[0][found.search.scene.searched])


@pytest.mark.parametrize(("shared", "low", "high"), [(0.8, 1.4, 3), (0.0, 0.95, 1.15)])
def test_only_stars_with_like_speckles_deepen_the_search(shared, low, high):
    star, *others = stars(shared)
    alone, helped = (detect(star, templates=["flat"], references=refs) for refs in ((), others))
    assert low < depth(helped) / depth(alone) < high
    assert not len(helped.detections)


def test_a_reference_s_companion_is_no_detection_and_the_star_s_own_keeps_its_contrast():
    star, first, second, *_ = stars(0.8)
    others = [inject(first, Companion(22, 60, 6e-5)), inject(second, Companion(18, 300, 1e-4))]
    planted = inject(star, Companion(24, 170, 8e-5))
    found = detect(planted, references=others)
    assert len(found.search.scene.references) == 2
    (row,) = found.detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((24, 170), abs=1)
    assert row["contrast"] == pytest.approx(8e-5, rel=0.2)
    assert s4hci.characterize(planted, row, found=found).separation == pytest.approx(24, abs=0.3)


@pytest.mark.parametrize(("contrast", "others"), [(1e-2, 0), (1e-2, 2), (0.1, 2)])
def test_a_reference_with_a_bright_companion_is_left_out(contrast, others):
    star, *rest = stars(0.8)
    binary = simulate("p1640", 70, [Companion(24, 120, contrast)], shared=0.8, **SMALL)
    found = detect(star, templates="flat", references=[*rest[:others], binary])
    assert not len(found.detections)
    assert len(found.search.scene.references) == others
    assert any(f"star {others + 1}" in note and "not used" in note for note in found.notes)


def test_one_wavelength_with_only_a_binary_for_reference_is_refused():
    star, other, *_ = stars(0.99, channels=1)
    with pytest.raises(InputError, match="star 1 .* has a bright companion"):
        detect(star, references=inject(other, Companion(22, 100, 0.05)))


def test_references_may_have_other_frames_and_centres():
    star, *others = stars(0.8)
    cropped = [o.replace(data=o.data[..., 2:, 1:], center=o.center - (1, 2)) for o in others]
    whole, moved = (detect(star, templates=["flat"], references=refs) for refs in (others, cropped))
    assert depth(moved) == pytest.approx(depth(whole), rel=0.12)


def test_one_wavelength_without_rotation_needs_only_references():
    star, *others = stars(0.99, channels=1)
    planted = inject(star, Companion(22, 100, 3e-3))
    found = detect(planted, references=others)
    (row,) = found.detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((22, 100), abs=1)
    one = s4hci.characterize(planted, row, found=found)
    assert one.contrast == pytest.approx(3e-3, abs=min(3 * one.contrast_error, 3e-4))


@pytest.mark.parametrize("unlike", [{"instrument_seed": 1}, {"instrument_seed": 1, "photons": 1e11}])
def test_stars_that_are_like_each_other_alone_do_no_harm(unlike):
    star = simulate("p1640", 50, shared=0.8, photons=3e7, **SMALL)
    alone, helped = (detect(star, templates=["flat"], references=r) for r in ((), stars(0.8, **unlike)))
    assert depth(helped) / depth(alone) > 0.95


def test_a_reference_s_own_errors_of_wavelength_cost_little():
    star, *others = stars(0.8)
    exact, erring = (
        detect(star, templates=["flat"], references=r)
        for r in (others, stars(0.8, wavelength_error=3e-3)[1:])
    )
    assert depth(erring) / depth(exact) > 0.9


def test_unfit_references_are_refused():
    star, other, *_ = stars(0.8)
    for references, method, message in [
        ([other.replace(wavelengths=1.1 * other.wavelengths)], None, "other wavelengths"),
        ([other.replace(instrument="GPI")], None, "is from GPI"),
        ([other, star], None, "star 2 .* the star itself"),
        ([other], s4hci.KLIP(), "cannot use reference stars"),
    ]:
        with pytest.raises(InputError, match=message):
            detect(star, method, references=references)
