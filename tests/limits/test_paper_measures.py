"""The paper's measures, against sums written out pixel by pixel."""

from functools import cache

import numpy as np
import pytest

import s4hci
from s4hci.measure import paper


@cache
def star():
    return s4hci.simulate("p1640", exposures=4, channels=10, size=71, gain=2.0, center_error=0)


@cache
def searched():
    return s4hci.detect(star(), templates=["flat"])


def test_a_share_is_the_ratio_of_means_over_five_by_five_pixels():
    companion = paper.companion_at_share(star(), 20, 90, 0.03, "L5")
    light = s4hci.simulate(
        "p1640", 0, [companion], exposures=4, channels=10, size=71, gain=2.0, center_error=0
    )
    box = np.s_[..., 33:38, 13:18]
    assert (light.data - star().data)[box].mean() / star().data[box].mean() == pytest.approx(0.03, rel=0.03)


def test_a_share_follows_the_field_as_it_turns_and_skips_holes():
    data = np.ones((2, 1, 61, 61), "f4")
    data[1, 0, 28:33, 48:53] = 3  # North is along +x before a turn of 90 degrees
    data[0, 0, 52, 32] = np.nan
    y, x = np.mgrid[-7:8, -7:8]
    psf = np.exp(-(x**2 + y**2) / 3)
    obs = s4hci.Observation(data, [1.6], psf[None], angles=[0, 90], center=(30, 30))
    expected = 0.1 * (24 + 75) / (2 * psf[5:10, 5:10].sum() - psf[9, 9])
    assert paper.companion_at_share(obs, 20, 0, 0.1).contrast == pytest.approx(expected, rel=0.01)
    with pytest.raises(s4hci.InputError, match="in the field"):
        paper.companion_at_share(obs, 200, 0, 0.1)


def test_sigmas_and_rank():
    image = np.random.default_rng(0).standard_normal((201, 201)).clip(-3.5, 3.5) * 2 + 10
    image[:5] = np.nan
    image[50, 120], image[150, 30], image[90, 90] = 22, 25, 24
    sigmas, rank = paper.sigmas_and_rank(image, 121, 50, 2)
    assert (sigmas, rank) == (pytest.approx(6, abs=0.1), 3)
    assert paper.sigmas_and_rank(image, 121, 50, 2, others=[(30, 150)])[1] == 2
    slope = np.add.outer(np.arange(20.0), np.arange(20.0))
    assert np.isnan(paper.sigmas_and_rank(slope, 8, 8, 2)).all()


def test_a_source_at_the_sensitivity_gives_the_largest_noise_peak():
    shares, places = (
        paper.sensitivity_map(searched())[0],
        {0: (59, 35), 90: (35, 11), 180: (11, 35), 270: (35, 59)},
    )
    companions = [paper.companion_at_share(star(), 24, angle, shares[at] / 4) for angle, at in places.items()]
    change = s4hci.detect(s4hci.inject(star(), companions), templates=["flat"]).snr - searched().snr
    signal = 4 * np.mean([change[at] for at in places.values()])
    assert signal == pytest.approx(np.nanmax(np.abs(searched().snr)), rel=0.3)
    assert np.isnan(shares[35, 35])


def test_absolute_contrast_is_the_speckles_over_the_star():
    result, obs = paper.absolute_contrast(searched()), star()
    y, x = np.mgrid[-35:36, -35:36]
    middle = obs.psf.shape[1] // 2
    core = obs.psf[:, middle - 2 : middle + 3, middle - 2 : middle + 3].mean((1, 2))
    ring = obs.data.mean(0)[:, np.abs(np.hypot(x, y) - 24) < 2].mean(1)
    before, after = (part[:, result.separations == 24][:, 0] for part in (result.before, result.after))
    assert before == pytest.approx(ring / core, rel=0.05)
    share = np.mean(paper.sensitivity_map(searched())[0, np.abs(np.hypot(x, y) - 24) < 0.75])
    assert after / before == pytest.approx(share, rel=0.2)


def test_shot_noise_is_the_root_of_the_electrons_in_the_core():
    obs, psf = star(), star().psf.mean(0)
    rows, columns = np.array(np.nonzero(psf > psf.max() / 2)) - len(psf) // 2
    electrons = 2.0 * obs.data[..., 50 + rows, 20 + columns].sum(dtype=float)
    assert paper.shot_noise(searched())[50, 20] == pytest.approx(electrons**0.5, rel=0.005)
    with pytest.raises(s4hci.InputError, match="gain"):
        paper.shot_noise(s4hci.detect(obs.replace(gain=None), s4hci.PCA()))
