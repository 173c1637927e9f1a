"""On a real ADI sequence: the contrast that is found half of the time, at equal false peaks."""

from functools import partial
from itertools import product

import numpy as np
from methods import pyklip
from scipy import ndimage, optimize, special, stats
from scoring import geometric_mean
from tuning import WIDTHS

import s4hci
from s4hci.geometry import from_polar, offsets
from s4hci.prepare.images import square

PER_BATCH = 4
FALSE_PEAKS = 3  # the threshold is the mean of so many of the highest, over both senses of rotation
MODES = (2, 4, 7, 10, 15, 22)
CHOICES = {"highpass": (0, 1.5), "movement": (0.5, 1.5)}


class Sky:
    """A sequence rid of its companions; and as a second sky, the same with its angles reversed."""

    def __init__(self, obs, separations, batches, seed):
        found = s4hci.detect(obs, separations=separations)
        scene = found.search.scene.minus(one.source for one in found.search.detections)
        self.fwhm, self.separations, obs = scene.fwhm, scene.separations, scene.obs
        reach, (x, y) = round(self.separations[1] + 3 * self.fwhm), np.rint(obs.center).astype(int)
        reach = min(reach, x, y, obs.data.shape[3] - 1 - x, obs.data.shape[2] - 1 - y)
        data = np.array([[square(cube[0], x, y, reach)] for cube in scene.data()], "f4")
        center = obs.center - (x, y) + reach
        empty = obs.replace(data=data, center=center, mask=None, variance=None, spots=None)
        self.empty = empty, empty.replace(angles=2 * obs.angles.mean() - obs.angles)
        self.places = offsets(data.shape, center)

        curve, rng = s4hci.limits(empty, separations=self.separations).curve, np.random.default_rng(seed)
        curve = curve[np.isfinite(curve["contrast"])]
        edges = np.linspace(self.separations[0] + self.fwhm, self.separations[1] - self.fwhm, PER_BATCH + 1)
        self.batches = []
        for empty in self.empty * batches:
            radii = rng.uniform(edges[:-1], edges[1:])
            angles = rng.uniform(0, 360) + 360 * rng.permutation(PER_BATCH) / PER_BATCH
            levels = np.exp(rng.uniform(-1.2, 1.0, PER_BATCH))
            contrasts = levels * np.interp(radii, curve["separation"], curve["contrast"])
            planted = s4hci.inject(empty, list(map(s4hci.Companion, radii, angles, contrasts)))
            self.batches.append((planted, from_polar(radii, angles), levels))

    def ours(self, obs):
        """The one list of peaks, as places and heights."""
        rows = s4hci.detect(obs, separations=self.separations).candidates
        return [(np.array(from_polar(rows["separation"], rows["position_angle"])), rows["significance"])]

    def theirs(self, obs, **settings):
        """A list of peaks for each number of modes and each width of the filter."""
        reach = (self.separations[1] + self.fwhm) / obs.center.min()
        fixed = {"exposures": len(obs.data), "channels": 1, "annuli": 4, "subsections": 1, "reach": reach}
        maps = pyklip(obs, modes=MODES, widths=WIDTHS, **fixed, **settings)
        return [self._peaks(image) for image in maps.reshape(-1, *maps.shape[-2:])]

    def _peaks(self, image):
        """Over the scatter of their rings, with Student's correction (Mawet et al. 2014)."""
        radius, (inner, outer) = np.abs(self.places), self.separations
        rings = np.arange(inner, outer + 1)
        spreads = [
            stats.median_abs_deviation(image[np.abs(radius - r) < self.fwhm], scale="normal") for r in rings
        ]
        snr = image / np.interp(radius, rings, spreads)
        top = (snr == ndimage.maximum_filter(snr, 3)) & (snr > 1) & (radius > inner) & (radius < outer)
        freedom = 4 * np.pi * radius[top] / self.fwhm  # each ring is two resolution elements wide
        return self.places[top], stats.norm.isf(stats.t.sf(snr[top], freedom))

    def margins(self, method, batches):
        """(list, companion): each one's height over the threshold of that list's false peaks."""
        false = [
            np.concatenate([h for _, h in lists]) for lists in zip(*map(method, self.empty), strict=True)
        ]
        thresholds = np.array([np.sort(heights)[-FALSE_PEAKS:].mean() for heights in false])
        heights = [
            [
                [np.max(h[np.abs(at - place) < 0.6 * self.fwhm], initial=0) for place in places]
                for at, h in method(obs)
            ]
            for obs, places, _ in batches
        ]
        return np.concatenate(heights, 1) / thresholds[:, None]

    def depth(self, method):
        """In units of s4hci's 5 sigma limit, for the method's best list."""
        levels = np.concatenate([levels for *_, levels in self.batches])
        return min(half_found(levels, margins > 1) for margins in self.margins(method, self.batches))

    def tuned(self):
        """pyKLIP with the choices that best show the first companions."""
        grid = [dict(zip(CHOICES, values, strict=True)) for values in product(*CHOICES.values())]
        methods = [partial(self.theirs, **settings) for settings in grid]
        return max(methods, key=lambda m: geometric_mean(self.margins(m, self.batches[:2]).clip(0.5)).max())


def half_found(levels, found):
    """The level at which a fitted probit curve crosses one half."""

    def cost(middle):
        return -special.log_ndtr(np.where(found, 1, -1) * (np.log(levels) - middle) / 0.35).sum()

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-2, 3), method="bounded").x))
