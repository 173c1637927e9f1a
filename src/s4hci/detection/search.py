"""The whole search of one scene: sources out, the noise measured, and the sources put back on the map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s4hci.companion import Source, Template
from s4hci.detection.false_alarms import FalseAlarms
from s4hci.detection.look import Look
from s4hci.detection.peaks import local_maxima, summit
from s4hci.detection.suspects import BRIGHT, Suspect, leftovers, take_out_sources
from s4hci.models.protocol import Model
from s4hci.prepare.scene import Scene

LISTED = 10  # the fewest peaks that are listed
NUDGE = 0.3  # sigmas of each source that are put back to measure its response


@dataclass(frozen=True, eq=False)
class Peak:
    source: Source
    template: int
    snr: float
    significance: float
    false_alarm_probability: float


@dataclass(frozen=True, eq=False)
class Search:
    """Attributes:
    scene: As it was given.
    look: The last fit, with every suspicious peak taken out.
    snr: (template, y, x), with the sources put back; finite, but meaningful only where searched.
    sensitivity: (template, y, x): the S/N per unit of contrast.
    doubt: (y, x): the factor, 1 or more, by which what is left of the sources raises the noise.
    peaks: Best first.
    """

    scene: Scene
    templates: tuple[Template, ...]
    look: Look
    snr: np.ndarray
    sensitivity: np.ndarray
    doubt: np.ndarray
    false_alarms: FalseAlarms
    peaks: tuple[Peak, ...]


def search(model: Model, scene: Scene, templates: Sequence[Template]) -> Search:
    look, suspects, gauge = take_out_sources(model, scene, np.array([t.contrast for t in templates]))
    false_alarms = FalseAlarms.of(look)
    windows = [_window(np.abs(scene.offsets - suspect.source.offset) / scene.fwhm) for suspect in suspects]
    images = _images(look, suspects)
    remains = [leftovers([suspect], scene.offsets, scene.fwhm) for suspect in suspects]

    def peak(maps: np.ndarray, x: float, y: float, own: int | None = None) -> Peak:
        index, x, y = summit(maps, x, y)
        offset = look.offset(x, y)
        height = float(look.read(maps[index], offset))
        if own is not None and (index == suspects[own].template or suspects[own].snr > BRIGHT):
            contrast = (
                suspects[own].source.contrast * height / max(look.read(images[own][index], offset), 1e-3)
            )
        else:
            sensitivity = look.read(gauge.sensitivity[index], offset)
            contrast = look.spectra[index] * (height / sensitivity if sensitivity > 0 else np.nan)
        others = [suspect for i, suspect in enumerate(suspects) if i != own]
        snr = height / float(np.hypot(1, leftovers(others, offset, scene.fwhm)))
        significance = float(look.noise.significance(snr, abs(offset)))
        return Peak(
            Source(offset, contrast), index, snr, significance, float(false_alarms.probability(significance))
        )

    peaks = [peak(look.snr + images[i], *look.pixel(s.source.offset), own=i) for i, s in enumerate(suspects)]
    doubt = np.sqrt(sum((r**2 for r in remains), np.ones(scene.searched.shape)))
    rows, columns = local_maxima(
        look.noise.significance(look.snr.max(0) / doubt, look.separation), look.empty
    )
    for row, column in zip(rows[: 3 * LISTED], columns[: 3 * LISTED], strict=True):
        if len(peaks) >= len(suspects) + LISTED:
            break
        found = peak(look.snr, column, row)
        if all(abs(found.source.offset - other.source.offset) > scene.fwhm for other in peaks):
            peaks.append(found)

    # A source does not cast doubt on itself.
    around = np.sqrt(1 + sum(((1 - w) * r) ** 2 for w, r in zip(windows, remains, strict=True)))
    restored = (look.snr + sum(w * image for w, image in zip(windows, images, strict=True))) / around
    peaks.sort(key=lambda p: -p.significance)
    return Search(
        scene, tuple(templates), look, restored, gauge.sensitivity / doubt, doubt, false_alarms, tuple(peaks)
    )


def _images(look: Look, suspects: list[Suspect]) -> list[np.ndarray]:
    """(template, y, x) for each suspect: the S/N it would add, near its place, if it did not bend the fit.

    A little of each is put back and the model refitted, so that this holds for any model.
    """
    if not suspects:
        return []
    shares = [NUDGE / suspect.snr for suspect in suspects]
    nudges = [
        Source(s.source.offset, share * s.source.contrast) for s, share in zip(suspects, shares, strict=True)
    ]
    change = (look.combine(look.model.fit(look.scene.plus(nudges)).scores) - look.scores) / look.sigma
    return [change / share for share in shares]


def _window(distance: np.ndarray) -> np.ndarray:
    """1 out to one resolution element, and 0 from two: a source's peak without its outer lobes."""
    return np.cos(np.pi / 2 * np.clip(distance - 1, 0, 1)) ** 2
