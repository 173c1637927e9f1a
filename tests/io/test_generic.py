"""Plain arrays, in every layout that people save them in."""

import gzip
import tracemalloc
from dataclasses import fields

import formats
import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS
from formats import save

from s4hci import InputError, Observation, read
from s4hci.io import write

DATA = np.random.default_rng(0).integers(1, 200, (3, 4, 10, 12)).astype("f4")
MICRONS = np.array([1.1, 1.25, 1.5, 1.6])


def in_extension(path, array):
    thumbnail = fits.PrimaryHDU(np.ones((8, 8)))
    fits.HDUList([thumbnail, fits.BinTableHDU(), fits.ImageHDU(array)]).writeto(path)


def scaled(path, array):
    hdu = fits.PrimaryHDU(array.astype("f8"))
    hdu.scale("int16", bscale=0.5, bzero=100)
    hdu.writeto(path)


SAVERS = {
    "a.fits": save,
    "a.FITS": lambda path, array: save(path, array.astype("u2")),
    "a.fit": lambda path, array: save(path, array.astype("f8")),
    "a.fits.gz": save,
    "a.fits.fz": lambda path, array: fits.CompImageHDU(array.astype("i4")).writeto(path),
    "extension.fits": in_extension,
    "scaled.fits": scaled,
    "a.npy": np.save,
    "big.npy": lambda path, array: np.save(path, np.asfortranarray(array.astype(">i2"))),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("swap", [False, True])
def test_one_file(name, swap, tmp_path):
    SAVERS[name](tmp_path / name, np.ascontiguousarray(DATA.swapaxes(0, 1)) if swap else DATA)
    before = (tmp_path / name).read_bytes()
    obs = read(tmp_path, wavelengths=MICRONS)
    assert obs.data.dtype == np.float32 and obs.data.flags.c_contiguous and np.array_equal(obs.data, DATA)
    assert not (obs.has_center or obs.oriented) and (tmp_path / name).read_bytes() == before


def test_axis_order_that_cannot_be_told(tmp_path):
    path = save(tmp_path / "a.fits", DATA[:, :3])
    with pytest.raises(InputError, match="a.fits.*axis order cannot be told.*axes"):
        read(path, wavelengths=MICRONS[:3])
    for axes in ("wavelength,time", "LT", ("channel", "exposure", "y", "x")):
        assert np.array_equal(read(path, wavelengths=MICRONS[:3], axes=axes).data, DATA[:, :3].swapaxes(0, 1))
    stated = save(tmp_path / "b.fits", DATA[:, :3], CTYPE3="WAVE", CRVAL3=1100, CDELT3=100, CUNIT3="nm")
    assert np.array_equal(read(stated).data, DATA[:, :3]) and read(stated).wavelengths == pytest.approx(
        [1.1, 1.2, 1.3]
    )


def test_one_wavelength(tmp_path):
    cube, psf = save(tmp_path / "cube.fits", DATA[:, 0]), save(tmp_path / "star.fits", DATA[0, 0])
    for wavelength in ("3.8", 3.8, "3800 nm", 3.8e-6, 38000 * u.AA):
        obs = read(cube, wavelengths=wavelength, psf=str(psf), center=["5", "4.5"])
        assert obs.data.shape == (3, 1, 10, 12) and obs.wavelengths == pytest.approx([3.8])
    assert obs.center.tolist() == [5, 4.5] and np.array_equal(obs.psf[0], DATA[0, 0])
    frames = [save(tmp_path / f"frame{i}.fits", DATA[i, 0]) for i in range(3)]
    assert np.array_equal(read(frames, wavelengths=3.8).data, obs.data)


@pytest.mark.parametrize("factor", [1, 1e3, 1e4, 1e-6])
@pytest.mark.parametrize("step", [1, -1])
def test_wavelength_units(factor, step, tmp_path):
    obs = read(
        save(tmp_path / "a.fits", DATA), wavelengths=save(tmp_path / "w.fits", MICRONS[::step] * factor)
    )
    assert obs.wavelengths == pytest.approx(MICRONS[::step]) and np.array_equal(obs.data, DATA)


def test_scale_factors_are_not_wavelengths(tmp_path):
    path = save(tmp_path / "a.fits", DATA)
    with pytest.raises(InputError, match="scale_list"):
        read(path, wavelengths=1.6 / np.linspace(1, 1.6, 4))
    assert read(path, wavelengths=np.linspace(1.6, 1, 4)).wavelengths[0] == 1.6


def test_angles_are_unwrapped(tmp_path):
    path = save(tmp_path / "a.fits", DATA)
    assert read(path, wavelengths=MICRONS, angles=[177, -179, -174]).angles.tolist() == [177, 181, 186]
    radians = save(tmp_path / "r.fits", [0, 0.5, 1], BUNIT="rad")
    assert read(path, wavelengths=MICRONS, angles=radians).angles[2] == pytest.approx(57.29578)


def exposures(folder, names, **lists):
    """Exposure i, in time, holds the value i + 1."""
    return [
        save(folder / f"{name}.fits", np.full((4, 8, 8), i + 1.0), **{k: v[i] for k, v in lists.items()})
        for i, name in enumerate(names)
    ]


def paired(obs):
    return list(zip(obs.data[:, 0, 0, 0].tolist(), obs.angles.tolist(), strict=True))


def test_without_times_names_give_the_order(tmp_path):
    paths = exposures(tmp_path, ["c8", "c9", "c10", "c11"])
    for given in (tmp_path, f"{tmp_path}/c*.fits", sorted(paths)):
        obs = read(given, wavelengths=MICRONS, angles=[1, 2, 4, 8])
        assert paired(obs) == [(1, 1), (2, 2), (3, 4), (4, 8)] and "name" in obs.provenance["exposure_order"]
    assert paired(read(sorted(paths), wavelengths=MICRONS, angles=[4, 8, 1, 2])) == paired(obs)


@pytest.mark.parametrize(
    "times", [{"MJD-OBS": [5e4, 5.1e4, 5.2e4]}, {"DATE-OBS": [f"2020-01-01T0{h}:00:00" for h in (1, 2, 3)]}]
)
def test_each_exposure_keeps_its_angle(times, tmp_path):
    exposures(tmp_path, "bca", **times)
    expected = [(1, 10), (2, 20), (3, 30)]
    for angles in ([10, 20, 30], [30, 10, 20]):
        obs = read(tmp_path, wavelengths=MICRONS, angles=angles)
        assert paired(obs) == expected and "by time" in obs.provenance["exposure_order"]
    with pytest.raises(InputError, match="different orders.*give order"):
        read(tmp_path, wavelengths=MICRONS, angles=[20, 10, 30])
    assert paired(read(tmp_path, wavelengths=MICRONS, angles=[20, 10, 30], order="name")) == [
        (1, 10),
        (2, 30),
        (3, 20),
    ]
    (tmp_path / "angles.csv").write_text("file,angle\nc.fits,20\nnight/a.fits,30\nb.fits,10\n")
    assert paired(read(tmp_path, wavelengths=MICRONS)) == expected


def test_header_centres(tmp_path):
    paths = exposures(tmp_path, "ba", MJD=[1, 2], PSFCENTX=[3, 3.5], PSFCENTY=[4, 5])
    assert read(paths, wavelengths=MICRONS).centers[:, 0].tolist() == [[3, 4], [3.5, 5]]


def test_header_angles(tmp_path):
    obs = read(exposures(tmp_path, "bca", MJD=[1, 2, 3], PARANG=[5, 1, 9]), wavelengths=MICRONS)
    assert paired(obs) == [(1, 5), (2, 1), (3, 9)] and not obs.oriented


@pytest.mark.parametrize("flip", [1, -1])
def test_orientation_from_a_wcs(flip, tmp_path):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [flip * 1e-5, 1e-5]
    wcs.wcs.pc = [[0.6, -0.8], [0.8, 0.6]]
    obs = read(save(tmp_path / "a.fits", DATA[0], **wcs.to_header()), wavelengths=MICRONS)
    turned = (3 + 1j) * np.exp(1j * np.radians(obs.angles[0]))
    east = turned.real if obs.mirror else -turned.real
    truth = wcs.pixel_to_world(0, 0).position_angle(wcs.pixel_to_world(3, 1)).deg
    assert np.degrees(np.arctan2(east, turned.imag)) % 360 == pytest.approx(truth, abs=1e-3)
    assert obs.pixel_scale == pytest.approx(36) and obs.oriented


@pytest.mark.parametrize("unit", ["ADU", "ADU/s", None])
@pytest.mark.parametrize("counts", [False, True])
def test_exposure_times(unit, counts, tmp_path):
    counts = counts if unit is None else unit == "ADU"
    for i, seconds in enumerate([10, 40, 20]):
        factor = seconds if counts else 1
        cube = fits.PrimaryHDU(DATA[0] * factor, formats.header({"EXPTIME": seconds, "BUNIT": unit}))
        fits.HDUList([cube, fits.ImageHDU(DATA[0] * factor, name="ERR")]).writeto(tmp_path / f"c{i}.fits")
    save(tmp_path / "psf.fits", DATA[0] * (2 if counts else 1), EXPTIME=2, BUNIT=unit)
    obs = read(tmp_path, wavelengths=MICRONS)
    np.testing.assert_allclose(obs.data / obs.psf, 1, rtol=1e-6)
    np.testing.assert_allclose(obs.variance, obs.data**2, rtol=1e-6)
    assert not obs.relative and obs.exposure_times.tolist() == [10, 40, 20]


def test_a_psf_in_unknown_units_makes_contrasts_relative(tmp_path):
    save(tmp_path / "cube.fits", DATA, EXPTIME=60)
    save(tmp_path / "psf.fits", DATA[0], EXPTIME=2)
    assert read(tmp_path, wavelengths=MICRONS).relative
    for keywords in ({"per_second": False}, {"psf_scale": 30}):
        obs = read(tmp_path, wavelengths=MICRONS, **keywords)
        assert not obs.relative and np.allclose(obs.psf, 30 * DATA[0])


def test_unocculted_frames_are_aligned(tmp_path):
    frames = [[formats.blob((31, 31), *place)] * 4 for place in ((15, 15), (19.5, 12))]
    obs = read(save(tmp_path / "a.fits", DATA), wavelengths=MICRONS, psf=save(tmp_path / "p.fits", frames))
    np.testing.assert_allclose(obs.psf, frames[0], atol=0.02)


def test_every_array_may_be_a_file(tmp_path):
    arrays = {
        "wavelengths": MICRONS,
        "angles": [1, 2, 3],
        "psf": DATA[0],
        "variance": DATA.swapaxes(0, 1),
        "mask": (DATA[0, 0] > 100).astype("u1"),
        "transmission": [[0, 0], [5, 0.5], [9, 1]],
        "star_spectrum": [[1000, 1], [2000, 2]],
        "center": [[5, 4], [5, 5], [6, 5]],
        "exposure_times": [7, 7, 7],
    }
    save(tmp_path / "cube.fits", DATA.swapaxes(0, 1))
    paths = {name: save(tmp_path / f"{name}.fits", array) for name, array in arrays.items()}
    for obs in (read(tmp_path / "cube.fits", **paths), read(tmp_path)):
        assert np.array_equal(obs.variance, DATA) and np.array_equal(obs.mask, DATA[0, 0] > 100)
        assert (
            obs.star_spectrum == pytest.approx(MICRONS)
            and obs.transmission.tolist() == arrays["transmission"]
        )
        assert obs.centers[:, 2].tolist() == arrays["center"] and len(obs.files) == 10
        assert all(f"{name}.fits" in obs.provenance[name] for name in arrays)


def test_hdu(tmp_path):
    hdus = [fits.PrimaryHDU(DATA), fits.ImageHDU(2 * DATA, name="CLEAN"), fits.ImageHDU(MICRONS, name="WAVE")]
    fits.HDUList(hdus).writeto(tmp_path / "a.fits")
    for hdu in (1, "1", "clean"):
        assert np.array_equal(read(tmp_path, hdu=hdu).data, 2 * DATA)
    with pytest.raises(InputError, match="a.fits has no array in HDU 5"):
        read(tmp_path, hdu=5)


def test_results_and_clutter_in_the_folder(tmp_path):
    formats.plain(Observation(DATA, MICRONS, DATA[0], [1, 2, 3]), tmp_path)
    save(tmp_path / "significance.fits", DATA[0, 0], CREATOR="s4hci 0.1")
    save(tmp_path / "residuals.fits", DATA, CREATOR="s4hci 0.1")
    (tmp_path / "._cube.fits").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("cloudy")
    assert np.array_equal(read(tmp_path).data, DATA)
    assert np.array_equal(read(list(tmp_path.glob("[!.]*"))).data, DATA)
    save(tmp_path / "cube_injected.fits", DATA)
    with pytest.raises(InputError, match="cube_injected.fits"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz", "a.npy"])
def test_the_cube_is_held_once(name, tmp_path):
    cube = np.ones((20, 30, 100, 100), "f4")
    SAVERS[name](tmp_path / name, cube)
    tracemalloc.start()
    read(tmp_path, wavelengths=np.linspace(1, 2, 20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (3.25 if name.endswith(".gz") else 1.25) * cube.nbytes  # Astropy unpacks a whole array


def claiming(*shape):
    header = fits.PrimaryHDU(np.zeros((1,) * len(shape), "f4")).header
    header.update({f"NAXIS{n}": length for n, length in enumerate(shape[::-1], 1)})
    return header.tostring().encode() + bytes(2880)


DAMAGE = {
    "is empty": lambda good: b"",
    "is truncated": lambda good: good[:-3000],
    "truncated or damaged": lambda good: good[:200],
    "neither a FITS": lambda good: b"<html>Not found</html>",
    "truncated": lambda good: gzip.compress(good)[:-500],
    "claims data of shape": lambda good: claiming(100, 4, 2000, 2000),
    "header claims data": lambda good: gzip.compress(claiming(100, 4, 2000, 2000)),
    "past the limit": lambda good: claiming(10**3, 4, 10**4, 10**4),
    "impossible size": lambda good: claiming(-3, 4, 10, 10),
    "holds no array": lambda good: fits.PrimaryHDU().header.tostring().encode(),
    "damaged": lambda good: (
        b"\x93NUMPY\1\0v\0{'descr': '<f4', 'fortran_order': False, 'shape': (9000, 4, 900, 900)}".ljust(128)
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_files(cause, tmp_path):
    good = save(tmp_path / "c1.fits", DATA)
    bad = tmp_path / "c2.fits"
    bad.write_bytes(DAMAGE[cause](good.read_bytes()))
    attempts = [lambda: read(bad, wavelengths=MICRONS), lambda: read(good, wavelengths=MICRONS, psf=bad)]
    attempts += [lambda: read([good, bad], wavelengths=MICRONS), lambda: read(tmp_path, wavelengths=MICRONS)]
    for attempt in attempts:
        with pytest.raises(InputError, match=f"c2.fits.*{cause}"):
            attempt()


def test_any_damage_to_a_header_is_read_or_refused(tmp_path):
    good = formats.gpi(formats.toy(MICRONS, [30], (8, 8)), tmp_path)[0].read_bytes()
    rng, refused = np.random.default_rng(1), 0
    for _ in range(150):
        damaged = np.frombuffer(good, "u1").copy()
        damaged[80 * rng.integers(0, 66, 4) + rng.integers(0, 30, 4)] = rng.choice(
            list(b"019 -.'TXe\0\xff"), 4
        )
        (tmp_path / "bad.fits").write_bytes(damaged.tobytes())
        try:
            read(tmp_path / "bad.fits")
        except InputError as error:
            refused += 1
            assert "bad.fits" in str(error)
    assert 0 < refused < 150


def test_a_sequence_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("s4hci.io.sequence.MOST_VALUES", 700)
    with pytest.raises(InputError, match="a.fits.*past the limit of 700"):
        read(exposures(tmp_path, "abc"), wavelengths=MICRONS)


@pytest.mark.parametrize(
    ("keyword", "array", "cause"),
    [
        ("wavelengths", [1, 2], "does not match the 2 wavelengths"),
        ("wavelengths", [1, 2, np.nan, 3], "NaN"),
        ("wavelengths", [1, 3, 2, 4], "neither rise nor fall"),
        ("angles", [1, 2], "one value per exposure"),
        ("angles", DATA, "one list"),
        ("psf", DATA[0, :3], "does not match"),
        ("psf", DATA[0] * np.nan, "no light"),
        ("variance", DATA[0, 0, :5], "broadcasts"),
        ("center", [50, 50], "outside"),
        ("exposure_times", [1, 0, 1], "exposure"),
        ("star_spectrum", [[2, 1], [3, 1]], "covers"),
    ],
)
def test_a_bad_side_file_is_named(keyword, array, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as caught:
        read(
            save(tmp_path / "a.fits", DATA),
            **{"wavelengths": MICRONS, keyword: save(tmp_path / "bad.fits", array)},
        )
    assert "bad.fits" in str(caught.value)


def test_other_refusals(tmp_path):
    cube = save(tmp_path / "a.fits", DATA[0], OBJECT="HR 8799")
    cases = {
        "nan.fits holds only NaN": save(tmp_path / "nan.fits", DATA * np.nan),
        "small.fits has shape": [cube, save(tmp_path / "small.fits", DATA[0, :, :8])],
        "other.fits.*mix of stars": [cube, save(tmp_path / "other.fits", DATA[0], OBJECT="51 Eri")],
        "five.fits holds an array of shape": save(tmp_path / "five.fits", np.stack([DATA] * 2)),
        "gone.fits does not exist": tmp_path / "gone.fits",
        "matches no file": f"{tmp_path}/x*.fits",
        "Give a file": [],
    }
    for message, paths in cases.items():
        with pytest.raises(InputError, match=message):
            read(paths, wavelengths=MICRONS)
    with pytest.raises(InputError, match="a.fits does not state its wavelengths"):
        read(cube)
    with pytest.raises(InputError, match="no keyword 'angle'; give angles"):
        read(cube, angle=3)
    assert (
        len(read([cube, save(tmp_path / "b.fits", DATA[0], OBJECT="hr_8799")], wavelengths=MICRONS).data) == 2
    )


@pytest.mark.parametrize("full", [False, True])
def test_what_is_written_is_read(full, tmp_path):
    extras = {
        "psf": DATA[0, :3],
        "angles": [177, -179, 0],
        "center": np.full((3, 1, 2), 4.5),
        "variance": DATA[:, :3],
        "mask": DATA[0, 0] > 100,
        "transmission": [[0, 0], [9, 1]],
        "exposure_times": [1, 2, 9],
        "star_spectrum": [1, 2, 3],
        "spots": DATA[:, :3, :4, :2],
        "spot_ratio": 1e-3,
        **dict.fromkeys(["mirror", "relative", "subtracted"], True),
        **dict.fromkeys(["mask_radius", "pixel_scale", "north_offset", "diameter", "gain"], 1 / 3),
        "epoch": 60000 + 1 / 3,
        "name": "κ And 'b' & <c> ",
        "instrument": "GPI",
        "conditions": {"airmass": np.float32(1.5)},
        "provenance": {"center": "by eye"},
        "notes": ("µ" * 200,),
    }
    obs = Observation(DATA[:, :3], [1.6, 1.2, 1], **(extras if full else {}))
    write(Observation(DATA, MICRONS, DATA[0], variance=1.0), tmp_path / "new")
    cube = write(obs, tmp_path / "new")
    for again in (read(tmp_path / "new"), read(cube)):
        for name in {field.name for field in fields(obs)} - {"files", "provenance"}:
            np.testing.assert_equal(vars(again)[name], vars(obs)[name], name)
        assert again.provenance.items() >= obs.provenance.items()
    assert np.array_equal(fits.getdata(cube), obs.data)
    assert read(cube, pixel_scale=5, angles=[1, 2, 3]).oriented
    fits.setval(cube, "S4OBSFMT", value=3)
    with pytest.raises(InputError, match="format 3"):
        read(cube)


def test_writing_spares_other_files(tmp_path):
    theirs = save(tmp_path / "psf.fits", DATA[1])
    with pytest.raises(InputError, match="psf.fits exists"):
        write(Observation(DATA, MICRONS, DATA[0]), tmp_path)
    assert list(tmp_path.iterdir()) == [theirs] and np.array_equal(fits.getdata(theirs), DATA[1])
