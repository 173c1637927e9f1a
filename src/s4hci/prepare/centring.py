"""Where the star is, in every frame."""

from dataclasses import dataclass

import numpy as np

from s4hci.compute import each, using
from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare import speckles, spots
from s4hci.prepare.checks import named, require_speckles
from s4hci.prepare.glance import frames, typical
from s4hci.prepare.images import as_pairs, blur, ratio

CONVINCING = 7.0  # a correlation's peak over its scatter; chance gives about 4
WORST = 1.0  # pixels of error, beyond which a centre is refused
FLOOR = 0.02  # pixels: what interpolation between pixels leaves


@dataclass(frozen=True, eq=False)
class Centring:
    """The star's position.

    Attributes:
        center: (exposure, channel, 2): x and y.
        error: In pixels, along each axis.
        method: What it was measured from.
        spots: (exposure, channel, spot, 2): the satellite spots, if there are any.
    """

    center: np.ndarray
    error: float
    method: str
    spots: np.ndarray | None = None

    def apply(self, obs: Observation) -> Observation:
        """The observation with this centre."""
        return obs.replace(
            center=self.center,
            center_error=self.error,
            spots=self.spots,
            provenance={**obs.provenance, "center": self.method},
        )


def find_star(obs: Observation) -> Centring:
    """Find the star from its satellite spots or, failing those, from its speckles."""
    with using():
        found = _from_stated_spots(obs) or _from_frames(obs)
    inside = found and np.all((found.center >= 0) & (found.center <= np.subtract(obs.data.shape[:1:-1], 1)))
    if found is None or not inside or not found.error < WORST:
        raise InputError(
            f"The star cannot be found in {named(obs)}: neither satellite spots nor speckles fix it to "
            "within a pixel. Give the centre as (x, y)."
        )
    return found


def _from_stated_spots(obs: Observation) -> Centring | None:
    if (given := spots.stated(obs)) is None:
        return None
    pattern, places = given
    known = ~np.isnan(places).any(-1)
    return _from_spots(obs, pattern, np.nan_to_num(places), known.astype(float), "the stated positions of ")


def _from_frames(obs: Observation) -> Centring | None:
    require_speckles(obs)
    first, channels = typical(obs, 6)
    wavelengths, cube = obs.wavelengths, frames(obs, first, channels)
    textures = speckles.texture(cube)
    start, significance = speckles.symmetry(textures)
    symmetric = significance > CONVINCING
    if not symmetric:
        if len(channels) == 1:
            return None
        start, significance = _expansion(textures, wavelengths[channels], cube)
        if significance < CONVINCING:
            return None
    pattern = spots.main_pairs(spots.find_pattern(cube, wavelengths[channels], start))
    if len(pattern):
        pattern = spots.refined(cube, wavelengths[channels], start, pattern)
        places, strength = _follow_spots(obs, pattern, start, channels)
        weight = np.where(strength > 3, strength.clip(0, 20) ** 2, 0)
        if found := _from_spots(obs, pattern, places, weight):
            return found
    if symmetric:
        return _from_symmetry(obs, channels, textures, start)
    return _from_expansion(obs, channels, textures, start)


def _follow_spots(
    obs: Observation, pattern: np.ndarray, start: np.ndarray, channels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(exposure, channel, pair, 2) places of the spots, and (exposure, channel, pair) strengths."""

    def about(cube: np.ndarray, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        guesses = spots.expected(pattern, obs.wavelengths, center)
        places, strength = spots.measure(cube, guesses)
        error = (places - guesses)[..., 0] - (places - guesses)[..., 1]
        return places, strength.min(-1) * (
            np.abs(error) < 2 + 0.02 * np.abs(guesses[..., 0] - guesses[..., 1])
        )

    def follow(exposure: int) -> tuple[np.ndarray, np.ndarray]:
        cube = frames(obs, exposure)
        places, strength = about(cube, start)
        center = as_pairs(ratio((strength**2 * places.mean(-1)).sum(), (strength**2).sum()))
        if np.mean(strength > 5) < 0.25 or np.abs(center - start).max() > 1:  # the star has moved
            moved, significance = speckles.symmetry(speckles.texture(cube[channels]))
            if significance > CONVINCING:
                return about(cube, moved)
        return places, strength

    places, strength = zip(*each(follow, range(len(obs.data)), "Finding the star"), strict=True)
    return np.array(places), np.array(strength)


def _from_spots(
    obs: Observation, pattern: np.ndarray, places: np.ndarray, weight: np.ndarray, origin: str = ""
) -> Centring | None:
    if not weight.any():
        return None
    middles, arms = places.mean(-1), (places[..., 0] - places[..., 1]) / 2
    track, weight = fit_track(middles, weight, obs.wavelengths)
    microns = obs.wavelengths[:, None]
    pattern = pattern + ratio((weight * (arms / microns - pattern)).sum((0, 1)), weight.sum((0, 1)))
    misses, both = middles - track[..., None], weight.prod(-1) > 0
    if len(pattern) == 2 and both.any():
        # What the two pairs agree on is the star's own motion; what they do not is the error.
        first, second = misses[both].T
        shared, noise = np.mean(first * second.conj()).real, np.mean(np.abs(first - second) ** 2) / 4
        trust = shared / (shared + noise) if shared > 3 * noise / np.sqrt(both.sum()) else 0
        gap = (middles[..., :1] - middles[..., 1:]) / 2
        error = _rms(fit_track(gap, weight.min(-1, keepdims=True), obs.wavelengths)[0])
        error = np.hypot(error, np.sqrt(trust * noise / 2))
        track = track + trust * both * misses.mean(-1)
    else:
        # Speckles bias a lone pair alike in every channel, so its scatter does not average away.
        error = _rms(misses[weight > 0]) if np.count_nonzero(weight) > 3 else 0.1
    center = as_pairs(track)
    drawn = spots.expected(pattern, obs.wavelengths, center).reshape(*track.shape, -1)
    method = f"{origin}{'four' if len(pattern) == 2 else 'two'} satellite spots{_borrowed(weight)}"
    return Centring(center, float(np.hypot(error, FLOOR)), method, as_pairs(drawn))


def _from_symmetry(
    obs: Observation, channels: np.ndarray, textures: np.ndarray, start: np.ndarray
) -> Centring:
    def follow(exposure: int) -> tuple[np.ndarray, np.ndarray]:
        textures = speckles.texture(frames(obs, exposure, channels))
        center, significance = speckles.symmetry(textures)
        places, weight = np.zeros(len(obs.wavelengths), complex), np.zeros(len(obs.wavelengths))
        if significance > CONVINCING - 2 * (np.abs(center - start).max() < 1):
            places[channels] = [complex(*speckles.symmetry_near(image, center)) for image in textures]
            weight[channels] = textures.any((1, 2))
        return places, weight

    places, weight = map(np.array, zip(*each(follow, range(len(obs.data)), "Finding the star"), strict=True))
    track, weight = fit_track(places[..., None], weight[..., None], obs.wavelengths)
    parts = np.array(
        [
            np.mean([speckles.symmetry_near(image, start, wedge) for image in textures], 0)
            for wedge in speckles.quadrants(textures.shape, start)
        ]
    )
    error = np.linalg.norm([_error_of_mean(parts), _rms((places - track)[weight[..., 0] > 0]), FLOOR])
    return Centring(as_pairs(track), float(error), f"the speckles' point symmetry{_borrowed(weight)}")


def _expansion(textures: np.ndarray, wavelengths: np.ndarray, cube: np.ndarray) -> tuple[np.ndarray, float]:
    light = blur(speckles.tidy(cube).clip(0, 1).sum(0), 6)
    center = np.array(np.unravel_index(light.argmax(), light.shape)[::-1], float)
    for _ in range(4):
        center, significance = speckles.expansion(textures, wavelengths, center)
    return center, significance


def _from_expansion(
    obs: Observation, channels: np.ndarray, textures: np.ndarray, start: np.ndarray
) -> Centring:
    wavelengths = obs.wavelengths[channels]

    def follow(exposure: int) -> tuple[complex, bool]:
        cube = frames(obs, exposure, channels)
        center, significance = _expansion(speckles.texture(cube), wavelengths, cube)
        return complex(*center), significance > CONVINCING

    places, found = map(np.array, zip(*each(follow, range(len(obs.data)), "Finding the star"), strict=True))
    weight = np.broadcast_to(found[:, None, None], (*obs.data.shape[:2], 1)).astype(float)
    track, _ = fit_track(places[:, None, None] * weight, weight, obs.wavelengths)
    wedges = speckles.quadrants(textures.shape, start)
    parts = np.array([speckles.expansion(textures, wavelengths, start, wedge)[0] for wedge in wedges])
    # A drift with wavelength cannot be told from a shift of the centre: allow 0.1 px of it across the band.
    drift = 0.1 * wavelengths.mean() / np.ptp(wavelengths)
    method = f"the speckles' expansion with wavelength{_borrowed(weight)}"
    return Centring(as_pairs(track), float(np.hypot(_error_of_mean(parts), drift)), method)


def fit_track(
    places: np.ndarray, weight: np.ndarray, wavelengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The star's (exposure, channel) complex track through (exposure, channel, n) measurements.

    Each exposure has its own offset and slope with wavelength; all share a curvature. Outliers lose their
    weight, which is returned. An exposure with no measurement lies between its neighbours.
    """
    x = ratio(wavelengths - wavelengths.mean(), np.ptp(wavelengths) / 2)
    x = np.broadcast_to(x[:, None], places.shape[1:])
    seen = weight.any((1, 2))
    values, prior = places[seen], weight[seen] / weight.max()

    def fit(
        weight: np.ndarray, left: np.ndarray, term: np.ndarray, axes: tuple[int, ...], stiff: float
    ) -> np.ndarray:
        total = weight.sum(axes, keepdims=True)
        power = (weight * term**2).sum(axes, keepdims=True) + stiff * total
        return term * ratio((weight * term * left).sum(axes, keepdims=True), power)

    kept, inner, every = prior, (1, 2), (0, 1, 2)
    for _ in range(5):
        line = x - fit(kept, x, np.ones_like(x), inner, 0)
        bend = line**2 - fit(kept, line**2, np.ones_like(x), inner, 0)
        bend = bend - fit(kept, bend, line, inner, 0)
        track = fit(kept, values, np.ones_like(x), inner, 0)
        # The stiffness keeps a few neighbouring channels from swinging the far end of the band.
        for term, axes, stiff in ((line, every, 0.005), (bend, every, 0.01), (line, inner, 0.03)):
            track = track + fit(kept, values - track, term, axes, stiff)
        miss = np.abs(values - track) * np.sqrt(prior)
        scale = 3 * np.median(miss[prior > 0]) + 0.01
        kept = prior / (1 + (miss / scale) ** 4)
    weight = np.zeros_like(weight)
    weight[seen] = kept * (miss < 2 * scale)
    exposures = np.arange(len(places))
    return np.column_stack([np.interp(exposures, exposures[seen], at) for at in track[..., 0].T]), weight


def _borrowed(weight: np.ndarray) -> str:
    lost = np.count_nonzero(~weight.any((1, 2)))
    return f" ({lost} of {len(weight)} exposures take their neighbours' centre)" if lost else ""


def _rms(misses: np.ndarray) -> float:
    """Along each axis."""
    return float(np.sqrt(np.sum(np.abs(misses) ** 2) / max(2 * misses.size, 1)))


def _error_of_mean(parts: np.ndarray) -> float:
    return float(np.sqrt(parts.var(0, ddof=1).mean() / len(parts)))
