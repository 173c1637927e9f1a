"""Light that is no faint point source, and that spoils the statistics of the rings it crosses."""

import numpy as np
from scipy import ndimage

from s4hci.detection import Detection

RIDGE = 1.5  # the S/N above which neighbouring pixels count as one feature
LONGEST = 10.0  # resolution elements: noise makes no feature as long
CHAINED = 3.5  # resolution elements between the peaks into which a disk is broken
DAZZLED = 0.05  # share of the search in which a bright source's remains raise the noise by half


def extended_light(found: Detection) -> list[str]:
    """A warning for each sign of a disk or a bright binary."""
    search, signs = found.search, []
    assert search is not None
    scene = search.scene

    places = np.array([peak.source.offset for peak in search.peaks if peak.significance > 4], complex)
    if np.any((np.abs(places - places[:, None]) < CHAINED * scene.fwhm).sum(1) >= 3):
        signs.append("several peaks lie side by side, as along a disk")
    elif _longest_feature(found) > LONGEST:
        signs.append("the map has a long bright ridge, such as a disk or a flaw of the data makes")
    if (share := np.mean(search.doubt[scene.searched] > 1.5)) > DAZZLED:
        signs.append(f"a bright source raises the noise over {share:.0%} of the search")
    return [
        f"Extended light: {sign}. The noise of each ring is measured as if it held only speckles and point "
        "sources, so significances, false-alarm probabilities and limits there are less sure."
        for sign in signs
    ]


def _longest_feature(found: Detection) -> float:
    """In resolution elements: the diagonal of the largest box round a feature of one template's map."""
    boxes = [
        box for image in found.template_snr for box in ndimage.find_objects(ndimage.label(image > RIDGE)[0])
    ]
    return max((np.hypot(*(side.stop - side.start for side in box)) for box in boxes), default=0) / found.fwhm
