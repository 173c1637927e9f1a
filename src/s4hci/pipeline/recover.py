"""`recover`."""

from collections.abc import Iterator
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from scipy import special

from s4hci.companion import Companion
from s4hci.compute import Progress, counted, using
from s4hci.errors import InputError
from s4hci.geometry import from_polar, to_polar
from s4hci.inference.response import GOLDEN_TURN
from s4hci.observation import Observation
from s4hci.pipeline.characterize import measured
from s4hci.pipeline.detect import detect, inject
from s4hci.pipeline.limits import limits_of
from s4hci.results.detection import Detection
from s4hci.results.folder import Folder
from s4hci.results.limits import SIGMAS, Limits
from s4hci.results.recovery import FILES, Recovery

AT_ONCE = 3  # companions in each search, at different separations: more would hide each other
BRIGHTNESS = (0.5, 3.0)  # times the 5 sigma limit


def recover(
    obs: Observation,
    count: int = 24,
    seed: int = 0,
    output: str | PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    **search: Any,
) -> Recovery:
    """Inject companions about the limit, search afresh, and compare with what the limits and errors predict.

    Args:
        count: How many to inject. They have the first template's spectrum.
        seed: Chooses their places and contrasts.
        output: The folder to write in. Without one, nothing is written.
        search: Keywords of `detect`.
    """
    if not (isinstance(count, Integral) and count > 0 and isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"count is {count!r} and seed is {seed!r}; give whole numbers, from 1 and from 0.")
    if output is not None:
        Folder.at(output, "recovery", FILES, overwrite)
    with using(threads, progress=progress):
        found = detect(obs, **search)
        limits = limits_of(found)
        batches = list(_companions(found, limits, count, np.random.default_rng(seed)))
        trials = (_trial(detect(inject(obs, batch), **search), batch, limits) for batch in batches)
        rows = [row for trial in counted(trials, len(batches), "Injecting and searching") for row in trial]
    recovery = Recovery.of(rows, found, limits)
    if output is not None:
        recovery.save(output, overwrite)
    return recovery


def _companions(
    found: Detection, limits: Limits, count: int, rng: np.random.Generator
) -> Iterator[list[Companion]]:
    assert found.search is not None
    scene, template = found.search.scene, found.search.maps.templates[0]
    free = np.isfinite(limits.maps[0])
    for candidate in found.search.detections:
        free &= np.abs(scene.offsets - candidate.source.offset) > 3 * scene.fwhm
    if not free.any():
        raise InputError("No place is left at which a limit holds; search more of the field.")
    places, levels = scene.offsets[free], limits.maps[0][free]
    edges = np.geomspace(np.abs(places).min(), np.abs(places).max(), AT_ONCE + 1)
    for first in range(0, count, AT_ONCE):
        phase, turn, batch = rng.random(), rng.uniform(0, 2 * np.pi), []
        for ring in range(min(AT_ONCE, count - first)):
            aim = (
                edges[ring]
                * (edges[ring + 1] / edges[ring]) ** phase
                * np.exp(1j * (turn + GOLDEN_TURN * ring))
            )
            at, brightness = np.abs(places - aim).argmin(), np.exp(rng.uniform(*np.log(BRIGHTNESS)))
            batch.append(Companion(*to_polar(places[at]), brightness * float(levels[at]), template))
        yield batch


def _trial(found: Detection, batch: list[Companion], limits: Limits) -> list[dict[str, Any]]:
    assert found.search is not None
    scene, truths = found.search.scene, [from_polar(one.separation, one.position_angle) for one in batch]
    fits = measured(scene, found.search, found.detections) if len(found.detections) else []
    rows = []
    for one, truth in zip(batch, truths, strict=True):
        x, y = scene.pixel(truth)
        expected = SIGMAS * one.contrast / limits.maps[0][round(y), round(x)]
        row = {name: getattr(one, name) for name in ("separation", "position_angle", "contrast")}
        row |= {"expected_significance": expected, "probability": special.ndtr(expected - limits.threshold)}
        row |= {"significance": found.significance[round(y), round(x)], "detected": False}
        for fit in (fit for fit in fits if fit.detected and np.hypot(fit.x - x, fit.y - y) < scene.fwhm):
            miss = np.array([fit.x - x, fit.y - y]) / np.sqrt(fit.position_covariance.diagonal())
            row |= {
                "detected": True,
                "significance": fit.significance,
                "x_deviation": miss[0],
                "y_deviation": miss[1],
            }
            row |= {"measured_contrast": fit.contrast, "contrast_error": fit.contrast_error}
            row["contrast_deviation"] = (fit.contrast - one.contrast) / fit.contrast_error
        rows.append(row)
    return rows
