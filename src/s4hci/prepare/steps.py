"""From an observation to a scene."""

from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare import psf, zone
from s4hci.prepare.images import blocks, smooth_fill
from s4hci.prepare.scene import Scene


def with_psf(obs: Observation) -> Observation:
    """The same data, with the PSF that detection will use."""
    if obs.psf is None:
        raise InputError("There is no PSF; give one.")
    return obs.replace(psf=psf.ready(obs)[0])


def prepare(obs: Observation, separations: Any = None) -> Scene:
    """Make an observation ready for a speckle model."""
    if not obs.has_center or obs.center.ndim != 1:
        raise InputError("The star's position is unknown; give one centre.")
    obs = with_psf(obs)
    resolution = psf.ready(obs)[1]
    fwhm = float(resolution.mean())
    bad = ~np.isfinite(obs.data)
    if bad.any():
        obs = obs.replace(data=smooth_fill(obs.data, bad), mask=blocks(bad, 3))
    if obs.mask_radius is None:
        obs = obs.replace(mask_radius=zone.coronagraph_radius(obs.data[0], obs.center, fwhm) or fwhm)
    clear = zone.clear_of_edges(blocks(bad.all((0, 1)), 3), fwhm)
    separations = zone.search_range(obs, clear, fwhm, separations)
    return Scene(obs, resolution, separations, zone.on_sky(obs, clear, separations))
