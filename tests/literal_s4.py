"""Algorithm 1 of the paper as printed: float64, one SVD at each place, and no code of the package's."""

import numpy as np


def bicubic(images, x, y):
    """Keys's cubic convolution of (..., y, x) images, which are zero beyond their edges."""

    def kernel(t):
        t = np.abs(t)
        return np.where(t < 1, 1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2)

    height, width = images.shape[-2:]
    total = 0
    for row in np.floor(y).astype(int) + np.arange(-1, 3).reshape(4, *[1] * y.ndim):
        for column in np.floor(x).astype(int) + np.arange(-1, 3).reshape(4, *[1] * x.ndim):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            weight = kernel(x - column) * kernel(y - row) * inside
            total = total + weight * images[..., row % height, column % width].astype(float)
    return total


class LiteralRing:
    """One pass of the loop over radius, for a centred star in square frames."""

    def __init__(self, obs, d, ring_width=30, patch_width=3, holdout=10):
        middle = (obs.data.shape[-1] - 1) / 2
        radii = np.arange(d - ring_width // 2, d - ring_width // 2 + ring_width)
        radii = radii[(radii >= obs.mask_radius) & (radii <= middle - 1)][:, None]
        self.count, self.holdout = int(np.ceil(2 * np.pi * d)), holdout
        theta = 2 * np.pi * np.arange(self.count) / self.count
        polar = []
        for cube, angle in zip(obs.data, np.radians(obs.angles), strict=True):
            turned = (np.pi - theta if obs.mirror else theta) - angle
            x, y = middle + radii * np.cos(turned), middle + radii * np.sin(turned)
            polar.append(bicubic(cube, x, y) * radii / d)
        window = np.arange(patch_width) - patch_width // 2
        self.patches = np.array([np.take(polar, t + window, 3, mode="wrap") for t in range(self.count)])

        white = obs.psf / obs.psf.sum((1, 2), keepdims=True)
        models = []
        for turn in np.radians(np.arange(0, 360, 30)):  # the mean of a companion's patch round the ring
            x = radii * np.cos(theta[window] + turn) - d * np.cos(turn) + white.shape[2] // 2
            y = radii * np.sin(theta[window] + turn) - d * np.sin(turn) + white.shape[1] // 2
            models.append(bicubic(white, x, y) * radii / d)
        self.companion = np.mean(models, 0).ravel()

    def residuals(self, step, counts):
        """For each number of components, the (exposure, dimension) residuals at one angle."""
        patches = self.patches.reshape(*self.patches.shape[:2], -1)
        away = np.abs((np.arange(self.count) - step + self.count // 2) % self.count - self.count // 2)
        train = np.concatenate(patches[away > self.holdout])
        mean = train.mean(0)
        vectors = np.linalg.svd(train - mean, full_matrices=False)[2]
        test = patches[step] - mean
        return [test - test @ vectors[:k].T @ vectors[:k] for k in counts]

    def detection(self, step, counts):
        """Equation 1 at one angle, for each number of components."""
        return [np.sum(r @ self.companion / np.linalg.norm(r, axis=1)) for r in self.residuals(step, counts)]
