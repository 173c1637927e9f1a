"""Each method, from an observation to maps with North up.

The peers subtract the speckles. Binning and the high-pass come before, and the matched filter and the channel
weights after, as a careful user would add them. A peer gives maps (mode count, filter width, y, x).
"""

from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO

import cv2
import numpy as np
from pyklip.parallelized import klip_parallelized
from scipy import ndimage
from vip_hci.psfsub import pca, pca_annular

import s4hci
from s4hci.geometry import offsets

cv2.setNumThreads(1)
VIP_OPTIONS = {"imlib": "opencv", "svd_mode": "eigen", "collapse": "mean", "nproc": 1, "verbose": False}


def default_detector(obs):
    return s4hci.detect(obs, templates=["flat"], threads=1).snr


@dataclass(frozen=True)
class Binned:
    """A sequence in units of contrast, in which a flat companion is equally bright in every channel."""

    data: np.ndarray  # (exposure, channel, y, x)
    psf: np.ndarray
    star: np.ndarray
    wavelengths: np.ndarray
    angles: np.ndarray
    resolution: np.ndarray  # lambda/D in pixels
    obs: s4hci.Observation

    @classmethod
    def of(cls, obs, exposures, channels, highpass):
        """With that many exposures and channels left, less a blur of `highpass` lambda/D."""
        flux = obs.psf.sum((1, 2))
        star = _bin(flux, channels)
        wavelengths = _bin(flux * obs.wavelengths, channels) / star
        resolution = np.degrees(wavelengths * 1e-6 / obs.diameter) * 3.6e6 / obs.pixel_scale
        data = _bin(_bin(obs.data, exposures), channels, axis=1) / star[:, None, None]
        psf = _bin(obs.psf, channels) / star[:, None, None]
        if highpass:
            data, psf = (cube - _blur(cube, highpass * resolution) for cube in (data, psf))
        return cls(data, psf, star, wavelengths, _bin(obs.rotations, exposures), resolution, obs)

    def stack(self, residuals):
        """(..., exposure, channel, y, x) to (..., channel, y, x): the mean over derotated exposures."""
        residuals = np.nan_to_num(residuals).astype("f4")
        stacked = np.zeros_like(residuals[..., 0, :, :, :])
        for angle, images in zip(self.angles, np.moveaxis(residuals, -4, 0), strict=True):
            turn = cv2.getRotationMatrix2D(tuple(self.obs.center), -float(angle), 1)
            for index in np.ndindex(images.shape[:-2]):
                stacked[index] += cv2.warpAffine(
                    images[index], turn, images.shape[-2:], flags=cv2.INTER_CUBIC
                )
        return stacked / len(self.angles)

    def maps(self, cubes, widths):
        """Filter derotated cubes (mode count, channel, y, x), and weight the channels by inverse variance."""
        psf, resolution = self.psf, self.resolution
        if cubes.shape[1] == 1:
            psf, resolution = psf.mean(0, keepdims=True), resolution.mean(keepdims=True)
        radius = np.abs(offsets(cubes.shape, self.obs.center))
        ring = np.rint(radius).astype(int)
        nearby = np.exp(-0.5 * ((radius.ravel() - np.arange(ring.max() + 1)[:, None]) / 2) ** 2)
        average = (nearby / nearby.sum(1, keepdims=True)).T.astype("f4")
        maps = []
        for width in widths:
            images = _matched(np.nan_to_num(cubes).astype("f4"), width * resolution)
            response = _matched(psf, width * resolution).max((1, 2), keepdims=True)
            variance = ((images**2).reshape(*images.shape[:2], -1) @ average)[..., ring]
            weights = response / (variance + 1e-9 * variance.max())
            maps.append((weights * images).sum(1) / (weights * response).sum(1))
        return np.stack(maps, 1)[..., :: -1 if self.obs.mirror else 1]


def pyklip(obs, *, exposures, channels, highpass, annuli, subsections, movement, reach, modes, widths):
    """KLIP with every other frame as a possible reference, out to `reach` of the frame's half-width."""
    binned = Binned.of(obs, exposures, channels, highpass)
    frames = binned.data.reshape(-1, *obs.data.shape[2:])
    with redirect_stderr(StringIO()):  # its progress bar has no switch
        residuals, _, _ = klip_parallelized(
            frames,
            np.tile(obs.center, (len(frames), 1)),
            np.repeat(binned.angles, channels),
            np.tile(binned.wavelengths, exposures),
            np.repeat(np.arange(exposures), channels),
            obs.mask_radius,
            OWA=reach * obs.center.min(),
            mode="ADI+SDI",
            annuli=annuli,
            subsections=subsections,
            movement=movement,
            numbasis=np.array(modes),
            maxnumbasis=len(frames),
            aligned_center=list(obs.center),
            corr_smooth=0,
            numthreads=1,
            verbose=False,
        )
    return binned.maps(binned.stack(residuals.reshape(-1, *binned.data.shape)), widths)


def vip_annular(
    obs,
    *,
    exposures,
    channels,
    highpass,
    annulus,
    segments,
    delta_sep,
    delta_rot,
    padding,
    tilt,
    sdi,
    adi,
    widths,
):
    """PCA in annuli, over channels and then exposures.

    VIP merges the channels, so their weights go in first. Its annuli stop at the frame's edge even after
    rescaling, so padding keeps more of the short wavelengths.
    """
    binned = Binned.of(obs, exposures, channels, highpass)
    weights = binned.star**2 * binned.wavelengths**tilt
    cube = (binned.data * (weights / weights.mean())[:, None, None]).swapaxes(0, 1)
    image = pca_annular(
        np.pad(cube, [(0, 0), (0, 0), (padding, padding), (padding, padding)], "edge"),
        binned.angles,
        scale_list=binned.wavelengths.max() / binned.wavelengths,
        ncomp=(sdi, adi or None),
        fwhm=binned.resolution.mean(),
        radius_int=int(obs.mask_radius),
        asize=annulus,
        n_segments=segments,
        delta_sep=delta_sep,
        delta_rot=delta_rot,
        **VIP_OPTIONS,
    )
    frame = slice(padding, len(image) - padding)
    return binned.maps(image[None, None, frame, frame], widths)


def vip_full_frame(obs, *, exposures, channels, highpass, components, widths):
    """One PCA of all the rescaled frames."""
    binned = Binned.of(obs, exposures, channels, highpass)
    scale = (
        binned.star[:, None, None] / binned.star.mean()
    )  # so that dim, noisy channels do not set the modes
    residuals = pca(
        np.ascontiguousarray((binned.data * scale).swapaxes(0, 1)),
        binned.angles,
        scale_list=binned.wavelengths.max() / binned.wavelengths,
        ncomp=components,
        adimsdi="single",
        mask_center_px=int(obs.mask_radius),
        crop_ifs=False,
        imlib2="opencv",
        check_memory=False,
        full_output=True,
        **VIP_OPTIONS,
    )[2]
    return binned.maps(binned.stack(residuals.swapaxes(0, 1) / scale)[None], widths)


def _bin(values, count, axis=0):
    return np.stack([part.mean(axis) for part in np.array_split(values, count, axis)], axis)


def _blur(cubes, sigmas):
    """(..., channel, y, x), with a Gaussian for each channel."""
    channels = zip(np.moveaxis(cubes, -3, 0), sigmas, strict=True)
    return np.stack([ndimage.gaussian_filter(images, s, axes=(-2, -1)) for images, s in channels], -3)


def _matched(cubes, sigmas):
    """A Gaussian core less its surroundings, which subtraction leaves negative."""
    return _blur(cubes, sigmas) - _blur(cubes, 2 * sigmas)


PEERS = {"pyKLIP": pyklip, "VIP annular": vip_annular, "VIP full-frame": vip_full_frame}
