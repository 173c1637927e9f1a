"""A star and its companions, through the atmosphere and the instrument, exposure by exposure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s4hci.companion import Source, add_extended, sorted_light
from s4hci.companion.templates import planck
from s4hci.compute import each, free_memory, using
from s4hci.errors import InputError
from s4hci.geometry import offsets, to_detector
from s4hci.observation import Observation
from s4hci.simulation.aberrations import Aberrations, Lasting, wander
from s4hci.simulation.atmosphere import Atmosphere
from s4hci.simulation.optics import Camera, Coronagraph, HaloCamera, Pupil, phasor
from s4hci.simulation.presets import Preset, check, choose
from s4hci.simulation.spectrograph import Spectrograph

REFERENCE_SEED = 10**9
PSF_RADIUS = 6  # lambda/D, at the longest wavelength
SIGNS = np.array([1, -1], "f4")[:, None, None, None]  # an exposure is two instants, with fast errors reversed


def simulate(
    preset: str | Preset = "p1640", seed: int = 0, companions: Any = (), **overrides: Any
) -> Observation:
    """A simulated sequence of one star.

    Args:
        preset: "p1640", "gpi", "sphere", "charis", "jwst", or a `Preset`.
        seed: Chooses the speckles, the weather and the noise, none of which depend on the companions.
        companions: Point sources, which pass through the same optics as the star. A `Disk` or an image is
            added as `inject` adds it, without noise of its own.
        overrides: Any field of `Preset`, or `channels` for that many over the preset's band.
    """
    settings = choose(preset, overrides)
    check("seed", seed, int)
    companions, extended = sorted_light(companions)
    shape = (settings.exposures, len(settings.wavelengths), settings.size, settings.size)
    if (need := _bytes_needed(settings)) > free_memory():
        raise InputError(
            f"Simulating data of shape {shape} takes about {need / 1e9:.3g} GB, which is more than is free; "
            "give fewer exposures or channels, or a smaller size."
        )
    with using():
        night = Night(settings, seed)
        data = np.empty(shape, "f4")
        obs = night.describe(data)
        sources = [companion.source(obs) for companion in companions]

        def fill(exposure: int) -> None:
            data[exposure] = night.expose(exposure, sources)

        each(fill, range(settings.exposures), "Simulating")
        for light in extended:
            add_extended(data, obs, light)
    if not settings.dithers:
        return obs.replace(data=data)
    other = replace(settings, exposures=settings.dithers, pointing=settings.dither, rotation=0, dithers=0)
    return obs.replace(data=data, references=[simulate(other, REFERENCE_SEED + seed)])


def _bytes_needed(preset: Preset) -> float:
    """The data, the drift's screens, and the fields of one exposure in the pupil and on the detector."""
    frame, pupil, channels = preset.size**2, (2 * preset.reach) ** 2, len(preset.wavelengths)
    fields = channels * preset.samples_per_channel * (40 * frame + 150 * pupil)
    return preset.exposures * (4 * channels * frame + 40 * pupil) + fields


@dataclass(frozen=True)
class Wavefront:
    """What reaches the coronagraph in one exposure."""

    fields: np.ndarray  # (instant, sample, y, x): the coherent part
    core: np.ndarray  # (channel, 1, 1): electrons in that part
    halo: np.ndarray  # (channel, y lag, x lag): the rest, as electrons times coherence


class Night:
    """Everything that a seed decides."""

    def __init__(self, preset: Preset, seed: int) -> None:
        self.preset, self.seed = preset, seed
        self.pupil = Pupil(preset)
        lasting = Lasting(np.random.default_rng([preset.instrument_seed, 0]), self._rng(1), preset.shared)
        self.spectrograph = Spectrograph(preset, lasting)
        microns, samples = self.spectrograph.microns, self.spectrograph.samples
        self.aberrations = Aberrations(preset, self.pupil, samples, lasting, self._rng(2))
        self.atmosphere = Atmosphere(preset, self.pupil, self._rng(3))
        self.coronagraph = Coronagraph(self.pupil, preset.mask_radius, preset.resolution(samples))
        some = np.quantile(preset.resolution(microns), [0.1, 0.3, 0.5, 0.7, 0.9])
        self.transmission = Coronagraph(self.pupil, preset.mask_radius, some).transmission()
        self.science = self._cameras(np.arange(preset.size))
        self.grating = self._grating()
        self._point(self._rng(4))

        counts = planck(microns, preset.star_temperature) * microns
        self.counts = preset.photons * counts / np.mean(counts * self._sky(microns))

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _sky(self, microns: np.ndarray) -> np.ndarray:
        return np.mean([self.atmosphere.transmission(t, microns) for t in range(self.preset.exposures)], 0)

    def _cameras(self, pixels: np.ndarray) -> tuple[Camera, HaloCamera]:
        axis, resolution = self.pupil.axis, self.preset.resolution
        return (
            Camera(axis, axis, pixels, resolution(self.spectrograph.samples)),
            HaloCamera(self.pupil, pixels, resolution(self.spectrograph.microns)),
        )

    def _spot_ratio(self, microns: np.ndarray) -> np.ndarray:
        return self.preset.spot_ratio * (1.55 / microns) ** (2 * self.preset.phase_spots)

    def _grating(self) -> np.ndarray | float:
        """The factor on the field that makes the spots. A mirror's ripple flips, so its spots do not beat."""
        preset = self.preset
        spot = preset.spot_radius * np.exp(1j * np.radians(preset.spot_angle))
        if not preset.spots or max(abs(spot.real), abs(spot.imag)) > preset.reach + 3:
            return 1.0
        phases = 2 * np.pi * self.pupil.places * spot.conjugate()
        ripple = 2 * (np.cos(phases.real) + np.cos(phases.imag))
        depth = np.sqrt(self._spot_ratio(self.spectrograph.samples))[:, None, None]
        return (1 + (1j * SIGNS if preset.phase_spots else 1) * depth * ripple).astype("c8")

    def _point(self, rng: np.random.Generator) -> None:
        """Place the star on the mask and the mask on the detector, and state a centre."""
        preset, microns = self.preset, self.spectrograph.microns
        walk = wander(rng, preset.exposures, 0.7, 2) @ [1, 1j]
        pointing = preset.pointing / preset.pixel_scale * walk[:, None]
        motion = pointing + self.atmosphere.refraction(microns)
        common, by_channel, by_exposure = (
            rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((), microns.shape, (preset.exposures, 1))
        )
        error = preset.center_error * (0.6 * common + 0.37 * by_channel + 0.71 * by_exposure)
        middle = preset.size // 2 * (1 + 1j) + complex(*preset.offset)
        self.mask = middle - (motion + error if preset.registered else np.zeros_like(motion))
        stated = np.asarray(middle if preset.registered else middle + motion + error)
        self.center = np.stack([stated.real, stated.imag], -1)
        self.star = motion  # from the mask: (exposure, channel), and then (exposure, sample)
        self.star_samples = pointing + self.atmosphere.refraction(self.spectrograph.samples)

    def wavefront(self, exposure: int) -> Wavefront:
        preset, microns, rng = self.preset, self.spectrograph.microns, self._rng(5, exposure)
        mean, grain, covariance = self.atmosphere.residual(exposure, rng)
        shake = 2**0.5 * preset.jitter / preset.pixel_scale * np.exp(2j * np.pi * rng.random())
        tilt = (1e3 / preset.resolution(1.0) * (self.pupil.places * shake).real).astype("f4")
        fields = self.aberrations.field(exposure) * phasor(
            self.aberrations.wavenumbers * (mean + SIGNS * (grain + tilt))
        )
        counts = (self.counts * self.atmosphere.transmission(exposure, microns)).astype("f4")[:, None, None]
        squared = ((2e-3 * np.pi / microns) ** 2).astype("f4")[:, None, None]
        variance = covariance[0, self.pupil.size - 1]
        strehl = np.exp(-squared * variance)
        return Wavefront(
            fields, counts * strehl, counts * (np.exp(squared * (covariance - variance)) - strehl)
        )

    def psf(self) -> np.ndarray:
        """The star beside the mask, without noise: the mean over exposures spread through the night."""
        radius = int(np.ceil(PSF_RADIUS * self.preset.resolution(max(self.preset.wavelengths))))
        camera, halo = self._cameras(np.arange(-radius, radius + 1))
        middle = np.zeros(len(self.spectrograph.microns), complex)

        def image(exposure: int) -> np.ndarray:
            wave = self.wavefront(exposure)
            fields = camera(wave.fields * self.aberrations.stop, self.spectrograph.spread(middle))
            return wave.core * self.spectrograph.integrate(fields) + halo(wave.halo, middle)

        count = min(self.preset.exposures, 12)
        chosen = ((np.arange(count) + 0.5) * self.preset.exposures / count).astype(int)
        return self.spectrograph.extract(np.mean(each(image, chosen), 0)) / self.preset.gain

    def expose(self, exposure: int, sources: list[Source]) -> np.ndarray:
        """(channel, y, x): one exposure's data."""
        wave, spectrograph, (camera, halo) = self.wavefront(exposure), self.spectrograph, self.science
        mask = self.mask[exposure]
        distance = np.abs(offsets((self.preset.size,) * 2, (mask.mean().real, mask.mean().imag)))
        shadow = np.interp(distance, *self.transmission.T).astype("f4")

        def image(fields: np.ndarray, offset: complex) -> np.ndarray:
            place = self.star_samples[exposure] + offset
            fields = self.coronagraph(fields, place) * self.aberrations.stop
            core = spectrograph.integrate(camera(fields, spectrograph.spread(mask) + place))
            return wave.core * core + shadow * halo(wave.halo, mask + self.star[exposure] + offset)

        cube = image(wave.fields * self.grating, 0)
        for source in sources:
            offset = to_detector(source.offset, self.atmosphere.angles[exposure], self.preset.mirror)
            cube += source.contrast.astype("f4")[:, None, None] * image(wave.fields, offset)
        return spectrograph.record(cube, self._rng(6, exposure))

    def describe(self, data: np.ndarray) -> Observation:
        """The observation that holds these data."""
        preset, microns = self.preset, np.array(self.preset.wavelengths)
        return Observation(
            data,
            microns,
            psf=self.psf(),
            angles=self.atmosphere.angles,
            center=self.center,
            mask_radius=preset.mask_radius,
            pixel_scale=preset.pixel_scale,
            mirror=preset.mirror,
            diameter=preset.diameter,
            transmission=self.transmission,
            gain=preset.gain,
            exposure_times=np.full(preset.exposures, preset.exposure_time),
            epoch=preset.epoch,
            star_temperature=preset.star_temperature,
            center_error=preset.center_error,
            spot_ratio=self._spot_ratio(microns) if preset.spots else None,
            oriented=True,
            name=f"Simulated star {self.seed}",
            instrument=preset.instrument,
            conditions={
                "airmass": float(self.atmosphere.airmass.mean()),
                "seeing": float(self.atmosphere.seeing.mean()),
            },
            notes=("These data are simulated.",),
        )
