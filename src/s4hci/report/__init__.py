"""Figures, output files and the HTML page."""
