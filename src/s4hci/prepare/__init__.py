"""Find the star, the PSF, flaws in the data, and where to search."""

from s4hci.prepare.centring import Centring, centred, find_star
from s4hci.prepare.psf import with_psf
from s4hci.prepare.scene import Scene
from s4hci.prepare.steps import prepare

__all__ = ["Centring", "Scene", "centred", "find_star", "prepare", "with_psf"]
