"""An observation made ready for a speckle model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.companion import Region, Source, add_light, throughput
from s4hci.compute import Array, current, each, to_device, to_host
from s4hci.errors import InputError
from s4hci.geometry import group_by_angle, offsets, rotation, to_polar
from s4hci.observation import Observation
from s4hci.prepare.findings import Finding

SMEAR = 1.5  # pixels by which the field may turn, at its edge, within exposures that are turned as one
NEAR_MASK = 2.0  # resolution elements beyond the coronagraph's edge, within which it dims a source


@dataclass(frozen=True, eq=False)
class Scene:
    """What every speckle model is given.

    Attributes:
        obs: Complete and clean. Its data are finite, with the star at one `center` in every frame, and
            keep the input's shape. Its `psf` is finite, odd-sized and centred; `mask_radius` is set. Small
            flaws are filled in. `mask` is None or 4-D, of length 1 along the axes on which it does not
            vary, and marks what could not be: beyond the field, large holes, dead frames, satellite
            spots. Data there are smooth stand-ins. The coronagraph is not in `mask`.
        resolution: Per channel, a resolution element in pixels: lambda/D, or the width of a wider PSF.
        separations: The least and greatest to search, in pixels.
        searched: (y, x) on the sky: where a peak can be a companion.
        added: Sources that count as part of the data. They stand apart so that no copy is needed.
        held_out: Sources of which much may be left in the data. A model that can should not learn from them.
        extended: (channel, y, x) on the sky: light, such as a disk's, that counts as taken out of the data.
        extended_error: (y, x): the contrast of a point source that the error of that light could mimic.
        references: Other stars, with the same frames, centre and channels.
        scale: The power of two by which the data and the PSF were multiplied, to keep their squares within
            float32. It is 1 for data in everyday units, and never changes a contrast.
        unsaturated: (y, x): about a saturated star, the share of the frames in which more light would show.
        sector: (y, x): the places of interest. The noise is still measured round whole rings.
        detector: (y, x): the pixels on which a place must mostly fall to be searched.
        findings: What the data say of the values that were given.
        memo: Where a model keeps work that added sources do not change. `plus` and `minus` share it.
    """

    obs: Observation
    resolution: np.ndarray
    separations: tuple[float, float]
    searched: np.ndarray
    added: tuple[Source, ...] = ()
    held_out: tuple[Source, ...] = ()
    references: tuple["Scene", ...] = ()
    scale: float = 1.0
    unsaturated: np.ndarray | None = None
    sector: Any = True
    detector: Any = True
    extended: np.ndarray | None = None
    extended_error: Any = 0.0
    findings: tuple[Finding, ...] = ()
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def plus(self, sources: Iterable[Source], held_out: Iterable[Source] = ()) -> "Scene":
        return self._alike(added=(*self.added, *sources), held_out=(*self.held_out, *held_out))

    def less(self, extended: np.ndarray | None, error: Any = 0.0) -> "Scene":
        """With this extended light taken out, in place of any other."""
        return self._alike(extended=extended, extended_error=error)

    def _alike(self, **changes: Any) -> "Scene":
        scene = replace(self, **changes)
        object.__setattr__(scene, "memo", self.memo)
        return scene

    def minus(self, sources: Iterable[Source]) -> "Scene":
        return self.plus(-source for source in sources)

    def holds_data_of(self, other: "Scene") -> bool:
        """Whether the two agree in everything that a search rests on."""
        names = "data wavelengths psf rotations center mirror mask variance transmission mask_radius"
        return all(
            np.array_equal(getattr(self.obs, n), getattr(other.obs, n))
            for n in [*names.split(), "exposure_times"]
        )

    def within(self, sector: Any) -> "Scene":
        """With its `sector` between two position angles, if they are given."""
        if sector is None:
            return self
        try:
            start, end = u.Quantity(sector, u.deg).value
        except (TypeError, ValueError) as error:
            raise InputError(f"sector is {sector}; give two position angles, in degrees.") from error
        inside = (to_polar(self.offsets)[1] - start) % 360 <= ((end - start) % 360 or 360 * (end != start))
        if start == end or not np.any(inside & self.searched):
            raise InputError(f"The sector from {start:g} to {end:g} degrees holds nothing; give a wider one.")
        note = f"Only position angles from {start:g} to {end:g} degrees were searched."
        return replace(self, obs=self.obs.replace(notes=(*self.obs.notes, note)), sector=inside)

    def near(self, region: Region | None) -> "Scene":
        """With its `sector` cut to a region, if one is given."""
        if region is None:
            return self
        if not isinstance(region, Region):
            raise InputError(f"near is {region!r}; give a s4hci.Region(separation, position_angle, radius).")
        middle, radius = region.circle(self.obs)
        inside = self.sector & (np.abs(self.offsets - middle) <= radius)
        if not np.any(inside & self.searched):
            raise InputError(
                f"{region} lies outside the search, which runs from {self.separations[0]:.1f} to "
                f"{self.separations[1]:.1f} px; give one inside it."
            )
        note = f"Only {radius:.1f} px about one place count as trials for the false-alarm probability."
        return replace(self, obs=self.obs.replace(notes=(*self.obs.notes, note)), sector=inside)

    def only(self, sources: Iterable[Source]) -> "Scene":
        """These sources, without the star."""
        dark = self.obs.replace(data=np.broadcast_to(np.float32(0), self.obs.data.shape))
        return replace(self, obs=dark, added=tuple(sources), extended=None)

    def light(self, sources: Sequence[Source], index: int) -> Array:
        """(channel, y, x) on the device: what these sources add to one exposure."""
        xp = current().xp
        cube = xp.zeros(self.obs.data.shape[1:], dtype=xp.float32)
        add_light(cube, self.obs, index, sources)
        return cube if self.unsaturated is None else cube * to_device(self.unsaturated)

    def extended_light(self, angle: float) -> Array:
        """(channel, y, x) on the device: `extended`, on the detector at this angle of the field."""
        obs = self.obs
        turn = rotation(obs.data.shape, obs.center, angle if obs.mirror else -angle, obs.mirror)
        assert self.extended is not None
        cube = turn(to_device(self.extended))
        return cube if self.unsaturated is None else cube * to_device(self.unsaturated)

    def exposure(self, index: int) -> np.ndarray:
        """(channel, y, x): a copy of one exposure, with the added sources and without the extended light."""
        cube = self.obs.data[index]
        cube = cube + to_host(self.light(self.added, index)) if self.added else cube.copy()
        return (
            cube if self.extended is None else cube - to_host(self.extended_light(self.obs.rotations[index]))
        )

    def data(self) -> np.ndarray:
        """(exposure, channel, y, x), likewise."""
        if not self.added and self.extended is None:
            return self.obs.data
        data = np.empty(self.obs.data.shape, "f4")
        for index in range(len(data)):
            data[index] = self.exposure(index)
        return data

    def usable(self, index: int) -> np.ndarray:
        """(channel, y, x): where one exposure is not masked."""
        obs = self.obs
        return ~np.broadcast_to(False if obs.mask is None else obs.mask, obs.data.shape)[index]

    def fullest(self) -> np.ndarray:
        """The exposures that have about the least masked."""
        mask = np.broadcast_to(False if self.obs.mask is None else self.obs.mask, self.obs.data.shape)
        losses = mask[..., ::8, ::8].mean((1, 2, 3))
        return np.flatnonzero(losses < losses.min() + 0.1)

    def mean_on_sky(self) -> np.ndarray:
        """(channel, y, x): the mean of the usable data with North up, without added sources; NaN if none."""
        obs, angles = self.obs, np.unwrap(self.obs.rotations, period=360)

        def turned(group: list[int]) -> np.ndarray:
            part = np.zeros((2, *obs.data.shape[1:]), "f4")  # the light, and the weight
            for index in group:
                usable = self.usable(index)
                part[0] += obs.data[index] * usable
                part[1] += usable
            return rotation(part.shape, obs.center, angles[group].mean(), obs.mirror)(part)

        groups = group_by_angle(np.arange(len(angles)), angles, np.degrees(SMEAR / self.separations[1]))
        halves = each(lambda half: sum(map(turned, half)), (groups[::2], groups[1::2]))
        sums = np.add(halves[0], halves[1])
        return sums[0] / np.where(sums[1] > 0.5, sums[1], np.nan)

    @cached_property
    def separation(self) -> np.ndarray:
        """(y, x): each pixel's distance from the star."""
        return np.abs(self.offsets)

    @cached_property
    def offsets(self) -> np.ndarray:
        """(y, x): each pixel's complex offset from the star."""
        return offsets(self.obs.data.shape, self.obs.center)

    @cached_property
    def throughput(self) -> np.ndarray:
        """(y, x) on the sky: the share of a source that passes the coronagraph."""
        return throughput(self.obs, self.offsets).astype("f4")

    @property
    def fwhm(self) -> float:
        """The width of a resolution element in a map, in pixels."""
        return float(self.resolution.mean())

    def pixel(self, offset: Any) -> tuple[Any, Any]:
        """The x and y of an offset from the star."""
        return self.obs.center[0] + offset.real, self.obs.center[1] + offset.imag

    def clear_of(self, places: Iterable[complex]) -> np.ndarray:
        """(y, x): the searched pixels that are more than a resolution element from all these offsets."""
        clear = self.searched.copy()
        for place in places:
            clear &= np.abs(self.offsets - place) > self.fwhm
        return clear

    def near_mask(self, separation: Any) -> Any:
        """Whether the coronagraph dims a source there by an unknown amount."""
        edge = (self.obs.mask_radius or 0) + NEAR_MASK * self.fwhm
        return (separation < edge) & (self.obs.transmission is None)
