import numpy as np
import pytest

import s4hci
from s4hci.results.measurement import Measurement

SMALL = {"exposures": 4, "channels": 12, "size": 61, "center_error": 0}


@pytest.fixture(scope="session")
def empty():
    return s4hci.simulate("p1640", 1, **SMALL)


@pytest.fixture
def made():
    """A measurement with round numbers, due East of its star."""
    return Measurement(
        x=10.0,
        y=30.0,
        separation=20.0,
        position_angle=90.0,
        position_covariance=np.array([[0.09, 0.03], [0.03, 0.04]]),
        wavelengths=np.array([1.5, 1.6, 1.7, 1.8]),
        spectrum=np.array([1.0, 2.0, np.nan, 4.0]) * 1e-5,
        spectrum_covariance=np.array([[4, 1, np.nan, 0], [1, 4, np.nan, 2], [np.nan] * 4, [0, 2, np.nan, 9]])
        * 1e-12,
        systematics={"center": 0.4, "pixel_scale": 0.01, "north": 0.5, "star_flux": 0.1},
        detected=True,
        significance=9.0,
        template="flat",
        data=np.zeros((3, 3)),
        model=np.zeros((3, 3)),
        residual=np.zeros((3, 3)),
        corner=np.array([9, 29]),
        star_counts=np.array([3.0, 1.0, 1.0, 1.0]),
        star_spectrum=np.array([2.0, 2.0, 1.0, 1.0]) * 1e-11,
        fwhm=3.0,
        pixel_scale=10.0,
        epoch=60000.5,
        oriented=True,
        relative=False,
        name="κ And, 'b' #1\nsecond line",
        instrument="GPI",
        provenance=dict.fromkeys(["center", "pixel_scale", "north", "star_flux"], "given"),
        notes=("A note.",),
    )
