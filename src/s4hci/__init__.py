"""Find and measure faint planets in coronagraphic images and integral-field cubes."""

import lazy_loader

__version__ = "0.3.0"

# The names are in __init__.pyi. They load on first use, so that the command's help does not wait for SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
