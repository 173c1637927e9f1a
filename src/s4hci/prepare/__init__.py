"""Find the star, the PSF, flaws in the data, and where to search."""

from s4hci.prepare.scene import Scene
from s4hci.prepare.steps import prepare, with_psf

__all__ = ["Scene", "prepare", "with_psf"]
