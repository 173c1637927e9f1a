"""The joint fit of sources: take them out, refit the speckles, and step until nothing of them is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from s4hci.companion import Source
from s4hci.inference.equations import LONGEST_MOVE, STRAY, Equations
from s4hci.inference.fit import Fit
from s4hci.inference.peaks import with_slopes
from s4hci.inference.photometry import ABOVE_SPECKLES

BENDING = 5.0  # sigmas left of a source, from which it bends the speckle model
MODEL_ERROR = 0.003  # no model of a source is better than this, so neither need its fit be
PHOTOMETRY_ERROR = 0.2  # at worst, for a source far above the speckles
MOST_STEPS = 12
MOST_GROWTH = 0.5  # of a bright source, in one step
STRIDES = (0.2, 2.5)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A source that is being fitted.

    Attributes:
        template: The spectrum that it is drawn to.
        last: The step before, in contrast and in place, before it was multiplied by the `strides`.
        settled: Whether that step was small enough to be the last.
        photometry: If it stands out of the raw speckles: what that gives, and its height over their scatter.
        held_out: Whether it is so bright that the model would learn even what a step leaves of it.
    """

    source: Source
    template: np.ndarray
    equations: Equations
    last: tuple[np.ndarray, complex] | None = None
    strides: tuple[float, float] = (1.0, 1.0)
    settled: bool = False
    held_out: bool = False
    photometry: tuple[Source, float] | None = None

    @property
    def snr(self) -> float:
        """Under the frozen filter, with the sign of its contrast."""
        return float(
            np.linalg.norm(self.equations.unknowns(self.source.contrast))
            * np.sign(self.template @ self.source.contrast)
        )

    @property
    def raw_snr(self) -> float:
        """Its height over the raw speckles, in Gaussian sigmas. Theirs is an exponential law."""
        plain, height = self.photometry or (self.source, 0.0)
        return float(
            np.sqrt(2 * height * np.clip(self.source.contrast.mean() / (plain.contrast.mean() or 1), 0, 1))
        )

    @property
    def outgrown(self) -> bool:
        """Whether it keeps a template, though its own spectrum may differ by enough to bend the model."""
        return self.equations.modes.shape[1] == 1 < len(self.template) and STRAY * abs(self.snr) > BENDING

    def by_channel(self, fit: Fit) -> "Estimate":
        own = self.equations
        return replace(
            self,
            equations=Equations.of_channels(fit, self.source, own.variance, self.template, bool(own.pace)),
        )

    def exceeds(self, step: np.ndarray, sigmas: float) -> bool:
        return bool(
            step @ step > max(sigmas, MODEL_ERROR * abs(self.snr)) ** 2 * self.equations.modes.shape[1] ** 0.5
        )

    def stepped(self, step: np.ndarray, tolerance: float, fwhm: float) -> "Estimate":
        """A refit answers less than the equations expect, or a neighbour more. The secant allows for that."""
        contrast, move = self.equations.change(step)
        strides = self.strides
        if self.last:
            now, before = (self.equations.unknowns(change) for change in (contrast, self.last[0]))
            pairs = (now, before), (np.array([move]), np.array([self.last[1]]))
            left = [np.vdot(b, a).real / (np.vdot(b, b).real or np.inf) for a, b in pairs]
            strides = tuple(np.clip(np.array(strides) / (1 - np.minimum(left, 0.5)), *STRIDES))
        shift, growth = strides[1] * move, strides[0] * contrast
        growth /= max(1, np.linalg.norm(step) / (MOST_GROWTH * max(abs(self.snr), 1 / MODEL_ERROR)))
        source = replace(
            self.source,
            offset=self.source.offset + shift / max(1, abs(shift) / (LONGEST_MOVE * fwhm)),
            contrast=self.source.contrast + growth,
        )
        if self.photometry:  # beside a mask the filter can be blind to a source that is plain to see
            plain, height = self.photometry
            error = np.linalg.norm(source.contrast - plain.contrast) / np.linalg.norm(plain.contrast)
            if error > PHOTOMETRY_ERROR + ABOVE_SPECKLES / height:
                return replace(self, source=plain, last=None, settled=True)
        return replace(
            self,
            source=source,
            last=(contrast, move),
            strides=strides,
            settled=not self.exceeds(step, tolerance),
        )


def fit_sources(
    fit: Fit,
    estimates: Sequence[Estimate],
    tolerance: float,
    held: Sequence[Source] = (),
    matrix: np.ndarray | None = None,
) -> tuple[Fit, list[Estimate]]:
    """The last fit of the speckles, and the estimates one step on from it. `held` are taken out as they are.

    A source that is bright, or of which much is left, is fitted channel by channel. With the
    equations' joint `matrix`, they stay as they are and the steps are Newton's.
    """
    estimates = [replace(estimate, last=None, strides=(1.0, 1.0)) for estimate in estimates]
    history = []
    for count in range(MOST_STEPS):
        sources = [estimate.source for estimate in estimates]
        fit = fit.without([*sources, *held], (e.source for e in estimates if e.held_out and matrix is None))
        readings = _readings(fit, sources)
        for index, (estimate, reading) in enumerate(zip(estimates, readings, strict=True)):
            left = estimate.equations.left(estimate.source, *reading)
            if matrix is None and (estimate.outgrown or estimate.exceeds(left, BENDING)):
                estimates[index] = estimate.by_channel(fit)
        steps = [e.equations.left(e.source, *reading) for e, reading in zip(estimates, readings, strict=True)]
        if matrix is not None:
            joint = np.linalg.solve(matrix, np.concatenate(steps))
            steps = np.split(joint, np.cumsum([len(step) for step in steps])[:-1])
        misfit = sum(step @ step / (1 + e.snr**2) for e, step in zip(estimates, steps, strict=True))
        moved = [e.stepped(step, tolerance, fit.scene.fwhm) for e, step in zip(estimates, steps, strict=True)]
        history.append((misfit, [replace(m, source=e.source) for e, m in zip(estimates, moved, strict=True)]))
        estimates = moved
        if all(estimate.settled for estimate in estimates):
            break
        # A source that is slow to settle has been learnt, and hides most of what is left of it.
        if count == 2 and matrix is None:
            estimates = [
                e if e.settled or e.held_out else replace(e, held_out=True, last=None, strides=(1.0, 1.0))
                for e in estimates
            ]
    else:  # no point source fits well, and the steps may have wandered
        estimates = min(history, key=lambda pair: pair[0])[1]
    if fit.held_out or not all(estimate.settled for estimate in estimates):
        fit = fit.without([*(estimate.source for estimate in estimates), *held])
    return fit, estimates


def _readings(fit: Fit, sources: list[Source]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each source's scores, and their slopes. The maps hold those of sources on the sky, which may move."""
    others = [source for source in sources if not source.on_sky]
    scores = iter(fit.filter.evidence(others) if others else ())
    return [
        with_slopes(fit.scores, *fit.scene.pixel(source.offset)) if source.on_sky else (next(scores)[0],) * 2
        for source in sources
    ]
