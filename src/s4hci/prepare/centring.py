"""Where the star is, in every frame."""

import math
from dataclasses import dataclass

import numpy as np

from s4hci.compute import each, using
from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare import speckles, spots
from s4hci.prepare.checks import named, require_speckles
from s4hci.prepare.images import as_pairs, blur, quantile, ratio, spread
from s4hci.prepare.raw import frames, typical

CONVINCING = 7.0  # a correlation's peak over its scatter; chance gives about 4
SURE = 20.0  # the same, beyond which point symmetry is trusted before the expansion
WORST = 1.0  # pixels of error, beyond which a centre is refused
STAGE = "Finding the star"
ASYMMETRY = 0.05  # pixels by which speckles pinned to the diffraction rings mislead
LOPSIDED = 0.3  # and by which a halo does
SYMMETRIC = 0.6  # the least correlation of the whole pattern with its own reflection
SYMMETRY, EXPANSION = "the speckles' point symmetry", "the speckles' expansion with wavelength"
PATTERN = "the symmetry of the star's whole pattern"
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


def centred(obs: Observation) -> Observation:
    """The observation with its centre stated, and with the spots and the error if that had to be found."""
    obs = obs.with_one_band()
    return obs if obs.has_center else obs.centring.apply(obs)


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
    return _from_spots(obs, pattern, np.nan_to_num(places), known.astype(float))


def locate(cube: np.ndarray, wavelengths: np.ndarray) -> tuple[np.ndarray, float, str] | None:
    """The star in a few channels of one exposure, its error, and what it was found from."""
    textures = speckles.texture(cube)
    start, significance = speckles.symmetry(textures)
    expanding = _expansion(textures, wavelengths, cube)
    # A small frame holds few speckles, and they can pair up about a wrong point.
    if expanding and (
        significance < CONVINCING
        or math.dist(start, expanding[0]) > max(WORST, 5 * expanding[1])
        or (significance < SURE and expanding[1] < WORST / 3)
    ):
        return *expanding, EXPANSION
    if significance < CONVINCING:
        # Under a segmented pupil they pair up about many points, and only the whole pattern tells which.
        whole = speckles.envelope(cube)
        middle = speckles.symmetry(whole)[0]
        if speckles.mirrored_likeness(whole, middle) < SYMMETRIC:
            return None
        if speckles.lone_source(cube) is not None and math.dist(start, middle) > WORST:
            return None
        if math.dist(start, middle) > WORST:
            return middle, math.hypot(_symmetry_error(whole, middle), LOPSIDED), PATTERN
    return start, math.hypot(_symmetry_error(textures, start), ASYMMETRY), SYMMETRY


def _symmetry_error(images: np.ndarray, center: np.ndarray) -> float:
    wedges = speckles.quadrants(images.shape, center)
    return _error_of_mean([speckles.symmetry_near(images, center, wedge).mean(0) for wedge in wedges])


def _from_frames(obs: Observation) -> Centring | None:
    require_speckles(obs)
    first, channels = typical(obs, 6)
    wavelengths, cube = obs.wavelengths[channels], frames(obs, first, channels)
    if not (located := locate(cube, wavelengths)):
        return None
    (start, error, method), textures = located, speckles.texture(cube)
    if len(pattern := spots.main_pairs(spots.find_pattern(cube, wavelengths, start))):
        pattern = spots.refined(cube, wavelengths, start, pattern)
        places, strength, lopsided = _follow_spots(obs, pattern, start, channels)
        weight = np.where(strength > 3, strength.clip(0, 20) ** 2, 0)
        if found := _from_spots(obs, pattern, places, weight, lopsided):
            if not (method == SYMMETRY and weight[first].any()):
                return found
            gap = (speckles.symmetry_near(textures, start) - found.center[first, channels]).mean(0)
            return _weighed_against(found, gap, error)
    return _from_speckles(obs, channels, textures, start, error, method)


def _follow_spots(
    obs: Observation, pattern: np.ndarray, start: np.ndarray, channels: np.ndarray
) -> list[np.ndarray]:
    """What `spots.measure` gives, for every exposure."""

    def follow(exposure: int) -> tuple[np.ndarray, ...]:
        cube = frames(obs, exposure)
        places, strength, _ = measured = spots.measure(cube, spots.expected(pattern, obs.wavelengths, start))
        center = as_pairs(ratio((strength**2 * places.mean(-1)).sum(), (strength**2).sum()))
        if np.mean(strength > 5) < 0.25 or np.abs(center - start).max() > 1:  # the star has moved
            moved, significance = speckles.symmetry(speckles.texture(cube[channels]))
            if significance > CONVINCING:
                return spots.measure(cube, spots.expected(pattern, obs.wavelengths, moved))
            if np.abs(center - start).max() > 1 and np.mean(strength > 5) < 0.25:
                return places, 0 * strength, measured[2]
        return measured

    return [np.array(part) for part in zip(*each(follow, range(len(obs.data)), STAGE), strict=True)]


def _weighed_against(found: Centring, gap: np.ndarray, error: float) -> Centring:
    """Move towards the speckles' point of symmetry, `gap` away, as far as the two errors say."""
    assert found.spots is not None
    # A gap too wide for both errors shows that the spots' error, which rests on few numbers, is too small.
    variance = max(found.error**2, float(gap @ gap) / 3 - error**2)
    share = variance / (variance + error**2) * (np.abs(gap).max() < 0.7)
    error = float(np.sqrt((1 - share) * variance if share else found.error**2))
    return Centring(found.center + share * gap, error, found.method, found.spots + share * gap)


def _from_spots(
    obs: Observation,
    pattern: np.ndarray,
    places: np.ndarray,
    weight: np.ndarray,
    lopsided: np.ndarray | None = None,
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
    if lopsided is not None:
        # Speckles that beat with a pair brighten one spot, dim the other, and move both the same way.
        beating = ratio((weight * lopsided).sum((0, 1)), weight.sum((0, 1)))
        error = np.sqrt((error**2 + np.mean(beating**2) / len(pattern)) / 2)
    origin = "the stated positions of " if lopsided is None else ""
    center = as_pairs(track)
    drawn = spots.expected(pattern, obs.wavelengths, center).reshape(*track.shape, -1)
    method = f"{origin}{'four' if len(pattern) == 2 else 'two'} satellite spots{_borrowed(weight)}"
    return Centring(center, float(np.hypot(error, FLOOR)), method, as_pairs(drawn))


def _from_speckles(
    obs: Observation,
    channels: np.ndarray,
    reference: np.ndarray,
    start: np.ndarray,
    error: float,
    method: str,
) -> Centring | None:
    """Follow the speckles from exposure to exposure, which is surer than finding the star in each."""
    exposures, symmetric = len(obs.data), method == SYMMETRY
    judges = spread(exposures, 8 if symmetric else 0)

    def follow(exposure: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        textures = speckles.texture(frames(obs, exposure, channels))
        moved, significance = speckles.displacement(textures, reference)
        alike = significance > CONVINCING or np.sum(textures * reference) > np.sum(reference**2) / 2
        seen, origin = textures.any((1, 2)) & alike, np.full(moved.shape, np.nan)
        if exposure in judges and seen.any():
            origin[seen] = (speckles.symmetry_near(textures, start + np.median(moved[seen], 0)) - moved)[seen]
        elif symmetric and not seen.any():  # other speckles, as on another night
            center, significance = speckles.symmetry(textures)
            moved[:], seen = center - start, textures.any((1, 2)) & (significance > CONVINCING)
        return moved, np.asarray(seen), origin

    moved, seen, origins = map(np.array, zip(*each(follow, range(exposures), STAGE), strict=True))
    origin = quantile(np.moveaxis(origins, 0, -1), 0.5)
    places, weight = np.zeros((*obs.data.shape[:2], 1), complex), np.zeros((*obs.data.shape[:2], 1))
    places[:, channels, 0] = (moved + np.where(np.isnan(origin), start, origin)) @ [1, 1j]
    weight[:, channels, 0] = seen
    if not seen.any():
        return None
    track, weight = fit_track(places, weight, obs.wavelengths)
    # With no spots among them, the pinned speckles weigh more.
    error = math.hypot(error, 1.5 * ASYMMETRY, _rms((places - track[..., None])[weight > 0]))
    return Centring(as_pairs(track), error, method + _borrowed(weight))


def _expansion(
    textures: np.ndarray, wavelengths: np.ndarray, cube: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """The point from which the speckles expand and its error, if they do."""
    if np.ptp(wavelengths) == 0:
        return None
    light = blur(speckles.tidy(cube).clip(0, 1).sum(0), 6)
    center = np.array(np.unravel_index(light.argmax(), light.shape)[::-1], float)
    for _ in range(4):
        last = center
        center, significance = speckles.expansion(textures, wavelengths, last)
    if significance < CONVINCING or np.abs(center - last).max() > 0.2:
        return None
    wedges = speckles.quadrants(textures.shape, center)
    error = _error_of_mean([speckles.expansion(textures, wavelengths, center, wedge)[0] for wedge in wedges])
    # A drift with wavelength cannot be told from a shift of the centre: allow 0.1 px of it across the band.
    return center, float(np.hypot(error, 0.1 * wavelengths.mean() / np.ptp(wavelengths)))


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


def _error_of_mean(parts: list[np.ndarray]) -> float:
    return float(np.sqrt(np.var(parts, 0, ddof=1).mean() / len(parts)))
