"""The equations that a source's spectrum and place must satisfy, and how they answer to a change of it.

With the source out of the data, every channel's score at its place is zero, and the map for its spectrum is
level there. The unknowns are scaled so that the equations' matrix is close to the identity.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from s4hci.companion import Source
from s4hci.detection import Look
from s4hci.detection.peaks import values_at
from s4hci.errors import InputError
from s4hci.measure.ring import Ring
from s4hci.models.protocol import LinearFilter

DEAD = 1e-6  # of the best channel's weight: a channel with less holds no information
MASKED = 0.02  # nor does one with less than this share of the weight that it has round the ring
STRAY = 0.3  # of its mean contrast: how far a spectrum is expected to stray from its template
STRAY_LENGTH = 0.05  # and over what share of a wavelength
PACE = 0.33  # resolution elements: the error in the place of a source of one sigma, roughly
LONGEST_MOVE = 0.5  # pixels in one step
STEP = 0.1  # pixels, for derivatives
NUDGE = 0.3  # sigmas that are put back to measure the response of a refit
LEAST_GAIN = 0.15  # of any mix of the unknowns, against that of each alone
NEAR = 4.0  # resolution elements, within which sources answer to each other


@dataclass(frozen=True, eq=False)
class Equations:
    """Of one source: one for each live channel, then, if it may move, one outward and one around.

    Attributes:
        live: Per channel, whether it holds information.
        modes: (channel, mode): spectra to each of which the frozen filter gives one sigma, in its own mode.
        sigma: The noise of the scores of one mode.
        guide: The spectrum whose map gives the place. It is smoother than the fitted one, whose noise would
            blur that map.
        pace: The pixels that make about one sigma; 0 for a source that is held in place.
        outward: The direction away from the star.
        ring: The empty angles, with each channel given the weight that it has at the source.
    """

    live: np.ndarray
    modes: np.ndarray
    sigma: float
    guide: np.ndarray
    pace: float
    outward: complex
    ring: Ring

    @classmethod
    def of(cls, look: Look, source: Source, moves: bool) -> "Equations":
        assert isinstance(look.filter, LinearFilter)
        matrix = look.filter.jacobian(source.offset, np.eye(len(source.contrast)))
        matrix, weights = (matrix + matrix.T) / 2, np.diag(matrix)
        ring = Ring.at(look, source.offset)
        live = (weights > DEAD * weights.max()) & (ring.power(ring.scores) > 0)
        if not live.any():
            raise InputError(
                "The data hold no information at x = {:.1f}, y = {:.1f}; give a place that is not "
                "masked.".format(*look.pixel(source.offset))
            )
        shares = np.divide(weights, ring.power(ring.scores), np.zeros(len(live)), where=live)
        live &= shares > MASKED * np.median(shares[live])
        ring = ring.scaled(np.sqrt(live * shares * ring.power(ring.scores)[live].sum() / weights[live].sum()))

        scale = weights[live] ** -0.5
        gains, vectors = np.linalg.eigh(matrix[np.ix_(live, live)] * np.outer(scale, scale))
        modes = np.zeros((len(live), live.sum()))
        modes[live] = scale[:, None] * vectors / np.sqrt(gains.clip(DEAD))
        sigma = float(np.sqrt(ring.power(modes.T @ ring.scores).mean()))
        modes *= sigma
        self = cls(live, modes, sigma, source.contrast * live, 0.0, source.offset / abs(source.offset), ring)

        guide = _smoothed(look, source, modes, modes @ self.left(look, source.offset))
        pace = PACE * look.scene.fwhm / float(np.linalg.norm(self.unknowns(guide)))
        return replace(self, guide=guide, pace=pace * moves)

    @property
    def size(self) -> int:
        return self.modes.shape[1] + 2 * bool(self.pace)

    def unknowns(self, spectrum: np.ndarray) -> np.ndarray:
        """A spectrum, as amounts of the modes."""
        return np.linalg.solve(self.modes[self.live], spectrum[self.live])

    def sides(self, scores: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(equation, ...), from (channel, ...) scores and their slopes outward plus i times around."""
        slope = self.pace * (self.guide @ slopes)
        sides = np.concatenate([self.modes.T @ scores, [slope.real, slope.imag]])
        return sides[: self.size] / self.sigma**2

    def read(self, scores: np.ndarray, look: Look, offset: complex) -> np.ndarray:
        """The equations' sides, from (channel, y, x) scores."""
        values, slopes = with_slopes(scores, *look.pixel(offset))
        return self.sides(values, slopes / self.outward)

    def left(self, look: Look, offset: complex) -> np.ndarray:
        """The sides that a fit leaves, above those of the empty ring."""
        return self.read(look.filter.scores, look, offset) - self.sides(self.ring.level, self.ring.tilt)

    def moved(self, source: Source, step: np.ndarray) -> Source:
        count = self.modes.shape[1]
        move = complex(*step[count:]) * self.pace * self.outward
        move /= max(1, abs(move) / LONGEST_MOVE)
        return Source(source.offset + move, source.contrast + self.modes @ step[:count])

    def nudge(self, offset: complex, step: np.ndarray) -> list[Source]:
        """The light that a small step adds, to first order."""
        change = self.moved(Source(0, 0 * self.guide), step)
        if not change.offset:
            return [Source(offset, change.contrast)]
        half, dipole = STEP * change.offset / abs(change.offset), self.guide * abs(change.offset) / (2 * STEP)
        return [
            Source(offset, change.contrast),
            Source(offset + half, dipole),
            Source(offset - half, -dipole),
        ]

    def probes(self) -> np.ndarray:
        """(probe, unknown): orthonormal steps, along which the response of a refit matters most.

        They are the source's own spectrum, the one in which its mean contrast is most in doubt, one that
        samples all the other modes, and the two moves.
        """
        count = self.modes.shape[1]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], count)
        spectra = np.linalg.qr(np.column_stack([self.unknowns(self.guide), self.modes.sum(0), signs]))[0]
        return linalg.block_diag(spectra.T, np.eye(self.size - count))


def _smoothed(look: Look, source: Source, modes: np.ndarray, change: np.ndarray) -> np.ndarray:
    """A source's spectrum, with as much of a noisy change as is likely to be real."""
    logs, live = np.log(look.scene.obs.wavelengths), modes.any(1)
    likeness = np.exp(-np.abs(logs - logs[:, None]) / STRAY_LENGTH) * np.outer(live, live)
    prior = (STRAY * source.contrast.mean()) ** 2 * likeness
    return source.contrast * live + prior @ np.linalg.solve(prior + modes @ modes.T + np.diag(~live), change)


def with_slopes(maps: np.ndarray, x: float, y: float) -> tuple[np.ndarray, np.ndarray]:
    """Maps (..., y, x) at a place, and their slopes along x plus i times those along y."""
    near = np.array([-STEP, 0, STEP])
    grid = values_at(maps, x + near, y + near).astype(float)
    slopes = grid[..., 1, 2] - grid[..., 1, 0] + 1j * (grid[..., 2, 1] - grid[..., 0, 1])
    return grid[..., 1, 1], slopes / (2 * STEP)


def response(look: Look, sources: Sequence[Source], equations: Sequence[Equations]) -> np.ndarray:
    """(equation, unknown) of all the sources: their matrix when the model is refitted.

    A refit learns from the source and so answers less than the frozen filter. A few steps of each source
    are refitted; sources far apart share those refits.
    """
    offsets = np.array([source.offset for source in sources])
    # Speckles are alike on opposite sides of the star, so sources there answer to each other too.
    near = np.abs([offsets - offsets[:, None], offsets + offsets[:, None]]).min(0) < NEAR * look.scene.fwhm
    probes = [each.probes() for each in equations]
    answers = [[np.zeros((len(steps), each.size)) for each in equations] for steps in probes]
    for team in _teams(near @ near):
        for index in range(max(len(probes[i]) for i in team)):
            nudged = [i for i in team if index < len(probes[i])]
            light = [s for i in nudged for s in equations[i].nudge(offsets[i], NUDGE * probes[i][index])]
            change = (look.model.fit(look.scene.plus(light)).scores - look.filter.scores) / NUDGE
            for i in nudged:
                for j in np.flatnonzero(near[i]).tolist():
                    answers[i][j][index] = equations[j].read(change, look, offsets[j])

    steps, measured = linalg.block_diag(*probes).T, np.block(answers).T
    guess = np.block(
        [
            [_untried(one, probes[i], other, answers[i][j]) for i, one in enumerate(equations)]
            for j, other in enumerate(equations)
        ]
    )
    others = np.eye(len(steps)) - steps @ steps.T
    matrix = (np.eye(len(steps)) + others) @ measured @ steps.T + others @ guess @ others
    return _positive((matrix + matrix.T) / 2)


def _positive(matrix: np.ndarray) -> np.ndarray:
    """A matrix that was pieced together may be nearly singular by accident, and its steps would run away."""
    scale = np.sqrt(np.diag(matrix).clip(LEAST_GAIN**2))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return (vectors * np.abs(values).clip(LEAST_GAIN)) @ vectors.T * np.outer(scale, scale)


def _untried(one: Equations, probes: np.ndarray, other: Equations, answers: np.ndarray) -> np.ndarray:
    """How the other's equations answer to the one's spectra, if all do as the probe that sampled them."""
    rows, columns = other.modes.shape[1], one.modes.shape[1]
    turn = linalg.polar(np.linalg.pinv(other.modes) @ one.modes)[0]
    last = min(columns, 3) - 1
    gain = answers[last, :rows] @ turn @ probes[last, :columns]
    return np.pad(gain * turn, ((0, other.size - rows), (0, one.size - columns)))


def _teams(clashes: np.ndarray) -> list[list[int]]:
    """Few groups, with no clash inside any."""
    teams: list[list[int]] = []
    for index, row in enumerate(clashes):
        team = next((team for team in teams if not row[team].any()), None)
        if team is None:
            teams.append(team := [])
        team.append(index)
    return teams
