"""Places as complex offsets from the star, dx + i dy in pixels. On the sky, North is +y and East is -x."""

from typing import Any

import numpy as np


def offsets(shape: tuple[int, ...], center: Any) -> np.ndarray:
    """(y, x): every pixel's offset from `center`, which is (x, y)."""
    return np.arange(shape[-1]) - center[0] + 1j * (np.arange(shape[-2])[:, None] - center[1])


def from_polar(separation: Any, position_angle: Any) -> Any:
    """The offset at a position angle, in degrees from North through East."""
    return 1j * separation * np.exp(1j * np.radians(position_angle))


def to_polar(offset: Any) -> tuple[Any, Any]:
    """Separation and position angle."""
    # Twice, because the remainder of a tiny negative angle rounds up to 360.
    return np.abs(offset), np.angle(offset / 1j, deg=True) % 360 % 360


def to_detector(offset: Any, angle: Any, mirror: bool) -> Any:
    """Where a place on the sky falls in an exposure that `angle`, and then the mirror, bring North up."""
    return (-np.conj(offset) if mirror else offset) * np.exp(-1j * np.radians(angle))


def to_sky(offset: Any, angle: Any, mirror: bool) -> Any:
    """The inverse of `to_detector`."""
    return to_detector(offset * np.exp(1j * np.radians(angle)), 0, mirror)


def group_by_angle(exposures: np.ndarray, angles: np.ndarray, width: float) -> list[list[int]]:
    """These exposures in the order of their unwrapped `angles`, in groups that span at most `width`."""
    groups: list[list[int]] = []
    for exposure in exposures[np.argsort(angles[exposures], kind="stable")].tolist():
        if not groups or angles[exposure] - angles[groups[-1][0]] > width:
            groups.append([])
        groups[-1].append(exposure)
    return groups
