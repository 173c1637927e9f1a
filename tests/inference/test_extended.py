"""Disks are no planets."""

from functools import cache

import numpy as np
import pytest

from s4hci import Companion, detect, inject, limits, simulate

SKIES = {
    "spectral": ("p1640", {"exposures": 3, "channels": 12, "size": 81}),
    "angular": ("gpi", {"exposures": 12, "channels": 1, "size": 71, "rotation": 50}),
}
TURN = np.linspace(0, 2 * np.pi, 130, endpoint=False)
DISKS = {"spectral": 25 * np.cos(TURN) + 15j * np.sin(TURN), "angular": np.arange(14.0, 31.0) + 0j}


@cache
def star(kind):
    """An empty star, and the contrast of one sigma at 22 px."""
    obs = simulate(SKIES[kind][0], 11, **SKIES[kind][1])
    search = detect(obs, templates="flat").search
    return obs, 1 / np.median(search.residual.sensitivity[0][np.abs(search.scene.separation - 22) < 1])


def with_light(kind, places, sigmas):
    obs, unit = star(kind)
    pairs = zip(places, np.broadcast_to(sigmas, len(places)), strict=True)
    return inject(obs, [Companion(abs(z), np.angle(z, deg=True), n * unit) for z, n in pairs])


@pytest.mark.parametrize("kind", SKIES)
def test_a_disk_shows_in_the_map_but_is_no_detection_and_hides_what_lies_on_it(kind):
    obs = with_light(kind, DISKS[kind], 6)
    found = detect(obs, templates="flat")
    assert np.nanmax(found.significance) > found.threshold
    assert len(found.detections) <= (kind == "spectral")  # without rotation, an end may be all that is left
    assert any("disk" in note for note in found.notes)
    hidden = limits(obs, found=found).maps.flat[np.nanargmax(found.snr)]
    assert not hidden < 10 * star(kind)[1]


def test_a_planet_beside_a_disk_is_still_detected():
    places = [*DISKS["angular"], 22j]
    (row,) = detect(with_light("angular", places, [6] * (len(places) - 1) + [15])).detections
    assert (row["separation"], row["position_angle"]) == pytest.approx((22, 90), abs=1)


@pytest.mark.parametrize("places", [(22, 22 + 6j), (19, 27, 35)])
def test_a_close_pair_or_a_spoke_of_planets_is_no_disk(places):
    found = detect(with_light("spectral", np.array(places, complex), [40, 30, 20][: len(places)]))
    assert len(found.detections) == len(places)
    assert not found.search.clumps
