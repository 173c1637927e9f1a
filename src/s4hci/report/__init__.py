"""HTML pages, the folder that holds one, and files for other tools."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["exports"])
