"""The report's two figures that can be zoomed and read off, as Plotly's JSON."""

from html import escape
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from s4hci.plots.style import COLOURS, MARK, Field, colours, place, searched_reach, unit
from s4hci.results import text
from s4hci.results.limits import Limits
from s4hci.results.result import Result
from s4hci.text import printable


def significance(result: Result) -> dict[str, Any]:
    found, image = result.detection, result.detection.significance
    field = Field(found.center, found.fwhm, found.pixel_scale, found.oriented, np.isfinite(image))
    step, name = unit(found.pixel_scale)
    reach = step * (searched_reach(field.searched, found.center) + 2 * found.fwhm)
    across, up = ("East", "North") if found.oriented else ("Detector x", "Detector y")
    x, y = place(field, *(np.arange(size) for size in image.shape[::-1]))
    sky = {
        "type": "heatmap",
        "x": _numbers(x),
        "y": _numbers(y),
        "z": [_numbers(row) for row in image.astype(float).round(1)],
        "zmin": -2,
        "zmax": float(np.max(image, where=field.searched, initial=6).clip(max=10)),
        "colorscale": [[at, to_hex(colours("magma")(at))] for at in np.linspace(0, 1, 9).tolist()],
        "colorbar": {"title": {"text": "σ"}, "thickness": 12},
        "hoverongaps": False,
        "hovertemplate": f"%{{z}}σ<br>{across} %{{x:.3f}}, {up} %{{y:.3f}} {name}<extra></extra>",
    }
    shown = found.candidates[: len(result.vettings)]
    x, y = place(field, np.array(shown["x"]), np.array(shown["y"]))
    tones = [MARK if detected else "#9aa5b5" for detected in shown["detected"]]
    marks = {
        "x": _numbers(x),
        "y": _numbers(y),
        "mode": "markers+text",
        "text": [str(rank + 1) for rank in range(len(shown))],
        "textposition": "top center",
        "textfont": {"color": tones},
        "marker": {"symbol": "circle-open", "size": 24, "color": tones, "line": {"width": 2}},
        "hovertext": [f"False-alarm probability {text.chance(row)}" for row in shown],
        "hovertemplate": "%{hovertext}<br>Click for candidate %{text}<extra></extra>",
    }
    layout = {
        "xaxis": _axis(f"{across} ({name})", range=[reach, -reach][:: 1 if found.oriented else -1]),
        "yaxis": _axis(f"{up} ({name})", range=[-reach, reach], scaleanchor="x"),
        "showlegend": False,
    }
    return {"data": [sky, marks], "layout": layout}


def limits(depth: Limits) -> dict[str, Any]:
    step, name = unit(depth.pixel_scale)
    curves = {
        escape(printable(one)): depth.curve[depth.curve["template"] == one]["contrast"]
        for one in depth.templates
    }
    if "photon_limit" in depth.curve.colnames:
        curves["photon limit"] = depth.curve["photon_limit"][: len(depth.separations)]
    traces = [
        {"x": _numbers(step * depth.separations), "y": _numbers(values), "name": label, "mode": "lines"}
        for label, values in curves.items()
    ]
    flux = text.flux_name(depth, depth.curve)
    layout = {
        "xaxis": _axis(f"Separation ({name})", hoverformat=".3f"),
        "yaxis": _axis(f"5σ {flux}", type="log", exponentformat="power", hoverformat=".1e", showgrid=True),
        "hovermode": "x",
        "showlegend": True,
        "legend": {"x": 1, "xanchor": "right"},
        "colorway": COLOURS,
    }
    return {"data": traces, "layout": layout}


def _axis(title: str, **style: Any) -> dict[str, Any]:
    plain = {
        "zeroline": False,
        "showgrid": False,
        "gridcolor": "#8884",
        "ticks": "outside",
        "constrain": "domain",
    }
    return plain | {"title": {"text": title}, "automargin": True, **style}


def _numbers(values: Any) -> list[float | None]:
    """JSON has no NaN."""
    return np.where(np.isfinite(values), np.array(values, object), np.array(None)).tolist()
