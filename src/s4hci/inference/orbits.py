"""How companions and background stars move. Offsets are East plus i times North."""

from typing import Any

import numpy as np

YEAR = 365.25  # days
PERIOD = 365.2569  # days, at 1 au from one solar mass
MOST_ECCENTRIC = 0.8


def kepler(axis: Any, eccentricity: Any, inclination: Any, periastron: Any, node: Any, anomaly: Any) -> Any:
    """The offset in the unit of the semi-major `axis`, at this mean anomaly. Angles are in radians."""
    anomaly = (anomaly + np.pi) % (2 * np.pi) - np.pi
    eccentric = anomaly + 0.85 * eccentricity * np.sign(anomaly)
    for _ in range(7):
        eccentric -= (eccentric - eccentricity * np.sin(eccentric) - anomaly) / (
            1 - eccentricity * np.cos(eccentric)
        )
    plane = np.cos(eccentric) - eccentricity + 1j * np.sqrt(1 - eccentricity**2) * np.sin(eccentric)
    plane = plane * np.exp(1j * periastron)
    return 1j * axis * (plane.real - 1j * plane.imag * np.cos(inclination)) * np.exp(-1j * node)


def random_tracks(rng: np.random.Generator, axes: np.ndarray, mass: Any, days: np.ndarray) -> np.ndarray:
    """(orbit, day) in au, with the node to the North: any orientation, phase and eccentricity up to 0.8."""
    eccentricity, tilt, periastron, phase = rng.random((4, len(axes), 1))
    anomaly = 2 * np.pi * (phase + np.outer(np.sqrt(mass / axes**3), days) / PERIOD)
    return kepler(
        axes[:, None],
        MOST_ECCENTRIC * eccentricity,
        np.arccos(2 * tilt - 1),
        2 * np.pi * periastron,
        0,
        anomaly,
    )


def parallax_factors(ra: float, dec: float, epochs: np.ndarray) -> np.ndarray:
    """How far the Earth's orbit displaces a star, for unit parallax."""
    from astropy.coordinates import get_body_barycentric  # late, as they are slow to load
    from astropy.time import Time

    earth = get_body_barycentric("earth", Time(epochs, format="mjd", scale="tdb"), ephemeris="builtin")
    (x, y, z), ra, dec = earth.xyz.to_value("au"), np.radians(ra), np.radians(dec)
    return (
        x * np.sin(ra)
        - y * np.cos(ra)
        + 1j * ((x * np.cos(ra) + y * np.sin(ra)) * np.sin(dec) - z * np.cos(dec))
    )
