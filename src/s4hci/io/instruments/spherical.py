"""SPHERE from the spherical pipeline: a folder of bundled cubes, which are not centred."""

import numpy as np

from s4hci.errors import InputError
from s4hci.io.draft import Draft, Planes, beside, undithered
from s4hci.io.files import File, main_image
from s4hci.io.instruments import sphere
from s4hci.io.instruments.common import need, only_cube
from s4hci.io.sequence import WAVELENGTH_FIRST
from s4hci.io.text import Table

ANAMORPHISM = {"IFS": (1.0011, 1.0059), "IRDIS": (1.0, 1.0062)}  # the stretches of x and y that undo it


def recognises(file: File) -> bool:
    if file.stem not in ("coro_cube", "center_cube"):
        return False
    marks = (f"{_kind(file)}_parallactic_angles", f"{_kind(file)}_ivar_cube", "image_centers_fitted_robust")
    table = file.path.with_name(f"frames_info_{_kind(file)}.csv")
    return table.is_file() or any(beside(file.path, name) for name in marks)


def choose(files: list[File]) -> list[File]:
    """With the waffle on throughout, the centre frames outnumber the others, and are the science."""
    if len({file.path.parent for file in files}) != 1:
        return files
    return [max(files, key=lambda file: (file.shape[1:2], _kind(file) == "coro"))]


def describe(draft: Draft) -> None:
    cube = only_cube(draft)
    kind, shape = _kind(cube), cube.image(draft.values.get("hdu")).shape
    exposures = shape[1] if len(shape) == 4 else 1
    draft.offer("axes", WAVELENGTH_FIRST, "spherical's format")
    need(draft, "wavelengths", beside(cube.path, "wavelengths"), "wavelengths.fits")
    table = sphere.frames(draft, cube.path.with_name(f"frames_info_{kind}.csv"))
    angles = beside(cube.path, f"{kind}_parallactic_angles") or (table.path if table else None)
    need(draft, "angles", angles, f"{kind}_parallactic_angles.fits")
    sphere.describe_frames(draft, table, exposures)
    if path := beside(cube.path, f"{kind}_ivar_cube"):
        image = main_image(path)
        if image.shape != shape and "variance" not in draft.values:
            raise InputError(f"{path} has shape {image.shape}, but the cube has {shape}; bundle them again.")
        if draft.offer("variance", Planes([image], -1), f"the inverse variance in {path.name}"):
            draft.used.append(path)
    waffles = (
        table if kind == "center" else sphere.frames(draft, cube.path.with_name("frames_info_center.csv"))
    )
    if sphere.is_irdis(draft) and len(moves := sphere.dithers(table)) in (1, exposures):
        draft.dithers = moves, sphere.dithers(waffles)
    if not cube.get("SPHERICAL ANAMORPHISM APPLIED"):
        stretch = np.diag(ANAMORPHISM["IRDIS" if sphere.is_irdis(draft) else "IFS"])
        draft.offer("distortion", stretch, "the anamorphism, which spherical leaves in")
    _psf(draft, kind, table)
    _center(draft, kind, shape[0], exposures, len(waffles.cells) if waffles else 0)


def _kind(file: File) -> str:
    return "center" if file.stem == "center_cube" else "coro"


def _psf(draft: Draft, kind: str, science: Table | None) -> None:
    """The calibrated PSF is scaled to the centre frames' exposure time, and the plain flux frames to none."""
    cube = draft.first.path
    if draft.offer("psf", beside(cube, "psf_cube_for_postprocessing")):
        other = "center"
    elif draft.offer("psf", beside(cube, "flux_cube")):
        other = "flux"
    else:
        return
    table = science if other == kind else sphere.frames(draft, cube.with_name(f"frames_info_{other}.csv"))
    own, its = (np.median(sphere.column(one, "DET SEQ1 DIT")) for one in (science, table))
    # Only the calibrated PSF was divided by its filter's transmission, and the science frames never are.
    passed = sphere.attenuation(draft, science) / (sphere.attenuation(draft, table) if other == "flux" else 1)
    scale = (1.0 if other == kind else own / its) * passed[:, None, None]
    if np.all(scale > 0):
        draft.offer("psf_scale", scale, "the exposure times and the neutral-density filters")
    elif "psf_scale" not in draft.values:
        note = "The PSF's exposure time or attenuation is unknown, so contrasts are relative. Give psf_scale."
        draft.offer("relative", True, f"frames_info_{other}.csv does not calibrate the PSF", note)


def _center(draft: Draft, kind: str, channels: int, exposures: int, waffles: int) -> None:
    path = beside(draft.first.path, "image_centers_fitted_robust")
    if path is None or "center" in draft.values:
        draft.offer("waffle", beside(draft.first.path, "center_cube") if kind == "coro" else None)
        return
    centers = main_image(path).load()
    if centers.ndim != 3 or centers.shape[::2] != (channels, 2):
        raise InputError(f"{path} has shape {centers.shape}; give ({channels}, frames, 2), or give center.")
    draft.used.append(path)
    known = np.isfinite(centers).all(2).T
    if not known.any():
        return
    # Channels without light have no fit, and neither may a whole frame.
    centers = np.array([_filled(frame) for frame in centers.swapaxes(0, 1)])
    if len(centers) == exposures and (kind == "center" or waffles not in (0, exposures)):
        draft.offer("center", _filled(centers.reshape(exposures, -1)).reshape(centers.shape), path.name)
        return
    center, drift = undithered(draft, centers)  # taken before and after the science, however many they are
    draft.offer("center", center, f"the mean of {path.name}")
    draft.offer("center_error", drift or None, "the drift between centre frames")


def _filled(rows: np.ndarray) -> np.ndarray:
    """With each row that holds NaN interpolated from the others, if there are any."""
    good = np.flatnonzero(np.isfinite(rows).all(1))
    if not good.size:
        return rows
    return np.column_stack([np.interp(np.arange(len(rows)), good, column[good]) for column in rows.T])
