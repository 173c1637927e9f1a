"""Other stars, made ready for a model to learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s4hci.companion import Template, with_sources
from s4hci.compute import each
from s4hci.detection import DETECTION_LEVEL, search
from s4hci.errors import InputError
from s4hci.geometry import shift
from s4hci.models.protocol import Model
from s4hci.observation import Observation
from s4hci.prepare import Scene, prepare
from s4hci.prepare.checks import named

SAME_WAVELENGTHS = 0.005
SAME_SCALE = 0.02


def with_references(
    model: Model, scene: Scene, stars: Sequence[Observation], templates: Sequence[Template]
) -> Scene:
    """The scene with these stars on its own grid, each rid of its companions.

    Left in, a reference's companion would print through as a dark source with bright side lobes.
    """
    if not stars:
        return scene
    for number, star in enumerate(stars, 1):
        _require_alike(scene.obs, star, f"Reference star {number} ({named(star)})")
    ready = each(lambda star: prepare(star, alone=False), stars, "Preparing the reference stars")
    moved = [_onto(scene, star) for star in ready]

    def cleared(index: int) -> Scene:
        star = ready[index]
        if (
            len(star.resolution) == 1 and np.ptp(star.obs.angles) == 0
        ):  # only other stars can show its companions
            others = [*moved[:index], *moved[index + 1 :]] or [scene]
            star = replace(star, references=tuple(_onto(star, other) for other in others))
        peaks = search(model, star, templates).peaks
        sources = [-peak.source for peak in peaks if peak.false_alarm_probability < DETECTION_LEVEL]
        if not sources:
            return moved[index]
        return _onto(scene, replace(star, obs=star.obs.replace(data=with_sources(star.obs, sources))))

    references = each(cleared, range(len(stars)), "Searching the reference stars")
    note = f"{len(stars)} reference star{'s were' if len(stars) > 1 else ' was'} given."
    return replace(scene, obs=scene.obs.replace(notes=(*scene.obs.notes, note)), references=tuple(references))


def _require_alike(obs: Observation, star: Observation, label: str) -> None:
    same_band = star.wavelengths.shape == obs.wavelengths.shape and np.allclose(
        star.wavelengths, obs.wavelengths, rtol=SAME_WAVELENGTHS
    )
    differences = {
        "has other wavelengths": not same_band,
        f"is from {star.instrument}, not {obs.instrument}": bool(star.instrument and obs.instrument)
        and star.instrument != obs.instrument,
        "has another pixel scale": abs((star.pixel_scale or np.nan) / (obs.pixel_scale or np.nan) - 1)
        > SAME_SCALE,
    }
    for difference, found in differences.items():
        if found:
            raise InputError(f"{label} {difference}; give stars seen with the same instrument and band.")
    if np.shares_memory(star.data, obs.data) or (obs.files and set(star.files) == set(obs.files)):
        raise InputError(f"{label} is the star itself, which would hide its companions; give other stars.")


def _onto(scene: Scene, star: Scene) -> Scene:
    """Another star on this scene's frames, with its centre."""
    obs, shape, by = star.obs, scene.obs.data.shape[2:], scene.obs.center - star.obs.center
    if obs.data.shape[2:] == shape and not by.any():
        return replace(star, references=())
    # Of its mask, only the exposures that are lost whole still matter.
    lost = None if obs.mask is None else obs.mask.all((1, 2, 3), keepdims=True)
    margin = int(np.abs(by).max() + np.abs(np.subtract(shape, obs.data.shape[2:])).max()) + 8
    padded = np.pad(obs.data, [(0, 0), (0, 0), (margin, margin), (margin, margin)], "edge")
    data = shift(padded.shape, by - margin, shape)(padded)
    obs = obs.replace(data=data, center=scene.obs.center, mask=lost, variance=None, spots=None)
    return replace(star, obs=obs, references=())
