"""`characterize`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Row, Table

from s4hci.companion import Companion
from s4hci.compute import Progress, using
from s4hci.errors import InputError
from s4hci.inference.search import Search
from s4hci.models.whitened import WhitenedS4
from s4hci.observation import Observation
from s4hci.pipeline.detect import detect, require_observation
from s4hci.pipeline.measurements import measurements
from s4hci.pipeline.memory import Job
from s4hci.prepare.scene import Scene
from s4hci.results.bands import binning
from s4hci.results.detection import Detection
from s4hci.results.measurement import Measurement

CLOSEST = 0.5  # resolution elements: two places any closer are one source


def characterize(
    obs: Observation,
    candidate: Any,
    *,
    found: Detection | None = None,
    bins: Any = None,
    systematics: Mapping[str, Any] | None = None,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
) -> Any:
    """Measure a companion's position and spectrum, or set upper limits where there is none.

    Args:
        candidate: A row of `found.candidates`; a `Companion`, of which only the place counts; a pixel
            (x, y) of the maps; or a dict of "separation" and "position_angle". A table or a list of these
            gives a list of measurements, from one joint fit.
        found: What `detect` gave for this observation, which saves searching it again.
        bins: A number of bins to average the channels into, or their edges in microns.
        systematics: Any of the errors of "center" (pixels), "pixel_scale" (relative), "north" (degrees)
            and "star_flux" (relative), in place of the observation's and the defaults.
        threads: How many to use; by default one per core.
        memory: The most to use, in gigabytes; by default what is free.
        device: "cpu" or "cuda".
        progress: Called with a stage's name, its steps done, and its steps in all.

    Returns:
        A `Measurement`, or a list of them.
    """
    if not isinstance(found, Detection | None):
        raise InputError(f"found is a {type(found).__name__}; give what `detect` returned.")
    if bins is not None:
        binning(require_observation(obs).wavelengths, bins)
    several = isinstance(candidate, Table) or (
        isinstance(candidate, list | tuple) and not _is_pair(candidate)
    )
    if not (found and found.search) and require_observation(obs).references:
        found = detect(obs, threads=threads, memory=memory, device=device, progress=progress)
    earlier = found.search if found else None
    job = Job(memory, WhitenedS4(), spectra=True)
    if earlier:
        stars = [star.obs for star in earlier.scene.references]
        job = Job(memory, earlier.fit.model, earlier.scene.separations, spectra=True, references=stars)
    with using(threads, device, progress):
        scene = job.prepare(require_observation(obs), alone=not (earlier and earlier.scene.references))
        if earlier and scene.holds_data_of(earlier.scene):  # so that a second mended copy is not kept
            same = {name: getattr(earlier.scene.obs, name) for name in ("data", "variance", "mask")}
            scene = replace(scene, obs=scene.obs.replace(**same))
        else:
            earlier = None
        with using(job.threads(earlier.scene if earlier else scene, obs)):
            results = measured(scene, earlier, candidate if several else [candidate], systematics)
    results = [one if bins is None else one.binned(bins) for one in results]
    return results if several else results[0]


def measured(
    scene: Scene, earlier: Search | None, candidates: Any, systematics: Mapping[str, Any] | None = None
) -> list[Measurement]:
    places = [_place(one, scene) for one in candidates]
    _require_apart(places, scene.fwhm)
    return measurements(scene, earlier, places, systematics)


def _is_pair(value: Any) -> bool:
    sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return sequence and len(value) == 2 and all(np.isscalar(v) or isinstance(v, u.Quantity) for v in value)


def _place(candidate: Any, scene: Scene) -> complex:
    """The offset from the star, which must be where a companion can be measured."""
    obs = scene.obs
    if isinstance(candidate, Companion | Measurement):
        candidate = vars(candidate)
    elif _is_pair(candidate):
        polar = getattr(candidate[1], "unit", u.one).is_equivalent(u.deg)
        candidate = dict(zip(("separation", "position_angle") if polar else "xy", candidate, strict=True))
    names = set(candidate.keys()) if isinstance(candidate, Row | Mapping) else set()
    if names >= {"separation", "position_angle"}:
        offset = Companion(candidate["separation"], candidate["position_angle"], 0.0).source(obs).offset
    elif names >= {"x", "y"} and np.shape(pixel := obs.pixels([candidate["x"], candidate["y"]])) == (2,):
        offset = complex(*(pixel - obs.center))
    else:
        raise InputError(
            f"The candidate {candidate!r} is not a place; give a row of `found.candidates`, a Companion, a "
            "pixel (x, y), or a dict of 'separation' and 'position_angle'."
        )
    if not np.any(np.abs(scene.offsets[scene.searched] - offset) < 2):
        x, y = obs.center + (offset.real, offset.imag)
        raise InputError(
            f"The place x = {x:.1f}, y = {y:.1f}, {abs(offset):.1f} px from the star, is outside the search; "
            f"give one from {scene.separations[0]:.1f} to {scene.separations[1]:.1f} px, where the maps of "
            "`detect` are not NaN."
        )
    return offset


def _require_apart(places: list[complex], fwhm: float) -> None:
    for index, place in enumerate(places):
        if any(abs(place - other) < CLOSEST * fwhm for other in places[:index]):
            raise InputError(
                f"Candidate {index + 1} is within {CLOSEST * fwhm:.1f} px of an earlier one, too close to be "
                "told apart; give only one of them."
            )
