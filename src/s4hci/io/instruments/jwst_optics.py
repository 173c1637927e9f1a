"""What JWST's coronagraphs do to a companion, where no file says."""

import os
import re
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from astropy import units as u
from scipy import special

from s4hci.geometry import offsets
from s4hci.prepare.psf import airy

PIVOTS = {  # microns, where they are not the filter's name
    **{"F182M": 1.845, "F200W": 1.989, "F210M": 2.095, "F250M": 2.503, "F300M": 2.989, "F335M": 3.362},
    **{"F356W": 3.568, "F410M": 4.082, "F430M": 4.281, "F444W": 4.404, "F460M": 4.630},
    **{"F1065C": 10.60, "F1140C": 11.30, "F1550C": 15.51, "F2300C": 22.66},
}
AREA, DIAMETER = 25.4, 6.5  # of the primary mirror, in square metres and metres
HALF_PASSED = 2.11  # where the round masks' profile, (1 - (2 J1(x) / x)^2)^2, is one half
EDGE_TILT = -4.8  # degrees: of the quadrants' edges on the detector
EDGE_DEPTH = 0.58  # the share that they take from a source, and half of that one lambda/D away


@dataclass(frozen=True)
class Optics:
    """Attributes:
    stop: STPSF's name for the Lyot stop.
    diameter: Of the circular pupil whose core is as wide as the stop's, in metres.
    open: The share of the primary's area that the stop passes.
    inner: Where the mask passes half: in mas for NIRCam, and in lambda/D for MIRI.
    """

    stop: str
    diameter: float
    open: float
    inner: float

    @property
    def miri(self) -> bool:
        return self.stop in ("MASKFQPM", "MASKLYOT")

    def inner_angle(self, microns: float) -> float:
        return self.inner * (_mas(microns, DIAMETER) if self.miri else 1)

    def transmission(
        self, microns: float, scale: float, shape: tuple[int, ...], middle: np.ndarray
    ) -> np.ndarray | None:
        """Rows of pixels and a share, or a map; None for a bar, whose width depends on the star's place."""
        edge, width = self.inner_angle(microns) / scale, _mas(microns, DIAMETER) / scale
        radii = np.linspace(1e-3, 2.8, 57) * edge
        if self.stop == "MASKRND":
            x = HALF_PASSED * radii / edge
            return np.column_stack([radii, (1 - (2 * special.j1(x) / x) ** 2) ** 2])
        if self.stop == "MASKLYOT":
            return np.column_stack([radii, special.ndtr((radii - edge) / (0.5 * width))])
        if self.stop != "MASKFQPM" or np.isnan(middle).any():
            return None
        places = offsets(shape, middle) * np.exp(-1j * np.radians(EDGE_TILT)) / width
        return np.prod([1 - EDGE_DEPTH / (1 + part**2) for part in (places.real, places.imag)], 0)

    def psf(self, band: str, microns: float, scale: float) -> tuple[np.ndarray, str, float]:
        """(1, y, x), of unit total after the Lyot stop; what it is; and the error of its fluxes."""
        if (
            find_spec("stpsf")
            and Path(os.environ.get("STPSF_PATH", "~/data/stpsf-data")).expanduser().is_dir()
        ):
            camera = getattr(import_module("stpsf"), "MIRI" if self.miri else "NIRCam")()
            camera.filter, camera.pupil_mask = band, self.stop
            image = camera.calc_psf(fov_pixels=65, oversample=2, normalize="exit_pupil")["DET_DIST"].data
            return np.asarray(image, float)[None], "STPSF's model", 0.05
        # Whatever a pupil's shape, the peak of its PSF is in proportion to its area.
        core = airy(np.array([_mas(microns, self.diameter) / scale]))
        return (
            core * self.open * AREA / (np.pi * self.diameter**2 / 4),
            "an analytic core for the Lyot stop",
            0.2,
        )


_MASKS = {
    "210R": Optics("MASKRND", 5.2, 0.19, 400),
    "335R": Optics("MASKRND", 5.2, 0.19, 630),
    "430R": Optics("MASKRND", 5.2, 0.19, 810),
    "SWB": Optics("MASKSWB", 5.2, 0.19, 260),
    "LWB": Optics("MASKLWB", 5.2, 0.19, 580),
    "4QPM": Optics("MASKFQPM", 5.7, 0.62, 1.0),
    "LYOT": Optics("MASKLYOT", 5.7, 0.72, 3.3),
}


def of_mask(name: str) -> Optics | None:
    return next((optics for key, optics in _MASKS.items() if key in name), None)


def pivot(band: str) -> float | None:
    """A filter is named for its wavelength, in hundredths of a micron."""
    named = re.match(r"F(\d{3,4})", band)
    return PIVOTS.get(band, int(named[1]) / 100 if named else None)


def _mas(microns: float, metres: float) -> float:
    return float(u.rad.to(u.mas, microns * 1e-6 / metres))
