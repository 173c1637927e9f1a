"""`limits`."""

from numbers import Real
from typing import Any

import numpy as np

from s4hci.compute import Progress, using
from s4hci.errors import InputError
from s4hci.inference.false_alarms import DETECTION_LEVEL, LEAST_PROBABILITY
from s4hci.inference.limits import Completeness
from s4hci.models.protocol import Model
from s4hci.observation import Observation
from s4hci.pipeline.detect import Templates, detect, require_observation
from s4hci.pipeline.memory import Job
from s4hci.prepare.zone import span
from s4hci.results.detection import Detection
from s4hci.results.limits import Limits


def limits(
    obs: Observation,
    method: Model | None = None,
    templates: Templates = None,
    separations: tuple[Any, Any] | None = None,
    *,
    sector: tuple[Any, Any] | None = None,
    found: Detection | None = None,
    false_alarm_probability: float = DETECTION_LEVEL,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
) -> Limits:
    """How faint a companion `detect` would find: a 5 sigma curve and map, and the completeness.

    The arguments are those of `detect`, and:

    Args:
        found: What `detect` returned for this observation, to save searching again. It decides the method,
            the templates and the sector.
        false_alarm_probability: Over the whole search, at which the completeness is stated.
    """
    obs = require_observation(obs)
    if not (
        isinstance(false_alarm_probability, Real) and LEAST_PROBABILITY < float(false_alarm_probability) < 1
    ):
        raise InputError(
            f"false_alarm_probability is {false_alarm_probability!r}; give a number between "
            f"{LEAST_PROBABILITY:g} and 1, such as {DETECTION_LEVEL}."
        )
    wanted = None if separations is None else span(obs, separations)
    with using(threads, device, progress):
        if found is None:
            # No search can be made under the mask, but the answer there is NaN and not an error.
            hidden = wanted is not None and wanted[1] <= (obs.mask_radius or 0)
            found = detect(obs, method, templates, None if hidden else wanted, sector=sector, memory=memory)
        else:
            _require_match(found, obs, (method, templates, sector), memory)
        assert found.search is not None
        job = Job(
            memory, found.search.fit.model, references=[star.obs for star in found.search.scene.references]
        )
        with using(job.threads(found.search.scene, obs)):
            return limits_of(found, wanted, false_alarm_probability)


def limits_of(
    found: Detection,
    wanted: tuple[float, float] | None = None,
    false_alarm_probability: float = DETECTION_LEVEL,
) -> Limits:
    assert found.search is not None
    searched, corner = found.search.scene.separations, found.search.scene.separation.max()
    least, greatest = wanted or (1.0, searched[1])
    ends = least, min(greatest, max(corner, least))
    separations = np.arange(np.ceil(ends[0]), np.floor(ends[1]) + 1)
    model = Completeness.of(found.search, separations if len(separations) else np.array([np.mean(ends)]))
    return Limits.of(model, ends, false_alarm_probability)


def _require_match(found: Any, obs: Observation, choices: tuple[Any, ...], memory: float | None) -> None:
    if not isinstance(found, Detection) or found.search is None:
        raise InputError(
            "found holds no fitted model, as a saved detection does not; give what `detect` returned, or "
            "leave it out."
        )
    if any(choice is not None for choice in choices):
        raise InputError("found already decides the method, templates and sector; leave out it or them.")
    if not Job(memory, found.search.fit.model).prepare(obs, alone=False).holds_data_of(found.search.scene):
        raise InputError("found is the search of another observation; give this one's, or leave it out.")
