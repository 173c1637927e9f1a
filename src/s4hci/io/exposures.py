"""Values with an entry per exposure, each brought to its own exposure."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from s4hci.errors import InputError
from s4hci.io import chronology
from s4hci.io.draft import Draft, PerFile
from s4hci.io.sequence import WAVELENGTH_FIRST, Layout
from s4hci.io.side_files import read_rows
from s4hci.io.values import checked, column_of


def per_exposure(draft: Draft, layout: Layout, counts: list[int], listed: list[Path]) -> dict[str, Any]:
    """Angles, exposure times, fluxes and centres, in the order of the exposures."""
    total, found, lists = sum(counts), {}, []
    for name, unit in (("angles", u.deg), ("exposure_times", u.s), ("star_flux", u.one)):
        if isinstance(value := draft.values.get(name), PerFile):
            found[name] = np.repeat(value, counts) if len(value) == len(counts) else np.full(total, value[0])
        elif value is not None:
            column = column_of(draft, name, unit)
            found[name] = column.to(unit)
            if column.owners and len(draft.cubes) == total > 1:
                assert isinstance(value, Path)
                found[name] = found[name][chronology.matched(draft.cubes, column.owners, value)]
            elif found[name].size == 1 and name != "angles":
                found[name] = np.repeat(found[name], total)
            else:
                lists.append(name)
            checked(draft, data=np.zeros((total, 1, 1, 1)), wavelengths=1, **{name: found[name]})
    if np.any(found.get("exposure_times", 1) <= 0):
        raise InputError(
            f"{draft.first.path}: exposure_times ({draft.sources['exposure_times']}) must be above 0; "
            "give each exposure's, in seconds."
        )
    if "center" in draft.values:
        found["center"] = _center(draft, layout, total)
        if np.ndim(found["center"]) == 3 and len(found["center"]) == total and _by_hand(draft, "center"):
            lists.append("center")
    lists = [name for name in lists if name not in draft.in_step and np.ptp(found[name], axis=0).any()]
    if lists and len(counts) > 1:
        angles = found["angles"] if "angles" in lists else None
        places, order = chronology.pairing(draft.cubes, counts, listed, angles, draft.values.get("order"))
        for name in lists:
            found[name] = found[name][places]
            draft.sources[name] += f", listed in {order} order"
    if "angles" in found:
        if not draft.verbatim:
            found["angles"] = np.unwrap(found["angles"], period=360)
        if draft.clockwise:
            found["angles"] = -found["angles"]
        if draft.values.get("negate_angles"):
            found["angles"] = -found["angles"]
            draft.sources["angles"] += ", then negated on request"
    elif total > 1:
        draft.notes.append("No angles were given, so the field is taken not to rotate.")
    return found


def _by_hand(draft: Draft, name: str) -> bool:
    return draft.given(name) or isinstance(draft.values[name], Path)


def _center(draft: Draft, layout: Layout, exposures: int) -> Any:
    """Rows of (x, y) may be one per channel or one per exposure."""
    value = draft.values["center"]
    center = read_rows(value).values if isinstance(value, Path) else value
    with suppress(TypeError, ValueError):  # else the observation will say what is wrong
        center = center if isinstance(center, u.Quantity) else np.array(center, float)
    if not isinstance(center, np.ndarray):
        return center
    if center.size == 2 and center.ndim < 3:
        return center.ravel()
    if center.ndim == 2 and len(center) == layout.channels == exposures:
        raise InputError(
            f"center ({draft.sources['center']}) has {exposures} rows, which may be channels or exposures; "
            "give an array of shape (exposure, channel, 2)."
        )
    if center.ndim == 2 and len(center) in (layout.channels, exposures):
        return center[None] if len(center) == layout.channels else center[:, None]
    swapped = isinstance(value, Path) and layout.axes == WAVELENGTH_FIRST
    return center.swapaxes(0, 1) if swapped and center.shape == (layout.channels, exposures, 2) else center
