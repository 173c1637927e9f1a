"""Speckle models, one to a file, behind one protocol."""
