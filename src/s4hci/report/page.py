"""The report, and the summary that a notebook shows."""

from base64 import b64encode
from collections.abc import Collection, Mapping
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
from s4hci.plots.style import colours, searched_reach
from s4hci.prepare.images import square
from s4hci.report import charts
from s4hci.results import text
from s4hci.results.detection import Detection
from s4hci.results.result import Result
from s4hci.text import STAMP, counted, printable

_SYSTEMATICS = {
    "center": ("the star's position", 1, " px", "center_error"),
    "pixel_scale": ("the pixel scale", 100, " %", ""),
    "north": ("North", 1, "°", "north_error"),
    "star_flux": ("the flux scale", 100, " %", "flux_error"),
}


def report(result: Result, pictures: Mapping[str, bytes], files: Collection[str], survey: str = "") -> str:
    """One page that shows without any other file.

    Args:
        pictures: Its figures as PNG, by the names of their files.
        files: The names of those beside it, to which it links.
        survey: The link to the survey's page, if there is one.
    """
    from plotly.offline import get_plotlyjs

    return render(
        "report.html",
        result=result,
        found=result.detection,
        pictures=pictures,
        files=files,
        survey=survey,
        cards=_cards(result),
        channels=_channels(result),
        calibration=_calibration(result),
        charts={"map": charts.significance(result), "curve": charts.limits(result.limits)},
        plotly=Markup(get_plotlyjs()),
    )


def summary(found: Detection, result: Result | None = None) -> str:
    pictures = [png(found.plot(), 90)] + ([png(result.plot("limits"), 90)] if result else [])
    notes = (*result.warnings, *result.notes) if result else found.notes
    return render(
        "summary.html",
        found=found,
        measurements=result.measurements if result else (),
        pictures=pictures,
        notes=notes,
    )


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
    environment.filters |= {"uri": _uri}
    return environment


def _uri(picture: bytes) -> Markup:
    return Markup(f"data:image/png;base64,{b64encode(picture).decode()}")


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
                "measured": one is not None,
                "values": text.quantities(result.detection, index, result.measurements),
                "notes": [note for note in one.notes if note not in result.notes] if one else [],
            }
        )
    return cards


def _calibration(result: Result) -> list[dict[str, str]]:
    """The errors that the measurements include, by whether they were given, measured or assumed."""
    if not result.measurements:
        return []
    one, known, rows = result.measurements[0], result.detection.provenance, []
    for name, (label, factor, unit, attribute) in _SYSTEMATICS.items():
        source, error = one.provenance[name], one.systematics[name]
        if source == "the observation" and attribute not in known and name == "center":
            kind, source = ("measured", known[name]) if known.get(name, "given") != "given" else ("given", "")
        elif source in ("the observation", "given"):
            kind, source = "given", known.get(attribute, "")
        else:
            kind, source = ("assumed", f"s4hci's {source}") if np.isfinite(error) else ("left out", source)
        size = f"{factor * error:.2g}{unit}" if np.isfinite(error) else ""
        rows.append({"it was": kind, "error of": label, "size": size, "from": source})
    return sorted(rows, key=lambda row: ["given", "measured", "assumed", "left out"].index(row["it was"]))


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
