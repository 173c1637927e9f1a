"""The one forward model: what a point source adds to the data."""

from s4hci.companion.disk import Disk, add_extended, sorted_light
from s4hci.companion.source import (
    Companion,
    Region,
    Source,
    add_light,
    ring_throughput,
    throughput,
    with_sources,
)
from s4hci.companion.templates import DEFAULT_BANK, STAR_TEMPERATURE, Template, template, template_bank

__all__ = [
    "DEFAULT_BANK",
    "STAR_TEMPERATURE",
    "Companion",
    "Disk",
    "Region",
    "Source",
    "add_extended",
    "Template",
    "add_light",
    "ring_throughput",
    "sorted_light",
    "template",
    "template_bank",
    "throughput",
    "with_sources",
]
