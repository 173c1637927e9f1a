"""What puts a search's statistics in doubt."""

import numpy as np

from s4hci.inference.search import Search

OPPOSITE = 8.0  # degrees from a straight line through the star, within which two peaks may be a disk's ends
WIDE = 40  # square resolution elements in which a bright source's remains double the noise


def extended_light(search: Search) -> list[str]:
    """A warning, if there are signs of a disk or a bright binary."""
    scene, places = (
        search.scene,
        np.array([candidate.source.offset for candidate in search.detections], complex),
    )
    doubled = search.excess[scene.searched] > 2
    signs = {
        "several peaks lie on a ridge, as along a disk": search.clumps,
        "two detections lie on opposite sides of the star, as the ends of a disk do": (
            np.any(np.abs(np.angle(-places / places[:, None], deg=True)) < OPPOSITE)
        ),
        f"bright light doubles the noise over {doubled.mean():.0%} of the search": doubled.sum()
        > WIDE * scene.fwhm**2,
    }
    if not (seen := [sign for sign, applies in signs.items() if applies]):
        return []
    return [
        f"There may be extended light: {'; and '.join(seen)}. The search expects only speckles and point "
        "sources, so the detections, their false-alarm probabilities and the limits are less sure."
    ]
