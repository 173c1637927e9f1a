"""Extended light: a ring of dust, or any image of the sky."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from scipy import ndimage

from s4hci.companion.source import Companion, throughput
from s4hci.companion.templates import template
from s4hci.errors import InputError
from s4hci.geometry import Blur, from_polar, offsets, to_sky
from s4hci.observation import Observation

FAINTEST = 1e-3  # of the greatest density: where the ring ends
RADII, LAYERS = 64, 7  # at which it is sampled
RANGES = {
    "radius": (0.5, np.inf),
    "inclination": (0, 180),
    "flux": (0, np.inf),
    "inner_slope": (0.5, 100),
    "outer_slope": (-100, -0.5),
    "aspect": (0, 0.5),
    "anisotropy": (-0.95, 0.95),
    "eccentricity": (0, 0.9),
    "flaring": (0, 2),
    "vertical_exponent": (1, 10),
}


@dataclass(frozen=True, eq=False)
class Disk:
    """An optically thin ring that scatters the star's light (Augereau et al. 1999). Angles are in degrees.

    Attributes:
        radius: The semi-major axis, in pixels, or an angle on the sky as a quantity.
        inclination: 0 is face-on.
        position_angle: Of the major axis, from North through East. The near side is at 90 degrees less.
        flux: Of the whole ring over the star's, as the mean over channels.
        inner_slope, outer_slope: The powers of the radius that the density follows, inside and outside.
        aspect: The scale height over the radius.
        anisotropy: Henyey and Greenstein's g. Above 0, the near side is the brighter.
        eccentricity: Of the ring, about the star.
        apocentre: Its angle in the ring's plane, from the major axis towards the near side: VIP's omega.
        flaring, vertical_exponent: The density falls as exp(-(height / (aspect radius^flaring))^exponent).
        spectrum: As for a `Companion`.
    """

    radius: Any
    inclination: Any
    position_angle: Any
    flux: float = 1e-3
    inner_slope: float = 12.0
    outer_slope: float = -12.0
    aspect: float = 0.03
    anisotropy: float = 0.0
    eccentricity: float = 0.0
    apocentre: Any = 0.0
    flaring: float = 1.0
    vertical_exponent: float = 2.0
    spectrum: Any = "flat"

    def numbers(self, obs: Observation) -> dict[str, float]:
        """Its parameters, in pixels and degrees."""
        values = {name: value for name, value in vars(self).items() if name != "spectrum"}
        for name, value in values.items():
            unit, (low, high) = (
                u.deg if name in ("inclination", "position_angle", "apocentre") else u.one,
                RANGES.get(name, (-1e4, 1e4)),
            )
            try:
                values[name] = float(obs.pixels(value) if name == "radius" else u.Quantity(value, unit).value)
            except (TypeError, u.UnitsError):
                values[name] = np.nan
            if not (np.isfinite(values[name]) and low <= values[name] <= high):
                raise InputError(
                    f"A disk's {name} is {value!r}; give one finite number from {low} to {high}."
                )
        return values

    def dust(self, obs: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Offsets on the sky, and the contrast that comes from each."""
        p = self.numbers(obs)
        inner, outer, g, e = p["inner_slope"], p["outer_slope"], p["anisotropy"], p["eccentricity"]
        reach = np.log(max(max(obs.data.shape[2:]) / p["radius"], 2))
        q = np.exp(np.linspace(np.log(FAINTEST) / inner, min(np.log(FAINTEST) / outer, reach), RADII))[
            :, None, None
        ]
        turn = np.linspace(0, 2 * np.pi, 4 * max(obs.data.shape[2:]), endpoint=False)[:, None]
        layers = np.linspace(-1, 1, LAYERS) * 5 ** (1 / p["vertical_exponent"])
        r = q * p["radius"] * (1 - e**2) / (1 - e * np.cos(turn - np.radians(p["apocentre"])))
        height = p["aspect"] * p["radius"] * q ** p["flaring"] + 1e-6
        along, near, up = (
            part.astype("f4") for part in (r * np.cos(turn), r * np.sin(turn), height * layers)
        )
        tilt = np.float32(np.radians(p["inclination"]))
        squared = along**2 + near**2 + up**2
        cosine = (near * np.sin(tilt) + up * np.cos(tilt)) / np.sqrt(squared)
        mass = (q ** (-2 * inner) + q ** (-2 * outer)) ** -0.5 * r**2 * height
        light = mass * np.exp(-(np.abs(layers) ** p["vertical_exponent"])) / squared
        light /= (1 + g**2 - 2 * g * cosine) ** 1.5
        places = (along - 1j * (near * np.cos(tilt) - up * np.sin(tilt))) * from_polar(1, p["position_angle"])
        return places.ravel(), light.ravel() * (p["flux"] / light.sum())

    def contrast(self, obs: Observation) -> np.ndarray:
        """(y, x): its contrast in each pixel of the maps, before the telescope blurs it."""
        places, light = self.dust(obs)
        return _binned(places + obs.centers.mean((0, 1)) @ [1, 1j], light, obs.data.shape[2:])


def _binned(places: np.ndarray, light: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each point's light, shared among the four pixels about it."""
    (height, width), x, y = shape, places.real + 1, places.imag + 1
    x, y = x.clip(0, width + 1), y.clip(0, height + 1)  # what is beyond falls on a border that is cut off
    left, low = x.astype(int), y.astype(int)
    index, x, y, size = low * (width + 3) + left, x - left, y - low, (height + 3) * (width + 3)
    corners = {0: (1 - x) * (1 - y), 1: x * (1 - y), width + 3: (1 - x) * y, width + 4: x * y}
    total = sum(np.bincount(index + step, light * share, size) for step, share in corners.items())
    return np.reshape(total, (height + 3, width + 3))[1:-2, 1:-2]


def sky_image(image: Any, shape: tuple[int, ...]) -> np.ndarray:
    """(channel, y, x), from a user's image of the sky. NaN counts as no light."""
    try:
        array = np.nan_to_num(np.asarray(image, "f4"), posinf=np.nan, neginf=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{image!r} is no source of light; give a Companion, a Disk or an image.") from error
    if array.shape not in (shape[-3:], shape[-2:]) or np.isnan(array).any():
        raise InputError(
            f"The image has shape {array.shape}; give finite values of shape {shape[-3:]}, or {shape[-2:]}."
        )
    return np.broadcast_to(array, shape[-3:])


def sorted_light(given: Any) -> tuple[list[Companion], list[Any]]:
    """The point sources among what a user gave, and the rest."""
    several = isinstance(given, Iterable) and not isinstance(given, np.ndarray | str)
    lights = list(given) if several else [given]
    for light in lights:
        if not isinstance(light, Companion | Disk | np.ndarray):
            raise InputError(
                f"companions holds {light!r}; give a list of s4hci.Companion, s4hci.Disk or images."
            )
    return [x for x in lights if isinstance(x, Companion)], [
        x for x in lights if not isinstance(x, Companion)
    ]


def add_extended(data: np.ndarray, obs: Observation, light: Any) -> None:
    """Add a `Disk`, or an image as the telescope would show it with North up, to the data in place."""
    assert obs.psf is not None
    shape, middle = data.shape[2:], obs.centers.mean((0, 1))
    if isinstance(light, Disk):
        sky = np.broadcast_to(light.contrast(obs), (1, *shape))
        psf = obs.psf * template(light.spectrum, obs).contrast[:, None, None]
    else:
        sky = sky_image(light, data.shape)
    for exposure, (cube, angle) in enumerate(zip(data, obs.rotations, strict=True)):
        stars = (
            obs.centers[exposure]
            if np.ptp(obs.centers[exposure], axis=0).any()
            else obs.centers[exposure, :1]
        )
        images = []
        for channel in range(max(len(stars), len(sky))):
            places = offsets(shape, stars[channel % len(stars)])
            if obs.distortion is not None:
                places = np.tensordot([1, 1j] @ obs.distortion, [places.real, places.imag], 1)
            at = (places := to_sky(places, angle, obs.mirror)) + middle @ [1, 1j]
            image = ndimage.map_coordinates(sky[channel % len(sky)], [at.imag, at.real])
            images.append(image * throughput(obs, places, angle))
        frames = np.array(images) * (1 if obs.star_flux is None else obs.star_flux[exposure])
        if isinstance(light, Disk):
            frames = Blur.of(psf, shape)(frames)
        cube += frames
