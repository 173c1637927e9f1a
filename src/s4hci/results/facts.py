"""What is known of an observation, in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from s4hci.observation import Observation


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    source: str


def facts(obs: Observation) -> list[Fact]:
    """Each attribute's value, and where it came from. The star is not searched for."""
    exposures, channels, height, width = obs.data.shape
    turn = obs.field_rotation
    values = {
        "name": obs.name,
        "instrument": obs.instrument,
        "data": f"{exposures} × {channels} × {height} × {width} (exposure, channel, y, x)",
        "wavelengths": _span(obs.wavelengths, "µm"),
        "angles": f"{_span(obs.angles, '°')}; the field turns {turn:.1f}°",
        "oriented": "North is known" if obs.oriented else "North is unknown: angles are the detector's",
        "north_offset": f"{obs.north_offset:g}°",
        "mirror": "yes" if obs.mirror else "no",
        "center": _center(obs),
        "pixel_scale": _span(obs.pixel_scale, "mas"),
        "mask_radius": _span(obs.mask_radius, "px"),
        "diameter": _span(obs.diameter, "m"),
        "psf": obs.psf is not None and "{2} × {1} px".format(*obs.psf.shape),
        "relative": _flux(obs),
    }
    optional = {
        "variance": obs.variance is not None and "given",
        "mask": obs.mask is not None and f"{obs.mask.mean():.2%} of the values",
        "transmission": obs.transmission is not None
        and (
            "a map" if obs.transmission_map is not None else f"known at {len(obs.transmission)} separations"
        ),
        "band": obs.band,
        "north_error": _span(obs.north_error, "°"),
        "distortion": obs.distortion is not None and str(obs.distortion.round(4).tolist()),
        "star_flux": _span(obs.star_flux, "of the PSF"),
        "janskys": _span(obs.janskys, "Jy for a value of 1"),
        "psf_flux": _span(obs.psf_flux, "Jy"),
        "coordinates": obs.coordinates and "{:.5f}°, {:+.5f}°".format(*obs.coordinates),
        "references": ", ".join(star.name or "unnamed" for star in obs.references),
        "trust": ", ".join(obs.trust),
        "gain": _span(obs.gain, "electrons per unit"),
        "exposure_times": _span(obs.exposure_times, "s"),
        "epoch": obs.epoch and f"MJD {obs.epoch:.4f}",
        "star_spectrum": obs.star_spectrum is not None and "given",
        "star_temperature": _span(obs.star_temperature, "K"),
        "spots": obs.spots is not None and f"{obs.spots.shape[2]} satellite spots",
        "spot_ratio": _span(obs.spot_ratio, "of the star"),
        "subtracted": obs.subtracted and "the speckles were already removed",
        "conditions": ", ".join(f"{name} {value:.3g}" for name, value in obs.conditions.items()),
    }
    values |= {name: value for name, value in optional.items() if value}
    labels = {
        "name": "star",
        "center": "centre",
        "oriented": "orientation",
        "relative": "star's flux",
        "star_flux": "transparency",
    }
    return [
        Fact(labels.get(name, name.replace("_", " ")), str(value or "unknown"), obs.provenance.get(name, ""))
        for name, value in values.items()
    ] + [Fact(k.replace("_", " "), "", text) for k, text in obs.provenance.items() if k not in values]


def _span(values: Any, unit: str) -> str:
    if values is None:
        return ""
    low, high = np.min(values), np.max(values)
    return (f"{low:.5g} {unit}" if low == high else f"{low:.4g} to {high:.4g} {unit}").replace(" °", "°")


def _center(obs: Observation) -> str:
    if not obs.has_center:
        return ""
    (x, y), wander = obs.centers.mean((0, 1)), np.ptp(obs.centers, (0, 1)).max()
    error = f" ± {obs.center_error:.2f}" if obs.center_error else ""
    return f"({x:.2f}, {y:.2f}){error} px" + f"; it moves over {wander:.2f} px" * bool(wander > 0.005)


def _flux(obs: Observation) -> str:
    known = not obs.relative and (obs.psf is not None or obs.spot_ratio is not None)
    return "known, if the PSF or spots are in the data's units" if known else "unknown: fluxes are relative"
