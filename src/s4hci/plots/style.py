"""What the figures share: type, colours, axes on the sky, and saving."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from s4hci.errors import InputError
from s4hci.text import STAMP, power

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]  # Okabe and Ito's
MARK = "#35E0FF"
BLANK = "#e9ebee"
OUTLINE = [patheffects.withStroke(linewidth=2, foreground="black")]
_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # or else every draw measures the ticks once more, to place the title
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 9,
    "image.origin": "lower",
    "image.interpolation": "nearest",
    "text.parse_math": False,  # names are the user's, and may hold a $
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)


@dataclass(eq=False)
class Canvas:
    """Where a plot goes: a figure of its own, or a user's axes. It holds the user's colours and limits."""

    figure: Any
    given: list[Axes]
    cmap: Any = None
    vmin: float | None = None
    vmax: float | None = None
    panels: list[Axes] = field(default_factory=list)

    def row(self, inches: tuple[float, float], count: int = 1, **options: Any) -> list[Axes]:
        """Panels side by side. Where a user gave one set of axes for several, they share its room."""
        if not self.given:
            self.figure.set_size_inches(*inches)
            self.panels = list(self.figure.subplots(1, count, squeeze=False, **options)[0])
        elif len(self.given) == count:
            self.panels = self.given
        elif len(self.given) == 1:
            self.given[0].set_axis_off()
            self.panels = [self.given[0].inset_axes((n / count, 0, 0.8 / count, 1)) for n in range(count)]
        else:
            raise InputError(
                f"ax has {len(self.given)} axes, and this plot has {count} panels; give as many, or one."
            )
        return self.panels

    def shading(self, name: str, norm: Normalize) -> dict[str, Any]:
        """The keywords of `imshow`, from these defaults."""
        norm.vmin, norm.vmax = (
            own if given is None else given for own, given in ((norm.vmin, self.vmin), (norm.vmax, self.vmax))
        )
        return {"cmap": colours(self.cmap or name), "norm": norm}

    def lines(self, count: int) -> list[Any]:
        """Colours for so many curves."""
        return (
            list(colours(self.cmap)(np.linspace(0.1, 0.8, count))) if self.cmap else (count * COLOURS)[:count]
        )


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        yield


def png(figure: Figure, dpi: int = 150) -> bytes:
    """Straight from the canvas: `savefig` draws a figure with a layout engine twice."""
    buffer, own = BytesIO(), figure.dpi
    figure.set_dpi(dpi)
    with styled():
        stamp = {"Software": STAMP}
        FigureCanvasAgg(figure).print_png(buffer, metadata=stamp, pil_kwargs={"compress_level": 3})
    figure.set_dpi(own)
    return buffer.getvalue()


def pdf(figure: Figure) -> bytes:
    """With the layout that it was last drawn in, and no date, so that a rerun gives the same file."""
    figure.set_layout_engine("none")
    with styled():
        figure.savefig(buffer := BytesIO(), format="pdf", metadata={"Creator": STAMP, "CreationDate": None})
    return buffer.getvalue()


def colours(name: Any) -> Any:
    return mpl.colormaps.get_cmap(name).with_extremes(bad=BLANK)


def logarithmic(axes: Axes) -> None:
    """A logarithmic y axis, labelled without the mathematical typesetter."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, high / 12), high)  # so that it holds a labelled power of ten
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: power(round(np.log10(value)))))
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())


def unit(pixel_scale: float | None) -> tuple[float, str]:
    """The length of a pixel in the unit of the axes, and that unit."""
    return (pixel_scale / 1000, "arcsec") if pixel_scale else (1.0, "px")


class Field(NamedTuple):
    """The grid of a star's maps, and the (y, x) places on it that were searched."""

    center: np.ndarray
    fwhm: float
    pixel_scale: float | None
    oriented: bool
    searched: np.ndarray
    parallax: float | None = None


def sky_image(axes: Axes, image: np.ndarray, field: Field, **style: Any) -> Any:
    """A map about the star, cropped to the search. On the sky, the first axis counts towards the East."""
    step, name = unit(field.pixel_scale)
    low = place(field, -0.5, -0.5)
    high = place(field, image.shape[1] - 0.5, image.shape[0] - 0.5)
    shown = axes.imshow(image, extent=(low[0], high[0], low[1], high[1]), **style)
    reach = step * (1.03 * searched_reach(field.searched, field.center) + 2 * field.fwhm)
    labels = ("East", "North") if field.oriented else ("Detector x", "Detector y")
    axes.set(xlim=(reach, -reach) if field.oriented else (-reach, reach), ylim=(-reach, reach))
    axes.set(xlabel=f"{labels[0]} ({name})", ylabel=f"{labels[1]} ({name})", facecolor=BLANK)
    axes.plot(0, 0, "*", color="#555", markersize=8)
    return shown


def searched_reach(searched: np.ndarray, center: np.ndarray) -> float:
    """The most pixels from the star to a searched place, along either axis."""
    return np.abs(np.argwhere(searched)[:, ::-1] - center).max()


def place(field: Field, x: Any, y: Any) -> tuple[Any, Any]:
    """A pixel, in the coordinates of `sky_image`."""
    step = unit(field.pixel_scale)[0]
    return (x - field.center[0]) * (-step if field.oriented else step), (y - field.center[1]) * step


def flux_label(relative: bool) -> str:
    return "Relative flux" if relative else "Contrast"


def in_au(axes: Axes, parallax: float | None) -> None:
    """A second scale, above an axis in arcseconds."""
    if parallax:
        scales: Any = (lambda x: x * 1000 / parallax, lambda au: au * parallax / 1000)
        axes.secondary_xaxis("top", functions=scales, xlabel="au")


def plain_log(axis: Any, multiples: tuple[int, ...]) -> None:
    """Label a logarithmic axis with plain numbers."""
    axis.set(major_locator=ticker.LogLocator(subs=multiples), minor_formatter=ticker.NullFormatter())
    axis.set_major_formatter("{x:g}")
