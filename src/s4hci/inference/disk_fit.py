"""The least-squares fit of a `Disk` under the speckles' covariance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s4hci.companion import Disk, template
from s4hci.companion.disk import RANGES
from s4hci.errors import InputError
from s4hci.geometry import rotation
from s4hci.inference.imaging import Sky

FREE = ("radius", "inclination", "position_angle", "flux", "inner_slope", "outer_slope", "anisotropy")
# How far each parameter may be from its first guess; a hundredth of that is its step for derivatives.
SPANS: dict[str, float] = {
    "radius": 10,
    "inclination": 30,
    "position_angle": 60,
    "apocentre": 180,
    "inner_slope": 15,
    "outer_slope": 15,
}
SPANS |= {"aspect": 0.1, "anisotropy": 0.6, "eccentricity": 0.3, "flaring": 1, "vertical_exponent": 2}
MOST_STEPS, SETTLED = 15, 0.3  # and the fall of the chi-square below which the fit has converged
# The covariance learns a ring's broad wings as speckles, so fits come out narrow and faint. Rings injected by
# benchmarks/disks.py are off by these multiples of the formal errors.
EXCESS, FLUX_EXCESS = 1.4, 3.5
TURNS = 12  # of the ring about the star, at which the noise is sampled


def light_of(sky: Sky, disk: Disk) -> np.ndarray:
    obs = sky.fit.scene.obs
    return sky.light(disk.contrast(obs), template(disk.spectrum, obs).contrast)


def fit_disk(sky: Sky, disk: Disk, free: Sequence[str]) -> tuple[Disk, np.ndarray, float]:
    """The best disk, the covariance of its `free` parameters, and its chi-square less the image's."""
    numbers = disk.numbers(sky.fit.scene.obs)
    if not free or len(set(free)) < len(free) or set(free) - set(numbers):
        raise InputError(f"free is {free!r}; give some of {', '.join(numbers)}, each once.")
    start = Disk(**numbers, spectrum=disk.spectrum)
    if "flux" in free:  # as much as the image holds where this ring lies
        shape = light_of(sky, replace(start, flux=1.0))
        start = replace(
            start, flux=max(float(np.sum(shape * sky.fit.scene.extended) / np.sum(shape**2.0)), 1e-12)
        )
    spans = np.array([SPANS.get(name, 3 * max(start.flux, numbers["flux"])) for name in free], float)
    best = _minimum(sky, start, start, free, spans)
    # The image has taken up noise as well, so the errors come from a covariance fitted without the disk.
    alone = sky.without(light_of(sky, best)).calibrated()
    best = _minimum(alone, best, start, free, spans)
    alone = alone.without(light_of(sky, best))
    slopes = _slopes(alone, best, free, spans)
    curvature = alone.normal_equations(slopes)[1]
    covariance = np.linalg.inv(curvature / _excess(alone, slopes, curvature) + np.eye(len(free)))
    spans *= [FLUX_EXCESS if name == "flux" else EXCESS for name in free]
    return best, covariance * np.outer(spans, spans), sky.chi_square(light_of(sky, best))


def _moved(disk: Disk, free: Sequence[str], step: np.ndarray) -> Disk:
    values = {name: getattr(disk, name) + change for name, change in zip(free, step, strict=True)}
    return replace(disk, **{n: float(np.clip(v, *RANGES.get(n, (-1e4, 1e4)))) for n, v in values.items()})


def _slopes(sky: Sky, disk: Disk, free: Sequence[str], spans: np.ndarray) -> list[np.ndarray]:
    """Of the light, for a change of one span in each parameter."""
    light, slopes = light_of(sky, disk), []
    for name, span, step in zip(free, spans, np.diag(spans) / 100, strict=True):
        other = _moved(
            disk, free, step if getattr(disk, name) + span / 100 < RANGES.get(name, (0, 1e4))[1] else -step
        )
        slopes.append(
            (light_of(sky, other) - light) * np.float32(span / (getattr(other, name) - getattr(disk, name)))
        )
    return slopes


def _minimum(sky: Sky, disk: Disk, guess: Disk, free: Sequence[str], spans: np.ndarray) -> Disk:
    """By Levenberg and Marquardt's method. A parameter that the data leave open stays near its guess."""

    def strayed(trial: Disk) -> np.ndarray:
        return np.array([getattr(trial, name) - getattr(guess, name) for name in free]) / spans

    def cost(trial: Disk) -> float:
        return sky.chi_square(light_of(sky, trial)) + strayed(trial) @ strayed(trial)

    damping, least = 1e-2, cost(disk)
    for _ in range(MOST_STEPS):
        slopes = _slopes(sky, disk, free, spans)
        gradient, curvature = sky.normal_equations(slopes)
        bend = sky.pull(light_of(sky, disk) - sky.fit.scene.extended)
        gradient -= [np.sum(bend * slope, dtype=float) for slope in slopes] + strayed(disk)
        curvature += np.eye(len(free))
        for _ in range(6):
            trial = _moved(
                disk,
                free,
                spans * np.linalg.solve(curvature + damping * np.diag(curvature.diagonal()), gradient),
            )
            if (fall := least - cost(trial)) > 0:
                disk, least, damping = trial, least - fall, damping / 10
                break
            damping *= 10
        if fall < SETTLED:
            break
    return disk


def _excess(sky: Sky, slopes: list[np.ndarray], curvature: np.ndarray) -> float:
    """The variance of the scores of the same light at other position angles, over the expected."""
    scene, gradient = sky.fit.scene, sky.pull()
    scores = []
    for angle in 180 * (np.arange(2 * TURNS) + 0.5) / TURNS:
        turned = rotation(gradient.shape, scene.obs.center, angle)(gradient.astype("f4"))
        scores.append([np.sum(turned * slope, dtype=float) for slope in slopes])
    weighted = np.linalg.solve(curvature + np.eye(len(slopes)), np.transpose(scores))
    return max(float(np.mean(weighted.T * scores)), 1.0)
