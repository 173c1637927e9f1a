"""What a search could have found, in the user's terms."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from astropy.table import QTable

from s4hci.companion import ring_throughput
from s4hci.errors import InputError
from s4hci.geometry import profile_at
from s4hci.inference.limits import Completeness
from s4hci.inference.starlight import photon_noise, raw_contrast, starlight
from s4hci.results.tables import as_grid, described, in_janskys, in_other_units, sky_facts

SIGMAS = 5.0
STEPS_PER_DECADE = 20  # of the contrasts at which completeness is given


@dataclass(frozen=True, eq=False, repr=False)
class Limits:
    """Detection limits. A contrast is the mean over channels, and is NaN where no limit can be stated.

    Attributes:
        curve: A row for each template and separation. `contrast` is where the significance reaches 5, on
            average round the ring; `reason` says why it is NaN. Each column has a description.
        maps: (template, y, x): the same contrast at each place, on the grid of the detection's maps. It
            is NaN where nothing was searched, on a detected companion, and where there is no throughput.
        completeness: (template, separation, contrast): the share of companions that would be detected,
            of those at searched places.
        templates: Their names.
        separations: Those of the curve and the completeness, in pixels.
        contrasts: Those of the completeness.
        false_alarm_probability: Over the whole search, at which the completeness holds.
        threshold: The significance that has this probability.
        center: The star in the maps, (x, y).
        mask_radius: Of the coronagraph, in pixels.
        method: The speckle model and its settings.
        fwhm: The width of a resolution element, in pixels.
        pixel_scale: Milliarcseconds per pixel, where known.
        oriented: Whether North is up and East left in the maps.
        relative: Whether contrasts are only relative, for want of the star's flux.
        name: Of the star.
        notes: What a reader of the limits should know, beyond the detection's own notes.
        parallax: Of the star in mas, where it was given.
        chance: With a grid of masses: a row for each mass and semi-major axis, with the `probability` of
            detection for random orbits.
    """

    curve: QTable
    maps: np.ndarray
    completeness: np.ndarray
    templates: tuple[str, ...]
    separations: np.ndarray
    contrasts: np.ndarray
    false_alarm_probability: float
    threshold: float
    center: np.ndarray
    mask_radius: float
    method: str
    fwhm: float
    pixel_scale: float | None
    oriented: bool
    relative: bool
    name: str
    notes: tuple[str, ...]
    parallax: float | None = None
    chance: QTable | None = None

    @classmethod
    def of(cls, model: Completeness, span: tuple[float, float], false_alarm_probability: float) -> Self:
        """From the least to the greatest separation in `span`."""
        search, scene, snr = model.search, model.search.scene, model.sensitivity.snr
        threshold = search.false_alarms.threshold(false_alarm_probability)
        curve = _curve(model, threshold)
        contrasts = _grid(curve["contrast_50"])
        stated = search.clear & (scene.separation >= span[0]) & (scene.separation <= span[1]) & (snr > 0)
        shares = [model.at(contrast, threshold) for contrast in contrasts[:, None, None]]
        return cls(
            curve=curve,
            maps=model.needed(SIGMAS, scene.separation) / np.where(stated, snr, np.nan),
            completeness=np.stack(shares, 2) if shares else np.empty((*model.snr.shape[:2], 0)),
            templates=tuple(template.name for template in search.maps.templates),
            separations=model.separations,
            contrasts=contrasts,
            false_alarm_probability=float(false_alarm_probability),
            threshold=threshold,
            center=np.array(scene.obs.center),
            mask_radius=float(scene.obs.mask_radius or 0),
            method=repr(search.fit.model),
            notes=_notes(curve, len(search.detections)),
            **sky_facts(scene),
        )

    @property
    def axis(self) -> Any:
        """What the plots need to know of the axes."""
        from s4hci.plots.curves import Axis

        label = "Flux density (Jy)" if in_janskys(self.curve, self.relative) else ""
        return Axis(self.separations, self.mask_radius, self.pixel_scale, self.relative, self.parallax, label)

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A figure: "limits", "completeness" or, with a grid of masses, "chance"."""
        from s4hci.plots import curves, draw, epochs

        axis = self.axis

        def completeness(canvas: Any, template: str | None = None) -> None:
            template = self.templates[0] if template is None else template
            if template not in self.templates:
                raise InputError(f"The template {template!r} was not searched; give one of {self.templates}.")
            shares, curve = (
                self.completeness[self.templates.index(template)],
                self.curve[self.curve["template"] == template],
            )
            curves.completeness(canvas, axis, curve, self.contrasts, shares, self.false_alarm_probability)

        kinds: dict[str, Any] = {
            "limits": partial(curves.limits, axis=axis, curve=self.curve),
            "completeness": completeness,
        }
        if self.chance is not None:
            kinds["chance"] = lambda canvas: epochs.chance(
                canvas, *as_grid(self.chance, 100), "Chance of detection (%)", 100
            )
        return draw(kinds, kind, **options)

    def __repr__(self) -> str:
        stated = self.curve["contrast"][np.isfinite(self.curve["contrast"])]
        depth = f"down to a contrast of {stated.min():.2g}" if len(stated) else "none can be stated"
        return f"<Limits for {', '.join(self.templates)}: {depth}>"


def _curve(model: Completeness, threshold: float) -> QTable:
    search, separations = model.search, model.separations
    scene, obs, light = search.scene, search.scene.obs, starlight(search.scene.obs, separations)
    contrast, templates = model.needed(SIGMAS, separations) / model.snr.mean(2), search.maps.templates
    stated = np.isfinite(contrast)
    mask_radius = obs.mask_radius or 0
    reasons = {
        "": stated,
        "under the mask": separations < mask_radius,
        "too near the mask to search": separations < min(scene.separations[0], mask_radius + scene.fwhm),
        "not searched": model.coverage == 0,
    }
    meaning = "mean over channels" + ", relative: the star's flux is unknown" * obs.relative
    columns = {
        "template": (np.array([[template.name] for template in templates]), None, "the spectrum"),
        "separation": (separations, ".1f", "pixels"),
        "contrast": (contrast, ".3g", f"at which the significance is {SIGMAS:g}; {meaning}"),
        "contrast_50": (
            model.contrast(0.5, threshold),
            ".3g",
            "at which half of all companions are detected",
        ),
        "contrast_95": (model.contrast(0.95, threshold), ".3g", "at which 95 % are detected"),
        "throughput": (
            np.where(stated, profile_at(model.sensitivity.throughput, separations), np.nan),
            ".2f",
            "the share of a faint source that the coronagraph and the model leave in the residual images",
        ),
        "coverage": (model.coverage, ".2f", "the share of the ring for which the limits hold"),
        "raw_contrast": (raw_contrast(obs, light), ".3g", "the median starlight, over the PSF's peak"),
        "near_mask": (
            scene.near_mask(separations),
            None,
            "the coronagraph dims a source by an unknown amount",
        ),
        "reason": (np.select(list(reasons.values()), list(reasons), "no throughput"), None, "for a NaN"),
    }
    if obs.gain:
        floor = SIGMAS * photon_noise(obs, light, np.array([template.contrast for template in templates]))
        floor /= np.where(stated, ring_throughput(obs, separations), np.nan)
        columns["photon_limit"] = (floor, ".3g", "the contrast if only the star's photon noise were left")
    columns |= in_other_units(obs, separations, contrast)
    return described(
        {
            name: (np.broadcast_to(c[0], contrast.shape, subok=True).ravel(), *c[1:])
            for name, c in columns.items()
        }
    )


def _grid(halfway: np.ndarray) -> np.ndarray:
    """Contrasts from well below the deepest limit to well above the shallowest."""
    if not np.isfinite(halfway).any():
        return np.empty(0)
    low, high = STEPS_PER_DECADE * np.log10([np.nanmin(halfway) / 4, np.nanmax(halfway) * 4])
    return 10 ** (np.arange(np.floor(low), np.ceil(high) + 1) / STEPS_PER_DECADE)


def _notes(curve: QTable, companions: int) -> tuple[str, ...]:
    notes = []
    stated = curve[np.isfinite(curve["contrast"])]
    if companions:
        notes.append("The detected companions were taken out before the limits were measured.")
    if stated["near_mask"].any():
        notes.append(
            f"The coronagraph's transmission is unknown, so the limits out to "
            f"{stated['separation'][stated['near_mask']].max():.0f} px may be too deep."
        )
    if np.any(stated["coverage"] < 0.9):
        least = stated["coverage"].min()
        notes.append(f"The limits hold for searched places, which are as little as {least:.0%} of a ring.")
    return tuple(notes)
