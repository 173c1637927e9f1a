import numpy as np
import pytest
from astropy.io import fits

from s4hci import Observation
from s4hci.prepare import prepare, with_psf


def gaussians(shape, x, y, sigmas):
    rows, columns = np.indices(shape)
    return np.array([np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * s**2)) for s in sigmas])


def recovered(model, truth):
    """Per channel: the contrast that a fit of the model gives for a source of unit contrast."""
    cut = (len(model[0]) - len(truth[0])) // 2
    model = model[:, cut:-cut, cut:-cut]
    return (model * truth).sum((1, 2)) / (model**2).sum((1, 2))


def test_a_centred_psf_is_untouched(sky):
    obs = with_psf(sky.obs)
    assert np.array_equal(obs.psf, sky.obs.psf)
    assert obs.provenance["psf"] == "given"
    assert not obs.relative


@pytest.mark.parametrize(
    ("shape", "x", "y"), [((80, 80), 40, 40), ((64, 70), 30.4, 35.7), ((20, 20), 9.5, 9.5)]
)
def test_a_psf_is_centred_and_cropped_at_its_own_scale(sky, shape, x, y):
    sigmas = sky.obs.wavelengths
    psf = 7 * gaussians(shape, x, y, sigmas)
    psf[:, :, :2] = np.nan
    ready = with_psf(sky.obs.replace(psf=psf)).psf
    half = len(ready[0]) // 2
    assert ready.shape == (8, 2 * half + 1, 2 * half + 1)
    assert half <= 17
    assert np.allclose(ready, 7 * gaussians(ready.shape[1:], half, half, sigmas), atol=0.04)


@pytest.mark.parametrize("case", ["shifted", "spots", "airy"])
def test_readying_twice_changes_nothing(sky, spotted, case):
    obs = {
        "shifted": sky.obs.replace(
            psf=sky.obs.psf.max() * gaussians((50, 50), 22.3, 27.6, sky.obs.wavelengths)
        ),
        "spots": spotted.obs.replace(psf=None),
        "airy": sky.obs.replace(psf=None),
    }[case]
    once = with_psf(obs)
    assert np.shares_memory(once.data, obs.data)
    for again in (with_psf(once), prepare(once).obs, prepare(obs).obs):
        assert np.array_equal(again.psf, once.psf)
        assert (again.provenance["psf"], again.relative) == (once.provenance["psf"], once.relative)


def test_spots_give_the_star_s_flux_only_with_their_ratio(spotted):
    calibrated = with_psf(spotted.obs.replace(psf=None, spot_ratio=1e-3))
    assert np.allclose(recovered(calibrated.psf, spotted.obs.psf), 1, atol=0.05)
    assert not calibrated.relative
    plain = with_psf(spotted.obs.replace(psf=None))
    assert plain.relative
    assert np.allclose(plain.psf, 1e-3 * calibrated.psf, rtol=1e-4)


def test_an_airy_psf_follows_the_star_s_spectrum(sky):
    spectrum = np.array([1, 0.9, 0.2, 0.5, 1, 1.3, 1.1, 0.7])[:, None, None]
    obs = with_psf(sky.obs.replace(data=sky.obs.data * spectrum, psf=None))
    shape = recovered(obs.psf, sky.obs.psf * spectrum)
    assert np.allclose(shape / shape.mean(), 1, atol=0.25)
    assert obs.relative
    assert "Airy" in obs.provenance["psf"]


@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [({"diameter": 8.0, "pixel_scale": 12.8916}, 0.05), ({}, 0.05), ({"psf": None}, 0.15)],
)
def test_resolution_is_proportional_to_wavelength(sky, changes, tolerance):
    per_micron = prepare(sky.obs.replace(**changes)).resolution / sky.obs.wavelengths
    assert np.ptp(per_micron) < 1e-12
    assert per_micron[0] == pytest.approx(2.0, rel=tolerance)


def test_a_real_noisy_psf_keeps_its_flux(real_data, sky):
    psf = fits.getdata(real_data / "vlt-sphere-side-files" / "psf_cube.fits")[:, 0]
    obs = with_psf(Observation(np.ones((1, 39, 20, 20)), np.linspace(0.95, 1.33, 39), psf))
    half = len(obs.psf[0]) // 2
    assert np.allclose(
        obs.psf[:, half - 5 : half + 6, half - 5 : half + 6].sum((1, 2)),
        psf[:, 35:46, 35:46].sum((1, 2)),
        rtol=0.02,
    )
    assert np.array_equal(with_psf(obs).psf, obs.psf)


def test_a_normalised_psf_gives_relative_contrasts(sky):
    normalised = prepare(sky.obs.replace(psf=sky.obs.psf / sky.obs.psf.max() * 1e-3 * sky.obs.data.max())).obs
    assert normalised.relative
    assert any("fainter than the speckles" in note for note in normalised.notes)
    assert not prepare(sky.obs).obs.relative
