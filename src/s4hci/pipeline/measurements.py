"""Measurements at places of a scene."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from s4hci.companion import template_bank
from s4hci.inference.extended import with_extended_light
from s4hci.inference.search import Search, search
from s4hci.inference.spectra import cut_outs, measure_spectra
from s4hci.inference.systematics import systematic_errors
from s4hci.models.whitened import WhitenedS4
from s4hci.prepare.scene import Scene
from s4hci.results.measurement import Measurement


def measurements(
    scene: Scene, earlier: Search | None, places: list[complex], systematics: Mapping[str, Any] | None = None
) -> list[Measurement]:
    """`earlier` is a search of this scene, but for any reference stars. Only the default method's serves."""
    errors, origins = systematic_errors(scene.obs, systematics)
    if not places:
        return []
    if not (earlier and isinstance(earlier.fit.model, WhitenedS4)):
        model = WhitenedS4()
        again = partial(search, model, model, templates=template_bank(model.default_templates, scene.obs))
        earlier = with_extended_light(again(scene.less(None)), model, again)
    fit, spectra, evidence = measure_spectra(WhitenedS4(bin_channels=False), earlier, places)
    return [
        Measurement.of(
            earlier, spectrum, candidate, **images, systematics=dict(errors), provenance=dict(origins)
        )
        for spectrum, candidate, images in zip(
            spectra, evidence, cut_outs(earlier, fit, spectra, evidence), strict=True
        )
    ]
