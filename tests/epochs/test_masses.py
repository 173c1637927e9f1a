import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from results import star as observation

import s4hci
from s4hci import InputError, Star
from s4hci.io.stars import read_stars

MASSES, AGES = np.geomspace(1, 64, 7), np.array([5, 10, 20, 40, 80])
SUNS = u.Mjup.to(u.Msun)
HOST = Star(parallax=100, age=15, magnitudes={"H": 4.0})


def magnitude(mass, age):
    """Linear in both logarithms, so that interpolation is exact."""
    return 14 - 5 * np.log10(mass) + 2 * np.log10(age)


def plain(folder):
    rows = [f"{age},{mass},{magnitude(mass, age)}" for age in AGES for mass in MASSES]
    (folder / "grid.csv").write_text("\n".join(["age,mass,H", *rows]))
    return folder / "grid.csv"


def ames(folder):
    lines = []
    for age in AGES:
        lines += [
            f"   t (Gyr) =   {age / 1000:.4f}",
            "-" * 40,
            " M/MsTeff(K)  L/Ls lg(g) R(Gcm) D Li J H",
            "-" * 40,
        ]
        lines += [f" {mass * SUNS:.8f} 900. -5 3.5 9 1 1 20 {magnitude(mass, age)}" for mass in MASSES]
    (folder / "model.AMES-Cond").write_text("\n".join(lines))
    return folder / "model.AMES-Cond"


def atmo(folder):
    for mass in MASSES:
        rows = [f"{mass * SUNS} {age / 1000} 900 -5 0.1 3.5 20 {magnitude(mass, age)}" for age in AGES]
        head = [
            "Mass Age Teff Luminosity Radius Gravity MKO_J MKO_H",
            "Msun Gyr K log(L/Lsun) Rsun cgs mag mag",
        ]
        (folder / f"m{mass * SUNS:.4f}.txt").write_text("\n".join(head + rows))
    return folder


def bobcat(folder):
    """Its tracks give the temperature and the gravity, which here stand for the mass and the age."""
    pairs = [(mass, age) for age in AGES for mass in MASSES]
    tracks = [f"{age / 1000} {mass * SUNS} -5 {100 * mass} {np.log10(age)} 0.1" for mass, age in pairs]
    rows = [
        f"{100 * m} {np.log10(age)} 1 0.2 0.28 0 20 {magnitude(m, age) - 5 * np.log10(2)}" for m, age in pairs
    ]
    head = [" " * 36 + "|  MKO  |", "Teff log g Mass R/Rsun Y log Kzz      J   H"]
    (folder / "nc+0.0_co1.0_age").write_text("\n".join(["age mass logL Teff logg R", " 7", *tracks]))
    (folder / "mag_table+0.0").write_text("\n".join(head + rows))
    return folder


def contrast(mass, age=15):
    return 10 ** (-0.4 * (magnitude(mass, age) - 4))


@pytest.mark.parametrize("layout", [plain, ames, atmo, bobcat])
def test_each_layout_gives_the_mass_and_none_beyond_the_grid(layout, tmp_path):
    masses = s4hci.mass(contrast(np.array([0.9, 3, 50, 70])), HOST, layout(tmp_path))
    np.testing.assert_allclose(masses.to_value(u.Mjup), [np.nan, 3, 50, np.nan], 1e-3)


@given(mass=st.floats(2, 40), age=st.floats(8, 60))
def test_the_range_of_mass_is_that_of_the_age(tmp_path_factory, mass, age):
    star = Star(parallax=100, age=age, age_error=0.2 * age, magnitudes={"H": 4})
    masses = s4hci.mass(contrast(mass, age), star, plain(tmp_path_factory.mktemp("grid")), bounds=True)
    np.testing.assert_allclose(masses.value, mass * np.array([1, 0.8, 1.2]) ** 0.4, 2e-3)


def test_the_published_grid(real_data):
    star, grid = (
        Star(parallax=100, age=10**1.3, magnitudes={"F444W": 5}),
        next(real_data.glob("evolution/BEX*")),
    )
    masses = s4hci.mass(10 ** (-0.4 * np.array([9.64, 9.0])), star, grid, "F444W")
    np.testing.assert_allclose(masses.to_value(u.Mearth), [318, 496], 0.01)


@pytest.mark.parametrize(
    "values, words",
    [
        ({"age": 15, "magnitudes": {"H": 4}}, "parallax"),
        ({"parallax": 100, "magnitudes": {"H": 4}}, "age"),
        ({"parallax": 100, "age": 500, "magnitudes": {"H": 4}}, "extrapolated"),
        ({"parallax": 100, "age": 15, "magnitudes": {"K": 4}}, "band"),
        ({"parallax": 0.05}, "parallax"),
        ({"age": 2e7}, "age"),
        ({"distance": 10}, "distance"),
    ],
)
def test_what_is_missing_or_impossible_is_named(values, words, tmp_path):
    with pytest.raises(InputError, match=words):
        s4hci.mass(1e-4, values, plain(tmp_path))


def test_a_star_from_a_file_a_table_and_quantities(tmp_path):
    (tmp_path / "star.toml").write_text(
        'name = "a"\nparallax = 50\nproper_motion = [3, -4]\n[magnitudes]\nH = 4'
    )
    (tmp_path / "stars.csv").write_text("name,parallax,pmra,pmdec,mag_H,age\na,50,3,-4,4,\nb,,,,,20")
    star = Star(parallax=0.05 * u.arcsec, proper_motion=(3, -4), magnitudes={"H": 4}, name="a")
    assert Star.of(tmp_path / "star.toml") == star
    assert read_stars(tmp_path / "stars.csv") == {"a": star, "b": Star(age=20, name="b")}


def test_a_run_adds_au_masses_and_the_chance_of_detection(tmp_path):
    result = s4hci.run(observation(), tmp_path / "out", star=HOST, grid=plain(tmp_path))
    row = QTable.read(tmp_path / "out/candidates.ecsv")[0]
    assert row["separation_au"].to_value(u.au) == pytest.approx(17 * 16.2 / 100, rel=0.02)
    assert contrast(row["mass"].to_value(u.Mjup)) == pytest.approx(1.5e-4, rel=0.2)
    chance = result.limits.chance
    heavy = chance[(chance["mass"] > 30 * u.Mjup) & (chance["mass"] < 60 * u.Mjup)]
    assert (
        heavy["probability"].max() > 0.4
        and heavy["probability"][heavy["semi_major_axis"] < 0.5 * u.au].sum() == 0
    )
    assert np.isnan(chance["probability"][chance["mass"] < 0.9 * u.Mjup]).all()
    assert s4hci.load(tmp_path / "out").star == result.star
    assert "Jupiter masses" in (tmp_path / "out/report.html").read_text("utf-8")
