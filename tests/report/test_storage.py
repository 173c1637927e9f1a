import json
import resource
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import ascii, fits
from astropy.table import QTable
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from results import AWKWARD, PLANET, assert_same, contents, result

import s4hci
from s4hci.results import files


def test_a_result_loads_back_whole(saved):
    assert_same(s4hci.load(saved), result())


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_result_of_format_1_still_opens(tmp_path, release):
    old = s4hci.load(Path(__file__).with_name(f"format-1-{release}"))
    assert old.version == release
    (row,), (one,) = old.detection.detections, old.measurements
    assert row["separation"] == pytest.approx(12, abs=0.3)
    assert one.position_angle == pytest.approx(70, abs=2)
    assert one.spectrum_covariance.shape == (3, 3)
    assert np.isfinite(old.limits.curve["contrast"]).any()
    assert "1 source detected" in old.save(tmp_path).read_text()


def test_every_file_is_listed_and_stamped(saved):
    listed = json.loads((saved / "s4hci-result.json").read_text())["files"]
    assert {*listed, "s4hci-result.json"} == {path.name for path in saved.iterdir()}
    assert {"report.html", "settings.toml", "contrast.ecsv", "spectrum_1.ecsv", "orbitize.csv"} <= {*listed}
    stamped = {
        ".fits": lambda path: fits.getval(path, "S4FORMAT") == 2,
        ".ecsv": lambda path: QTable.read(path).meta["format_version"] == 2,
        ".toml": lambda path: tomllib.loads(path.read_text())["format_version"] == 2,
        ".json": lambda path: json.loads(path.read_text())["format_version"] == 2,
        ".npz": lambda path: np.load(path)["format_version"] == 2,
        ".pdf": lambda path: b"format_version 2" in path.read_bytes(),
        ".png": lambda path: "format_version 2" in Image.open(path).info["Software"],
    }
    for path in saved.iterdir():
        assert stamped.get(path.suffix, lambda path: "format_version 2" in path.read_text())(path), path


def test_the_stamp_does_not_hide_the_columns_from_orbitize(saved):
    (row,) = ascii.read(saved / "orbitize.csv")  # as orbitize! reads it
    assert (row["object"], row["pa"]) == (1, pytest.approx(PLANET.position_angle, abs=1))


def test_the_maps_coordinates_give_the_planted_offsets(saved):
    image, header = fits.getdata(saved / "significance.fits", header=True)
    row, column = np.unravel_index(np.nanargmax(image), image.shape)
    east, north = WCS(header).pixel_to_world(column, row)
    distance, angle = PLANET.separation * 16.2, np.radians(PLANET.position_angle)
    assert east.to_value("mas") == pytest.approx(distance * np.sin(angle), abs=12)
    assert north.to_value("mas") == pytest.approx(distance * np.cos(angle), abs=12)
    assert WCS(header).world_to_pixel_values(0, 0) == pytest.approx(tuple(result().detection.center))


def test_outputs_claim_no_north_and_no_contrast_that_are_unknown(tmp_path):
    found = replace(result().detection, oriented=False, relative=True, pixel_scale=None)
    files.write_maps(found, tmp_path / "map.fits")
    files.write_table(found.candidates, found, tmp_path / "table.ecsv")
    header, meta = fits.getheader(tmp_path / "map.fits"), QTable.read(tmp_path / "table.ecsv").meta
    assert (header["CTYPE1"], header["CUNIT1"], header["CDELT1"]) == ("XOFFSET", "pixel", 1)
    assert "detector" in header["ANGLES"] and "detector" in meta["angles"]
    assert "relative" in header["FLUXES"] and "relative" in meta["fluxes"]


@given(st.text(max_size=200) | st.sampled_from([AWKWARD, "'" * 90, "a&" * 60, "\udcff"]))
def test_any_text_makes_valid_cards(text):
    found = replace(result().detection, name=text, notes=(text,), provenance={"psf": text}, templates=(text,))
    hdus = files.images({"MAP": (found.snr, "A map")}, found)
    hdus.verify("exception")
    assert fits.Header.fromstring(hdus[0].header.tostring())["S4FORMAT"] == 2


def test_a_full_disk_leaves_the_earlier_result(saved):
    before, limits = contents(saved), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(s4hci.InputError, match="cannot be written"):
            result().save(saved, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(saved) == before


@pytest.mark.parametrize("keep", [0, 100, 50_000])
def test_a_truncated_result_is_refused(saved, tmp_path, keep):
    (tmp_path / "result.npz").write_bytes((saved / "result.npz").read_bytes()[:keep])
    with pytest.raises(s4hci.InputError, match="damaged"):
        s4hci.load(tmp_path)


def test_a_later_format_or_no_result_is_refused(tmp_path):
    with pytest.raises(s4hci.InputError, match="does not exist"):
        s4hci.load(tmp_path)
    np.savez(tmp_path / "result.npz", format_version=3)
    with pytest.raises(s4hci.InputError, match="has format 3.*upgrade"):
        s4hci.load(tmp_path)
