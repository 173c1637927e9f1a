"""What a speckle model must offer. Everything downstream uses only this."""

from typing import Protocol, runtime_checkable

import numpy as np

from s4hci.prepare.scene import Scene


class Filter(Protocol):
    """A speckle model fitted to one scene. Maps are on the sky, with the frames' shape, scale and centre."""

    @property
    def scores(self) -> np.ndarray:
        """(channel, y, x), finite: the evidence for unit contrast in each channel at each place.

        The matched filter for a template is `template.contrast` dotted with the first axis, so the
        channels must carry their own weights. The scale is free, and may vary smoothly with separation.
        """

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the fit had to depart from its settings."""

    def response(self, spectra: np.ndarray) -> np.ndarray:
        """(template, y, x): what a faint source adds to its own template's score at its own place.

        `spectra` is (template, channel), in contrast. The coronagraph's transmission is included, and so is
        what the source takes from itself by changing the fit.
        """

    def residual(self) -> np.ndarray:
        """(channel, y, x): the data less the speckles, in the data's units, on the sky, mean of exposures."""


@runtime_checkable
class LinearFilter(Filter, Protocol):
    """A filter that can be frozen, and so can tell one spectrum from another."""

    def jacobian(self, offset: complex, spectra: np.ndarray) -> np.ndarray:
        """(spectrum, channel): what a source with each spectrum adds to `scores` at its own place.

        With the identity for `spectra`, this and the scores there are the normal equations of the source's
        spectrum. The fit is frozen, so a refit would show somewhat less.
        """

    @property
    def floor(self) -> np.ndarray:
        """Per channel, the light below which the noise of photons and of the detector rules."""


class Model(Protocol):
    """Settings only: a frozen dataclass."""

    @property
    def default_templates(self) -> tuple[str, ...]: ...

    @property
    def holds_out(self) -> bool:
        """Whether each place is kept out of its own training, so that only bright sources need a refit."""

    def fit(self, scene: Scene) -> Filter:
        """Learn the speckles. To keep a companion out of the training, fit `scene.minus([source])`."""
