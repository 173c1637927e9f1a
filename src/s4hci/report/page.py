"""The report, and the summary that a notebook shows."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.colors import Normalize
from PIL import Image

from s4hci.inference.false_alarms import DETECTION_LEVEL
from s4hci.inference.vetting import DOUBTFUL
from s4hci.plots import png
from s4hci.plots.maps import balanced, stretch
from s4hci.plots.style import colours, power, searched_reach
from s4hci.prepare.images import square
from s4hci.results import text
from s4hci.results.detection import Detection
from s4hci.results.measurement import Measurement
from s4hci.results.result import Result
from s4hci.text import STAMP, counted, printable


def report(result: Result, pictures: Mapping[str, bytes]) -> str:
    """One page that needs no other file. `pictures` are its figures as PNG, by the names of their files."""
    return render(
        "report.html",
        result=result,
        found=result.detection,
        pictures=pictures,
        cards=_cards(result),
        channels=_channels(result),
    )


def summary(found: Detection, result: Result | None = None) -> str:
    pictures = [png(found.plot(), 90)] + ([png(result.plot("limits"), 90)] if result else [])
    notes = (*result.warnings, *result.notes) if result else found.notes
    return render("summary.html", found=found, pictures=pictures, notes=notes)


def render(template: str, **values: Any) -> str:
    """A file of `templates/`, with every value escaped."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("s4hci.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "text": text,
        "level": DETECTION_LEVEL,
        "stamp": STAMP,
        "counted": counted,
        "printable": printable,
    }
    environment.filters |= {"uri": _uri, "scientific": _scientific}
    return environment


def _uri(picture: bytes) -> Markup:
    return Markup(f"data:image/png;base64,{b64encode(picture).decode()}")


def _scientific(value: float, digits: int = 1) -> str:
    mantissa, _, exponent = f"{value:.{digits}e}".partition("e")
    return f"{mantissa} × {power(int(exponent))}" if exponent else "unknown"


def _pixels(image: np.ndarray, name: str, norm: Normalize) -> bytes:
    """An image as PNG, pixel for pixel with y upward. It has a palette, whose last colour is for NaN."""
    levels = np.ma.masked_invalid(norm(image[::-1])).clip(0, 1) * 254
    picture = Image.fromarray(levels.round().filled(255).astype("u1"))
    picture.putpalette(colours(name)(np.append(np.linspace(0, 1, 255), np.nan), bytes=True)[:, :3].tobytes())
    picture.save(buffer := BytesIO(), "png", compress_level=3)
    return buffer.getvalue()


def _cards(result: Result) -> list[dict[str, Any]]:
    cards = []
    for index, (row, vetting) in enumerate(zip(result.candidates, result.vettings, strict=False)):
        whole = vetting.cut_outs["All data"]
        top = np.max(whole, where=np.isfinite(whole), initial=5)
        one = result.measurements[index] if index < len(result.measurements) else None
        norm = Normalize(-0.3 * top, top)
        cards.append(
            {
                "rank": index + 1,
                "row": row,
                "checks": vetting.checks.values(),
                "doubts": [check for check in vetting.checks.values() if check.verdict == DOUBTFUL],
                "cut_outs": {name: _pixels(cut, "magma", norm) for name, cut in vetting.cut_outs.items()},
                "norm": norm,
                "measured": _measured(one) if one else {},
                "notes": [note for note in one.notes if note not in result.notes] if one else [],
            }
        )
    return cards


def _measured(one: Measurement) -> dict[str, str]:
    """Errors include the systematics that are known."""
    band, flux = one.band(), "Relative flux" if one.relative else "Contrast"
    if not one.detected:
        return {f"{flux}, upper limit": _scientific(band["upper_limit"])}
    separation, angle = np.sqrt(one.polar_covariance().diagonal())
    scale, digits, unit = (one.pixel_scale, 1, "mas") if one.pixel_scale else (1, 2, "px")
    error = np.hypot(one.contrast_error, np.nan_to_num(one.systematics["star_flux"]) * one.contrast)
    values = {
        "Separation": f"{one.separation * scale:.{digits}f} ± {separation * scale:.{digits}f} {unit}",
        "Position angle" if one.oriented else "Detector angle": f"{one.position_angle:.2f} ± {angle:.2f}°",
        f"{flux}, mean over channels": f"{_scientific(one.contrast, 2)} ± {_scientific(error)}",
    }
    if np.isfinite(band["delta_mag"]):
        values["Δ magnitude, of all the light in the band"] = (
            f"{band['delta_mag']:.2f} ± {band['delta_mag_error']:.2f}"
        )
    return values


def _channels(result: Result) -> dict[str, Any]:
    """The slider's frames, cropped to the search, and the detections' places in per cent of them."""
    found, cubes = result.detection, result.cubes
    reach = int(searched_reach(np.isfinite(found.significance), found.center)) + 2
    side, (x, y) = 2 * reach + 1, np.rint(found.center).astype(int)

    def cropped(image: np.ndarray) -> np.ndarray:
        return square(image, x, y, reach)

    frames = [
        {
            "microns": microns,
            "data": _pixels(data, "magma", stretch(data)),
            "residual": _pixels(left, "RdBu_r", balanced(left)),
            "snr": _pixels(snr, "RdBu_r", Normalize(-5, 5)),
        }
        for microns, data, left, snr in zip(
            cubes.wavelengths,
            *(map(cropped, c) for c in (cubes.data, cubes.residual, cubes.snr)),
            strict=True,
        )
    ]
    marks = [
        (50 + 100 * (row["x"] - x) / side, 50 - 100 * (row["y"] - y) / side, 300 * found.fwhm / side)
        for row in found.detections
    ]
    return {"frames": frames, "marks": marks, "first": round(0.75 * (len(frames) - 1))}
