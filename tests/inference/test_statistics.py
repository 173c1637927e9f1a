"""Noise, peaks and false alarms, on random fields whose law is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from small_scenes import small_scene

from s4hci.companion import Template
from s4hci.geometry import rotation
from s4hci.inference.false_alarms import FalseAlarms, Tail
from s4hci.inference.fit import Fit
from s4hci.inference.maps import SnrMaps
from s4hci.inference.noise import Samples, ring_moments
from s4hci.inference.peaks import local_maxima, peak_heights, summit, values_at
from s4hci.models.protocol import Terms

SCENE = small_scene(exposures=1, channels=2, size=81, separations=(8, 36))
FIT = Fit(None, SCENE)
ANGLES = np.linspace(-30, 30, 6)
TURNS = [rotation((81, 81), (40, 40), angle) for angle in ANGLES]
RADIUS = np.abs(SCENE.offsets)


def field(rng, count=1, width=1.3):
    """Smooth Gaussian fields of unit variance."""
    white = rng.standard_normal((count, *RADIUS.shape))
    return ndimage.gaussian_filter(white, (0, width, width), mode="wrap") * 2 * np.sqrt(np.pi) * width


@dataclass
class Given:
    """A model whose filter is these (group, channel, y, x) terms."""

    parts: np.ndarray

    def fit(self, scene):
        self.terms = Terms(
            self.parts.astype("f4"), np.ones(self.parts.shape[1:], "f4"), ANGLES, [], np.eye(2)
        )
        self.scores = sum(turn(part) for turn, part in zip(TURNS, self.terms.scores, strict=True))
        return self


def maps_of(parts, spectra=((1, 1),)):
    return SnrMaps(Fit(Given(parts), SCENE), [Template("", np.array(s, float)) for s in spectra])


def terms(rng):
    return field(rng, 12).reshape(6, 2, *RADIUS.shape)


def bump(place, height):
    return height * np.exp(-(abs(SCENE.offsets - place) ** 2) / 4)


def test_a_steep_noise_profile_is_recovered_despite_bright_sources():
    sigma, maps = (
        100 / (1 + RADIUS) ** 1.5,
        field(np.random.default_rng(0), 30) + bump(20, 30) + bump(-20j, 30),
    )
    ratio = ring_moments((maps + 3) * sigma, FIT)[1].mean(0) / sigma
    np.testing.assert_allclose(ratio[40, [50, 69, 75]], 1, atol=0.15)
    assert ratio[40, 60] < 1.8  # the plain deviation there is 5 times too large


def test_the_degrees_of_freedom_match_the_scatter_of_the_variance():
    maps = field(np.random.default_rng(1), 150)
    sigma, samples = ring_moments(maps, FIT)[1], Samples.of(maps[0], FIT)
    for radius in 14, 22, 30:
        assert 2 / np.var(sigma[:, 40, 40 + radius] ** 2) == pytest.approx(samples.freedom[radius], rel=0.4)


@given(st.floats(0.5, 30), st.floats(8, 500), st.floats(5, 200))
def test_significance_is_student_s(snr, freedom, elements):
    samples = Samples(np.zeros(0), np.full(3, freedom), np.full(3, elements))
    significance = samples.significance(snr, 1.0)
    exact = stats.norm.isf(stats.t.sf(snr / np.sqrt(1 + 1 / elements), freedom))
    assert significance == pytest.approx(exact, rel=0.01)
    assert samples.snr(significance, 1.0) == pytest.approx(snr)


def test_a_noisy_place_on_the_detector_raises_the_noise_along_its_track_alone():
    rng = np.random.default_rng(0)
    loud = 1 + bump(25, 20) + bump(25 + 2j, 20) + bump(25 - 2j, 20)
    maps = [maps_of(terms(rng) * loud) for _ in range(8)]
    track = (abs(RADIUS - 25) < 1.5) & (abs(np.angle(SCENE.offsets, deg=True)) < 30)
    assert np.std([m.snr[0][track] for m in maps]) < 2  # against the ring's noise alone, it is over 10
    assert np.mean([m.sigma[0, 40, 65] / m.sigma[0, 40, 15] for m in maps]) > 5


def test_a_source_is_in_no_null_map():
    parts = terms(np.random.default_rng(0))
    parts += np.array([bump(25 * np.exp(-1j * np.radians(angle)), 3) for angle in ANGLES])[:, None]
    maps = maps_of(parts)
    assert maps.snr[0, 40, 65] > 7
    assert maps.nulls()[..., SCENE.searched].max() < 0.65 * maps.snr[0, 40, 65]


@given(st.floats(8, 12), st.floats(8, 12))
def test_a_peak_is_placed_to_a_fiftieth_of_a_pixel(x, y):
    image = np.exp(-((np.arange(21) - x) ** 2 + (np.arange(21)[:, None] - y) ** 2) / 4)
    rows, columns = local_maxima(image, image > 0.1)
    np.testing.assert_allclose(summit(image, columns[0], rows[0]), (x, y, 1), atol=0.02)
    assert peak_heights(image, image > 0.1)[0] == pytest.approx(1, abs=0.03)
    assert values_at(image, x, y) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("spectra", [[[1, 0]], [[1, 0], [0, 1], [1, 1]]])
def test_false_alarms_of_gaussian_fields_come_at_the_stated_rate(spectra):
    rng, chances = np.random.default_rng(2), []
    for _ in range(100):
        maps = maps_of(terms(rng), spectra)
        best = peak_heights(maps.samples.significance(maps.snr.max(0), RADIUS), SCENE.searched).max()
        chances.append(FalseAlarms.of(maps, SCENE.searched).probability(best))
    assert 0.3 < np.mean(np.less(chances, 0.5)) < 0.7
    assert 0.1 < np.mean(np.less(chances, 0.25)) < 0.4


@pytest.mark.parametrize("freedom", [8, 1000])
def test_the_tail_foretells_the_highest_peaks_of_other_fields(freedom):
    def fields(seed, count):
        return stats.t.isf(stats.norm.sf(field(np.random.default_rng(seed), count)), freedom)

    heights = np.concatenate([peak_heights(image, SCENE.searched) for image in fields(1, 300)])
    once_in_ten = np.sort(heights)[-30]
    assert 0.04 < Tail.of(fields(0, 8), SCENE.searched).peaks(once_in_ten) < 0.25


def test_the_threshold_has_its_probability_and_a_higher_peak_is_never_likelier():
    alarms = FalseAlarms.of(maps_of(terms(np.random.default_rng(3))), SCENE.searched)
    assert 4.2 < alarms.threshold() < 5.4
    assert alarms.probability(alarms.threshold(0.03)) == pytest.approx(0.03, rel=0.01)
    assert alarms.probability(0.0) <= 1
    assert np.all(np.diff(alarms.probability(np.linspace(0, 50, 200))) <= 0)
