"""Groups of channels: bins and photometric bands."""

from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError

BANDS = {"Y": (0.97, 1.07), "J": (1.17, 1.33), "H": (1.49, 1.78), "K": (2.03, 2.37)}  # microns
COVERED = 0.75  # the least share of a band that the channels must span


def binning(wavelengths: np.ndarray, bins: Any) -> np.ndarray:
    """(bin, channel): which channels fall in each of this many bins, or between these edges."""
    count = len(wavelengths)
    if isinstance(bins, int | np.integer) and not isinstance(bins, bool) and 1 <= bins <= count:
        return np.arange(count) * bins // count == np.arange(bins)[:, None]
    edges = _microns(bins)
    if edges.ndim == 1 and len(edges) > 1 and np.all(np.diff(edges) > 0):
        place = np.searchsorted(edges, wavelengths, "right") - (wavelengths == edges[-1])
        members = place == np.arange(1, len(edges))[:, None]
        if members.any():
            return members[members.any(1)]
    raise InputError(
        f"bins is {bins!r}; give a whole number of bins from 1 to {count}, or rising edges in microns "
        f"that enclose channels between {wavelengths.min():g} and {wavelengths.max():g}."
    )


def band_weights(wavelengths: np.ndarray, band: Any) -> np.ndarray:
    """A band's mean transmission over each channel's width."""
    if band is None:
        return np.ones_like(wavelengths)
    curve = _microns(BANDS.get(band.upper()) if isinstance(band, str) else band)
    if curve.shape == (2,):
        curve = np.column_stack([curve, np.ones(2)])
    usable = curve.ndim == 2 and curve.shape[1] == 2 and np.isfinite(curve).all()
    if not (usable and np.ptp(curve[:, 0]) > 0 and curve[:, 1].sum() > 0):
        raise InputError(
            f"The band {band!r} is unknown; give one of {', '.join(BANDS)}, two edges in microns, or rows "
            "of microns and transmission."
        )
    microns, share = curve[np.argsort(curve[:, 0])].T
    fine = np.linspace(microns[0], microns[-1], 2001)
    share = np.interp(fine, microns, share.clip(0))
    # One channel has no known width, and stands for any band that holds it.
    widths = np.abs(np.gradient(wavelengths)) if len(wavelengths) > 1 else np.ptp(microns) * np.ones(1)
    if len(wavelengths) == 1 and microns[0] <= wavelengths[0] <= microns[-1]:
        return np.ones(1)
    weights = (np.abs(fine - wavelengths[:, None]) <= widths[:, None] / 2) @ share
    if weights.sum() < COVERED * share.sum():
        raise InputError(
            f"The channels, from {wavelengths.min():g} to {wavelengths.max():g} um, cover too little of the "
            f"band from {microns[0]:g} to {microns[-1]:g}; give a band within them."
        )
    return weights / widths


def _microns(value: Any) -> np.ndarray:
    try:
        return u.Quantity(value, u.um, dtype=float).value
    except (TypeError, ValueError):
        return np.array(np.nan)
