"""Linear maps between pixel grids, each with its transpose, and the sky's conventions."""

from s4hci.geometry.sampling import Sampler, polar, rotation
from s4hci.geometry.separable import Separable, lanczos, rescale, shift
from s4hci.geometry.sky import from_polar, offsets, to_detector, to_polar

__all__ = [
    "Sampler",
    "Separable",
    "from_polar",
    "lanczos",
    "offsets",
    "polar",
    "rescale",
    "rotation",
    "shift",
    "to_detector",
    "to_polar",
]
