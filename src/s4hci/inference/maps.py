"""Maps of signal over noise, and the null maps that hold the noise alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from s4hci.companion import Template
from s4hci.geometry import Rings
from s4hci.inference.fit import MEAN_WIDTH, Fit
from s4hci.inference.noise import Samples, local_excess, ring_moments
from s4hci.inference.tracks import Tracks
from s4hci.prepare.images import grown, ratio
from s4hci.prepare.zone import EDGE, clear_of_edges

LEAST_VARIANCE = 0.05  # of its ring's mean: where the data give less, a map fades out
OFF_FIELD = 0.1  # of the information further in
NULL_DIRECTIONS = np.exp(1j * np.pi * np.array([1, 2 / 3, -2 / 3, 1 / 3, -1 / 3]))


@dataclass(frozen=True, eq=False)
class SnrMaps:
    """A fit's map for each spectrum that is searched: one for each template, and for a line one in each bin.

    Maps are (spectrum, y, x). They are finite everywhere, but meaningful only where the scene is searched.
    """

    fit: Fit
    templates: Sequence[Template]

    @cached_property
    def spectra(self) -> np.ndarray:
        """(spectrum, channel), each with a mean of 1."""
        bins = self.fit.filter.terms.shares > 0
        return np.concatenate(
            [bins / bins.mean(1, keepdims=True) if t.line else [t.contrast] for t in self.templates]
        )

    @cached_property
    def kinds(self) -> np.ndarray:
        """Each spectrum's template."""
        counts = [len(self.fit.filter.terms.shares) if t.line else 1 for t in self.templates]
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def lines(self) -> np.ndarray:
        """Whether each spectrum is a line."""
        return np.array([template.line for template in self.templates])[self.kinds]

    @cached_property
    def snr(self) -> np.ndarray:
        return self._normalised[0]

    @cached_property
    def sigma(self) -> np.ndarray:
        """The noise of the scores."""
        return self._normalised[1]

    @cached_property
    def samples(self) -> Samples:
        return Samples.of(self.snr[0], self.fit)

    @cached_property
    def information(self) -> np.ndarray:
        """`Terms.information`, on the sky."""
        return self._on_sky(self._tracks.sample(self._even_information), self._weights**2) * self._level

    def variance(self, weights: np.ndarray) -> np.ndarray:
        """To within a factor on each ring, the local variance of scores with these (map, bin) weights."""
        return self._on_sky(self._variance, weights**2) * self._level

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """Scores by channel, to scores by spectrum."""
        return np.tensordot(self.spectra.astype("f4"), scores, 1)

    def nulls(self) -> np.ndarray:
        """(null, spectrum, y, x): the S/N along each null track, of the spectra that are no lines."""
        tracks, weights = self._tracks, self._weights[~self.lines]
        terms = tracks.sample(self.fit.filter.terms.scores / np.sqrt(self._level))
        maps = []
        for direction in NULL_DIRECTIONS:
            scores = tracks.on_sky(np.tensordot(weights, tracks.sum(terms, direction), 1))
            variance = self._on_sky(self._variance, weights**2, direction)
            maps.append(self._over_noise(scores, variance)[0])
        return np.array(maps)

    def counter_rotating(self) -> np.ndarray:
        """(spectrum, y, x): the S/N had the field turned the other way, of the spectra that are no lines."""
        wanted = self.lines == self.lines.all()
        scores = np.tensordot(self.spectra[wanted].astype("f4"), self.fit.filter.counter_rotating(), 1)
        return self._over_noise(scores, self._on_sky(self._variance, self._weights[wanted] ** 2, -1))[0]

    @cached_property
    def _normalised(self) -> tuple[np.ndarray, np.ndarray]:
        snr, sigma = self._over_noise(self.combine(self.fit.filter.scores), self.variance(self._weights))
        if self.lines.any():
            fading = np.where(self._off_field(), LEAST_VARIANCE, 1)
            snr[self.lines] *= fading
            sigma[self.lines] /= fading
        return snr, sigma

    def _off_field(self) -> np.ndarray:
        """(line, y, x): near the edges of a line's own channel. Other templates can lean on other channels.

        Information grows outward as the speckles fade, so a fall to a small part of it marks an edge.
        """
        scene, rings, information = self.fit.scene, self.fit.rings, self.information[self.lines]
        usual = rings.maps(np.maximum.accumulate(rings.mean(information, scene.fwhm), -1))
        unseen = scene.searched & (information <= OFF_FIELD * usual)
        # The field's edge spoils a line twice as far in: the channels that predict it are cut off there too.
        inside = clear_of_edges(np.asarray(~scene.usable(scene.fullest()[0]).any(0)), 2 * scene.fwhm)
        return grown(unseen, 2 * round(EDGE * scene.fwhm) + 1) | ~inside

    def _over_noise(self, scores: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The S/N and the noise. The local variance needs a factor on each ring, as terms are correlated."""
        rings = self.fit.rings
        least = LEAST_VARIANCE * rings.maps(rings.mean(variance, self.fit.scene.fwhm / 2))
        local = np.sqrt(np.maximum(variance, least))
        scores = ratio(scores, local)
        mean, sigma = ring_moments(scores, self.fit, variance > least)
        return (scores - mean) / sigma, sigma * local

    def _on_sky(self, maps: np.ndarray, weights: np.ndarray, direction: complex = 1) -> np.ndarray:
        """Positive (bin, radius, angle) maps of the detector, averaged along tracks and added by weight."""
        summed = self._tracks.sum(maps[None], direction) / len(self._tracks.turns)
        return self._tracks.on_sky(np.tensordot(weights, summed, 1)).clip(0)

    @cached_property
    def _tracks(self) -> Tracks:
        return Tracks.of(self.fit.scene, self.fit.filter.terms)

    @cached_property
    def _weights(self) -> np.ndarray:
        """(spectrum, bin)."""
        return (self.spectra @ self.fit.filter.terms.shares.T).astype("f4")

    @cached_property
    def _level(self) -> np.ndarray:
        """(y, x): the information's steep radial profile, which is set aside while maps are resampled."""
        rings = Rings(self.fit.scene.separation)
        return rings.maps(rings.mean(self.fit.filter.terms.information.sum(0)[None], MEAN_WIDTH))[0] + 1e-30

    @cached_property
    def _even_information(self) -> np.ndarray:
        return (self.fit.filter.terms.information / self._level).astype("f4")

    @cached_property
    def _variance(self) -> np.ndarray:
        """(bin, radius, angle) on the detector: the local noise."""
        return self._tracks.sample(self._even_information * local_excess(self.fit))
