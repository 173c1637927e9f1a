"""The measures of the S4 paper, on the results of a search."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["paper"])
