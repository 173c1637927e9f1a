"""Noise, peaks and false alarms, on random fields whose law is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from small_scenes import small_scene

from s4hci.detection import FalseAlarms, Look, RingNoise
from s4hci.detection.peaks import local_maxima, summit, values_at

SCENE = small_scene(exposures=1, channels=2, size=101, separations=(8, 46))
RADIUS = np.abs(SCENE.offsets)


def field(rng, count=1, width=1.3):
    """Smooth Gaussian fields of unit variance."""
    white = rng.standard_normal((count, *RADIUS.shape))
    return ndimage.gaussian_filter(white, (0, width, width), mode="wrap") * 2 * np.sqrt(np.pi) * width


@dataclass
class Given:
    scores: np.ndarray


def look_at(scores, spectra):
    return Look(None, SCENE, np.array(spectra, float), Given(scores), SCENE.searched)


def test_a_steep_noise_profile_is_recovered_despite_bright_sources():
    sigma, maps = 100 / (1 + RADIUS) ** 1.5, field(np.random.default_rng(0), 30)
    for place in 20, -20j:
        maps += 30 * np.exp(-(abs(SCENE.offsets - place) ** 2) / 4)
    noise = RingNoise.measure((maps + 3) * sigma, SCENE.offsets, SCENE.searched, SCENE.fwhm)
    radii = np.array([10, 20, 30, 44])
    ratio = noise.sigma[:, radii].mean(0) * (1 + radii) ** 1.5 / 100
    np.testing.assert_allclose(np.delete(ratio, 1), 1, atol=0.12)
    assert ratio[1] < 1.8  # the plain deviation there is 5 times too large


def test_the_degrees_of_freedom_match_the_scatter_of_the_variance():
    noise = RingNoise.measure(field(np.random.default_rng(1), 150), SCENE.offsets, SCENE.searched, SCENE.fwhm)
    for radius in 14, 25, 40:
        assert 2 / np.var(noise.sigma[:, radius] ** 2) == pytest.approx(noise.freedom[radius], rel=0.4)


@given(st.floats(0.5, 30), st.floats(8, 500), st.floats(5, 200))
def test_significance_is_student_s(snr, freedom, elements):
    noise = RingNoise(*[np.zeros(0)] * 3, np.full(3, freedom), np.full(3, elements))
    significance = noise.significance(snr, 1.0)
    exact = stats.norm.isf(stats.t.sf(snr / np.sqrt(1 + 1 / elements), freedom))
    assert significance == pytest.approx(exact, rel=0.01)
    assert noise.snr(significance, 1.0) == pytest.approx(snr)


@given(st.floats(0.5, 12), st.floats(0.01, 0.3))
def test_significance_follows_a_gamma_law_s_bright_tail(snr, skew):
    noise = RingNoise(*[np.zeros(0)] * 3, np.full(3, 1e9), np.full(3, 1e9), np.full(3, skew))
    significance, law = noise.significance(snr, 1.0), stats.gamma(skew**-2, scale=skew**2)
    # The map's mean is taken off where the law's median lies, a third of the skew below its mean.
    assert significance == pytest.approx(
        stats.norm.isf(law.sf(1 + skew * snr)) - skew / 3, rel=0.02, abs=0.01
    )
    assert noise.snr(significance, 1.0) == pytest.approx(snr)


@given(st.floats(8, 12), st.floats(8, 12))
def test_a_peak_is_placed_to_a_fiftieth_of_a_pixel(x, y):
    image = np.exp(-((np.arange(21) - x) ** 2 + (np.arange(21)[:, None] - y) ** 2) / 4)
    rows, columns = local_maxima(image, image > 0.1)
    index, *place = summit(np.stack([image / 2, image]), columns[0], rows[0])
    assert index == 1
    np.testing.assert_allclose(place, (x, y), atol=0.02)
    assert values_at(image, x, y) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("spectra", [[[1, 0]], [[1, 0], [0, 1], [1, 1]]])
def test_false_alarms_of_gaussian_fields_come_at_the_stated_rate_or_below(spectra):
    rng, chances = np.random.default_rng(2), []
    for _ in range(150):
        look = look_at(field(rng, 2), spectra)
        best = look.noise.significance(look.snr.max(0), RADIUS)[SCENE.searched].max()
        chances.append(FalseAlarms.of(look, look.empty).probability(best))
    assert 0.05 < np.mean(np.less(chances, 0.5)) < 0.55
    assert np.mean(np.less(chances, 0.1)) < 0.12


def test_heavy_tails_raise_the_threshold():
    rng = np.random.default_rng(3)
    plain = field(rng, 2)
    light, heavy = (look_at(maps, [[1, 1]]) for maps in (plain, plain * np.exp(0.5 * field(rng, 1, 3))))
    alarms = [FalseAlarms.of(look, look.empty) for look in (light, heavy)]
    assert 4.2 < alarms[0].threshold() < 5.6
    assert alarms[1].threshold() > alarms[0].threshold() + 0.5
    assert alarms[1].probability(alarms[1].threshold(0.03)) == pytest.approx(0.03)
    assert max(alarm.probability(0.0) for alarm in alarms) <= 1
    assert np.all(np.diff(alarms[0].probability(np.linspace(0, 50, 200))) <= 0)
