"""The sky without the star: the positive image that best explains the data under the speckles' covariance.

The covariance at first takes the image's own light for speckles, and so gives it little weight. So it is
fitted again and again to what the image leaves (Flasseur et al. 2021).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, optimize

from s4hci.companion import template_bank
from s4hci.compute import counted
from s4hci.geometry import Blur, rotation
from s4hci.inference.fit import Fit
from s4hci.inference.sources import Residual
from s4hci.inference.symmetric import Profile
from s4hci.prepare.images import spread
from s4hci.prepare.scene import Scene

ROUNDS, STEPS = 8, 20  # fits of the covariance, and steps of the image under each
CALIBRATED = 2  # the round after which the noise is measured again, without most of the image's light
SPARSITY, SMOOTHNESS = 2.0, 0.03  # of the penalties, in units of the light that is expected at a place
FIRST_LEVEL = 100.0  # sigmas: that expectation where nothing has been seen. It halves in each round
LEAST_LEVEL = 0.02  # of the highest one
BAND = (0.5, 1.5)  # resolution elements: light between these sizes raises it, so a smooth halo does not
COLOUR = 0.5  # how far the spectrum is expected to stray from the star's
OVERFIT = 30.0  # the image has fitted noise, which then seems to fix its spectrum this much too well
BIAS = 0.2  # of the flux: what the penalties may take from it


def sky_blur(scene: Scene) -> Blur:
    """By the PSF, turned as the sky is."""
    obs = scene.obs
    assert obs.psf is not None
    middle, angles = (
        np.array(obs.psf.shape[:0:-1]) // 2,
        np.sort(obs.rotations)[spread(len(obs.rotations), 5)],
    )
    psf = np.mean([rotation(obs.psf.shape, middle, angle, obs.mirror)(obs.psf) for angle in angles], 0)
    return Blur.of(psf, scene.searched.shape)


@dataclass(frozen=True, eq=False)
class Sky:
    """An image, and the speckles' fit without it.

    Attributes:
        contrast: (y, x): in each pixel, before the telescope blurs it.
        spectrum: Per channel, with a mean of 1.
        variance: Of the fit's scores, over their response.
        sensitivity: (y, x): the S/N of a point source of unit contrast.
    """

    fit: Fit
    blur: Blur
    profile: Profile
    contrast: np.ndarray
    spectrum: np.ndarray
    variance: float
    sensitivity: np.ndarray

    @cached_property
    def units(self) -> np.ndarray:
        """Per channel, the star's light."""
        return self.blur.transfer[:, 0, 0].real.clip(0)

    def light(self, contrast: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        """(channel, y, x): as the coronagraph and the telescope show it."""
        return self.blur(contrast * self.fit.scene.throughput) * spectrum[:, None, None].astype("f4")

    def pull(self, light: np.ndarray | None = None) -> np.ndarray:
        """(channel, y, x): the gradient of the log likelihood; or how much this further light lowers it."""
        filter, shares = self.fit.filter, np.full(len(self.units), 1 / self.units.sum(), "f4")[:, None, None]
        if light is not None:
            return filter.curvature(light) / self.variance - shares * self.profile.pull(
                (shares * light).sum(0), False
            )
        fitted = 0 * self.contrast if (out := self.fit.scene.extended) is None else (shares * out).sum(0)
        return filter.gradient() / self.variance + shares * self.profile.pull(fitted)

    def normal_equations(self, lights: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood's gradient and minus its curvature, along these further lights."""
        gradient, bends = self._gradient, map(self.pull, lights)
        curvature = np.array([[np.sum(bend * light, dtype=float) for light in lights] for bend in bends])
        return np.array([np.sum(gradient * light, dtype=float) for light in lights]), (
            curvature + curvature.T
        ) / 2

    def chi_square(self, light: np.ndarray) -> float:
        """Of this light in place of the fit's, less that of the fit's own."""
        step = light - (0 if self.fit.scene.extended is None else self.fit.scene.extended)
        return float(np.sum(step * (self.pull(step) - 2 * self._gradient), dtype=float))

    @cached_property
    def _gradient(self) -> np.ndarray:
        return self.pull()

    @cached_property
    def field(self) -> np.ndarray:
        """(y, x): where the image may hold light."""
        scene = self.fit.scene
        return (
            np.abs(scene.separation - np.mean(scene.separations)) < np.ptp(scene.separations) / 2 + scene.fwhm
        )

    @cached_property
    def flux(self) -> np.ndarray:
        """(channel, y, x): as the telescope would show it without a coronagraph."""
        return (self.blur(self.contrast) * self.spectrum[:, None, None].astype("f4")).clip(0)

    @cached_property
    def noise(self) -> np.ndarray:
        """Of that, from the speckles alone."""
        scene = self.fit.scene
        assert scene.obs.psf is not None
        seen = scene.searched & (self.sensitivity > 0)
        noise = scene.obs.psf.max((1, 2), keepdims=True) / np.where(seen, self.sensitivity, 1)
        return np.where(seen, noise, np.inf).astype("f4")

    @cached_property
    def error(self) -> np.ndarray:
        """With the light that is the same at every angle, and the penalties' bias."""
        symmetric = self.units[:, None, None] * self.profile.error(self.fit.scene.fwhm)
        return np.hypot(self.noise, np.hypot(symmetric, BIAS * self.flux)).astype("f4")

    def without(self, light: np.ndarray) -> "Sky":
        return replace(self, fit=replace(self.fit, scene=self.fit.scene.less(light.astype("f4"))))

    def calibrated(self) -> "Sky":
        residual = Residual.of(self.fit, template_bank(["flat"], self.fit.scene.obs))
        return replace(self, variance=residual.variance, sensitivity=residual.sensitivity[0])


def reconstruct(fit: Fit) -> Sky:
    scene, blur = fit.scene, sky_blur(fit.scene)
    units = blur.transfer[:, 0, 0].real.clip(0)
    dark = np.zeros(scene.searched.shape)
    sky = Sky(fit, blur, Profile.of(scene, units), dark, np.ones(len(units)), 1.0, dark).calibrated()

    def improved(index: int) -> None:
        nonlocal sky
        sky = _with_image(sky, FIRST_LEVEL / 2**index)
        sky = sky.without(sky.light(sky.contrast, sky.spectrum))
        if len(units) > 1 and index in (CALIBRATED + 1, ROUNDS - 2):
            sky = _with_spectrum(sky)
        sky = sky.calibrated() if index in (CALIBRATED, ROUNDS - 1) else sky

    counted(map(improved, range(ROUNDS)), ROUNDS, "Imaging the sky")
    return sky


def _with_image(sky: Sky, floor: float) -> Sky:
    """Some steps towards the best image under the present fit. The penalties are in units of flux.

    They relax where the last image had a ridge or a peak, so that they take little from those.
    """
    scene, area, rings = sky.fit.scene, sky.fit.scene.fwhm**2, sky.fit.rings
    weight = rings.maps(rings.mean(sky.sensitivity[None], scene.fwhm / 2))[0]
    typical, inside = float(np.median(weight[scene.searched])), sky.field
    scale = 1 / (area * np.hypot(weight, typical)[inside])  # which evens out the curvature
    fine = ndimage.gaussian_filter(sky.contrast, BAND[0] * scene.fwhm)
    seen = (fine - ndimage.gaussian_filter(fine, BAND[1] * scene.fwhm)).clip(0)
    level = seen + max(LEAST_LEVEL * seen.max(), floor / (typical * area))
    sparsity, stiffness = SPARSITY / (area * level), SMOOTHNESS / level**2

    def back(images: np.ndarray) -> np.ndarray:
        return sky.blur.T(images * sky.spectrum[:, None, None]).sum(0) * scene.throughput

    def image_of(values: np.ndarray) -> np.ndarray:
        image = np.zeros(inside.shape)
        image[inside] = values * scale
        return image

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        step = (image := image_of(values)) - sky.contrast
        bend, rough = back(sky.pull(sky.light(step, sky.spectrum))), _roughness(image, stiffness)
        value = np.sum(step * (bend / 2 - gradient) + image * (sparsity + rough / 2))
        return value, (bend - gradient + sparsity + rough)[inside] * scale

    gradient, positive = back(sky.pull()), optimize.Bounds(0, np.inf)
    options = {"maxfun": STEPS, "maxiter": STEPS}
    best = optimize.minimize(cost, sky.contrast[inside] / scale, jac=True, bounds=positive, options=options)
    return replace(sky, contrast=image_of(best.x))


def _roughness(image: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """The gradient of half the weighted sum of the squared steps between pixels."""
    total = np.zeros(image.shape)
    for values, weights, part in ((image, stiffness, total), (image.T, stiffness.T, total.T)):
        slope = np.diff(values, axis=0) * (weights[1:] + weights[:-1]) / 2
        part[1:] += slope
        part[:-1] -= slope
    return total


def _with_spectrum(sky: Sky) -> Sky:
    """All the image's light has one spectrum: the star's, times a parabola."""
    microns = sky.fit.scene.obs.wavelengths
    shapes = np.polynomial.legendre.legvander(2 * (microns - microns.min()) / np.ptp(microns) - 1, 2).T
    grey = sky.light(sky.contrast, np.ones(len(microns)))
    lights = [grey * shape[:, None, None].astype("f4") for shape in shapes[: len(microns)]]
    gradient, curvature = sky.normal_equations(lights)
    if not curvature[0, 0] > 1:
        return sky
    shapes = shapes[: len(lights)]
    now, prior = np.linalg.lstsq(shapes.T, sky.spectrum)[0], np.diag(np.arange(len(lights)) > 0) / COLOUR**2
    spectrum = (np.linalg.solve(curvature + OVERFIT * prior, gradient + curvature @ now) @ shapes).clip(0)
    if not spectrum.any():
        return sky
    sky = replace(sky, spectrum=spectrum / spectrum.mean())
    return sky.without(sky.light(sky.contrast, sky.spectrum))
