"""The angles, checked against the sources: a search with other angles may explain the data far better."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from s4hci.inference.search import Search
from s4hci.prepare.checks import may_be_radians
from s4hci.prepare.findings import AGREES, CONTRADICTS, UNKNOWN, Finding
from s4hci.prepare.scene import Scene
from s4hci.prepare.zone import on_sky

MARGIN = 4.0  # sigmas by which other angles must win
PLACE_ERROR = 1.2  # and the factor, since a bright source's significance is known no better


def checked_angles(found: Search, search: Callable[[Scene], Search]) -> Finding:
    scene, obs = found.scene, found.scene.obs
    given, best = f"{obs.angles[0]:.4g}° to {obs.angles[-1]:.4g}°", _best(found)
    negate = "Their sign is wrong: give --negate-angles (in Python, negate them)."
    rivals = {("negated", negate): -obs.angles} if found.backward else {}
    if may_be_radians(obs):
        rivals["as radians", "They are radians: give them in degrees."] = np.degrees(obs.angles)
    for (how, remedy), angles in rivals.items() if "angles" not in obs.trust else ():
        turned = obs.replace(angles=angles)
        searched = on_sky(turned, scene.detector, scene.separations)
        rival = search(replace(scene, obs=turned, searched=searched, sector=True))
        if rival.detections and _best(rival) > np.hypot(PLACE_ERROR * best, MARGIN):
            measured = (
                f"{how} they show a source of {_best(rival):.1f} sigma, "
                f"{abs(rival.detections[0].source.offset):.0f} px from the "
                f"star, against {best:.1f} sigma as given"
            )
            return Finding("angles", given, measured, CONTRADICTS, remedy)
    if found.backward and "angles" in obs.trust:
        return Finding("angles", given, "something seems to turn the other way", CONTRADICTS, negate)
    turn = np.radians(obs.field_rotation)
    if any(turn * abs(one.source.offset) > scene.fwhm for one in found.detections):
        return Finding("angles", given, "a detected source turns with them", AGREES)
    doubt = "; they are small enough to be radians" * may_be_radians(obs)
    return Finding("angles", given, f"no source shows how the field turns{doubt}", UNKNOWN)


def _best(found: Search) -> float:
    """Over the whole field, as the rival's is, even if only a sector or a region is searched."""
    scene = found.scene
    sigmas = found.significance(found.snr, scene.separation, found.maps.lines[:, None, None])
    elsewhere = np.max(
        sigmas, where=scene.searched & ~np.asarray(scene.sector) & np.isfinite(sigmas), initial=0
    )
    outside = [found.residual.snr(source) for source in found.outside]
    return max([float(elsewhere), *outside, *(candidate.significance for candidate in found.candidates)])
