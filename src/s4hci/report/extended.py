"""Light that is no faint point source, and that spoils the statistics of the rings it crosses."""

import numpy as np
from scipy import ndimage

from s4hci.detection import Detection

RIDGE = 1.5  # the S/N above which neighbouring pixels count as one feature
LONGEST = 10.0  # resolution elements: noise makes no feature as long
CHAINED = 3.5  # resolution elements between the peaks into which a disk is broken
OPPOSITE = 8.0  # degrees from a straight line through the star, within which two peaks may be a disk's ends
DAZZLED = 40  # square resolution elements in which a bright source's remains double the noise


def extended_light(found: Detection) -> list[str]:
    """A warning, if there are signs of a disk or a bright binary."""
    search, signs = found.search, []
    assert search is not None
    scene = search.scene

    places = np.array(
        [peak.source.offset for peak in search.peaks if peak.significance > min(4, found.threshold)], complex
    )
    if search.extended or np.any((np.abs(places - places[:, None]) < CHAINED * scene.fwhm).sum(1) >= 3):
        signs.append("several peaks lie side by side, as along a disk")
    elif _longest_feature(found) > LONGEST:
        signs.append("the map has a long bright ridge, such as a disk or a flaw of the data makes")
    sure = places[: len(found.detections)]
    if np.any(np.abs(np.angle(-sure / sure[:, None], deg=True)) < OPPOSITE):
        signs.append("two detections lie on opposite sides of the star, as the ends of a disk do")
    if (dazzled := search.doubt[scene.searched] > 2).sum() > DAZZLED * scene.fwhm**2:
        signs.append(f"bright light doubles the noise over {dazzled.mean():.0%} of the search")
    if not signs:
        return []
    return [
        f"There may be extended light: {'; and '.join(signs)}. The search expects only speckles and point "
        "sources, so the detections, their false-alarm probabilities and the limits are less sure."
    ]


def _longest_feature(found: Detection) -> float:
    """In resolution elements: the diagonal of the largest box round a feature of one template's map."""
    boxes = [
        box for image in found.template_snr for box in ndimage.find_objects(ndimage.label(image > RIDGE)[0])
    ]
    return max((np.hypot(*(side.stop - side.start for side in box)) for box in boxes), default=0) / found.fwhm
