"""An annulus of the speckle frame, and its Fourier coefficients in radius and angle.

Speckles are alike at every angle, so different coefficients are independent; and turning the field only
changes their phases.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace
from scipy import fft

from s4hci.compute import Array, each, to_device
from s4hci.geometry import Sampler, local_mean, polar
from s4hci.models.whitened.covariance import Cells
from s4hci.models.whitened.frame import SpeckleFrame
from s4hci.models.whitened.spectral import Infill

WIDTH = 0.3  # of its radius: a zone's half-width
WIDTH_LIMITS = (1.0, 5.0)  # lambda/D
BAND = 1 / 6  # cycles per lambda/D
HALO = 0.08  # anything smoother is left out: the wind draws such a halo, and it turns with the sky
FAINT = 0.7  # beyond this a companion has too little light for finer cells to pay


@dataclass(frozen=True, eq=False)
class Zone:
    """Arrays in a zone are (radius, angle, frame, channel).

    Attributes:
        radii: In pixels of the speckle frame.
        sampler: From the speckle frame to (radius, angle).
        weights: (radius, angle, channel): the quality of the data.
        window: Per radius. Its squares, over all zones, add up to the area of a sample.
        cosines: The window, then a cosine transform along the radius.
        order: The coefficients in use, sorted by cell.
        infill: For the gaps in its channels.
        level: The typical light.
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
    infill: Infill | None
    level: float

    @classmethod
    def between(
        cls,
        frame: SpeckleFrame,
        inner: float,
        middle: float,
        outer: float,
        trends: np.ndarray,
        light: np.ndarray,
    ) -> "Zone | None":
        radii = np.arange(np.floor(max(inner, frame.radii[0])) + 1, min(outer, frame.radii[1]))
        count = 2 * fft.next_fast_len(int(np.ceil(np.pi * min(middle, frame.radii[1]))) + 1, real=True)
        angles = 2 * np.pi * np.arange(count) / count
        weights = frame.weights(np.multiply.outer(radii, np.exp(1j * angles)))
        if not weights.any():
            return None
        taper = np.sin(np.pi / 2 * np.interp(radii, (inner, middle, outer), (0, 1, 0)))
        window = (taper * np.sqrt(2 * np.pi * radii / count)).astype("f4")
        cosines = fft.dct(np.eye(len(radii), dtype="f4"), axis=0, norm="ortho") * window
        cells, order = _partition(len(radii), count, middle, frame.sampling)
        places = np.full(2 * len(radii) * (count // 2 + 1), len(order))
        places[order] = np.arange(len(order))
        sampler = polar((frame.size,) * 2, ((frame.size - 1) / 2,) * 2, radii, angles)
        weights, window, cosines, order, places = map(to_device, (weights, window, cosines, order, places))
        level = float(np.median(sampler(light)).clip(0))
        return cls(
            radii, sampler, weights, window, cosines, cells, order, places, Infill.of(weights, trends), level
        )

    @cached_property
    def coverage(self) -> tuple[float, Array]:
        """The share of the zone that any channel sees; and per channel, the share of that which it misses."""
        xp, weights = array_namespace(self.weights), self.weights
        area = self.window[:, None] ** 2 / (xp.sum(self.window**2) * weights.shape[1])
        seen = float(xp.sum(area * xp.astype(xp.any(weights > 0, axis=2), xp.float32)))
        return seen, xp.clip(1 - xp.sum(area[..., None] * weights, axis=(0, 1)) / seen, 0.0, 1.0)

    def smooth(self, values: Array, width: float) -> Array:
        """(radius, angle, ...) values, blurred by a Gaussian of this many samples."""
        xp, (radii, angles) = array_namespace(values), values.shape[:2]
        outward = xp.asarray(local_mean(self.radii, self.radii, width).astype("f4"))
        around = xp.asarray(np.exp(-2 * (np.pi * width * fft.rfftfreq(angles)) ** 2).astype("f4")[:, None])
        waves = xp.fft.rfft(
            xp.reshape(outward @ xp.reshape(values, (radii, -1)), (radii, angles, -1)), axis=1, norm="ortho"
        )
        return xp.reshape(xp.fft.irfft(waves * around, n=angles, axis=1, norm="ortho"), values.shape)

    def analyse(self, values: Array) -> Array:
        """To (sample, frame, channel): real and imaginary parts, sorted by cell."""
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


def zones(frame: SpeckleFrame, trends: np.ndarray, light: np.ndarray) -> list[Zone]:
    """Overlapping zones over the frame, the largest first; given `Infill.trends` and the (y, x) light."""
    knots = [frame.radii[0] - frame.sampling, frame.radii[0]]
    while knots[-2] < frame.radii[1]:
        knots.append(knots[-1] + np.clip(WIDTH * knots[-1], *np.multiply(WIDTH_LIMITS, frame.sampling)))
    found = each(
        lambda i: Zone.between(frame, knots[i], knots[i + 1], knots[i + 2], trends, light),
        range(len(knots) - 2),
    )
    return [zone for zone in found if zone][::-1]


def turned_sums(values: Array, angles: np.ndarray, weights: np.ndarray) -> Array:
    """(radius, angle, sum, channel): sums over the stacks, with (sum, stack) weights and turns in degrees."""
    xp, count = array_namespace(values), values.shape[1]
    if not angles.any() and values.shape[2] == weights.shape[1]:
        return xp.asarray(weights.astype("f4")) @ values
    phases = weights * np.exp(-1j * np.multiply.outer(np.arange(count // 2 + 1), np.radians(angles)))
    if values.shape[2] == 1:
        phases = phases.sum(2, keepdims=True)
    waves = xp.asarray(phases.astype("c8")) @ xp.fft.rfft(values, axis=1, norm="ortho")
    return xp.fft.irfft(waves, n=count, axis=1, norm="ortho")


def turned_copies(values: Array, angles: np.ndarray, weights: np.ndarray) -> Array:
    """The transpose of one such sum: (radius, angle, channel) on the sky, as each stack sees it."""
    xp, count = array_namespace(values), values.shape[1]
    phases = weights * np.exp(1j * np.multiply.outer(np.arange(count // 2 + 1), np.radians(angles)))
    waves = (
        xp.fft.rfft(values, axis=1, norm="ortho")[:, :, None, :] * xp.asarray(phases.astype("c8"))[..., None]
    )
    return xp.fft.irfft(waves, n=count, axis=1, norm="ortho")


def _partition(radii: int, angles: int, middle: float, sampling: float) -> tuple[Cells, np.ndarray]:
    """Cells by spatial frequency, by direction, and by symmetry through the star.

    Errors of wavelength act on radial waves alone. Phase errors make speckles that are symmetric through
    the star, so that even and odd waves have different spectra.
    """
    turns = np.arange(angles // 2 + 1)
    radial = sampling * (np.arange(radii)[:, None] + 0.25) / (2 * radii)
    tangential = sampling * turns / (2 * np.pi * middle)
    frequency = np.hypot(radial, tangential)
    bands = (frequency / BAND).astype(int)
    labels = 4 * bands + (2 * (radial > tangential) + turns % 2) * (frequency < FAINT)
    # The wave with no turns is each ring's mean, which has been taken off.
    used = np.tile(
        ((frequency < sampling / 2) & (frequency > HALO) & (turns > 0) & (2 * turns < angles)).ravel(), 2
    )
    labels = np.tile(labels.ravel(), 2)
    order = np.flatnonzero(used)[np.argsort(labels[used], kind="stable")]
    names, counts = np.unique(labels[order], return_counts=True)
    return Cells([0, *np.cumsum(counts).tolist()], names // 4), order
