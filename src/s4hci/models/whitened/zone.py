"""An annulus of the speckle frame, and its Fourier coefficients in radius and angle.

Speckles are alike at every angle, so different coefficients are independent; and turning the field only
changes their phases.
"""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace
from scipy import fft

from s4hci.compute import Array, to_device
from s4hci.geometry import Sampler, polar
from s4hci.models.whitened.covariance import Cells
from s4hci.models.whitened.frame import SAMPLING, SpeckleFrame

WIDTH = 0.22  # of its radius: a zone's half-width
WIDTH_LIMITS = (1.0, 5.0)  # lambda/D
BAND = 1 / 6  # cycles per lambda/D
FAINT = 4 * BAND  # beyond this a companion has too little light for finer cells to pay


@dataclass(frozen=True, eq=False)
class Zone:
    """Arrays in a zone are (radius, angle, stack, channel).

    Attributes:
        radii: In pixels of the speckle frame.
        sampler: From the speckle frame to (radius, angle).
        weights: (radius, angle, channel): the quality of the data.
        window: Per radius. Its squares, over all zones, add up to the area of a sample.
        cosines: The window, then a cosine transform along the radius.
        order: The coefficients in use, sorted by cell.
        places: Where each coefficient is in that order; past its end if unused.
    """

    radii: np.ndarray
    sampler: Sampler
    weights: Array
    window: Array
    cosines: Array
    cells: Cells
    order: Array
    places: Array

    @classmethod
    def between(cls, frame: SpeckleFrame, inner: float, middle: float, outer: float) -> "Zone | None":
        radii = np.arange(np.floor(max(inner, frame.radii[0])) + 1, min(outer, frame.radii[1]))
        count = 2 * fft.next_fast_len(int(np.ceil(np.pi * min(middle, frame.radii[1]))) + 1, real=True)
        angles = 2 * np.pi * np.arange(count) / count
        weights = frame.weights(np.multiply.outer(radii, np.exp(1j * angles)))
        if not weights.any():
            return None
        taper = np.sin(np.pi / 2 * np.interp(radii, (inner, middle, outer), (0, 1, 0)))
        window = (taper * np.sqrt(2 * np.pi * radii / count)).astype("f4")
        cosines = fft.dct(np.eye(len(radii), dtype="f4"), axis=0, norm="ortho") * window
        cells, order = _partition(len(radii), count, middle)
        places = np.full(2 * len(radii) * (count // 2 + 1), len(order))
        places[order] = np.arange(len(order))
        sampler = polar((frame.size,) * 2, ((frame.size - 1) / 2,) * 2, radii, angles)
        weights, window, cosines, order, places = map(to_device, (weights, window, cosines, order, places))
        return cls(radii, sampler, weights, window, cosines, cells, order, places)

    def analyse(self, values: Array) -> Array:
        """To (sample, stack, channel): real and imaginary parts, sorted by cell."""
        xp = array_namespace(values)
        # One name for each step's result, so that the step before is freed.
        values = xp.reshape(self.cosines @ xp.reshape(values, (values.shape[0], -1)), values.shape)
        values = xp.fft.rfft(values, axis=1, norm="ortho")
        values = xp.reshape(xp.concat([xp.real(values), xp.imag(values)]), (-1, *values.shape[2:]))
        return xp.take(values, self.order, axis=0)

    def synthesise(self, samples: Array) -> Array:
        """The way back from `analyse`: its transpose, with each wave counted at both signs of frequency."""
        xp = array_namespace(samples)
        radii, angles = self.sampler.target
        parts = xp.take(xp.concat([samples, xp.zeros_like(samples[:1, ...])]), self.places, axis=0)
        parts = xp.reshape(
            self.cosines.T @ xp.reshape(parts, (2, radii, -1)), (2, radii, -1, *samples.shape[1:])
        )
        parts = parts[0, ...] + 1j * parts[1, ...]
        return xp.fft.irfft(parts, n=angles, axis=1, norm="ortho")


def zones(frame: SpeckleFrame) -> list[Zone]:
    """Overlapping zones that cover the frame, the largest first."""
    knots = [frame.radii[0] - SAMPLING, frame.radii[0]]
    while knots[-2] < frame.radii[1]:
        knots.append(knots[-1] + np.clip(WIDTH * knots[-1], *np.multiply(WIDTH_LIMITS, SAMPLING)))
    found = (Zone.between(frame, *knots[i : i + 3]) for i in range(len(knots) - 2))
    return [zone for zone in found if zone][::-1]


def turned_sum(values: Array, angles: np.ndarray, weights: np.ndarray) -> Array:
    """(radius, angle, channel): the weighted sum over stacks, each turned by its angle in degrees."""
    xp = array_namespace(values)
    count = values.shape[1]
    if len(angles) == 1 and angles[0] == 0:
        return values[:, :, 0, :] * float(weights[0])
    phases = weights * np.exp(-1j * np.outer(np.arange(count // 2 + 1), np.radians(angles)))
    if values.shape[2] == 1:
        phases = phases.sum(1, keepdims=True)
    waves = xp.asarray(phases[:, None].astype("c8")) @ xp.fft.rfft(values, axis=1, norm="ortho")
    return xp.fft.irfft(waves[:, :, 0, :], n=count, axis=1, norm="ortho")


def _partition(radii: int, angles: int, middle: float) -> tuple[Cells, np.ndarray]:
    """Cells by spatial frequency, by direction, and by symmetry through the star.

    Errors of wavelength act on radial waves alone. Phase errors make speckles that are symmetric through
    the star, so that even and odd waves have different spectra.
    """
    turns = np.arange(angles // 2 + 1)
    radial = SAMPLING * (np.arange(radii)[:, None] + 0.25) / (2 * radii)
    tangential = SAMPLING * turns / (2 * np.pi * middle)
    frequency = np.hypot(radial, tangential)
    bands = (frequency / BAND).astype(int)
    labels = 4 * bands + (2 * (radial > tangential) + turns % 2) * (frequency < FAINT)
    # The wave with no turns is each ring's mean, which has been taken off.
    used = np.tile(((frequency < SAMPLING / 2) & (turns > 0) & (2 * turns < angles)).ravel(), 2)
    labels = np.tile(labels.ravel(), 2)
    order = np.flatnonzero(used)[np.argsort(labels[used], kind="stable")]
    names, counts = np.unique(labels[order], return_counts=True)
    return Cells([0, *np.cumsum(counts).tolist()], names // 4), order
