"""Point sources, and their light in each exposure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from astropy import units as u
from scipy import ndimage

from s4hci.companion.templates import template
from s4hci.compute import Array
from s4hci.errors import InputError
from s4hci.geometry import Separable, from_polar, shift, to_detector, to_sky
from s4hci.observation import Observation


@dataclass(frozen=True, eq=False)
class Source:
    """A point source as the arithmetic sees it.

    Attributes:
        offset: From the star, on the sky.
        contrast: In each channel.
        fixed_at: For a blemish that stays on the detector: the field's angle at which it lies at `offset`.
        exposures: For an event: the only ones that show it.
    """

    offset: complex
    contrast: np.ndarray
    fixed_at: float | None = None
    exposures: tuple[int, ...] | None = None

    def __mul__(self, factor: float) -> "Source":
        return replace(self, contrast=factor * self.contrast)

    def __neg__(self) -> "Source":
        return self * -1

    @property
    def on_sky(self) -> bool:
        """Whether it turns with the field and lasts, as a companion does."""
        return self.fixed_at is None and self.exposures is None

    def on_detector(self, obs: Observation, angle: Any) -> Any:
        """Its offset in a frame at this angle of the field."""
        return to_detector(self.offset, angle if self.fixed_at is None else self.fixed_at, obs.mirror)


@dataclass(frozen=True, eq=False)
class Companion:
    """A point source as a user states it.

    Attributes:
        separation: In pixels, or an angle on the sky as a quantity.
        position_angle: Degrees from North through East.
        contrast: Its flux over the star's, as the mean over channels.
        spectrum: Anything that `template` takes. Only its shape counts.
    """

    separation: Any
    position_angle: Any
    contrast: float
    spectrum: Any = "flat"

    def source(self, obs: Observation) -> Source:
        separation = obs.pixels(self.separation)
        try:
            angle, contrast = (
                u.Quantity(self.position_angle, u.deg).value,
                u.Quantity(self.contrast, u.one).value,
            )
            numbers = np.array([separation, angle, contrast], float)
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if numbers.shape != (3,) or not np.isfinite(numbers).all() or separation < 0:
            raise InputError(
                f"{self} is impossible; give one finite number each for a separation of 0 or more, "
                "an angle in degrees and a contrast."
            )
        shape = template(self.spectrum, obs).contrast
        return Source(complex(from_polar(separation, angle)), contrast * shape)


@dataclass(frozen=True)
class Region:
    """A circle on the sky, such as where a known planet should be.

    Attributes:
        separation: Of its middle: in pixels, or an angle on the sky as a quantity.
        position_angle: Degrees from North through East.
        radius: Like the separation.
    """

    separation: Any
    position_angle: Any
    radius: Any

    def circle(self, obs: Observation) -> tuple[complex, float]:
        """Its middle and its radius, in pixels. It holds at least one."""
        radius = obs.pixels(self.radius)
        if np.ndim(radius) or not 0 < radius < np.inf:
            raise InputError(f"{self} is impossible; give it one radius above 0.")
        return Companion(self.separation, self.position_angle, 0.0).source(obs).offset, max(
            float(radius), 1.0
        )


def throughput(obs: Observation, offset: Any, angle: Any = None) -> Any:
    """The share of a source on the sky that passes the coronagraph, at one `angle` or over the sequence."""
    if (image := obs.transmission_map) is None:
        table = [(0, 1)] if obs.transmission is None else obs.transmission
        return np.interp(np.abs(offset), *np.transpose(table))
    angles = np.quantile(obs.rotations, np.arange(0.5, 8) / 8, method="nearest") if angle is None else [angle]
    places = [
        np.ravel(to_detector(offset, a, obs.mirror)) + obs.centers.mean((0, 1)) @ [1, 1j] for a in angles
    ]
    shares = [ndimage.map_coordinates(image, [at.imag, at.real], order=1, mode="nearest") for at in places]
    return np.mean(shares, 0).reshape(np.shape(offset))


def ring_throughput(obs: Observation, separation: Any) -> Any:
    """The mean of that round each ring."""
    return throughput(obs, np.multiply.outer(separation, np.exp(2j * np.pi * np.arange(72) / 72))).mean(-1)


def add_light(cube: Array, obs: Observation, exposure: int, sources: Sequence[Source]) -> None:
    """Add the sources, as `obs` sees them in that exposure, to a (channel, y, x) cube in place.

    The PSF is taken to be centred on the middle of its frame.
    """
    assert obs.psf is not None
    sources = [source for source in sources if source.exposures is None or exposure in source.exposures]
    if not sources:
        return
    xp = array_namespace(cube)
    star = obs.center[None] if obs.center.ndim == 1 else obs.centers[exposure]
    places = np.array([source.on_detector(obs, obs.rotations[exposure]) for source in sources])
    passed = throughput(obs, to_sky(places, 0, obs.mirror), 0)
    passed = passed * (1 if obs.star_flux is None else obs.star_flux[exposure])
    fluxes = np.array([source.contrast for source in sources]) * passed[:, None]
    if obs.distortion is not None:
        places = [1, 1j] @ np.linalg.solve(obs.distortion, [places.real, places.imag])
    size = np.array(obs.psf.shape[:0:-1])
    corners = star + np.column_stack([places.real, places.imag])[:, None] - (size - 1) / 2
    origins = np.floor(corners.min(1)).astype(int)
    size += np.ceil(np.ptp(star, axis=0)).astype(int) + 1
    moves, psf = shift(obs.psf.shape, corners - origins[:, None], tuple(size)[::-1]), xp.asarray(obs.psf)
    # All go to the device at once, as each upload makes it wait.
    rows, columns = xp.asarray(moves.rows), xp.asarray(moves.columns)
    fluxes = xp.asarray(fluxes.astype("f4")[..., None, None])
    lows, highs = np.maximum(origins, 0), np.minimum(origins + size, cube.shape[:0:-1])
    for index in np.flatnonzero((highs > lows).all(1)).tolist():
        (left, bottom), (right, top) = lows[index].tolist(), highs[index].tolist()
        x, y = origins[index].tolist()
        move = Separable(rows[index, :, bottom - y : top - y, :], columns[index, :, left - x : right - x, :])
        cube[:, bottom:top, left:right] += move(psf * fluxes[index, ...])


def with_sources(obs: Observation, sources: Sequence[Source]) -> np.ndarray:
    """A copy of the data with the sources added."""
    data = obs.data.copy()
    for exposure, cube in enumerate(data):
        add_light(cube, obs, exposure, sources)
    return data
