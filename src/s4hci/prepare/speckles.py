"""What the speckles alone tell: their point of symmetry, their point of expansion, and their size."""

import numpy as np
from scipy import fft, ndimage

from s4hci.geometry import Separable, lanczos, offsets
from s4hci.prepare.images import grown, quantile, ratio, shoulders, smooth_fill

BROADENING = 1.07  # of speckles beyond lambda/D, by a usual Lyot stop or apodizer


def _box(images: np.ndarray, size: int) -> np.ndarray:
    return ndimage.uniform_filter(images, size, mode="nearest", axes=(-2, -1))


def tidy(cube: np.ndarray) -> np.ndarray:
    """Finite frames of about unit size, with lone spikes cut down."""
    scale = np.nan_to_num(quantile(np.abs(cube[:, ::3, ::3]).reshape(len(cube), -1), 0.97))
    cube = smooth_fill(
        ratio(
            cube.clip(*np.multiply.outer([-1e4, 1e4], scale).astype("f4")[..., None, None]),
            scale[:, None, None],
        ),
        np.isnan(cube),
    )
    high, low = shoulders(cube), shoulders(cube, -1)
    slack = 2 * np.abs(high - low) + 0.5 * np.abs(high)
    return np.fmin(np.fmax(cube, np.minimum(low, high) - slack), np.maximum(low, high) + slack)


def texture(cube: np.ndarray, size: int = 7) -> np.ndarray:
    """The structure finer than `size`, evened out so that no bright place outweighs the rest."""
    clean, edge = tidy(cube), np.isnan(cube)
    fine = _box(clean, 3) + clean - 2 * _box(clean, size)
    power = np.maximum(_box(fine**2, 2 * size + 1), 0)
    floor = np.median(power[:, ::4, ::4], (1, 2), keepdims=True) + 1e-6
    return np.where(grown(~grown(~edge, 3), 7) | edge, 0, fine / np.sqrt(power + floor))


def fine_structure(images: np.ndarray, fwhm: float) -> np.ndarray:
    """The speckles without the halo, quickly; 0 beside what is missing."""
    known = np.abs(images) < 1e30
    size, values = 2 * round(fwhm) + 1, np.where(known, images, 0)
    if known.all():
        return values - _box(values, size)
    return (values - _box(values, size) / np.maximum(_box(known.astype("f4"), size), 0.1)) * known


def lone_source(cube: np.ndarray) -> np.ndarray | None:
    """The (x, y) of a point source that outshines all else, such as a star without a mask or a binary."""
    image = smooth_fill(cube, np.isnan(cube)).sum(0, float)
    image = ndimage.median_filter(image - np.median(image), 3).clip(0) ** 2
    y, x = np.unravel_index(image.argmax(), image.shape)
    return (
        np.array([x, y])
        if image[max(y - 4, 0) : y + 5, max(x - 4, 0) : x + 5].sum() > 0.6 * image.sum()
        else None
    )


def envelope(cube: np.ndarray) -> np.ndarray:
    """The star's whole pattern, stretched so that neither its peak nor the noise around it rules."""
    clean = tidy(cube)
    low, high = np.quantile(clean, [0.3, 0.99], (1, 2), keepdims=True).astype("f4")
    stretched = np.arcsinh(3 * ratio(_box(clean, 3) - low, high - low))
    return (stretched - _box(stretched, 61)) * ~np.isnan(cube)


def _top(surface: np.ndarray) -> np.ndarray:
    """The highest point (x, y) of a map, between its pixels."""
    y, x = np.add(np.unravel_index(surface[1:-1, 1:-1].argmax(), np.subtract(surface.shape, 2)), 1)
    before, top, after = np.transpose([surface[y, x - 1 : x + 2], surface[y - 1 : y + 2, x]])
    return (x, y) + ratio(after - before, 2 * (2 * top - before - after)).clip(-1, 1)


def summit(surface: np.ndarray) -> tuple[np.ndarray, float]:
    """A map's highest point (x, y), and its height over the scatter around it."""
    place = _top(surface)
    x, y = place.round().astype(int)
    around = surface[max(y - 30, 0) : y + 31, max(x - 30, 0) : x + 31]
    return place, float(ratio(surface[y, x], 1.48 * np.median(np.abs(around))))


def symmetry(textures: np.ndarray) -> tuple[np.ndarray, float]:
    """The point about which the frames are symmetric, and its significance.

    Errors of phase alone, or of amplitude alone, throw equal speckles on both sides of the star. So a frame
    convolved with itself peaks at twice the star's position.
    """
    shape = [fft.next_fast_len(2 * n - 1, True) for n in textures.shape[-2:]]
    doubled, significance = summit(fft.irfft2((fft.rfft2(textures, shape) ** 2).sum(0), shape))
    return doubled / 2, significance


def mirrored_likeness(images: np.ndarray, center: np.ndarray) -> float:
    """The correlation of images with themselves, turned half round about a point."""
    turned = ndimage.affine_transform(images, [1, -1, -1], [0, *2 * center[::-1]], order=1)
    return float(ratio(np.sum(images * turned), np.sum(images**2)))


def symmetry_near(textures: np.ndarray, center: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
    """(frame, 2): the point of symmetry within a pixel of `center`, from the pixels that `weight` chooses."""
    return _summits_near(fft.rfft2(textures * weight) * fft.rfft2(textures), textures.shape, 2 * center) / 2


def displacement(textures: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, float]:
    """(frame, 2): how far each frame's speckles lie from the reference's; and the match's significance."""
    cross = fft.rfft2(textures) * fft.rfft2(reference).conj()
    lag, significance = _lag(cross, textures.shape)
    return _summits_near(cross, textures.shape, lag), significance


def _lag(cross: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    place, significance = summit(fft.fftshift(fft.irfft2(cross.sum(0), shape[-2:])))
    return place - (shape[-1] // 2, shape[-2] // 2), significance


def _summits_near(spectra: np.ndarray, shape: tuple[int, ...], guess: np.ndarray) -> np.ndarray:
    """(frame, 2): where the images with these spectra peak, from their values on a fine grid."""
    steps = np.linspace(-2, 2, 13)
    across = np.exp(2j * np.pi * np.outer(fft.rfftfreq(shape[-1]), guess[0] + steps)).astype("c8")
    across[1:] *= 2  # for the negative frequencies
    down = np.exp(2j * np.pi * np.outer(guess[1] + steps, fft.fftfreq(shape[-2]))).astype("c8")
    return guess - 2 + np.array([_top(surface) for surface in (down @ spectra @ across).real]) / 3


def quadrants(shape: tuple[int, ...], center: np.ndarray) -> list[np.ndarray]:
    """Four double wedges about the star, whose speckles are independent."""
    wedge = np.angle(offsets(shape, center)) // (np.pi / 4) % 4
    return [wedge == index for index in range(4)]


def expansion(
    textures: np.ndarray, wavelengths: np.ndarray, guess: np.ndarray, weight: np.ndarray | float = 1.0
) -> tuple[np.ndarray, float]:
    """The point from which the speckles expand with wavelength, and its significance.

    Shrunk about a wrong guess, a red frame lies beside a blue one by the guess's error times 1 - blue/red.
    """
    count, height, width = textures.shape
    gap = int(np.clip(round(0.2 * (count - 1) / abs(np.log(wavelengths[-1] / wavelengths[0]))), 1, count - 1))
    order = np.argsort(wavelengths)
    blue, red = order[:-gap], order[gap:]
    growth = wavelengths[red] / wavelengths[blue]
    rows, columns = (
        lanczos(at + growth[:, None] * (np.arange(n) - at), n)
        for at, n in ((guess[1], height), (guess[0], width))
    )
    cross = fft.rfft2(Separable(rows, columns)(textures[red])) * fft.rfft2(textures[blue] * weight).conj()
    lag, significance = _lag(cross, textures.shape)
    lag = _summits_near(cross.sum(0)[None], textures.shape, lag)[0]
    return guess - lag / np.mean(1 - 1 / growth), significance


def grain(cube: np.ndarray) -> np.ndarray:
    """Per frame, lambda/D in pixels: the speckles' power falls as a telescope's transfer function does."""
    clean = tidy(cube)
    fine = clean - _box(clean, 15)
    power = np.maximum(_box(fine**2, 21), 0)
    floor = np.quantile(power[:, ::3, ::3], 0.85, (1, 2), keepdims=True) + 1e-9
    spectrum = np.abs(fft.rfft2(fine * np.sqrt(power) / (power + floor))) ** 2
    height, width = cube.shape[1:]
    bins = (64 * np.hypot(fft.rfftfreq(width), fft.fftfreq(height)[:, None])).round().astype(int).ravel()
    counts = np.bincount(bins)
    used = (np.arange(len(counts)) >= 4) & (counts > 3)
    frequency = np.flatnonzero(used) / 64
    measured = np.array([np.bincount(bins, frame.ravel())[used] / counts[used] for frame in spectrum]) + 1e-20

    sizes, noise = np.geomspace(1.0, 12, 90), np.geomspace(1e-4, 3, 30)
    cut = np.minimum(np.multiply.outer(sizes, frequency), 1)
    transfer = (np.arccos(cut) - cut * np.sqrt(1 - cut**2)) * np.sinc(frequency) ** 2
    misfit = np.log(measured)[:, None, None] - np.log(transfer[:, None] + noise[:, None])
    weight = counts[used] / counts[used].sum()
    cost = misfit**2 @ weight - (misfit @ weight) ** 2
    return sizes[cost.min(2).argmin(1)] / BROADENING
