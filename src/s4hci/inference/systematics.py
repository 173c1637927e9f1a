"""The errors that no fit of a companion can see."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare.psf import FROM_SPOTS

DEFAULTS = {"center": 0.2, "pixel_scale": 0.003, "north": 0.2, "star_flux": 0.05}
SPOT_FLUX_ERROR = 0.2
_UNITS = {"center": u.pix, "pixel_scale": u.one, "north": u.deg, "star_flux": u.one}


def systematic_errors(obs: Observation, given: Any = None) -> tuple[dict[str, float], dict[str, str]]:
    """Each error, and where it came from: the user, else the observation, else a default."""
    errors = {name: (value, "default") for name, value in DEFAULTS.items()}
    if obs.center_error is not None:
        errors["center"] = (float(obs.center_error), "the observation")
    if obs.provenance.get("psf", "").startswith(FROM_SPOTS):
        errors["star_flux"] = (SPOT_FLUX_ERROR, "default for satellite spots")
    for name, stated in (("north", obs.north_error), ("star_flux", obs.flux_error)):
        if stated is not None:
            errors[name] = (stated, "the observation")
    if not isinstance(given, Mapping | None) or set(given or ()) - set(DEFAULTS):
        raise InputError(f"systematics is {given!r}; give a dict with any of {', '.join(DEFAULTS)}.")
    errors |= {name: (_error(name, value, obs), "given") for name, value in (given or {}).items()}
    unknown = {
        "pixel_scale": obs.pixel_scale is None,
        "north": not obs.oriented,
        "star_flux": obs.relative and obs.psf_flux is None,
    }
    errors |= {name: (np.nan, "unknown") for name in unknown if unknown[name]}
    return {name: e[0] for name, e in errors.items()}, {name: e[1] for name, e in errors.items()}


def _error(name: str, value: Any, obs: Observation) -> float:
    in_pixels = name in ("center", "pixel_scale") and getattr(value, "unit", u.one).is_equivalent(u.mas)
    try:
        error = float(obs.pixels(value) if in_pixels else u.Quantity(value, _UNITS[name]).value)
    except (TypeError, ValueError):
        error = np.nan
    if not 0 <= error < (1 if _UNITS[name] is u.one else np.inf):
        unit = "as a share below 1" if _UNITS[name] is u.one else f"in {_UNITS[name]}"
        raise InputError(f"The error of {name} is {value!r}; give one number of 0 or more, {unit}.")
    return error
