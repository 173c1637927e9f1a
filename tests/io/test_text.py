"""Text side files, as people and spreadsheets save them."""

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from s4hci import InputError
from s4hci.io import read_spectrum
from s4hci.io.side_files import read_column

ANGLES = [-10.5, 2, 31.25]


def angles(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    return read_column(tmp_path / "a.csv", "angles").values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "-10.5\n2\n31.25",
        "-10.5 2 31.25\n",
        "-10.5, 2, 31.25\n",
        "-10,5;2;31,25\n",
        "-10,5\r2\r31,25\r",
        "[-10.5, 2, 31.25]",
        "Angles of 2020-01-02\n\nangle (°)\n−10.5\n\n+2.0\n3.125E+01\n\n\n",
        "Night 2\n-10.5\n2\n31.25\n",
        "# frame angle\n0 -10.5  # first\n1\t2\n2   3.125D1\n",
        "frame,angle\n0,-10.5\n1,2\n2,31.25\n,\n",
        ",0\n0,-10.5\n1,2.0\n2,31.25\n",
        'HR 8799;;\n;;\n"airmass";"PARANG";"note"\n1,1;"-10,5";\n1,2;2;thin cloud\n1,3;31,25;\n',
        'sep=,\nangle,hour angle\n"-10,5",1\n2,2\n"31,25",3\n',
        "| n | angle |\n|---|---|\n| 1 | -10.5 |\n| 2 | 2 |\n| 3 | 31.25 |\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_forms(text, encoding, tmp_path):
    assert angles(tmp_path, text, encoding) == ANGLES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("angle\n", "no numbers"),
        ("1\n2\nn/a\n4\n5\n", "line 3: 'n/a'"),
        ("n,angle\n0,1.5\n1,\n2,3.5\n", "line 3"),
        ("n,angle\n0,about 3\n1,2.5\n2,3.5\n", "line 2"),
        ("#DIV/0!\n2.5\n3.5\n", "line 1"),
        ("(1.5)\n2.5\n3.5\n", "line 1"),
        ("frame,angle\n0,\n1,\n2,\n", "none is named"),
        ("frame\n0\n1\n2\n", "none is named"),
        ("0,5\n1,25\n2,75\n", "decimal comma"),
        ("1.5 3.5\n2.5 4.5\n", "2 columns"),
        ("angle a,angle b\n1.5,2.5\n", "either could be meant"),
    ],
)
def test_refusals(text, cause, tmp_path):
    with pytest.raises(InputError, match=f"a.csv.*{cause}"):
        angles(tmp_path, text)


@given(
    st.lists(st.floats(-360, 360), min_size=2, max_size=9),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", "."), (" ", ","), ("|", ".")]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([[], ["Night of 3 May, 2021"]]),
    st.booleans(),
)
def test_any_dialect(tmp_path_factory, values, marks, end, title, named):
    separator, point = marks
    rows = [f"{i}{separator}{f'{value:.3f}'.replace('.', point)}" for i, value in enumerate(values)]
    text = end.join([*title, *[f"frame{separator}angle"] * named, *rows])
    assert angles(tmp_path_factory.mktemp("text"), text) == pytest.approx(values, abs=6e-4)


@pytest.mark.parametrize("name", ["s.ecsv", "s.fits", "s.csv"])
def test_spectra_from_tables(name, tmp_path):
    Table({"flux_err": [1, 1, 1], "flux": [3, np.nan, 1], "wave": [2000.0, 1500, 1000]}).write(
        tmp_path / name
    )
    assert read_spectrum(tmp_path / name).tolist() == [[1, 1], [2, 3]]


def test_a_stated_unit_beats_the_guess(tmp_path):
    (tmp_path / "s.txt").write_text("wavelength (nm)  flux\n8000 1\n9000 2\n")
    assert read_spectrum(tmp_path / "s.txt")[:, 0].tolist() == [8, 9]
