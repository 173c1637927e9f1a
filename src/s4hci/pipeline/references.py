"""Other stars, made ready for a model to learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s4hci.companion import Template
from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.geometry import shift
from s4hci.inference.search import search
from s4hci.models.protocol import Model
from s4hci.observation import Observation
from s4hci.prepare import Scene, prepare
from s4hci.prepare.checks import lacks_diversity, named

SAME_WAVELENGTHS = 0.005
SAME_SCALE = 0.02
MOST_REMAINS = 6.0  # sigmas that a reference's sources may leave behind


def with_references(
    model: Model, scene: Scene, stars: Sequence[Observation], templates: Sequence[Template]
) -> Scene:
    """The scene with these stars on its own grid, each rid of its companions.

    Left in, a reference's companion would print through as a dark source with bright side lobes. A bright one
    cannot be taken out well enough, and what is left would look like a planet; so its star is not used.
    """
    if not stars:
        return scene
    stars = [star.with_one_band() for star in stars]
    labels = [f"Reference star {number} ({named(star)})" for number, star in enumerate(stars, 1)]
    for star, label in zip(stars, labels, strict=True):
        _require_alike(scene.obs, star, label)
    blind = list(map(lacks_diversity, stars))
    moved = each(lambda star: _onto(scene, prepare(star, alone=False)), stars if any(blind) else ())

    def cleared(index: int) -> Scene | None:
        star = prepare(stars[index], alone=False)
        others = ([*moved[:index], *moved[index + 1 :]] or [scene]) if blind[index] else []
        found = search(
            model, model, replace(star, references=tuple(_onto(star, o) for o in others)), templates
        )
        if found.excess.max() > MOST_REMAINS:
            return None
        sources = [*(candidate.source for candidate in found.detections), *found.clumps]
        return _onto(scene, star.minus(sources))

    ready = each(cleared, range(len(stars)), "Searching the reference stars")
    spoilt = [
        f"{label} has a bright companion or a disk" for label, r in zip(labels, ready, strict=True) if not r
    ]
    if not any(ready) and lacks_diversity(scene.obs):
        raise InputError(f"{'. '.join(spoilt)}; give at least one reference star without.")
    notes = [f"{len(stars)} reference star{'s were' if len(stars) > 1 else ' was'} given."]
    notes += [f"{flaw}, and was not used." for flaw in spoilt]
    obs = scene.obs.replace(notes=(*scene.obs.notes, *notes))
    return replace(scene, obs=obs, references=tuple(filter(None, ready)))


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
    """Another star on this scene's frames, with its centre, and with any added sources in its data."""
    obs, shape, by = star.obs, scene.obs.data.shape[2:], scene.obs.center - star.obs.center
    if obs.data.shape[2:] == shape and not by.any():
        return replace(star, obs=obs.replace(data=star.data()), added=(), references=())
    # Of its mask, only the exposures that are lost whole still matter.
    lost = None if obs.mask is None else obs.mask.all((1, 2, 3), keepdims=True)
    margin = int(np.abs(by).max() + np.abs(np.subtract(shape, obs.data.shape[2:])).max()) + 8
    move = shift(tuple(np.add(obs.data.shape[2:], 2 * margin)), by - margin, shape)
    data = np.empty((*obs.data.shape[:2], *shape), "f4")
    for index in range(len(data)):
        data[index] = move(np.pad(star.exposure(index), [(0, 0), (margin, margin), (margin, margin)], "edge"))
    obs = obs.replace(data=data, center=scene.obs.center, mask=lost, variance=None, spots=None)
    return replace(star, obs=obs, added=(), references=())
