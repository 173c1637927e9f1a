import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits

from s4hci import InputError, Observation
from s4hci.compute import using
from s4hci.prepare import prepare

SPOTS = 11 * np.exp(0.4j) * np.array([1, 1j, -1, -1j])


def test_frames_are_shifted_onto_the_mean_centre():
    centers = np.random.default_rng(0).uniform(-3, 3, (3, 2, 2)) + (40, 30)

    def frames(centers):
        x, y = (
            np.arange(77) - centers[..., 0, None, None],
            np.arange(64)[:, None] - centers[..., 1, None, None],
        )
        return 50 + 1e3 * np.exp(-(x**2 + y**2) / 200) * (2 + np.sin(x) * np.cos(0.7 * y))

    mask, variance = np.zeros((3, 2, 64, 77), bool), np.ones((3, 2, 64, 77))
    mask[1, 0, 5:10, 60:65], variance[1, 0, 50, 20] = True, 9
    psf = np.ones((2, 1, 1)) * np.outer(*[np.exp(-(np.arange(-6, 7) ** 2) / 4)] * 2)
    obs = prepare(
        Observation(frames(centers), [1.0, 1.01], psf, center=centers, mask=mask, variance=variance),
        alone=False,
    ).obs
    assert np.allclose(obs.center, centers.mean((0, 1)))
    assert np.abs(obs.data - frames(obs.center))[~obs.mask].max() < 15
    dx, dy = np.round(obs.center - centers[1, 0]).astype(int)
    assert obs.mask[1, 0, 5 + dy : 10 + dy, 60 + dx : 65 + dx].all()
    assert obs.mask[1, 0].sum() == 25 + 64 * 77 - (64 - abs(dy)) * (77 - abs(dx))
    assert np.argwhere(obs.variance != 1).tolist() == [[1, 0, 50 + dy, 20 + dx]]


def test_equal_centres_need_no_interpolation(sky):
    obs = prepare(sky.obs.replace(center=np.full((6, 8, 2), 45.1))).obs
    assert obs.center.tolist() == [45.1, 45.1]
    assert np.shares_memory(obs.data, sky.obs.data)


def test_spots_are_masked_and_their_tracks_left_out(spotted):
    scene = prepare(spotted.obs.replace(angles=np.zeros(4)))
    assert np.shares_memory(scene.obs.data, spotted.obs.data)
    assert scene.obs.mask.shape == (1, 8, 91, 91)
    for mask, size in zip(scene.obs.mask[0], 2 * spotted.obs.wavelengths, strict=True):
        distance = np.abs(scene.offsets[..., None] - size * SPOTS).min(-1) / size
        assert mask[distance < 2].all()
        assert not mask[distance > 3].any()
        assert not scene.searched[distance < 1.3].any()


@pytest.mark.parametrize(("mirror", "track"), [(False, 30 * np.exp(0.9j)), (True, -30 * np.exp(-0.9j))])
def test_the_searched_zone_is_on_the_sky(spotted, mirror, track):
    scene = prepare(spotted.obs.replace(angles=np.full(4, np.degrees(0.5)), mirror=mirror))
    assert not scene.searched[np.abs(scene.offsets - track) < 2].any()
    assert scene.searched[np.abs(scene.offsets - track * np.exp(0.7j)) < 5].all()


@pytest.mark.parametrize("seed", range(8))
def test_speckles_are_not_taken_for_spots(build, seed):
    assert prepare(build(seed + 10, exposures=1, band=(1.1, 1.7, 4)).obs).obs.mask is None


def test_the_default_zone_runs_from_the_mask_to_the_inscribed_circle(sky):
    scene = prepare(sky.obs)
    assert scene.obs.mask_radius == pytest.approx(7, abs=1)
    inner, outer = scene.separations
    assert 7 < inner < 10
    assert 40 <= outer <= 45
    radius = np.abs(scene.offsets)
    assert scene.searched[(radius > inner) & (radius < 39)].all()
    assert not scene.searched[(radius < inner) | (radius > outer)].any()
    assert not scene.searched[:3].any()


def test_without_a_coronagraph_the_mask_is_one_resolution_element(sky):
    scene = prepare(sky.obs.replace(data=sky.obs.data + sky.source((0, 0), 1)))
    assert scene.obs.mask_radius == scene.fwhm
    assert "one lambda/D" in scene.obs.provenance["mask_radius"]


@pytest.mark.parametrize("level", [1e5, -1e5])
def test_the_sky_s_level_does_not_hide_the_mask(sky, level):
    assert prepare(sky.obs.replace(data=sky.obs.data + level)).obs.mask_radius == pytest.approx(7, abs=1)


def test_a_spot_whose_partner_is_off_the_frame_is_masked(spotted):
    scene = prepare(spotted.obs.replace(data=spotted.obs.data[..., :62]))
    assert scene.obs.mask[0, 0, 36, 25]


def test_second_order_spots_are_masked(build):
    scene = prepare(build(1, exposures=1, spots=7 * np.array([1, 1j, 2, 2j])).obs)
    assert scene.obs.mask[0, 0, 45, [14, 30, 60, 76]].all()


def test_a_blanked_core_is_the_coronagraph(sky):
    radius = np.hypot(*np.mgrid[-45:46, -45:46])
    scene = prepare(sky.obs.replace(data=np.where(radius < 11, 0, sky.obs.data)))
    assert scene.obs.mask_radius == pytest.approx(11, abs=0.8)
    assert scene.searched[(radius > 13.5) & (radius < 39)].all()


def test_given_separations(sky):
    assert prepare(sky.obs, (16, 35)).separations == (16, 35)
    assert prepare(sky.obs.replace(pixel_scale=10), [0.16, 0.35] * u.arcsec).separations == pytest.approx(
        (16, 35)
    )


@pytest.mark.parametrize(
    "wanted", [(35, 16), (-1, 20), (1, 4), (80, 90), (10, np.nan), (10, 20, 30), 20, "far"]
)
def test_impossible_separations(sky, wanted):
    with pytest.raises(InputError, match="(?i)separations"):
        prepare(sky.obs, wanted)


@pytest.mark.parametrize("unit", [1e-20, 1e-7, 1e20])
@pytest.mark.parametrize("known", [True, False])
def test_units_do_not_matter(spotted, unit, known):
    data = spotted.obs.data.copy()
    data[1, 2, 20, 30], data[2, 5, 60, 70] = np.nan, 1e6

    def scene(unit):
        psf, center = (spotted.obs.psf * unit, (45, 45)) if known else (None, None)
        return prepare(
            spotted.obs.replace(data=data * np.float32(unit), psf=psf, center=center, gain=1 / unit)
        )

    plain, scaled = scene(1), scene(unit)
    factor = unit * scaled.scale
    assert np.log2(scaled.scale) % 1 == 0
    assert 1 < scaled.obs.data.max() < 1e6
    assert scaled.obs.gain * factor == pytest.approx(1)
    assert np.allclose(scaled.obs.data / factor, plain.obs.data, rtol=1e-3, atol=0.1)
    assert np.allclose(scaled.obs.psf / factor, plain.obs.psf, rtol=1e-3, atol=0.1)
    assert np.array_equal(scaled.obs.mask, plain.obs.mask)
    assert np.array_equal(scaled.searched, plain.searched)


def test_threads_do_not_matter(spotted):
    data = np.where(np.random.default_rng(0).random(spotted.obs.data.shape) < 0.01, np.nan, spotted.obs.data)
    one = prepare(spotted.obs.replace(data=data, center=None))
    with using(threads=3):
        assert np.array_equal(prepare(spotted.obs.replace(data=data, center=None)).obs.data, one.obs.data)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"angles": np.arange(6) * 10.0}, "smeared"),
        ({"oriented": False}, "detector's frame"),
        ({"psf": None}, "relative"),
    ],
)
def test_notes(sky, changes, words):
    assert words in " ".join(prepare(sky.obs.replace(**changes)).obs.notes)
    assert words not in " ".join(prepare(sky.obs).obs.notes)


def test_unusable_data_are_refused(sky):
    obs, noise = sky.obs, np.random.default_rng(0).normal(size=sky.obs.data.shape)
    cases = [
        ("no speckles", obs.replace(subtracted=True)),
        ("no speckles", obs.replace(data=noise + sky.source((20, 0), 1e-5))),
        ("no image", obs.replace(data=noise * np.nan)),
        ("no image", obs.replace(data=noise * 0 + 3)),
        ("no image", obs.replace(mask=True)),
        ("too small", obs.replace(data=obs.data[..., 41:50, 41:50], center=(4, 4))),
        ("nothing to search", obs.replace(data=obs.data[..., 33:58, 33:58], center=(12, 12), mask_radius=9)),
        ("no bright core", obs.replace(psf=np.ones((8, 9, 9)))),
        ("one wavelength", Observation(obs.data[0, :1], [1.1])),
    ]
    for words, case in cases:
        with pytest.raises(InputError, match=words):
            prepare(case)


def test_real_charis_cube(kappa_and):
    scene = prepare(kappa_and)
    assert scene.resolution[0] / kappa_and.wavelengths[0] == pytest.approx(1.61, rel=0.12)
    assert scene.obs.mask_radius == pytest.approx(7, abs=1)
    assert scene.searched[72:79, 47:54].all()  # kappa And b
    assert not scene.searched[145, 114]  # a spot's track
    assert scene.obs.mask[0, :, 5, 5].all()
    assert scene.obs.mask[0, :, 100, 60].sum() == 0
    assert scene.obs.relative


def test_real_residuals_are_refused(real_data):
    residuals = fits.getdata(real_data / "charis-hip99770" / "residuals.fits")
    with pytest.raises(InputError, match="no speckles"):
        prepare(Observation(residuals, np.geomspace(1.16, 2.369, 22)))
