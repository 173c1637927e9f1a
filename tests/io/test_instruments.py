"""Each instrument's files give the right orientation, flux and calibrations."""

import formats
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from formats import save, toy

import s4hci
from s4hci import InputError, read

H_BAND = 1.49461 + 0.008411 * np.arange(37)
BROADBAND = 1.15956 * np.exp(0.034027 * np.arange(22))
YJ = np.linspace(0.9576, 1.3288, 39)
P1640 = np.linspace(0.969, 1.797, 32)


def on_sky(obs):
    """(exposure, 2): the source's offset after the rotation and then the mirror."""
    places = []
    for cube, center, angle in zip(obs.data, obs.centers.mean(1), np.radians(obs.rotations), strict=True):
        image = cube.sum(0, dtype=float) - np.median(cube.sum(0))
        dx, dy = (np.indices(image.shape)[::-1] * image).sum((1, 2)) / image.sum() - center
        x, y = dx * np.cos(angle) - dy * np.sin(angle), dx * np.sin(angle) + dy * np.cos(angle)
        places.append((-x if obs.mirror else x, y))
    return np.array(places)


def contrast(obs):
    return obs.data.sum((2, 3)) / np.nansum(obs.psf, (1, 2))


WRITERS = {
    "gpi": (formats.gpi, H_BAND, (27.3, 26.6), 14.161),
    "charis-dpp": (formats.charis_dpp, BROADBAND, (27, 27), 16.2),
    "sphere-dc": (formats.sphere_dc, YJ, (28, 28), 7.46),
    "vlt-sphere": (formats.vlt_sphere, YJ, (28, 28), 7.46),
    "spherical": (formats.spherical, YJ, (26.4, 27.7), 7.46),
    "continuous": (lambda *a: formats.spherical(*a, continuous=True), YJ, (26.4, 27.7), 7.46),
    "challenge-1": (lambda *a: formats.challenge(*a, phase=1), YJ, (28, 28), 7.46),
    "challenge-2": (formats.challenge, YJ, (28, 28), 7.46),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("named", [False, True])
def test_orientation_and_flux(name, named, tmp_path):
    write, wavelengths, center, scale = WRITERS[name]
    shape = (57, 57) if "challenge" in name else (56, 56)
    paths = write(toy(wavelengths, shape=shape, center=center, pixel_scale=7.46), tmp_path)
    obs = read(paths[::-1] if named else tmp_path)
    assert obs.has_center and obs.oriented == (name != "challenge-2") and not obs.relative
    np.testing.assert_allclose(on_sky(obs), [(-17.32 if name == "gpi" else 17.32, 10)] * 3, atol=0.02)
    np.testing.assert_allclose(obs.wavelengths, wavelengths, rtol=1e-6)
    assert obs.pixel_scale == pytest.approx(scale)
    assert {"wavelengths", "angles", "center", "pixel_scale", "exposure_order"} <= set(obs.provenance)
    if obs.spot_ratio is None:
        np.testing.assert_allclose(contrast(obs), 1e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["sphere-dc", "vlt-sphere", "spherical", "challenge-2"])
def test_as_many_exposures_as_channels(name, tmp_path):
    truth = toy(YJ[:3], shape=(49, 49))
    WRITERS[name][0](truth, tmp_path)
    np.testing.assert_allclose(
        read(tmp_path).data / read(tmp_path).data.max(), truth.data / truth.data.max(), 1e-5
    )


def test_gpi_calibrations_and_flags(tmp_path):
    truth = toy(H_BAND)
    flags = np.zeros(truth.data.shape, "u1")
    flags[1, 2, 3, :6] = 1 << np.arange(6)
    formats.gpi(truth, tmp_path, flags, coadds=2)
    obs = read(tmp_path)
    assert obs.mask[1, 2, 3, :6].tolist() == [True] * 3 + [False] * 3 and obs.mask.sum() == 3
    assert any("2 values are flagged as saturated" in note for note in obs.notes)
    assert obs.mask_radius == pytest.approx(8.69, abs=0.01) and obs.spot_ratio == pytest.approx(
        [1.74e-4] * 37
    )
    assert obs.exposure_times.tolist() == [120] * 3 and obs.gain == pytest.approx(6.08)
    assert obs.epoch == pytest.approx(57051.041, abs=1e-4) and obs.conditions == pytest.approx(
        {"airmass": 1.13}
    )
    assert (obs.name, obs.instrument, obs.spots.shape) == ("c Eri", "GPI", (3, 37, 4, 2))
    assert read(tmp_path, pixel_scale=20).mask_radius == pytest.approx(6.15)


@pytest.mark.parametrize(
    ("keywords", "ratio"),
    [
        ({"IFSFILT": "IFSFILT_J_G1212"}, 1.92e-4),
        ({"IFSFILT": "IFSFILT_J_G1212", "APODIZER": "APOD_J_G6204", "SATSORDR": 2}, 1.47e-4),
        ({"APODIZER": "CLEAR"}, None),
    ],
)
def test_gpi_spot_ratio_is_never_made_up(keywords, ratio, tmp_path):
    obs = read(formats.gpi(toy(H_BAND[:4]), tmp_path, **keywords))
    assert obs.spot_ratio is None if ratio is None else obs.spot_ratio == pytest.approx([ratio] * 4)


def test_gpi_exposures_of_different_lengths_share_one_unit(tmp_path):
    truth = toy(H_BAND[:4], shape=(56, 56))
    formats.gpi(truth, tmp_path, times=[15, 60, 30])
    save(tmp_path / "psf.fits", truth.psf / 20, ITIME0=1_500_000, BUNIT="ADU per coadd")
    np.testing.assert_allclose(contrast(read(tmp_path)), 1e-3, rtol=5e-3)


def test_gpi_spots_that_are_missing_or_astray(tmp_path):
    paths = formats.gpi(toy(H_BAND, center=(24.3, 23.6)), tmp_path)
    with fits.open(paths[1], "update") as hdus:
        del hdus[1].header["SATS0_*"]
        hdus[1].header["SATS20_1"] = " 10.000  10.000"
    np.testing.assert_allclose(read(tmp_path).centers - (24.3, 23.6), 0, atol=0.02)
    with fits.open(paths[1], "update") as hdus:
        del hdus[1].header["SATS*"]
    assert not read(tmp_path).has_center


def test_spots_of_the_frames_before_they_were_cropped(tmp_path):
    paths = formats.gpi(toy(H_BAND[:2], [30], (281, 281)), tmp_path)
    assert read(paths).has_center
    with fits.open(paths[0], "update") as hdus:
        hdus[1].data = hdus[1].data[:, 40:-40, 40:-40].copy()
    assert not read(paths).has_center and read(paths).spots is None


def test_gpi_folder_with_two_stages_and_raw_frames(tmp_path):
    for path in formats.gpi(toy(H_BAND[:4]), tmp_path):
        path.with_name(f"{path.stem}_distorcorr.fits").write_bytes(path.read_bytes())
    raw = save(tmp_path / "S20150129S0028.fits", np.zeros((4, 2048), "i2"), INSTRUME="GPI")
    obs = read(tmp_path)
    assert len(obs.data) == 3 and all("distorcorr" in path for path in obs.files)
    with pytest.raises(InputError, match="S0028.fits is a raw GPI frame"):
        read([raw, *obs.files])


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("OBJECT", "Beta Pic", "mix of stars"),
        ("IFSFILT", "IFSFILT_J_G1212", "mix of bands"),
        ("CRVAL3", 1.11407, "mix of bands"),
        ("OCCULTER", "FPM_SCIENCE", "mix of coronagraphs"),
        ("CTYPE3", "STOKES", "polarimetry"),
        ("AVPARANG", "", "no number in AVPARANG"),
        ("INSTRUME", "OSIRIS", "a mix"),
    ],
)
def test_gpi_refusals(keyword, value, cause, tmp_path):
    paths = formats.gpi(toy(H_BAND[:4]), tmp_path)
    fits.setval(paths[2], keyword, value=value, ext=int(keyword not in fits.getheader(paths[2])))
    with pytest.raises(InputError, match=f"{paths[2].name}.*{cause}"):
        read(paths)


def test_charis_dep(tmp_path):
    mask = np.zeros((3, 22, 56, 56), bool)
    mask[0, 1, 2, 3] = True
    formats.charis_dep(toy(BROADBAND, shape=(56, 56), variance=4.0, mask=mask), tmp_path)
    obs = read(tmp_path)
    assert not obs.has_center and obs.wavelengths[-1] == pytest.approx(2.369, abs=1e-3)
    np.testing.assert_allclose(on_sky(obs.replace(center=(28, 28))), [(17.32, 10)] * 3, atol=0.02)
    assert np.array_equal(obs.mask, mask) and np.all(obs.variance[~mask] == 4)
    assert obs.mask_radius == pytest.approx(7, abs=0.1)
    assert np.interp(1.55, obs.wavelengths, obs.spot_ratio) == pytest.approx(2.72e-3, rel=2e-3)
    early = read(formats.charis_dep(toy(BROADBAND), tmp_path, MJD=57650.4, X_GRDAMP=0.05))
    assert early.spot_ratio[0] == pytest.approx(4e-3 * (1.55 / 1.15956) ** 2)
    assert read(formats.charis_dep(toy(BROADBAND), tmp_path, X_GRDST="OFF")).spot_ratio is None
    paths = formats.charis_dep(toy(BROADBAND), tmp_path, PARANG="unavailable")
    with pytest.raises(InputError, match="CRSA00078977.*PARANG.*give angles"):
        read(paths)
    assert read(paths, angles=[1, 2, 3]).angles.tolist() == [1, 2, 3]


def test_charis_dpp_folder_with_every_stage(tmp_path):
    truth = toy(BROADBAND)
    formats.charis_dpp(truth, tmp_path, "e")
    formats.charis_dpp(truth, tmp_path, "reg")
    formats.charis_dpp(truth, tmp_path, "reg_cal_alocisub", FLUXUNIT="mJy", LOCI_NFW=0.7)
    paths = formats.charis_dpp(
        truth, tmp_path, "reg_cal", FLUXUNIT="mJy", **{f"FSTAR_{k}": 1e3 for k in range(22)}
    )
    obs = read(tmp_path)
    assert obs.files == tuple(map(str, paths)) and not obs.subtracted
    np.testing.assert_allclose(obs.star_spectrum, 2.99792e-12 / BROADBAND**2, rtol=1e-4)
    assert obs.exposure_times == pytest.approx([29.5] * 3)


def test_p1640(tmp_path):
    formats.p1640(toy(P1640, (30, 30), (56, 56), (27.3, 28.6)), tmp_path)
    obs = read(tmp_path)
    np.testing.assert_allclose(on_sky(obs), [(20, 0)] * 2, atol=0.02)
    np.testing.assert_allclose(contrast(obs), 1e-3, rtol=2e-3)
    assert not obs.oriented and any("detector's frame" in note for note in obs.notes)
    assert obs.wavelengths == pytest.approx(P1640) and obs.mask_radius == pytest.approx(9.7, abs=0.1)
    turned = read(tmp_path, north_offset=-30, mirror=True)
    assert turned.oriented and on_sky(turned)[0] == pytest.approx((-17.32, 10), abs=0.02)
    np.testing.assert_allclose(contrast(read(tmp_path, per_second=True)), 90e-3, rtol=2e-3)


def test_p1640_is_known_by_its_shape_unless_the_wavelengths_disagree(tmp_path):
    path = save(tmp_path / "a.fits", np.ones((32, 250, 250), "u1"))
    assert read(path).instrument == "P1640"
    other = read(path, wavelengths=3.8)
    assert (other.instrument, other.pixel_scale, len(other.data)) == ("", None, 32)


def test_data_center_angles_are_negated_once(tmp_path):
    formats.sphere_dc(toy(YJ[:4]), tmp_path)
    rotnth = next(tmp_path.glob("*rotnth*"))
    assert read(tmp_path, angles=rotnth).angles.tolist() == [30, 41, 55]
    assert read(tmp_path, angles=[1, 2, 3]).angles.tolist() == [1, 2, 3]
    assert read(tmp_path, negate_angles=True).angles.tolist() == [-30, -41, -55]
    obs = read(tmp_path)
    assert obs.mask_radius == pytest.approx(12.4, abs=0.01)
    assert np.interp(94 / 7.46, *obs.transmission.T) == pytest.approx(0.48)
    rotnth.unlink()
    with pytest.raises(InputError, match="center_im.fits has no SCIENCE_PARA_ROTATION_CUBE"):
        read(tmp_path)


@pytest.mark.parametrize("lacking", [0, -1.75, -102.23])
def test_old_vlt_sphere_angles_are_completed(lacking, tmp_path):
    formats.vlt_sphere(toy(YJ[:4]), tmp_path, lacking=lacking)
    assert read(tmp_path).rotations == pytest.approx([30, 41, 55])


def test_vlt_sphere_between_pixels_and_rescaled(tmp_path):
    formats.vlt_sphere(toy(YJ[:4]), tmp_path)
    save(tmp_path / "psf_cube.fits", np.tile(formats.blob((80, 80), 39.5, 39.5), (4, 1, 1, 1)))
    scaled = save(tmp_path / "science_cube_scaled.fits", np.ones((4, 3, 48, 48)))
    assert read(tmp_path).center.tolist() == [23.5, 23.5]
    with pytest.raises(InputError, match="science_cube_scaled.fits was rescaled"):
        read(scaled)


def test_separate_waffle_frames_give_the_centre(tmp_path):
    waffle = s4hci.simulate("sphere", exposures=2, channels=5, size=181, offset=(1.3, -0.6), center_error=0)
    formats.vlt_sphere(toy(waffle.wavelengths, shape=(181, 181)), tmp_path, waffle.data)
    obs = read(tmp_path)
    np.testing.assert_allclose(obs.centers - (91.3, 89.4), 0, atol=0.3)
    assert "starcenter_cube.fits" in obs.provenance["center"] and obs.spots is None


def test_spherical_flags_and_failed_centres(tmp_path):
    formats.spherical(toy(YJ[:5], variance=2.0), tmp_path)
    inverse, centers = (
        tmp_path / f"{name}.fits" for name in ("coro_ivar_cube", "image_centers_fitted_robust")
    )
    with fits.open(inverse, "update") as ivar, fits.open(centers, "update") as star:
        ivar[0].data[4, 1, 0, :2] = 0, 1e-15
        star[0].data[0] = np.nan
    obs = read(tmp_path)
    assert np.argwhere(obs.mask).tolist() == [[1, 4, 0, 0], [1, 4, 0, 1]] and np.all(obs.centers == 24)
    (tmp_path / "frames_info_center.csv").unlink()
    assert read(tmp_path).relative and not read(tmp_path, psf_scale=4).relative


def test_two_challenge_sets_in_a_folder(tmp_path):
    paths = [formats.challenge(toy(YJ[:4], shape=(49, 49)), tmp_path, number=n)[0] for n in (1, 2)]
    assert read(paths[1]).name == "sphere2"
    with pytest.raises(InputError, match="image_cube_sphere1.*image_cube_sphere2"):
        read(tmp_path)


def test_vip_conventions_on_request(tmp_path):
    truth = toy(YJ[:3])
    np.save(tmp_path / "cube.npy", truth.data.swapaxes(0, 1))
    obs = read(tmp_path, instrument="vip", wavelengths=YJ[:3])
    assert np.array_equal(obs.data, truth.data) and obs.center.tolist() == [24, 24]


def test_a_registered_reader(tmp_path, monkeypatch):
    from s4hci.io import reader

    monkeypatch.setattr(reader, "READERS", list(reader.READERS))
    for name, time, turn in (("a", 3.0, 5), ("b", 1.0, 7), ("c", 2.0, -1)):
        save(tmp_path / f"{name}.fits", np.full((2, 8, 8), time), INSTRUME="MYCAM", MJD=time, TURN=turn)
    s4hci.register_reader(
        "mycam",
        lambda file: file.text("INSTRUME") == "MYCAM",
        lambda files: {"wavelengths": [1, 2], "angles": [f.number("TURN") for f in files], "pixel_scale": 9},
    )
    obs = read(tmp_path, pixel_scale=10)
    assert obs.data[:, 0, 0, 0].tolist() == [1, 2, 3] and obs.angles.tolist() == [7, -1, 5]
    assert (obs.pixel_scale, obs.provenance["angles"]) == (10, "the reader mycam")


def real_header(real_data, name):
    lines = (real_data / "headers" / name).read_text().splitlines()
    return fits.Header.fromstring("\n".join(line for line in lines if line[8:9] == "="), sep="\n")


def test_charis_agrees_with_a_real_wcs(real_data, tmp_path):
    cards = real_header(real_data, "charis-extracted.txt")
    cube = np.tile(formats.blob((201, 201), 120, 110), (22, 1, 1))
    fits.HDUList([fits.PrimaryHDU(header=cards), fits.ImageHDU(cube)]).writeto(tmp_path / "CRSA1_cube.fits")
    x, y = on_sky(read(tmp_path, center=(100, 100)))[0]
    wcs = WCS(fits.PrimaryHDU(cube[0], cards).header, fix=False)
    angle = wcs.pixel_to_world(100, 100).position_angle(wcs.pixel_to_world(120, 110)).deg
    assert np.degrees(np.arctan2(-x, y)) % 360 == pytest.approx(angle + 0.5, abs=0.01)


@pytest.mark.parametrize(
    ("name", "what"),
    [("gpi-raw", "raw GPI"), ("gpi-polarimetry", "GPI polarimetry"), ("sphere-ifs-raw", "raw SPHERE IFS")],
)
def test_real_headers_of_other_products(real_data, name, what, tmp_path):
    text = real_data / "headers" / f"{name}.txt"
    lines = [
        line[:80].ljust(80)
        for line in text.read_text().splitlines()
        if line[8:9] == "=" or "HIERARCH" in line
    ]
    (tmp_path / "a.fits").write_text("".join([*lines, "END".ljust(80)]).ljust(2880 * 40))
    for path in (text, tmp_path / "a.fits", tmp_path):
        with pytest.raises(InputError, match=what):
            read(path)


def test_real_products(real_data):
    done = read(real_data / "charis-hip99770")
    assert done.wavelengths[[0, -1]] == pytest.approx([1.160, 2.369], abs=1e-3)
    assert done.center == pytest.approx((100, 100), abs=0.01) and done.angles.tolist() == [0]
    assert done.subtracted and done.oriented and not done.mirror and done.spots is None
    naco = read(real_data / "naco-beta-pic", wavelengths="3.8")
    assert naco.data.shape == (61, 1, 101, 101) and naco.psf.shape == (1, 39, 39)
    assert naco.angles[0] == pytest.approx(-14.2679) and "angles.fits" in naco.provenance["angles"]
    kappa = read(real_data / "charis-kappa-and")
    assert kappa.data.shape == (1, 22, 201, 201) and not kappa.oriented
    assert s4hci.io.read_spectrum(real_data / "spex" / "T2.txt")[0] == pytest.approx((0.657948, 0.00747323))


@pytest.mark.parametrize(("name", "shape"), [("science_cube", (39, 1, 30, 30)), ("mine", (39, 30, 30))])
def test_real_vlt_sphere_side_files(real_data, name, shape, tmp_path):
    folder = real_data / "vlt-sphere-side-files"
    with pytest.raises(InputError, match="no science cube"):
        read(folder)
    cube = save(tmp_path / f"{name}.fits", np.ones(shape))
    sides = {"wavelengths": "wavelength.fits", "angles": "science_frames.csv", "psf": "psf_cube.fits"}
    apart = read(cube, **{key: folder / file for key, file in sides.items()})
    for path in folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    beside = read(tmp_path)
    for obs in (apart, beside):
        assert obs.wavelengths[[0, -1]] == pytest.approx([0.95, 1.33], abs=0.01)
        assert obs.rotations == pytest.approx([-37.31565]) and obs.psf.shape == (39, 80, 80)
    assert beside.name == "2MASS J12505143-5156353" and beside.exposure_times.tolist() == [64]
    assert beside.center.tolist() == [15, 15] if name == "science_cube" else not beside.has_center


@pytest.mark.parametrize("name", ["sphere-dc", "vlt-sphere", "spherical"])
@pytest.mark.parametrize("microns", [(2.110, 2.251), (1.625, 1.625)])
def test_irdis_is_not_taken_for_the_ifs(name, microns, tmp_path):
    write, _, center, _ = WRITERS[name]
    write(toy(np.array([1.6, 1.7]), shape=(56, 56), center=center, pixel_scale=12.25), tmp_path)
    for path in tmp_path.glob("*.fits"):
        with fits.open(path, "update") as hdus:
            hdus[0].header["HIERARCH ESO SEQ ARM"] = "IRDIS"
    obs = read(tmp_path, wavelengths=microns)
    assert (obs.instrument, obs.pixel_scale) == ("SPHERE IRDIS", 12.25)
    assert set(obs.wavelengths) == set(microns)
