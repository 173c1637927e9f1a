"""Bound, or in the background? Each is a Gaussian law for a source's offsets, in mas East and North."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special, stats

from s4hci.inference.orbits import YEAR, parallax_factors
from s4hci.star import Star

FIELD_MOTIONS = (
    (0.9, 5.0),
    (0.1, 20.0),
)  # the share of field stars, and their own mas a year along each axis
SPEED = 0.6  # of a circular orbit's at that separation: the rms of a bound companion's, along each axis
HEAVIEST = 3.0  # solar masses, where the star's is unknown
UNLIKELY = 1e-4  # the chance of a misfit, below which two positions are not of one source
DECISIVE = 100.0  # odds
SURPRISE = 0.005  # the least chance that a search misses a source


@dataclass(frozen=True, eq=False)
class Position:
    """Of a source at one epoch, which is an index; and which of that epoch's detections it is."""

    epoch: int
    rank: int
    offset: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Law:
    """The mean (epoch, 2) and covariance (epoch, 2, epoch, 2) of a source's motion; and its prior weight."""

    mean: np.ndarray
    covariance: np.ndarray
    weight: float = 1.0

    def _steps(self, positions: Sequence[Position]) -> tuple[np.ndarray, np.ndarray]:
        """What the motion leaves of the steps from the first position, and their covariance."""
        epochs, count = [one.epoch for one in positions], len(positions)
        steps = np.kron(np.eye(count)[1:] - np.eye(count)[0], np.eye(2))
        covariance = self.covariance[epochs][:, :, epochs].reshape(2 * count, 2 * count)
        covariance = covariance + linalg.block_diag(*(one.covariance for one in positions))
        return steps @ np.ravel(
            [one.offset for one in positions] - self.mean[epochs]
        ), steps @ covariance @ steps.T

    def fit(self, positions: Sequence[Position]) -> tuple[float, float]:
        """The log likelihood, and the chance of so poor a fit."""
        if len(positions) < 2:
            return float(np.log(self.weight)), 1.0
        left, covariance = self._steps(positions)
        chi_square = left @ np.linalg.solve(covariance, left)
        likelihood = np.log(self.weight) - (chi_square + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        return float(likelihood), float(stats.chi2.sf(chi_square, len(left)))

    def predicted(self, positions: Sequence[Position], epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The offset at another epoch, and its covariance."""
        left, covariance = self._steps([*positions, Position(epoch, 0, np.zeros(2), np.zeros((2, 2)))])
        gain = np.linalg.solve(covariance[:-2, :-2], covariance[:-2, -2:]).T
        return gain @ left[:-2] - left[-2:], covariance[-2:, -2:] - gain @ covariance[:-2, -2:]


@dataclass(frozen=True, eq=False)
class Motions:
    """The laws for one star's sources. Without its astrometry, nothing is taken to move."""

    star: Star
    epochs: np.ndarray

    @cached_property
    def known(self) -> bool:
        return None not in (self.star.ra, self.star.dec, self.star.proper_motion, self.star.parallax)

    def background_track(self, epochs: np.ndarray) -> np.ndarray:
        """(epoch, 2): the change in the offset of a distant star at rest, since the first epoch."""
        ra, dec, motion, parallax = self.star.need(
            "a background star's track", "ra", "dec", "proper_motion", "parallax"
        )
        shift = parallax * parallax_factors(ra, dec, np.append(epochs, self.epochs[0]))
        track = -(complex(*motion) * (epochs - self.epochs[0]) / YEAR + shift[:-1] - shift[-1])
        return np.column_stack([track.real, track.imag])

    @cached_property
    def background(self) -> list[Law]:
        years, star = (self.epochs - self.epochs[0]) / YEAR, self.star
        mean = self.background_track(self.epochs) if self.known else np.zeros((len(years), 2))
        wobble = (
            (mean + np.outer(years, star.proper_motion or (0, 0)))
            * star.parallax_error
            / (star.parallax or 1)
        )
        return [
            Law(
                mean,
                _growing(years, np.hypot(star.proper_motion_error, own)) + np.multiply.outer(wobble, wobble),
                share,
            )
            for share, own in FIELD_MOTIONS
        ]

    def bound(self, positions: Sequence[Position]) -> list[Law]:
        parallax, separation = self.star.parallax or 1, np.mean([np.hypot(*one.offset) for one in positions])
        mass = self.star.mass + self.star.mass_error if self.star.mass else HEAVIEST
        rate = 2 * np.pi * np.sqrt(mass / (separation / parallax) ** 3)  # radians a year
        years = (self.epochs - self.epochs[0]) / YEAR
        # A smooth path that starts at the orbit's speed, and never strays much farther than its size.
        alike = np.exp(-0.5 * (SPEED * rate * (years - years[:, None])) ** 2)
        return [Law(np.zeros((len(years), 2)), np.einsum("ef,ij->eifj", separation**2 * alike, np.eye(2)))]

    def linked(self, epochs: list[list[Position]]) -> list[list[Position]]:
        """The sources. Each epoch's detections go to the earlier ones that either law explains best."""
        sources: list[list[Position]] = []
        for positions in epochs:
            costs = np.array([[self._cost(source, one) for one in positions] for source in sources])
            costs = costs.reshape(len(sources), len(positions))
            pairs = zip(*optimize.linear_sum_assignment(costs.clip(max=1e6)), strict=True)
            owners = {column: row for row, column in pairs if costs[row, column] < np.inf}
            for column, one in enumerate(positions):
                sources[owners[column]].append(one) if column in owners else sources.append([one])
        return sources

    def _cost(self, source: list[Position], one: Position) -> float:
        laws = [*self.background, *self.bound(source)]
        before, after = (np.array([law.fit(part) for law in laws]) for part in (source, [*source, one]))
        return before[:, 0].max() - after[:, 0].max() if after[:, 1].max() > UNLIKELY else np.inf

    def judged(
        self, source: list[Position], chance: Callable[[int, np.ndarray], np.ndarray]
    ) -> tuple[float, str, list[int]]:
        """The odds that it is bound, the verdict, and the epochs that should have shown it and did not.

        `chance` is that an epoch would detect it at each of some offsets.
        """
        absent = sorted(set(range(len(self.epochs))) - {one.epoch for one in source})
        logs, fits, seen, rng = [], [], [], np.random.default_rng(0)
        for laws in (self.bound(source), self.background):
            likelihoods, chances = np.transpose([law.fit(source) for law in laws])
            law = laws[likelihoods.argmax()]
            predictions = (law.predicted(source, n) for n in absent)
            places = (rng.multivariate_normal(at, error, 200, "ignore") for at, error in predictions)
            seen.append(np.array([chance(n, at).mean() for n, at in zip(absent, places, strict=True)]))
            logs.append(special.logsumexp(likelihoods) + np.log(np.maximum(1 - seen[-1], SURPRISE)).sum())
            fits.append(chances.max())
        odds = float(np.exp(np.clip(logs[0] - logs[1], -690, 690))) if self.known else 1.0
        missed = [n for n, chances in zip(absent, seen[int(odds < 1)], strict=True) if chances > 0.95]
        if odds > DECISIVE and len(source) > 1 and fits[0] > UNLIKELY:
            return odds, "companion", missed
        return odds, "background" if odds < 1 / DECISIVE else "undecided", missed


def _growing(years: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    return np.einsum("e,f,ij->eifj", years, years, np.diag(speeds**2))
