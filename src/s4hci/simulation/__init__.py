"""Test skies: coronagraphic sequences from wave optics."""

from s4hci.simulation.presets import PRESETS, Preset
from s4hci.simulation.sequence import simulate

__all__ = ["PRESETS", "Preset", "simulate"]
