"""A quick look at raw data, which puts up with their flaws and their units."""

import numpy as np

from s4hci.observation import Observation
from s4hci.prepare.images import blocks, quantiles, spread


def part(planes: np.ndarray, obs: Observation, index: object) -> np.ndarray:
    """`index` of an array that broadcasts to the data."""
    return np.broadcast_to(planes, obs.data.shape)[index]  # type: ignore[call-overload]


def flagged(obs: Observation, index: object) -> np.ndarray:
    """Where `index` of the data is not finite, is masked, or has no usable variance."""
    bad = ~np.isfinite(part(obs.data, obs, index))
    if obs.mask is not None:
        bad |= part(obs.mask, obs, index)
    if obs.variance is not None:
        variance = part(obs.variance, obs, index)
        bad |= ~((variance > 0) & (variance < np.inf))
    return bad


def frames(obs: Observation, exposure: int, channels: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    """(channel, y, x): part of one exposure, with NaN for what is flagged or is padding."""
    cube = obs.data[exposure, channels]
    bad = flagged(obs, (exposure, channels))
    if (zero := cube == 0).any():
        bad |= blocks(zero | bad, 5)
    return np.where(bad, np.nan, cube)


def brightness(obs: Observation, exposures: np.ndarray) -> np.ndarray:
    """(exposure, channel): how far each frame's bright parts stand above its dark ones; 0 if it is blank."""
    step = max(min(obs.data.shape[2:]) // 24, 1)
    index = np.s_[exposures, :, ::step, ::step]
    values = np.where(flagged(obs, index), np.nan, obs.data[index]).reshape(
        len(exposures), len(obs.wavelengths), -1
    )
    dark, bright = quantiles(values, 0.1, 0.95).astype(float)
    return np.nan_to_num(bright - dark)


def typical(obs: Observation, most: int) -> tuple[int, np.ndarray]:
    """An exposure of middling brightness, and at most `most` of its well-lit channels across the band."""
    exposures = spread(len(obs.data), 5)
    light = brightness(obs, exposures)
    if not light.any():
        light = brightness(obs, exposures := np.arange(len(obs.data)))
    total = np.quantile(light, 0.6, 1) + 1e-9 * light.max(1)
    order = np.argsort(total)
    order = order[min(np.count_nonzero(total == 0), len(order) - 1) :]
    middle = order[(len(order) - 1) // 2] if len(order) > 2 else order[-1]
    usual = np.quantile(light[middle], 0.6, method="higher") or light[middle].max()
    lit = np.flatnonzero((light[middle] >= usual / 4) & (light[middle] <= 20 * usual))
    return int(exposures[middle]), lit[spread(len(lit), most)]
