"""Convolution with a PSF."""

from dataclasses import dataclass

import numpy as np
from scipy import fft


@dataclass(frozen=True, eq=False)
class Blur:
    """Of images (..., y, x) that are zero beyond their edges, by (channel, y, x) kernels of odd size."""

    transfer: np.ndarray
    padded: tuple[int, ...]

    @classmethod
    def of(cls, kernels: np.ndarray, shape: tuple[int, ...]) -> "Blur":
        sizes = kernels.shape[1:]
        padded = tuple(fft.next_fast_len(max(n + k // 2, k), True) for n, k in zip(shape, sizes, strict=True))
        wide = np.pad(
            kernels.astype("f4"), [(0, 0), *((0, n - k) for n, k in zip(padded, sizes, strict=True))]
        )
        return cls(fft.rfft2(np.roll(wide, [-(k // 2) for k in sizes], (1, 2))), padded)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        blurred = fft.irfft2(fft.rfft2(images.astype("f4"), self.padded) * self.transfer, self.padded)
        return blurred[..., : images.shape[-2], : images.shape[-1]]

    @property
    def T(self) -> "Blur":
        return Blur(self.transfer.conj(), self.padded)
