"""`image`."""

from collections.abc import Iterable
from typing import Any

from s4hci.companion import template_bank
from s4hci.compute import Progress, using
from s4hci.inference.fit import Fit
from s4hci.inference.imaging import reconstruct
from s4hci.models.whitened import WhitenedS4
from s4hci.observation import Observation
from s4hci.pipeline.detect import prepared, reference_stars, require_observation
from s4hci.pipeline.memory import Job
from s4hci.pipeline.references import with_references
from s4hci.prepare import Scene
from s4hci.results.picture import Picture


def image(
    obs: Observation,
    references: Observation | Iterable[Observation] | None = None,
    *,
    separations: tuple[Any, Any] | None = None,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
) -> Picture:
    """The sky with the star removed, in which extended light keeps its flux. The keywords are `detect`'s."""
    job = Job(memory, WhitenedS4(), separations, references=reference_stars(obs, references))
    with using(threads, device, progress):
        scene = prepared(job, require_observation(obs))
        with using(job.threads(scene, obs)):
            return imaged(job, scene)


def imaged(job: Job, scene: Scene) -> Picture:
    scene = with_references(job.fitter, scene, job.references, template_bank(["flat"], scene.obs))
    return Picture.of(reconstruct(Fit(job.fitter, scene)))
