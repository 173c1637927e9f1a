"""Find and measure faint planets in coronagraphic integral-field cubes."""

from importlib import import_module
from typing import Any

__version__ = "0.2.1"

# Names load on first use, so that the command's help does not wait for SciPy and Astropy.
_HOMES = {
    "InputError": "errors",
    "Observation": "observation",
    "Companion": "companion",
    "Disk": "companion",
    "image": "pipeline.image",
    "read": "io",
    "register_reader": "io",
    "S4": "models.s4",
    "WhitenedS4": "models.whitened",
    "KLIP": "models.klip",
    "LOCI": "models.loci",
    "PCA": "models.pca",
    "simulate": "simulation",
    "detect": "pipeline.detect",
    "inject": "pipeline.detect",
    "limits": "pipeline.limits",
    "characterize": "pipeline.characterize",
    "run": "pipeline.run",
    "survey": "surveys.survey",
    "load": "report.objects",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 's4hci' has no attribute {name!r}")
    return getattr(import_module(f"s4hci.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
