"""The covariance that other stars lead one to expect."""

from dataclasses import dataclass

from array_api_compat import array_namespace

from s4hci.compute import Array
from s4hci.models.whitened.covariance import Cells, shrunk, unseen_noise

STEADYING = 0.1  # of the noise


@dataclass(frozen=True, eq=False)
class Prior:
    """The covariance of other stars' single stacks, to be used as far as a star is like them.

    Attributes:
        covariance: (cell, 1, channel, channel).
        mean: (channel, channel): the scatter of one of them over the whole zone.
        floor: (channel, channel): added to a scatter, so that values that were filled in do not count.
        usual: The `_mismatch` that chance alone gives.
        most: The weight that it deserves if the star is just like them.
    """

    covariance: Array
    mean: Array
    floor: Array
    usual: float
    most: float

    @classmethod
    def of(cls, samples: Array, cells: Cells, covered: float, missing: Array) -> "Prior":
        """From the (sample, star, channel) coefficients of two or more."""
        xp, (size, count, channels) = array_namespace(samples), samples.shape
        scatter = cells.scatter(samples)
        covariance, noise = shrunk(xp.sum(scatter, axis=1, keepdims=True), cells, covered * count, missing)
        stars = xp.sum(scatter, axis=0)
        mean = xp.mean(stars, axis=0)
        floor = (unseen_noise(noise, missing) + STEADYING * noise) * (size * covered / 2)
        floor = floor * xp.eye(channels, dtype=xp.float64)
        usual = xp.mean(_mismatch(stars, (count * mean - stars) / (count - 1), floor)[0])
        return cls(covariance, mean, floor, float(usual), count / (count + 1))

    def blend(self, covariance: Array, scatter: Array) -> Array:
        """A star's own covariance, from this scatter by cell, drawn to the prior.

        The weight is the square of Ledoit and Wolf's: a wrong prior costs far more than a right one gains.
        """
        whole = array_namespace(scatter).sum(scatter, axis=(0, 1))
        mismatch, scale = map(float, _mismatch(whole, self.mean, self.floor))
        trust = self.most * min(self.usual / max(mismatch, 1e-6), 1.0) ** 2
        return trust * scale * self.covariance + (1 - trust) * covariance


def _mismatch(scatter: Array, model: Array, floor: Array) -> tuple[Array, Array]:
    """Stein's loss for each channel if the model, at its best scale, stands for a scatter; and that scale."""
    xp, channels = array_namespace(scatter), scatter.shape[-1]
    inverse = xp.linalg.inv(model + floor)
    scale = xp.linalg.trace(inverse @ scatter) / xp.linalg.trace(inverse @ model) + 1e-30
    ratio = inverse @ (scatter / scale[..., None, None] + floor)
    return -xp.linalg.slogdet(ratio)[1] / channels, scale
