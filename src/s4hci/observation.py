"""The one input type, and its checks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError

FLUX_UNIT = u.W / u.m**2 / u.um
WAVELENGTH_RANGE = (0.2, 30.0)  # microns
EPOCHS = (40_000, 100_000)  # modified Julian dates, from 1968 to 2132
CHECKED = ("angles", "center", "wavelengths", "psf", "star_flux")  # what `trust` can name
_SCALAR_UNITS = {
    "north_error": u.deg,
    "flux_error": u.one,
    "janskys": u.Jy,
    "mask_radius": u.pix,
    "pixel_scale": u.mas,
    "diameter": u.m,
    "gain": None,
    "epoch": u.day,
    "star_temperature": u.K,
}
_AXES = {  # "e" for exposures and "c" for channels
    **dict.fromkeys(("data", "variance", "mask", "spots"), "ec.."),
    **dict.fromkeys(("angles", "exposure_times", "star_flux"), "e"),
    **dict.fromkeys(("wavelengths", "star_spectrum", "spot_ratio", "psf_flux"), "c"),
    "psf": "c..",
    "center": "ec.",
}


class _FoundWhenNeeded:
    """The `center` field: what was given, or else what `prepare` finds."""

    def __get__(self, obs: "Observation | None", owner: type) -> Any:
        if obs is None:
            return None
        return vars(obs)["center"] if obs.has_center else obs.centring.center

    def __set__(self, obs: "Observation", value: Any) -> None:
        vars(obs)["center"] = value


@dataclass(frozen=True, eq=False, repr=False)
class Observation:
    """A coronagraphic sequence of one star. Astropy quantities are accepted wherever a unit applies.

    Pixels are (x, y), counted from 0. Float32 data are shared with the caller, and never changed.

    Attributes:
        data: (exposure, channel, y, x). A 3-D array is one exposure or, given one wavelength, one channel.
        wavelengths: Of each channel, in microns.
        psf: (channel, y, x): the unocculted star, in the data's units.
        angles: Of each exposure: degrees counter-clockwise that bring North up.
        center: The star: (x, y), or (exposure, channel, 2). If None, it is found when first needed.
        mask_radius: Of the coronagraph, in pixels.
        pixel_scale: Milliarcseconds per pixel.
        variance: Of each value of the data, or any shape that broadcasts to theirs.
        mask: True where a value is unusable; broadcasts to the data's shape.
        mirror: Whether x must be flipped, after the rotation, to bring East left.
        north_offset: Degrees added to every position angle on the sky.
        north_error: Of the direction of North, in degrees.
        distortion: (2, 2): the matrix that takes offsets on the detector to square pixels.
        diameter: Of the telescope, in metres.
        transmission: The share of a source that passes the coronagraph: rows of separation in pixels and
            that share, or a (y, x) map that is fixed to the detector.
        gain: Electrons per unit of the data.
        exposure_times: Of each exposure, in seconds.
        star_flux: In each exposure, over the flux of the PSF. If None, thin cloud is measured.
        psf_flux: Per channel, the janskys of a source whose image is the PSF. It gives flux densities.
        janskys: In a pixel whose value is 1, if the data's unit is physical.
        flux_error: The relative error of the PSF's flux.
        epoch: Modified Julian date.
        coordinates: The star's right ascension and declination, in degrees.
        star_spectrum: The star's flux in W m-2 um-1: one value per channel, or rows of microns and flux.
        star_temperature: In kelvin; stands in for the shape of the star's spectrum.
        center_error: Of the star's position, in pixels along each axis.
        spots: (exposure, channel, spot, 2): the satellite spots; NaN where unknown.
        spot_ratio: Per channel, one spot's flux over the star's.
        oriented: Whether the angles bring North up. By default, whether any were given.
        relative: Whether the PSF's flux is not the star's, so that contrasts are relative.
        subtracted: Whether the speckles were already removed.
        name: Of the star.
        instrument: Its name.
        band: The name of the filter.
        references: Other stars that came with this one, whose speckles the search learns from.
        trust: What to use as given, whatever the data say: any of "angles", "center", "wavelengths",
            "psf" and "star_flux", or "all".
        conditions: Means over the sequence, such as airmass and seeing.
        files: Every file that was read.
        provenance: For each attribute, where its value came from.
        notes: What a reader of the results should know about the data.
    """

    data: np.ndarray
    wavelengths: np.ndarray
    psf: np.ndarray | None = None
    angles: np.ndarray = None  # type: ignore[assignment]
    center: Any = _FoundWhenNeeded()
    mask_radius: float | None = None
    pixel_scale: float | None = None
    _: KW_ONLY
    variance: np.ndarray | None = None
    mask: np.ndarray | None = None
    mirror: bool = False
    north_offset: float = 0.0
    diameter: float | None = None
    transmission: np.ndarray | None = None
    gain: float | None = None
    exposure_times: np.ndarray | None = None
    epoch: float | None = None
    star_spectrum: np.ndarray | None = None
    star_temperature: float | None = None
    center_error: float | None = None
    spots: np.ndarray | None = None
    spot_ratio: np.ndarray | None = None
    oriented: bool | None = None
    relative: bool = False
    subtracted: bool = False
    name: str = ""
    instrument: str = ""
    conditions: Mapping[str, float] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    provenance: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    north_error: float | None = None
    distortion: np.ndarray | None = None
    star_flux: np.ndarray | None = None
    psf_flux: np.ndarray | None = None
    janskys: float | None = None
    flux_error: float | None = None
    coordinates: tuple[float, float] | None = None
    band: str = ""
    references: tuple["Observation", ...] = ()
    trust: Any = ()

    def __post_init__(self) -> None:
        values = vars(self)
        values["wavelengths"] = _wavelengths(self.wavelengths)
        hidden = np.ma.getmask(self.data)
        values["data"] = _cube(self.data, len(self.wavelengths))
        exposures, channels = self.data.shape[:2]
        for name in ("mirror", "oriented", "relative", "subtracted"):
            if isinstance(values[name], str):
                raise InputError(f"{name} is the text {values[name]!r}; give True or False.")
        if self.oriented is None:
            values["oriented"] = self.angles is not None
        values["epoch"] = getattr(self.epoch, "mjd", self.epoch)
        if isinstance(self.pixel_scale, u.Quantity) and u.pix in self.pixel_scale.unit.bases:
            values["pixel_scale"] = self.pixel_scale * u.pix
        for name in ("pixel_scale", "diameter", "gain", "epoch", "star_temperature", "janskys"):
            values[name] = _positive(name, values[name])
        for name in ("north_error", "flux_error"):
            values[name] = _positive(name, values[name], zero=True)
        values["trust"], values["references"] = _trusted(self.trust), _references(self.references)
        if self.epoch is not None and not EPOCHS[0] < self.epoch < EPOCHS[1]:
            raise InputError(
                f"epoch is {self.epoch}, which may be a year or a Julian date; give a modified Julian date, "
                "such as 60091.5, or an astropy Time."
            )
        if self.mask_radius is not None:
            values["mask_radius"] = _positive("mask_radius", self.pixels(self.mask_radius), zero=True)
        values["north_offset"] = float(_each("north_offset", self.north_offset, 1, "sequence", u.deg)[0])
        angles = np.zeros(exposures) if self.angles is None else self.angles
        values["angles"] = _each("angles", angles, exposures, "exposure", u.deg, repeat=False)
        checks = {
            "psf": lambda psf: _psf(psf, channels),
            "center": lambda center: _center(center, self.data.shape),
            "variance": lambda planes: _planes("variance", _numbers("variance", planes, dtype="f4"), self),
            "mask": lambda planes: _planes("mask", np.asarray(planes, bool), self),
            "transmission": lambda table: _transmission(table, self.data.shape[2:]),
            "distortion": _distortion,
            "star_flux": lambda flux: _each("star_flux", flux, exposures, "exposure"),
            "psf_flux": lambda flux: _each("psf_flux", flux, channels, "channel", u.Jy),
            "coordinates": lambda pair: tuple(_each("coordinates", pair, 2, "axis", u.deg, False).tolist()),
            "exposure_times": lambda times: _each("exposure_times", times, exposures, "exposure", u.s),
            "star_spectrum": lambda spectrum: star_flux_per_channel(spectrum, self.wavelengths),
            "spot_ratio": lambda ratio: _each("spot_ratio", ratio, channels, "channel"),
            "spots": lambda spots: _numbers("spots", spots),
        }
        values.update(
            {name: check(values[name]) for name, check in checks.items() if values[name] is not None}
        )
        for name in ("exposure_times", "spot_ratio"):
            if values[name] is not None and values[name].min() < 0:
                raise InputError(f"{name} holds {values[name].min():g}; give no negative values.")
        for name in ("star_flux", "psf_flux"):
            if values[name] is not None and values[name].min() <= 0:
                raise InputError(f"{name} holds {values[name].min():g}; give values above 0.")
        if np.any(hidden):
            values["mask"] = hidden.reshape(self.data.shape) | (False if self.mask is None else self.mask)
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                values[name] = value.view()
                values[name].flags.writeable = False

    def replace(self, **changes: Any) -> "Observation":
        """A copy with these attributes changed."""
        if changes.get("angles") is not None and not self.oriented:
            changes.setdefault("oriented", None)
        return Observation(**{f.name: vars(self)[f.name] for f in fields(self)} | changes)

    def select(self, exposures: Any = None, channels: Any = None) -> "Observation":
        """With only these, counted from 0: each a list of numbers, a slice, flags, or text like "0-9,12"."""
        values = {name: vars(self)[name] for name in _AXES}
        for axis, (what, wanted) in enumerate({"exposures": exposures, "channels": channels}.items()):
            count = self.data.shape[axis]
            index = _chosen(what, slice(None) if wanted is None else wanted, count)
            for name, value in values.items():
                axes = _AXES[name][-np.ndim(value) :] if value is not None else ""
                if what[0] in axes and value.shape[at := axes.index(what[0])] == count:
                    values[name] = value[(slice(None),) * at + (index,)]
        others = tuple(star.select(channels=channels) for star in self.references)
        return self.replace(**values, oriented=self.oriented, references=others)

    def with_one_band(self) -> "Observation":
        """Channels that share one wavelength, as a dual imager's do in a broad band, become exposures."""
        (exposures, channels), changes = self.data.shape[:2], {}
        if channels == 1 or np.ptp(self.wavelengths) > 0:
            return self
        for name, axes in _AXES.items():
            if (value := vars(self)[name]) is None:
                continue
            if axes == "e":
                changes[name] = np.repeat(value, channels)
            elif axes[0] == "c":
                changes[name] = value.mean(0, keepdims=True)
            elif value.ndim > axes.count("."):
                rest = value.shape[-axes.count(".") :]
                changes[name] = np.broadcast_to(value, (exposures, channels, *rest)).reshape(-1, 1, *rest)
        return self.replace(**changes, oriented=self.oriented)

    @property
    def has_center(self) -> bool:
        """Whether the star's position is known without searching for it."""
        return vars(self)["center"] is not None

    @cached_property
    def centring(self) -> Any:
        """What `find_star` gives. It is kept, since that takes a pass over the data."""
        return import_module("s4hci.prepare").find_star(self)

    @property
    def centers(self) -> np.ndarray:
        """(exposure, channel, 2): the star in every frame."""
        return np.broadcast_to(self.center, (*self.data.shape[:2], 2))

    @property
    def rotations(self) -> np.ndarray:
        """Degrees counter-clockwise that bring each exposure North up, `north_offset` included."""
        return self.angles + self.north_offset * (-1 if self.mirror else 1)

    @property
    def field_rotation(self) -> float:
        """Degrees that the field turns over the sequence."""
        return float(np.ptp(np.unwrap(self.angles, period=360)))

    @property
    def transmission_map(self) -> np.ndarray | None:
        """`transmission`, if it is a map."""
        return self.transmission if self.transmission is not None and self.transmission.shape[1] > 2 else None

    def pixels(self, length: Any) -> Any:
        """A length in pixels, from one that may be an angle on the sky."""
        if not (isinstance(length, u.Quantity) and length.unit.is_equivalent(u.mas)):
            return _numbers("A length", length, u.pix)[()]
        if self.pixel_scale is None:
            raise InputError(
                f"{length} is an angle, but the pixel scale is unknown; give it, or give pixels."
            )
        return length.to_value(u.mas) / self.pixel_scale

    def __repr__(self) -> str:
        exposures, channels, height, width = self.data.shape
        band = f"{self.wavelengths.min():.3g} to {self.wavelengths.max():.3g} um"
        return f"<Observation: {exposures} exposures, {channels} channels ({band}), {width} x {height} px>"


def _chosen(name: str, wanted: Any, count: int) -> np.ndarray | slice:
    """In their own order. A run is a slice, so that the data are not copied."""
    try:
        index = wanted
        if isinstance(wanted, str):
            runs = [[int(end) for end in run.split("-", 1)] for run in wanted.split(",")]
            index = np.concatenate([np.arange(run[0], min(run[-1], count) + 1) for run in runs])
        chosen = np.unique(np.arange(count)[index if isinstance(index, slice) else np.asarray(index)])
        return slice(chosen[0], chosen[-1] + 1) if chosen[-1] - chosen[0] < len(chosen) else chosen
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"{name} is {wanted!r}; give some of 0 to {count - 1}, such as '0-2,5'.") from error


def _numbers(name: str, value: Any, unit: Any = None, dtype: str = "f8") -> np.ndarray:
    try:
        if isinstance(value, list | tuple) and any(isinstance(item, u.Quantity) for item in value):
            value = u.Quantity(value)
        if isinstance(value, u.Quantity):
            value = value.value if unit is None else value.to_value(unit)
        if np.iscomplexobj(value):
            raise TypeError("these are complex; give real ones.")
        return np.asarray(value, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers{f' in {unit}' if unit else ''}: {error}") from error


def _finite(name: str, value: Any, unit: Any = None) -> np.ndarray:
    numbers = _numbers(name, value, unit)
    if np.ma.is_masked(value) or not np.isfinite(numbers).all():
        raise InputError(f"{name} holds NaN, infinity or a gap; give a finite number for each entry.")
    return numbers


def _positive(name: str, value: Any, zero: bool = False) -> float | None:
    if value is None:
        return None
    number = _finite(name, value, _SCALAR_UNITS[name])
    if number.size != 1 or number.item() < 0 or (number.item() == 0 and not zero):
        raise InputError(f"{name} is {value}; give one positive number.")
    return number.item()


def _each(name: str, value: Any, count: int, what: str, unit: Any = None, repeat: bool = True) -> np.ndarray:
    numbers = np.atleast_1d(_finite(name, value, unit).squeeze())
    if numbers.shape != (count,) and not (repeat and numbers.size == 1):
        raise InputError(f"{name} has shape {numbers.shape}; give one value per {what}, {count} in all.")
    return np.broadcast_to(numbers, count).copy()


def _wavelengths(value: Any) -> np.ndarray:
    microns = np.atleast_1d(_finite("wavelengths", value, u.um).squeeze())
    if microns.ndim != 1 or not microns.size:
        raise InputError(f"wavelengths has shape {microns.shape}; give one value per channel.")
    if microns.min() < WAVELENGTH_RANGE[0] or microns.max() > WAVELENGTH_RANGE[1]:
        raise InputError(
            f"wavelengths run from {microns.min():g} to {microns.max():g}, which are not microns of "
            "light; give microns, or an astropy quantity."
        )
    steps = np.diff(microns)
    if not (np.all(steps > 0) or np.all(steps < 0) or np.all(steps == 0)):
        raise InputError("wavelengths neither rise nor fall throughout; give each channel's, in order.")
    return microns


def _cube(value: Any, channels: int) -> np.ndarray:
    data = _numbers("data", value, dtype="f4")
    if data.ndim == 3:
        data = data[:, None] if channels == 1 else data[None]
    if data.ndim != 4 or not data.size:
        raise InputError(f"data has shape {data.shape}; give (exposure, channel, y, x).")
    if data.shape[1] != channels:
        raise InputError(
            f"data of shape {np.shape(value)} hold {data.shape[1]} channels, but there are {channels} "
            "wavelengths; give (exposure, channel, y, x) and one wavelength per channel."
        )
    return data


def _psf(value: Any, channels: int) -> np.ndarray:
    psf = _numbers("psf", value, dtype="f4")
    if psf.ndim == 2 and channels == 1:
        psf = psf[None]
    if psf.ndim != 3 or len(psf) != channels:
        raise InputError(f"psf has shape {psf.shape}; give (channel, y, x) with {channels} channels.")
    if not np.any(psf > 0):
        raise InputError("psf holds no light; give an image of the unocculted star.")
    return psf


def _center(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    center = _finite("center", value, u.pix)
    if center.shape not in {(2,), (*shape[:2], 2), (1, shape[1], 2), (shape[0], 1, 2)}:
        raise InputError(f"center has shape {center.shape}; give (x, y), or shape {(*shape[:2], 2)}.")
    if np.any(center < 0) or np.any(center > (shape[3] - 1, shape[2] - 1)):
        raise InputError(f"center lies outside the {shape[3]} x {shape[2]} px frames; give (x, y), from 0.")
    return center


def _planes(name: str, planes: np.ndarray, obs: Observation) -> np.ndarray:
    shape = obs.data.shape
    if planes.ndim == 3 and shape[1] == 1:
        planes = planes[:, None]
    if planes.ndim > 4 or any(n not in (1, m) for n, m in zip(planes.shape[::-1], shape[::-1], strict=False)):
        raise InputError(f"{name} has shape {planes.shape}; give one that broadcasts to the data's, {shape}.")
    return planes


def _trusted(value: Any) -> tuple[str, ...]:
    names = (
        value.split(",") if isinstance(value, str) else value if np.iterable(value) else ["all"] * bool(value)
    )
    names = [str(name).strip().replace("centre", "center").replace("-", "_") for name in names]
    if unknown := set(names) - {*CHECKED, "all"}:
        raise InputError(f"trust has {unknown.pop()!r}; give any of {', '.join(CHECKED)}, or all.")
    return tuple(name for name in CHECKED if name in names or "all" in names)


def _references(value: Any) -> tuple[Observation, ...]:
    stars = tuple(value) if np.iterable(value) else (value,) * (value is not None)
    if not all(isinstance(star, Observation) for star in stars):
        raise InputError("references must be observations, such as `read` returns.")
    return stars


def _distortion(value: Any) -> np.ndarray:
    matrix = _finite("distortion", value)
    if matrix.shape != (2, 2) or np.abs(matrix - np.eye(2)).max() > 0.2:
        raise InputError("distortion must be a 2 x 2 matrix near the identity; give rotations as angles.")
    return matrix


def _transmission(value: Any, frame: tuple[int, ...]) -> np.ndarray:
    if np.ndim(value) == 2 and min(np.shape(value)) > 2:
        image = np.nan_to_num(_numbers("transmission", value, dtype="f4"))
        if image.shape != frame or not 0 < image.max() < 1.5:
            raise InputError(
                f"transmission is a map of shape {image.shape} that reaches {image.max():g}; give one of the "
                f"frames' shape, {frame}, with shares from 0 to 1."
            )
        return image.clip(0)
    table = _finite("transmission", value)
    if table.ndim == 2 and table.shape[1] != 2:
        table = table.T
    if table.ndim != 2 or table.shape[1] != 2 or not table.size or table.min() < 0 or table[:, 1].max() > 1.1:
        raise InputError("transmission must be rows of a separation in pixels and a share from 0 to 1.")
    return table[np.argsort(table[:, 0])]


def star_flux_per_channel(value: Any, wavelengths: np.ndarray) -> np.ndarray:
    """In `FLUX_UNIT`, from a flux per channel or from rows of microns and flux."""
    if isinstance(value, u.Quantity) and value.shape == wavelengths.shape:
        with u.set_enabled_equivalencies(u.spectral_density(wavelengths * u.um)):
            value = _numbers("star_spectrum", value, FLUX_UNIT)
    flux = _numbers("star_spectrum", value)
    if flux.ndim == 2:
        flux = channel_means("star_spectrum", flux, wavelengths)
    if flux.shape != wavelengths.shape or not np.all(np.isfinite(flux) & (flux > 0)):
        raise InputError("star_spectrum must be a positive flux per channel, or rows of microns and flux.")
    return flux


def channel_means(name: str, table: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """A spectrum given as rows of microns and flux, averaged over each channel's width."""
    if table.shape[1] < 2 or not np.isfinite(table[:, :2]).all(1).any():
        raise InputError(f"{name} has shape {table.shape}; give rows of microns and flux.")
    table = table[np.isfinite(table[:, :2]).all(1)]
    microns, flux = table[np.argsort(table[:, 0]), :2].T
    if microns[0] > 1.01 * wavelengths.min() or microns[-1] < 0.99 * wavelengths.max():
        raise InputError(
            f"{name} covers {microns[0]:g} to {microns[-1]:g} um, but the data need "
            f"{wavelengths.min():g} to {wavelengths.max():g}; give a spectrum that covers them, in microns."
        )
    widths = np.gradient(wavelengths) if len(wavelengths) > 1 else np.zeros(1)
    across = wavelengths[:, None] + widths[:, None] * np.linspace(-0.5, 0.5, 101)
    return np.interp(across, microns, flux).mean(1)
