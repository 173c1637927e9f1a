"""JWST, NIRC2 and pyKLIP's datasets."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from results import star

import s4hci
from s4hci import Companion, InputError

PLANET = Companion(20, 110, 3e-4)


@cache
def space_star():
    return s4hci.simulate("jwst", 1, [PLANET], size=71)


def exposure(path, frames, roll, name, **cards):
    """As the archive has it: a skewed WCS in SCI, and flags of which most only inform."""
    header = {
        "TELESCOP": "JWST",
        "INSTRUME": "NIRCAM",
        "EXP_TYPE": "NRC_CORON",
        "FILTER": "F444W",
        "TARGPROP": name,
    }
    header |= {
        "CORONMSK": "MASKA335R",
        "EXPMID": 60000 + roll / 1000,
        "EFFINTTM": 100.0,
        "IS_PSF": False,
    } | cards
    header |= {"TARG_RA": 10.0, "TARG_DEC": -20.0}
    wcs, turn = WCS(naxis=2), np.radians(roll)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [10, -20], [35, 37]
    wcs.wcs.cd = 63 / 3.6e6 * np.array([[-np.cos(turn), np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    science = wcs.to_header()
    science.update(BUNIT="MJy/sr", PIXAR_SR=9.3e-14)
    flags = np.full(frames.shape, 4, "u4")
    flags[:, 5, 9] = 1
    path.parent.mkdir(exist_ok=True)
    images = [fits.ImageHDU(frames, science, name="SCI"), fits.ImageHDU(flags, name="DQ")]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(header)), *images]).writeto(path)


@pytest.fixture
def programme(tmp_path):
    obs = space_star()
    for number, roll in enumerate(np.unique(obs.angles)):
        exposure(
            tmp_path / f"roll{number}/jw{number}_calints.fits", obs.data[obs.angles == roll, 0] + 3, roll, "A"
        )
    exposure(
        tmp_path / "sky/jw5_calints.fits",
        np.full((2, 71, 71), 3, "f4"),
        obs.angles[0],
        "A-sky",
        BKGDTARG=True,
    )
    for number, frame in enumerate(obs.references[0].data):
        exposure(tmp_path / f"ref/jw1{number}_calints.fits", frame, 90, "B", IS_PSF=True)
    return tmp_path


def test_a_programme_is_sorted_and_its_planet_found(programme):
    obs = s4hci.read(programme)
    assert (obs.name, [one.name for one in obs.references]) == ("A", ["B"])
    assert obs.pixel_scale == pytest.approx(63) and obs.coordinates == pytest.approx((10, -20), abs=1e-3)
    assert obs.mask.sum() == len(obs.data)
    np.testing.assert_allclose(
        np.sort(obs.data[:, 0, 20, 20]), np.sort(space_star().data[:, 0, 20, 20]), 1e-4
    )
    (row,) = s4hci.detect(obs).detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((20, 110), abs=1.5)
    assert row["flux_jy"].unit == "Jy"


def test_several_filters_are_listed(programme):
    exposure(programme / "more/jw7_calints.fits", space_star().data[:2, 0], 0, "A", FILTER="F356W")
    with pytest.raises(InputError, match="--band F356W.*--band F444W"):
        s4hci.read(programme)
    assert len(s4hci.read(programme, band="F356W").data) == 2


def test_references_are_saved_with_their_star(tmp_path):
    s4hci.io.write(space_star(), tmp_path)
    np.testing.assert_array_equal(s4hci.read(tmp_path).references[0].data, space_star().references[0].data)


def test_a_map_of_transmission_enters_injection_and_photometry():
    empty = s4hci.simulate("jwst", 1, size=71)
    dimmed = empty.replace(transmission=np.where(np.arange(71) < 30, 0.5, 1.0) * np.ones((71, 1)))
    light = [
        np.sum(s4hci.inject(obs, PLANET).data - obs.data, dtype=float)
        for obs in (dimmed, empty.replace(transmission=None))
    ]
    assert light[0] / light[1] == pytest.approx(0.5, abs=0.02)
    assert s4hci.detect(s4hci.inject(dimmed, PLANET)).detections["contrast"][0] == pytest.approx(
        3e-4, rel=0.15
    )


def test_a_pyklip_dataset_gives_the_observation_back():
    obs = star()
    exposures, channels, *frame = obs.data.shape
    dataset = SimpleNamespace(
        input=obs.data.reshape(-1, *frame),
        centers=np.tile(obs.center, (exposures * channels, 1)),
        PAs=np.repeat(obs.angles, channels),
        wvs=np.tile(obs.wavelengths, exposures),
        filenums=np.repeat(np.arange(exposures), channels),
        IWA=obs.mask_radius,
        flipx=False,
    )
    row = s4hci.detect(s4hci.read(dataset, psf=obs.psf)).candidates[0]
    assert (row["separation"], row["position_angle"]) == pytest.approx((17, 70), abs=1)


def test_miri_shows_hd_106906_b_alone(real_data):
    (row,) = s4hci.detect(s4hci.read(real_data / "miri-hd106906")).detections
    assert (row["separation_mas"] / 100, row["position_angle"]) == pytest.approx((71, 307.5), abs=0.6)


@pytest.mark.parametrize("mirror", [False, True])
def test_a_source_lies_where_pyklip_s_own_rotation_puts_it(mirror):
    generic = pytest.importorskip("pyklip.instruments.Instrument").GenericData
    options = {"exposures": 4, "channels": 4, "size": 55, "spots": False, "mirror": mirror, "angle": 40}
    obs, empty = (
        s4hci.simulate("charis", 1, sources, **options) for sources in ([Companion(17, 70, 2e-3)], [])
    )
    dataset = generic(
        obs.data.reshape(16, 55, 55),
        np.tile(obs.center, (16, 1)),
        parangs=np.repeat(obs.angles, 4),
        wvs=np.tile(obs.wavelengths, 4),
        filenames=np.repeat(list("abcd"), 4),
        IWA=7,
        flipx=mirror,
    )
    theirs = pytest.importorskip("pyklip.klip").rotate(
        (obs.data - empty.data)[0, 0], obs.angles[0], obs.center, flipx=mirror
    )
    row = s4hci.detect(s4hci.read(dataset)).candidates[0]
    assert (row["y"], row["x"]) == pytest.approx(
        np.unravel_index(np.nanargmax(theirs), theirs.shape), abs=0.7
    )
