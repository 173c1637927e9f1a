"""`detect` and `inject`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s4hci.companion import Region, add_extended, sorted_light, template_bank, with_sources
from s4hci.compute import Progress, using
from s4hci.errors import InputError
from s4hci.inference.extended import with_extended_light
from s4hci.inference.rotation import checked_angles
from s4hci.inference.search import Search, search
from s4hci.models.protocol import Model
from s4hci.models.whitened import WhitenedS4
from s4hci.observation import Observation
from s4hci.pipeline.measurements import measurements
from s4hci.pipeline.memory import Job
from s4hci.pipeline.references import with_references
from s4hci.prepare import Scene
from s4hci.prepare.findings import Finding, accepted
from s4hci.prepare.flaws import blank, padding
from s4hci.prepare.steps import measured
from s4hci.report.objects import Detection

Templates = str | Sequence[Any] | Mapping[str, Any] | None


def detect(
    obs: Observation,
    method: Model | None = None,
    templates: Templates = None,
    separations: tuple[Any, Any] | None = None,
    *,
    sector: tuple[Any, Any] | None = None,
    near: Region | None = None,
    references: Observation | Iterable[Observation] | None = None,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
) -> Detection:
    """Search an observation for companions.

    Args:
        method: The speckle model; `WhitenedS4()` by default.
        templates: The spectra to search for, as a list or by name in a dict. Each is "flat", "white", a
            type from "L0" to "T9", a contrast per channel, or rows of microns and flux.
        separations: The least and greatest to search, in pixels; by default the whole field.
        sector: The position angles from which and to which to search, through East, in degrees.
        near: Where a known planet should be. Only the trials there count, and the result has a `measurement`.
        references: Other stars seen with the same instrument, whose speckles the default method learns from.
        threads: How many to use; by default one per core.
        memory: The most to use, in gigabytes; by default what is free.
        device: "cpu" or "cuda".
        progress: Called with a stage's name, its steps done, and its steps in all.
    """
    stars = reference_stars(obs, references)
    job = Job(memory, model_of(method), separations, templates, sector, references=stars, near=near)
    with using(threads, device, progress):
        scene = prepared(job, require_observation(obs))
        with using(job.threads(scene, obs)):
            return searched(job, scene)


def reference_stars(obs: Observation, given: Any) -> list[Observation]:
    """Those that came with the observation, and these."""
    given = [given] if isinstance(given, Observation) else given or ()
    return [require_observation(star) for star in (*require_observation(obs).references, *given)]


def prepared(job: Job, obs: Observation) -> Scene:
    if job.references and not isinstance(job.method, WhitenedS4):
        raise InputError(
            f"{type(job.method).__name__} cannot use reference stars; use the default method, or give the "
            "star's own files alone."
        )
    return job.prepare(obs, alone=not job.references).within(job.sector).near(job.near)


def searched(job: Job, scene: Scene) -> Detection:
    found, angles = _searched(job, scene)
    findings, bank = scene.findings + accepted(scene.obs, [angles]), found.maps.templates
    found = with_extended_light(found, job.fitter, lambda rest: search(job.method, job.fitter, rest, bank))
    detection = Detection.of(found, findings)
    if job.near is None:
        return detection
    places = scene.offsets[scene.searched & scene.sector]
    middle = job.near.circle(scene.obs)[0]
    middle = middle if np.abs(places - middle).min() < 1 else places[np.abs(places - middle).argmin()]
    place = found.detections[0].source.offset if found.detections else middle
    return replace(detection, measurement=measurements(found.scene, found, [place])[0])


def _searched(job: Job, scene: Scene) -> tuple[Search, Finding]:
    bank = template_bank(job.method.default_templates if job.templates is None else job.templates, scene.obs)
    found = search(job.method, job.fitter, with_references(job.fitter, scene, job.references, bank), bank)
    return found, checked_angles(found, lambda turned: search(job.method, job.fitter, turned, bank))


def inspected(obs: Observation) -> tuple[list[Finding], list[str]]:
    """What the data say of the given values, and what must be mended. Only a turning field is searched."""
    findings: list[Finding] = []
    try:
        with using():
            findings = measured(obs)[2]
            accepted(obs, findings)
            if obs.field_rotation:
                job = Job(None, WhitenedS4(), templates=["flat"], references=obs.references)
                findings.append(_searched(job, prepared(job, obs))[1])
            return list(accepted(obs, findings)), []
    except InputError as error:
        return findings, [str(error)]


def inject(obs: Observation, companions: Any) -> Observation:
    """A copy of the observation with light added, by the forward model that detection uses.

    Args:
        companions: One or a list of `Companion`, `Disk` and images. An image is like `Picture.flux`.
    """
    with using():
        ready = measured(obs := require_observation(obs).with_one_band())[0]
        points, extended = sorted_light(companions)
        data, outside = with_sources(ready, [companion.source(ready) for companion in points]), padding(obs)
        for light in extended:
            add_extended(data, ready, light)
        for exposure, cube in enumerate(data):  # with light in them, blank pixels would pass for data
            np.copyto(cube, ready.data[exposure], where=blank(ready, exposure, outside))
        return ready.replace(data=data)


def require_observation(obs: Any) -> Observation:
    if not isinstance(obs, Observation):
        raise InputError(f"A {type(obs).__name__} was given; give an Observation, such as `read` returns.")
    return obs


def model_of(method: Any) -> Model:
    if method is None:
        return WhitenedS4()
    if isinstance(method, type) or not hasattr(method, "fit"):
        raise InputError(f"The method {method!r} is not a speckle model; give one such as s4hci.S4().")
    return method
