"""Data that no model can use."""

from pathlib import Path

import numpy as np

from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare.images import mean
from s4hci.prepare.raw import frames, typical

FINEST_SCALE = 0.5  # mas: a fifth of lambda/D for a 40 m telescope in visible light
BRIGHT_PART = 100  # pixels: more than a planet covers
SMALLEST = 15  # pixels along a frame's side


def named(obs: Observation) -> str:
    """The data, as a message calls them."""
    if not obs.files:
        return "the data"
    return Path(obs.files[0]).name + (" and the files with it" if len(obs.files) > 1 else "")


def require_speckles(obs: Observation) -> None:
    """Refuse data that are blank, tiny, or rid of the star's light."""
    height, width = obs.data.shape[2:]
    if min(height, width) < SMALLEST:
        raise InputError(
            f"The {width} x {height} px frames of {named(obs)} are too small to search; "
            "give larger ones, as (exposure, channel, y, x)."
        )
    exposure, channels = typical(obs, 5)
    cube = frames(obs, exposure, channels)
    if not any(np.ptp(known) > 0 for frame in cube if (known := frame[~np.isnan(frame)]).size):
        raise InputError(
            f"There is no image in {named(obs)}: every value is NaN, masked or the same. "
            "Give the cubes that the instrument's pipeline extracted."
        )
    if obs.subtracted or not (_has_halo(cube) or _repeats(obs, exposure, channels, cube)):
        raise InputError(
            f"There are no speckles in {named(obs)}: the star's light was already subtracted, or never "
            "there. Give the cubes from before the subtraction."
        )


def require_milliarcseconds(obs: Observation) -> None:
    if obs.pixel_scale is not None and obs.pixel_scale < FINEST_SCALE:
        raise InputError(
            f"The pixel_scale of {named(obs)} is {obs.pixel_scale:g}, which looks like arcseconds; give "
            f"milliarcseconds ({1000 * obs.pixel_scale:g}), or an astropy quantity."
        )


def lacks_diversity(obs: Observation) -> bool:
    """Without wavelengths or rotation, only other stars can show a star's companions."""
    return len(obs.wavelengths) == 1 and np.radians(obs.field_rotation) * min(obs.data.shape[2:]) < 1


def may_be_radians(obs: Observation) -> bool:
    return bool(0 < np.ptp(obs.angles) <= 2 * np.pi and np.abs(obs.angles).max() <= 3 * np.pi)


def require_diversity(obs: Observation) -> None:
    if lacks_diversity(obs):
        raise InputError(
            f"With one wavelength and no field rotation, nothing in {named(obs)} tells a companion from a "
            "speckle. Give several channels, or several exposures with their angles."
            + " The angles are degrees: if yours are radians, convert them."
            * may_be_radians(obs)
        )


def _has_halo(cube: np.ndarray) -> bool:
    """Whether the frames are mostly positive or have a bright part, where residuals go both ways alike."""
    image = mean(cube.astype(float))
    values = image[~np.isnan(image)]
    few = min(BRIGHT_PART / len(values), 0.03)  # in a wide field the star's light may cover little
    fifth, middle, *tails = np.quantile(values, [0.2, 0.5, 0.03, few, 0.97, 1 - few])
    return bool(fifth >= 0 or np.any(tails[2:] - middle > (2, 3) * (middle - tails[:2])))


def _repeats(obs: Observation, exposure: int, channels: np.ndarray, cube: np.ndarray) -> bool:
    """Whether the next exposure shows the same pattern, as it does when only the halo was filtered out."""
    if len(obs.data) == 1:
        return False
    other = frames(obs, abs(exposure - 1), channels)
    return bool(
        mean(np.sign(cube) * np.sign(other), None) > 0.2
    )  # signs, so that a planet cannot pass for them
