"""Any of pyKLIP's `Data` objects. It is known by its attributes, so pyKLIP is never imported."""

from pathlib import Path
from typing import Any

import numpy as np

from s4hci.errors import InputError
from s4hci.io.draft import Draft
from s4hci.io.files import File
from s4hci.io.generic import sky_of

SOURCE = "the pyKLIP dataset"


def is_dataset(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("input", "centers", "PAs", "wvs"))


def describe(draft: Draft, dataset: Any) -> None:
    draft.cubes, order = [File(Path(SOURCE))], _order(dataset)
    microns, data = np.asarray(dataset.wvs, float)[order].mean(0), np.asarray(dataset.input)
    in_order = np.array_equal(order.ravel(), np.arange(len(data)))
    values = {
        "data": data.reshape(*order.shape, *data.shape[1:]) if in_order else data[order],
        "wavelengths": microns,
        "angles": np.asarray(dataset.PAs, float)[order[:, 0]],
        "center": np.asarray(dataset.centers, float)[order],
        "mirror": bool(getattr(dataset, "flipx", False)),
        "mask_radius": float(getattr(dataset, "IWA", 0) or 0) or None,
        "instrument": type(dataset).__name__.removesuffix("Data").removesuffix("Generic") or None,
    }
    wcs = next(iter(np.ravel(np.array(getattr(dataset, "wcs", None), object))), None)
    if wcs is not None and wcs.has_celestial and (scale := sky_of(wcs.celestial).scale) < 1000:
        values["pixel_scale"] = scale
    if "psf" not in draft.values:
        values |= _psf(dataset, order)
    for name, value in values.items():
        draft.offer(name, value, SOURCE)
    draft.in_step.update(values)


def _order(dataset: Any) -> np.ndarray:
    """(exposure, channel): each frame's index. Wavelengths may differ a little between exposures."""
    microns = np.asarray(dataset.wvs, float)
    for labels, axis in ((microns, 1), (np.asarray(dataset.filenums), 0)):
        groups = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels.tolist())]
        if len({len(group) for group in groups}) == 1:
            order = np.stack(groups, axis)
            angles = np.asarray(dataset.PAs, float)[order]
            if np.ptp(angles, axis=1).max() < 1e-3 and np.ptp(microns[order] / microns[order[0]]) < 0.02:
                return (
                    order
                    if axis == 0 or _monotonic(microns[order[0]])
                    else order[:, microns[order[0]].argsort()]
                )
    raise InputError(f"The exposures of {SOURCE} do not all have the same wavelengths; give whole cubes.")


def _monotonic(values: np.ndarray) -> bool:
    return len(set(np.sign(np.diff(values)))) <= 1


def _psf(dataset: Any, order: np.ndarray) -> dict[str, Any]:
    """pyKLIP's PSFs give only the shape. The star's peak is `dn_per_contrast`, where that is known."""
    psf, peaks = getattr(dataset, "psfs", None), getattr(dataset, "dn_per_contrast", None)
    if psf is None or np.size(psf) != order.shape[1] * np.prod(np.shape(psf)[-2:]):
        return {}
    psf = np.reshape(psf, (-1, *np.shape(psf)[-2:]))
    if peaks is None or np.size(peaks) != order.size or not np.all(np.asarray(peaks) > 0):
        return {"psf": psf, "relative": True}
    peaks = np.ravel(peaks)[order]
    usual = np.median(peaks, 0)
    psf = psf * (usual / np.nanmax(psf, (1, 2)))[:, None, None]
    return {"psf": psf, "star_flux": np.median(peaks / usual, 1)}
