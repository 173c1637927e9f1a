"""The batched propagation against HCIPy's own optical elements, and against brute force."""

import hcipy
import numpy as np
import pytest

from s4hci.simulation.aberrations import Aberrations, Lasting, wander
from s4hci.simulation.atmosphere import Atmosphere
from s4hci.simulation.optics import Camera, Coronagraph, Pupil
from s4hci.simulation.presets import choose
from s4hci.simulation.sequence import Night

PRESET = choose("p1640", {"size": 61, "wavelengths": [1.6], "exposures": 1})


def difference(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("place", [0j, 0.4 - 0.3j, 7 + 5j, -20 + 11j])
def test_the_coronagraph_matches_hcipys(place):
    pupil, resolution = Pupil(PRESET), np.array([3.4])
    rng = np.random.default_rng(0)
    field = pupil.entrance * np.exp(0.1j * rng.standard_normal(pupil.entrance.shape))
    at = np.array([place])
    behind = Coronagraph(pupil, 9.7, resolution)(field[None], at) * pupil.stop
    image = np.abs(Camera(pupil.axis, pupil.axis, np.arange(-30, 31), resolution)(behind, at)[0]) ** 2

    # With a diameter, a wavelength and a focal length of 1, the focal plane is in lambda/D.
    grid, fine = hcipy.make_pupil_grid(pupil.size), hcipy.make_pupil_grid(128, 8)
    mask = 1 - hcipy.evaluate_supersampled(hcipy.make_circular_aperture(2 * 9.7 / 3.4), fine, 4)
    lyot = hcipy.LyotCoronagraph(grid, mask, hcipy.Field(pupil.stop.ravel(), grid))
    tilt = np.exp(2j * np.pi * (grid.x * place.real + grid.y * place.imag) / 3.4)
    camera = hcipy.FraunhoferPropagator(grid, hcipy.make_pupil_grid(61, 61 / 3.4))
    truth = camera(lyot(hcipy.Wavefront(hcipy.Field(field.ravel() * tilt, grid)))).power.shaped
    assert difference(image, np.asarray(truth)) < 0.02


def test_the_halo_is_the_mean_of_many_short_exposures():
    # An endless exposure has a wholly smooth halo; one of four lifetimes has a quarter in its mean screen.
    quiet = {"jitter": 0, "wavelengths": [1.0], "resolving_power": 1e4, "exposure_time": 1e9}
    night = Night(choose(PRESET, quiet), 0)
    camera, halo = night.science
    wave, place = night.wavefront(0), np.array([30 + 30j])
    ideal = night.pupil.clear.astype("c8")
    core = wave.core * night.spectrograph.integrate(camera(ideal[None, None], place.repeat(2)))
    smooth = (core + halo(wave.halo, place))[0]

    brief = Atmosphere(choose(night.preset, {"exposure_time": 1e-3}), night.pupil, night._rng(3))
    rng = np.random.default_rng(1)
    screens = np.array([2 * brief.residual(0, rng)[0] for _ in range(400)])
    fields = ideal * np.exp(2j * np.pi * screens[:, None] / 1e3)
    counts = night.counts * night.atmosphere.transmission(0, night.spectrograph.microns)
    truth = counts * night.spectrograph.integrate(camera(fields, place.repeat(2)))[0]
    assert smooth.max() == pytest.approx(truth.max(), rel=0.03)
    assert halo(wave.halo, place).sum() > 0.05 * core.sum()
    assert np.median(smooth / truth) == pytest.approx(1, abs=0.03)
    assert np.std(smooth / truth) < 0.08


def test_fitting_error_follows_the_kolmogorov_law():
    preset = choose(PRESET, {"control_radius": 5, "wind": 0, "ao_error": 0, "seeing": 1.0, "size": 301})
    power = Atmosphere(preset, Pupil(preset), np.random.default_rng(0)).power(0)
    r0 = 0.98 * 500e-9 / np.radians(1 / 3600)
    beyond = 0.023 * 2 * np.pi * 0.6 * (r0 * 5 / preset.diameter) ** (-5 / 3) * (500 / (2 * np.pi)) ** 2
    assert 0.75 * beyond < power.sum() < beyond  # a soft edge, and a grid that ends


def fields(microns, **levels):
    none = dict.fromkeys(("static", "out_of_pupil", "amplitude", "drift"), 0)
    preset = choose(PRESET, none | levels | {"size": 201})
    pupil = Pupil(preset)
    for rng in map(np.random.default_rng, range(10)):
        errors = Aberrations(preset, pupil, np.array(microns), Lasting(rng, rng, 0), rng)
        yield np.log(errors.field(0)[:, pupil.entrance > 0.1] / pupil.entrance[pupil.entrance > 0.1])


def test_errors_in_the_pupil_are_a_path_difference_of_the_stated_size():
    logs = np.array(list(fields([1.0, 2.0], static=40)))
    assert logs.imag[:, 0].std() * 1e3 / (2 * np.pi) == pytest.approx(40, rel=0.2)
    assert difference(2 * logs[:, 1], logs[:, 0]) < 1e-4
    assert np.abs(logs.real).max() < 1e-5


def test_errors_out_of_the_pupil_are_chromatic_and_reach_the_amplitude():
    logs = np.array(list(fields([1.0, 2.0], out_of_pupil=40)))
    assert difference(2 * logs[:, 1], logs[:, 0]) > 0.3
    assert logs.real.std() > 0.3 * logs.imag.std()


def test_wander_has_unit_variance_and_the_stated_memory():
    series = wander(np.random.default_rng(0), 5, 0.8, 20000)
    np.testing.assert_allclose(np.cov(series)[0], 0.8 ** np.arange(5), atol=0.03)
    np.testing.assert_allclose(series.var(1), 1, atol=0.04)
