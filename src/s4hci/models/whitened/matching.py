"""From weighted residuals in the speckle frame to maps on the sky, by correlation with the PSF."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.fft import next_fast_len

from s4hci.compute import Array, to_device, to_host
from s4hci.geometry import Sampler, Separable, rescale, rotation
from s4hci.models.whitened.plan import Plan
from s4hci.prepare.scene import Scene

TURNS = 4  # about as many angles as the PSF is averaged over


@dataclass(frozen=True, eq=False)
class Matcher:
    """Attributes:
    back: The transpose of the zoom.
    matched: That, then a correlation with the PSF on the detector, taken as separable.
    blurred: The same with the square of the PSF.
    transfer: The Fourier transform of the flipped PSF, turned as the sky is.
    """

    back: Separable
    matched: Separable
    blurred: Separable
    transfer: Array
    padding: dict[str, Any]
    reach: tuple[int, int]
    mirror: Sampler | None

    @classmethod
    def of(cls, scene: Scene, plan: Plan) -> "Matcher":
        obs, frame = scene.obs, plan.frame
        # The field turns past the maps' edges, where the zoom's own transpose would pile it up.
        plain = rescale(frame.quality.shape, frame.center[..., None], frame.steps, frame.size)
        back = Separable(to_device(plain.rows / plan.levels), to_device(plain.columns)).T
        assert obs.psf is not None
        shape, reach = obs.data.shape[2:], (obs.psf.shape[1] // 2, obs.psf.shape[2] // 2)
        angles = plan.angles[:: ceil(len(plan.stacks) / TURNS)]
        psf = np.mean([rotation(obs.psf.shape, reach[::-1], angle)(obs.psf) for angle in angles], 0)
        padding: dict[str, Any] = {
            "s": tuple(next_fast_len(n + r, True) for n, r in zip(shape, reach, strict=True)),
            "axes": (1, 2),
            "norm": "ortho",  # any other makes NumPy work in double precision
        }
        flipped = to_device(np.ascontiguousarray(psf[:, ::-1, ::-1]))

        def correlating(kernels: np.ndarray, scale: Any) -> Separable:
            left, values, right = np.linalg.svd(kernels)
            return Separable(
                to_device(_banded(left[..., 0] * values[:, :1], shape[0]) * scale) @ back.rows,
                to_device(_banded(right[:, 0], shape[1])) @ back.columns,
            )

        matched, blurred = correlating(obs.psf, 1), correlating((obs.psf / plan.levels) ** 2, plan.levels)
        mirror = rotation(shape, obs.center, 0, mirror=True) if obs.mirror else None
        transfer = array_namespace(flipped).fft.rfftn(flipped, **padding) * prod(padding["s"]) ** 0.5
        return cls(back, matched, blurred, transfer, padding, reach, mirror)

    def scores(self, weighted: Array) -> np.ndarray:
        xp, images = array_namespace(weighted), self.back(weighted)
        full = xp.fft.irfftn(xp.fft.rfftn(images, **self.padding) * self.transfer, **self.padding)
        (down, across), (height, width) = self.reach, images.shape[1:]
        return self.on_sky(full[:, down : down + height, across : across + width])

    def on_sky(self, maps: Array) -> np.ndarray:
        """Maps that are already North up, with East brought left."""
        return to_host(self.mirror(maps) if self.mirror else maps)


def _banded(kernels: np.ndarray, size: int) -> np.ndarray:
    """(channel, size, size): the matrices that correlate with centred (channel, tap) kernels."""
    taps = np.arange(size) - np.arange(size)[:, None] + kernels.shape[1] // 2
    return np.pad(kernels, ((0, 0), (1, 1)))[:, (taps + 1).clip(0, kernels.shape[1] + 1)]
