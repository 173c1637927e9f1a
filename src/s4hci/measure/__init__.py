"""Limits, positions and spectra. Nothing here knows a model by name."""
