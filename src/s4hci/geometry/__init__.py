"""Linear maps between pixel grids, each with its transpose, and the sky's conventions."""

from s4hci.geometry.blur import Blur
from s4hci.geometry.rings import Rings, profile_at
from s4hci.geometry.sampling import Sampler, polar, rotation
from s4hci.geometry.separable import Separable, lanczos, rescale, shift
from s4hci.geometry.sky import from_polar, group_by_angle, offsets, to_detector, to_polar, to_sky
from s4hci.geometry.smoothing import local_line, local_mean

__all__ = [
    "Blur",
    "Rings",
    "Sampler",
    "Separable",
    "from_polar",
    "group_by_angle",
    "lanczos",
    "local_line",
    "local_mean",
    "offsets",
    "polar",
    "profile_at",
    "rescale",
    "rotation",
    "shift",
    "to_detector",
    "to_polar",
    "to_sky",
]
