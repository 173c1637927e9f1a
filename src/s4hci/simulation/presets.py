"""What a simulation can be told, and what five instruments tell it."""

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.observation import Observation

# Numbers must be 0 or more, but for these.
_ABOVE_ZERO = {
    *("exposures", "channels", "size", "pixel_scale", "diameter", "resolving_power", "exposure_time"),
    *("photons", "gain", "star_temperature", "seeing", "drift_time", "spot_radius", "epoch", "apodization"),
}
_RANGES = {
    "rotation": (-360, 360),
    "angle": (-360, 360),
    "spot_angle": (-360, 360),
    "shared": (0, 1),
    "apodization": (0, 1),
    "obscuration": (0, 0.6),
    "crosstalk": (0, 0.25),
    "wavelength_error": (0, 0.02),
    "airmass": (1, 4),
    "variability": (0, 1),
}


@dataclass(frozen=True)
class Preset:
    """An instrument, a star and a night. Wavefront errors are rms, in nanometres."""

    instrument: str
    wavelengths: Any  # microns, as the observation states them
    pixel_scale: float  # mas
    diameter: float  # metres
    mask_radius: float  # pixels; 0 for no coronagraph
    resolving_power: float  # a channel's wavelength over its width
    obscuration: float  # the secondary mirror's share of the diameter
    control_radius: float  # of the adaptive optics, in lambda/D
    spot_radius: float  # lambda/D
    spot_angle: float  # of the first of four, in degrees counter-clockwise from +x
    spot_ratio: float  # one spot's flux over the star's, at 1.55 um
    phase_spots: bool = False  # made by the deformable mirror, so fainter in the red; else by a wire grid
    spots: bool = True
    apodization: float = 0.25  # amplitude at the pupil's edge; 1 for a classical Lyot coronagraph

    exposures: int = 10
    exposure_time: float = 60.0  # seconds
    size: int = 101  # pixels
    rotation: float = 0.0  # degrees that the field turns over the sequence
    angle: float = 0.0  # degrees that bring North up, in the middle of the sequence
    rolls: int = 0  # if not 0, the field takes only this many angles, as a space telescope's does
    dithers: int = 0  # the exposures of a reference star that comes with the sequence
    dither: float = 10.0  # mas rms on each axis, between those
    mirror: bool = False
    epoch: float = 60000.0  # modified Julian date

    offset: Any = (0.0, 0.0)  # of the star from pixel (size // 2, size // 2), as (x, y)
    registered: bool = True  # whether the frames were shifted to hold the star still
    center_error: float = 0.05  # pixels rms on each axis, between the stated centre and the star
    pointing: float = 2.0  # mas rms on each axis, from one exposure to the next
    jitter: float = 2.0  # mas rms on each axis, within an exposure
    dispersion: float = 6.0  # mas from one end of the band to the other, at an airmass of 1.4

    static: float = 45.0  # in the pupil, before the mask
    out_of_pupil: float = 25.0  # on optics away from the pupil, where phase turns into amplitude
    downstream: float = 25.0  # after the mask
    amplitude: float = 0.02  # rms, relative
    drift: float = 12.0  # wanders, in and out of the pupil
    drift_time: float = 1200.0  # seconds in which the drift forgets itself
    shared: float = 0.0  # share of every static term's variance that is the same for all stars
    instrument_seed: int = 0  # chooses that common part

    halo: bool = True  # whether there is turbulence
    seeing: float = 0.8  # arcseconds at 500 nm
    wind: float = 10.0  # metres a second
    ao_error: float = 40.0  # inside the control radius, besides the lag behind the wind
    airmass: float = 1.15  # in the middle of the sequence
    water: float = 1.0  # scales the depth of the telluric bands
    variability: float = 0.12  # relative rms of the seeing; the sky's transparency varies a sixth as much

    photons: float = 5e8  # electrons from the unocculted star, per exposure, in the mean channel
    star_temperature: float = 7500.0  # kelvin
    noise: bool = True  # whether there is photon and read noise
    read_noise: float = 10.0  # electrons
    gain: float = 1.0  # electrons per unit of the data
    flat_error: float = 0.005  # rms, relative
    crosstalk: float = 0.03  # share of a channel's light that falls in each adjoining one
    wavelength_error: float = 1e-3  # rms, relative

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (bool, int, float):
                check(field.name, getattr(self, field.name), field.type)
        # The observation knows what wavelengths and a place in a frame may be.
        frames = np.broadcast_to(np.float32(0), (1, np.size(self.wavelengths), self.size, self.size))
        vars(self)["wavelengths"] = tuple(Observation(frames, self.wavelengths).wavelengths.tolist())
        if np.shape(self.offset) != (2,) or not all(
            isinstance(along, Real) and abs(float(along)) <= (self.size - 1) // 2 for along in self.offset
        ):
            raise InputError(f"offset is {self.offset!r}; give (x, y) in pixels, inside the frame.")
        vars(self)["offset"] = tuple(map(float, self.offset))

    @property
    def reach(self) -> float:
        """From the star to the field's edge, in lambda/D at the shortest wavelength; at least a PSF's."""
        edge = self.size / 2 + max(map(abs, self.offset))
        return max(edge / self.resolution(min(self.wavelengths)), 14)

    @property
    def samples_per_channel(self) -> int:
        """Enough wavelengths within a channel to smear a speckle at the field's edge."""
        return 1 + int(np.ceil(self.reach / self.resolving_power))

    def resolution(self, microns: Any) -> Any:
        """lambda/D in pixels."""
        return microns * 1e-6 / self.diameter * u.rad.to(u.mas) / self.pixel_scale


def check(name: str, value: Any, kind: Any) -> None:
    """Refuse a setting of the wrong kind, or outside its range."""
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} is {value!r}; give True or False.")
        return
    low, high = _RANGES.get(name, (0, np.inf))
    number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if not (number and low <= value <= high and value < np.inf) or (value == 0 and name in _ABOVE_ZERO):
        least = "above 0" if name in _ABOVE_ZERO else f"from {low}"
        most = f" up to {high}" if high < np.inf else ""
        raise InputError(
            f"{name} is {value!r}; give a {'whole' if kind is int else 'plain'} number {least}{most}."
        )


PRESETS = {
    "p1640": Preset(
        "P1640",
        np.linspace(0.969, 1.797, 32),
        pixel_scale=19.2,
        diameter=5.05,
        mask_radius=9.7,
        resolving_power=45,
        obscuration=0.36,
        control_radius=32,
        spot_radius=31,
        spot_angle=64,
        spot_ratio=3e-4,
        exposure_time=180,
        pointing=4,
        dispersion=20,
        static=60,
        out_of_pupil=35,
        seeing=1.2,
        photons=1e9,
        read_noise=20,
        flat_error=0.01,
    ),
    "gpi": Preset(
        "GPI",
        1.49461 + 0.008411 * np.arange(37),
        pixel_scale=14.161,
        diameter=7.7701,
        mask_radius=8.7,
        resolving_power=45,
        obscuration=0.13,
        control_radius=22,
        spot_radius=20,
        spot_angle=21.5,
        spot_ratio=1.74e-4,
        apodization=0.15,
        exposures=16,
        size=141,
        rotation=25,
        mirror=True,
        static=35,
        out_of_pupil=15,
        photons=3e8,
        gain=3.0,
    ),
    "sphere": Preset(
        "SPHERE",
        # The prism's channels are not evenly spaced.
        np.polynomial.Polynomial([0.9575, 0.5863, 0.21, -0.118])(np.linspace(0, 1, 39)),
        pixel_scale=7.46,
        diameter=8.0,
        mask_radius=12.4,
        resolving_power=35,
        obscuration=0.14,
        control_radius=20,
        spot_radius=13.7,
        spot_angle=57,
        spot_ratio=1e-3,
        phase_spots=True,
        exposures=16,
        exposure_time=64,
        size=161,
        rotation=25,
        static=35,
        out_of_pupil=15,
        read_noise=7,
        gain=1.8,
    ),
    "charis": Preset(
        "CHARIS",
        1.15956 * np.exp(0.034027 * np.arange(22)),
        pixel_scale=16.2,
        diameter=7.9,
        mask_radius=7.0,
        resolving_power=19,
        obscuration=0.3,
        control_radius=22,
        spot_radius=15.9,
        spot_angle=-18,
        spot_ratio=2.72e-3,
        phase_spots=True,
        apodization=1.0,
        exposures=16,
        exposure_time=30,
        size=141,
        rotation=30,
        static=55,
        seeing=0.6,
        ao_error=70,
        read_noise=15,
    ),
    "jwst": Preset(
        "JWST",
        (4.4,),
        pixel_scale=63,
        diameter=5.2,
        mask_radius=7.0,
        resolving_power=8,
        obscuration=0.2,
        control_radius=0,
        spot_radius=1,
        spot_angle=0,
        spot_ratio=1e-4,
        spots=False,
        apodization=1.0,
        exposures=4,
        exposure_time=600,
        size=81,
        rotation=10,
        rolls=2,
        dithers=5,
        pointing=1,
        jitter=1,
        static=90,
        drift=3,
        drift_time=3600,
        shared=0.998,
        halo=False,
        airmass=1,
        water=0,
        variability=0,
        photons=1e9,
    ),
}


def choose(preset: str | Preset, overrides: dict[str, Any]) -> Preset:
    """A preset with some fields changed. `channels` spreads that many over the band."""
    if not isinstance(preset, Preset):
        if str(preset).lower() not in PRESETS:
            raise InputError(f"The preset {preset!r} is unknown; give one of {', '.join(PRESETS)}.")
        preset = PRESETS[preset.lower()]
    known = ["channels", *(field.name for field in fields(Preset))]
    for name in overrides:
        if name not in known:
            choices = ", ".join(get_close_matches(name, known) or sorted(known))
            raise InputError(f"The simulator has no setting {name!r}; try {choices}.")
    preset = replace(preset, **{name: value for name, value in overrides.items() if name != "channels"})
    if "channels" not in overrides:
        return preset
    count, band = overrides["channels"], preset.wavelengths
    check("channels", count, int)
    places = np.linspace(0, 1, count) if count > 1 else [0.8]  # the middle of a band is often under water
    return replace(preset, wavelengths=np.interp(places, np.linspace(0, 1, len(band)), band))
