"""What is known of a star from the catalogues."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError

_RANGES: dict[str, tuple[Any, float, float]] = {  # the unit, and the least and greatest value
    "ra": (u.deg, 0, 360),
    "dec": (u.deg, -90, 90),
    "proper_motion": (u.mas / u.yr, -11_000, 11_000),
    "parallax": (u.mas, 0.1, 800),
    "mass": (u.Msun, 0.005, 150),
    "age": (u.Myr, 0.1, 14_000),
    "magnitudes": (u.mag, -6, 30),
}


@dataclass(frozen=True)
class Star:
    """Every value is optional, and may be an astropy quantity.

    Attributes:
        ra, dec: In degrees. By default, those in the data's headers.
        proper_motion: East and North, in mas a year; the first includes the cosine of the declination.
        parallax: In mas.
        mass: In solar masses.
        age: In millions of years.
        magnitudes: On the Vega scale, by the name of the band.
        ra_error, dec_error, proper_motion_error, parallax_error, mass_error, age_error: In the same units.
        magnitude_errors: By the name of the band.
        name: Of the star.
    """

    ra: float | None = None
    dec: float | None = None
    proper_motion: tuple[float, float] | None = None
    parallax: float | None = None
    mass: float | None = None
    age: float | None = None
    magnitudes: dict[str, float] = field(default_factory=dict)
    ra_error: float = 0.0
    dec_error: float = 0.0
    proper_motion_error: Any = (0.0, 0.0)
    parallax_error: float = 0.0
    mass_error: float = 0.0
    age_error: float = 0.0
    magnitude_errors: dict[str, float] = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("magnitudes", "magnitude_errors"):
                if not isinstance(value, Mapping):
                    raise InputError(f"The star's {name} are {value!r}; give a number for each band's name.")
                vars(self)[name] = {str(band): _number(name, one) for band, one in value.items()}
            elif name != "name" and value is not None:
                vars(self)[name] = _number(name, value)

    @classmethod
    def of(cls, given: "Star | Mapping[str, Any] | str | PathLike[str] | None") -> "Star":
        """From its values by name, or from a TOML file of them."""
        if isinstance(given, Star):
            return given
        if not isinstance(given, str | PathLike):
            if not isinstance(given, Mapping | None):
                raise InputError(f"star is a {type(given).__name__}; give a s4hci.Star, or a TOML file.")
            if unknown := set(given or ()) - {one.name for one in fields(cls)}:
                known = ", ".join(one.name for one in fields(cls))
                raise InputError(f"A star has no value {unknown.pop()!r}; give any of {known}.")
            return cls(**given or {})
        try:
            return cls.of(tomllib.loads(Path(given).expanduser().read_text("utf-8-sig")))
        except InputError as error:
            raise InputError(f"{given}: {error}") from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"{given} is unusable ({error}); give TOML with lines such as parallax = 51.4."
            ) from error

    def need(self, purpose: str, *names: str) -> list[Any]:
        """These values, or an error that names the missing ones."""
        if missing := [name for name in names if getattr(self, name) is None]:
            raise InputError(
                f"The star's {' and '.join(missing)} must be known for {purpose}; give that in star."
            )
        return [getattr(self, name) for name in names]

    def magnitude(self, band: str) -> float:
        if band not in self.magnitudes:
            raise InputError(f"The star has no magnitude in the band {band!r}; give that in its magnitudes.")
        return self.magnitudes[band]

    def at(self, coordinates: tuple[float, float] | None) -> "Star":
        """With these coordinates, unless it has its own."""
        if coordinates is None or None not in (self.ra, self.dec):
            return self
        return replace(self, ra=coordinates[0] % 360, dec=coordinates[1])

    def stated(self) -> dict[str, Any]:
        """The values that were given."""
        return {name: value for name, value in asdict(self).items() if value != getattr(Star(), name)}


def _number(name: str, value: Any) -> Any:
    unit, low, high = _RANGES[name.replace("magnitude_errors", "magnitudes").removesuffix("_error")]
    low, high, pair = (0, high - low, "proper" in name) if "error" in name else (low, high, "proper" in name)
    try:
        parts = [
            u.Quantity(part, unit, dtype=float).value
            for part in (value if isinstance(value, list | tuple) else [value])
        ]
        numbers = np.squeeze(parts)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    numbers = np.full(2, numbers) if pair and "error" in name and np.ndim(numbers) == 0 else numbers
    if np.shape(numbers) != (2,) * pair or not np.all((numbers >= low) & (numbers <= high)):
        raise InputError(
            f"The star's {name} is {value!r}; give {'two numbers' if pair else 'one number'} "
            f"from {low} to {high} {unit}."
        )
    return tuple(numbers.tolist()) if pair else float(numbers)
