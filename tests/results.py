"""A small simulated star with one planet, and its result, made once for the tests of outputs."""

import dataclasses
from functools import cache

import numpy as np
from astropy.table import Table

import s4hci

SMALL = {"exposures": 4, "channels": 8, "size": 55, "spots": False, "rotation": 30}
PLANET = s4hci.Companion(17, 70, 1.5e-4)
AWKWARD = "[bold]κ</b> $\\frac{$ <script>alert('x')</script> & {{ 7*7 }} \x1b[31m\n星"


@cache
def empty_star():
    return s4hci.simulate("charis", 1, **SMALL)


@cache
def star():
    return s4hci.simulate("charis", 1, [PLANET], **SMALL).replace(name=AWKWARD, notes=(AWKWARD,))


@cache
def result():
    return s4hci.run(star())


def assert_same(one, other, where="result"):
    """Equal in every field, but for the fitted model, which is not saved."""
    if dataclasses.is_dataclass(one):
        assert type(one) is type(other), where
        for name in {field.name for field in dataclasses.fields(one)} - {"search", "sky"}:
            assert_same(getattr(one, name), getattr(other, name), f"{where}.{name}")
    elif isinstance(one, Table):
        assert_same(dict(one.columns), dict(other.columns), where)
        for a, b in zip(one.itercols(), other.itercols(), strict=True):
            assert (a.info.format, a.info.description) == (b.info.format, b.info.description), where
    elif isinstance(one, dict):
        assert one.keys() == other.keys(), where
        for name in one:
            assert_same(one[name], other[name], f"{where}[{name}]")
    elif isinstance(one, tuple):
        for index, (a, b) in enumerate(zip(one, other, strict=True)):
            assert_same(a, b, f"{where}[{index}]")
    else:
        np.testing.assert_array_equal(one, other, where)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
