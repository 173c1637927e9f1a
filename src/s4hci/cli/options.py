"""The options that commands share. A command takes a whole group by having a parameter of its type."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from s4hci.errors import InputError

Text = str | None
Number = float | None
Count = int | None
Flag = bool | None


def _option(panel: str, text: str, metavar: Text = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_data = partial(_option, "The observation (each overrides the files)")
_files = partial(_option, "How to read the files")
_search = partial(_option, "The search")
_model = partial(_option, "Settings of single methods")
_machine = partial(_option, "The machine")

FILES = typer.Argument(metavar="FILES...", help="One star's cubes: files, a folder or a glob.")
Files = Annotated[list[str], FILES]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write in.")]
Reference = Annotated[
    list[str] | None, _search("Another star's file, folder or quoted glob. Repeatable.", "FILES")
]
Separations = Annotated[
    tuple[str, str] | None, _search("Where to search: pixels, or as 200mas 1.2arcsec.", "MIN MAX")
]
Host = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The star's parallax, age and so on, as TOML.")
]
Grid = Annotated[Path | None, typer.Option(metavar="FILE|DIR", help="An evolutionary model, for masses.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what s4hci wrote there before. Other files are kept.")
]


@dataclass(frozen=True)
class Reading:
    """The keywords of `read`."""

    wavelengths: Annotated[Text, _data("Of each channel; microns unless stated.", "FILE|NUMBER")] = None
    angles: Annotated[Text, _data("Degrees counter-clockwise that bring North up.", "FILE")] = None
    psf: Annotated[list[str] | None, _data("The unocculted star. Repeatable.", "FILE")] = None
    center: Annotated[tuple[float, float] | None, _data("The star's pixel, from 0.", "X Y")] = None
    center_file: Annotated[Text, _data("The star's pixel in each frame.", "FILE")] = None
    center_error: Annotated[Number, _data("Of the star's position.", "PX")] = None
    mask_radius: Annotated[Text, _data("Of the coronagraph: pixels, or as 120mas.", "PX")] = None
    pixel_scale: Annotated[Number, _data("Milliarcseconds per pixel.", "MAS")] = None
    north_offset: Annotated[Number, _data("Added to every position angle.", "DEG")] = None
    north_error: Annotated[Number, _data("Of the direction of North.", "DEG")] = None
    mirror: Annotated[Flag, _data("Flip x, after the rotation, to bring East left.")] = None
    oriented: Annotated[Flag, _data("Whether the angles bring North up.")] = None
    diameter: Annotated[Number, _data("Of the telescope.", "METRES")] = None
    variance: Annotated[Text, _data("Of the data.", "FILE|NUMBER")] = None
    mask: Annotated[Text, _data("Not 0 where a value is unusable.", "FILE")] = None
    transmission: Annotated[Text, _data("Of the coronagraph: against separation, or a map.", "FILE")] = None
    gain: Annotated[Number, _data("Electrons per unit of the data.", "NUMBER")] = None
    exposure_times: Annotated[Text, _data("In seconds.", "FILE|NUMBER")] = None
    epoch: Annotated[Number, _data("Modified Julian date.", "MJD")] = None
    star_spectrum: Annotated[Text, _data("Wavelength and flux; or as 0.3Jy.", "FILE|FLUX")] = None
    star_magnitude: Annotated[Number, _data("In the data's band, on the Vega scale.", "MAG")] = None
    star_flux: Annotated[Text, _data("In each exposure, over the PSF's.", "FILE")] = None
    psf_flux: Annotated[Number, _data("Of a source whose image is the PSF.", "JY")] = None
    janskys: Annotated[Number, _data("In a pixel whose value is 1.", "JY")] = None
    flux_error: Annotated[Number, _data("The relative error of the PSF's flux.", "SHARE")] = None
    star_temperature: Annotated[Number, _data("Stands in for the star's spectrum.", "KELVIN")] = None
    spots: Annotated[Text, _data("Satellite spots: (exposure, channel, spot, 2).", "FILE")] = None
    spot_ratio: Annotated[Text, _data("One spot's flux over the star's.", "FILE|NUMBER")] = None
    relative: Annotated[Flag, _data("Whether the PSF's flux is not the star's.")] = None
    subtracted: Annotated[Flag, _data("Whether the speckles were already removed.")] = None
    coordinates: Annotated[tuple[float, float] | None, _data("Of the star, in degrees.", "RA DEC")] = None
    name: Annotated[Text, _data("Of the star. It chooses among several.", "TEXT")] = None
    band: Annotated[Text, _data("The filter. It chooses among several.", "NAME")] = None
    trust: Annotated[
        Text, _data("Insist on angles, center, wavelengths, psf, star_flux, or all.", "NAME,...")
    ] = None
    condition: Annotated[list[str] | None, _data("Such as seeing=0.7. Repeatable.", "NAME=NUMBER")] = None
    note: Annotated[list[str] | None, _data("A remark for the outputs. Repeatable.", "TEXT")] = None

    instrument: Annotated[Text, _files("The reader to use, such as gpi or generic.", "NAME")] = None
    axes: Annotated[Text, _files("Of 4-D files: time,wavelength or wavelength,time.", "ORDER")] = None
    hdu: Annotated[Text, _files("The HDU that holds the data.", "NUMBER|NAME")] = None
    order: Annotated[Text, _files("What lists per exposure follow: time, name or given.", "WORD")] = None
    negate_angles: Annotated[Flag, _files("Flip the sign of the angles.")] = None
    per_second: Annotated[Flag, _files("Whether the values are rates.")] = None
    psf_scale: Annotated[Number, _files("Brings the PSF to the data's units.", "FACTOR")] = None
    waffle: Annotated[Text, _files("Frames with satellite spots, to find the star in.", "FILE")] = None
    background: Annotated[Text, _files("Frames of the sky, to subtract.", "FILES")] = None
    exposures: Annotated[Text, _files("Those to keep, from 0, such as 0-9,12.", "LIST")] = None
    channels: Annotated[Text, _files("Those to keep, from 0, such as 2-35.", "LIST")] = None

    def keywords(self) -> dict[str, Any]:
        if self.center and self.center_file:
            raise InputError("Both --center and --center-file are given; give one.")
        values = asdict(self)
        values |= {
            "center": values.pop("center_file") or self.center,
            "notes": values.pop("note") or None,
            "conditions": assignments("--condition", values.pop("condition"), float) or None,
            "psf": self.psf[0] if self.psf and len(self.psf) == 1 else self.psf or None,
            "mask_radius": self.mask_radius and length("--mask-radius", self.mask_radius),
            "hdu": int(self.hdu) if self.hdu and self.hdu.isdecimal() else self.hdu,
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Searching:
    """The keywords of `detect` that decide its numbers."""

    method: Annotated[Text, _search("whitened (the default), s4, klip, loci or pca.", "NAME")] = None
    template: Annotated[
        list[str] | None,
        _search(
            "flat, white, L0 to T9, or a file of wavelength and flux. Repeatable.",
            "NAME|FILE",
            "--template",
            "--templates",
        ),
    ] = None
    separations: Separations = None
    sector: Annotated[
        tuple[float, float] | None, _search("Position angles to search, in degrees through East.", "FROM TO")
    ] = None
    near: Annotated[
        tuple[str, float, str] | None,
        _search("Where a known planet should be: only that region counts.", "SEP PA RADIUS"),
    ] = None
    reference: Reference = None

    bin_channels: Annotated[Flag, _model("whitened: add up fine channels, to save time.")] = None
    components: Annotated[Count, _model("s4, klip, pca: principal components.", "K")] = None
    ring_width: Annotated[Count, _model("s4: a patch's extent in radius.", "PX")] = None
    patch_width: Annotated[Count, _model("s4: its extent along the ring.", "PX")] = None
    holdout: Annotated[Count, _model("s4: kept out of the training on each side.", "PX")] = None
    movement: Annotated[Number, _model("klip, loci: a companion's least shift.", "L/D")] = None
    zone_width: Annotated[Number, _model("klip, loci: of the annuli.", "L/D")] = None
    zone_area: Annotated[Number, _model("klip, loci: of the zones, in square lambda/D.", "AREA")] = None
    damping: Annotated[Number, _model("loci: the weight of the penalty.", "NUMBER")] = None
    margin: Annotated[Number, _model("loci: how far zones reach past their annulus.", "L/D")] = None
    reference_frames: Annotated[Count, _model("loci: the most for each frame.", "N")] = None

    def keywords(self) -> dict[str, Any]:
        """Those of `run`; None for what was not given."""
        from s4hci.companion import Region
        from s4hci.pipeline.settings import method_named

        values = asdict(self)
        name, templates = values.pop("method"), values.pop("template") or []
        separations, sector, near, references = map(
            values.pop, ("separations", "sector", "near", "reference")
        )
        values["references"] = values.pop("reference_frames")
        settings = {setting: value for setting, value in values.items() if value is not None}
        spectra = [
            part for text in templates for part in ([text] if Path(text).is_file() else text.split(","))
        ]
        return {
            "method": method_named(name or "whitened", settings) if name or settings else None,
            "templates": spectra or None,
            "separations": separations and tuple(length("--separations", text) for text in separations),
            "sector": sector,
            **(
                {"near": Region(length("--near", near[0]), near[1], length("--near", near[2]))}
                if near
                else {}
            ),
            "references": tuple(references) if references else None,
        }


@dataclass(frozen=True)
class Machine:
    """The keywords of `detect` that decide where it runs."""

    threads: Annotated[Count, _machine("By default, one per core.", "N")] = None
    memory: Annotated[Number, _machine("The most to use.", "GB")] = None
    device: Annotated[Text, _machine("cpu (the default) or cuda.", "NAME")] = None

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def length(option: str, text: str) -> Any:
    """Pixels as a number, or an angle on the sky as a quantity."""
    from astropy import units as u

    try:
        value = u.Quantity(text.removesuffix("px"))
        return value.value if value.unit in (u.one, u.pix) else value.to(u.mas)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} has {text!r}; give pixels, or an angle such as 200mas.") from error


def assignments(option: str, texts: list[str] | None, parse: Any) -> dict[str, Any]:
    """From texts like NAME=VALUE."""
    values = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        try:
            values[name.strip().replace("-", "_")] = parse(value)
        except ValueError as error:
            raise InputError(f"{option} has {text!r}; give NAME=NUMBER.") from error
    return values
