"""`run`: the whole job."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate
from os import PathLike
from typing import Any

from s4hci import __version__
from s4hci.companion import Region
from s4hci.compute import Progress, current, using
from s4hci.errors import InputError
from s4hci.inference.cubes import Cubes, Quality
from s4hci.inference.vetting import vet
from s4hci.io.grids import Grid
from s4hci.models.protocol import Model
from s4hci.observation import Observation
from s4hci.pipeline.characterize import measured
from s4hci.pipeline.detect import model_of, prepared, searched
from s4hci.pipeline.limits import limits_of
from s4hci.pipeline.memory import Job
from s4hci.pipeline.physical import band_of, grid_for, in_physical_units, with_star_flux
from s4hci.pipeline.settings import Settings
from s4hci.plots import draw, maps, png
from s4hci.prepare import Scene, centred
from s4hci.report import storage
from s4hci.report.objects import Result
from s4hci.results.detection import Detection
from s4hci.results.facts import Fact, facts
from s4hci.results.folder import Folder
from s4hci.results.measurement import Measurement
from s4hci.results.picture import Picture
from s4hci.results.warnings import extended_light
from s4hci.star import Star

# Each step's usual share of the time, from which a progress bar can tell how much remains.
_SHARES = {"start": 0, "read": 2, "detect": 25, "limits": 10, "measure": 23, "vet": 15, "write": 25}
_DONE = dict(zip(_SHARES, accumulate(_SHARES.values()), strict=True))


def run(
    source: Any = None,
    output: str | PathLike[str] | None = None,
    *,
    method: Model | None = None,
    templates: Any = None,
    separations: tuple[Any, Any] | None = None,
    sector: tuple[Any, Any] | None = None,
    near: Region | None = None,
    references: Iterable[Any] | None = None,
    star: Star | str | PathLike[str] | None = None,
    grid: str | PathLike[str] | None = None,
    settings: Settings | str | PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    memory: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
    **overrides: Any,
) -> Result:
    """Read, centre, detect, measure and check each detection, set limits, and report.

    The search and the machine are chosen as for `detect`, and any other keyword goes to `read`.

    Args:
        source: A file, a folder, a glob, a list of those, or an `Observation`.
        output: The folder to write in. Without one, nothing is written.
        templates: As for `detect`, or paths of spectra.
        references: Other stars, each like `source`.
        star: A `Star`, or its TOML file. Its parallax adds au, and its magnitude in `band` adds magnitudes.
        grid: An evolutionary model, as for `mass`. It adds masses, and the chance of detection.
        settings: An earlier run's `settings.toml`, for whatever is not given here. Without a `source`, its
            files are read, and must not have changed.
        overwrite: Whether to replace an earlier result in `output`. No other file is ever replaced.
    """
    settings = Settings.of(settings).updated(
        overrides, source=source, references=references, star=star, grid=grid
    )
    settings = settings.updated(
        {}, method=method, templates=templates, separations=separations, sector=sector, near=near
    )
    folder = None if output is None else storage.result_folder(output, overwrite)
    with using(threads, device, progress):
        _done("start")
        job, obs = _read(settings, memory, whole=True)
        inputs = settings.inputs(obs, job.references)
        if folder:
            folder.check(inputs)
        settings = settings.verified(inputs)
        host, band, models = _host(settings, obs)
        _done("read")
        scene = prepared(job, obs := with_star_flux(obs, host, band))
        stated, centring = _described(obs, scene)
        del obs  # a mended copy is all that the rest needs
        with using(job.threads(scene)):
            found = searched(job, scene)
            _done("detect")
            result = _follow_up(found, stated, centring, settings)
        result = in_physical_units(result, scene.obs, host, band, models)
        if folder:
            storage.save(result, folder)
        _done("write")
    return result


def from_files(
    step: Callable[[Job, Scene], Any], settings: Settings, folder: Folder, memory: float | None
) -> Any:
    """Read and take one step, holding the data only until they are prepared. `folder` must hold no input."""
    job, obs = _read(settings, memory, whole=False)
    folder.check(settings.inputs(obs, job.references))
    scene = prepared(job, obs)
    del obs
    with using(job.threads(scene)):
        return step(job, scene)


def _read(settings: Settings, memory: float | None, whole: bool) -> tuple[Job, Observation]:
    """The job and the star. Cubes that would not fit are refused from their headers."""
    given = [settings.source] if isinstance(settings.source, Observation) else []
    method, stars = model_of(settings.method), list[Observation]()
    job = Job(
        memory,
        method,
        settings.separations,
        settings.templates,
        settings.sector,
        spectra=whole,
        beside=given,
        near=settings.near,
    )

    def admit(obs: Observation) -> None:
        replace(job, references=stars, unread=len(settings.references) - len(stars)).admit(obs)

    def admit_reference(blank: Observation) -> None:
        stars.append(blank)
        admit(obs)

    obs = settings.observation(admit)
    search = settings.search(admit_reference)
    return replace(
        job, references=[*obs.references, *search["references"]], templates=search["templates"]
    ), obs


def _host(settings: Settings, obs: Observation) -> tuple[Star, str, Grid | None]:
    """The star, the band and the grid. What masses need is asked for before the search."""
    star = Star.of(settings.star).at(obs.coordinates)
    band = band_of(
        star,
        settings.overrides.get("band")
        or (obs.band if obs.band in star.magnitudes or not star.magnitudes else None),
    )
    if settings.grid is None:
        return star, band, None
    grid = grid_for(star, settings.grid, band)
    if obs.psf_flux is None:
        star.magnitude(band)
        if obs.relative or (obs.psf is None and obs.spot_ratio is None):
            raise InputError(
                "Masses need contrasts, and these are only relative; give a psf in the data's units."
            )
    return star, band, grid


def _follow_up(found: Detection, stated: list[Fact], centring: bytes, settings: Settings) -> Result:
    assert found.search is not None
    scene = found.search.scene
    depth = limits_of(found)
    _done("limits")
    measurements, doubts = _measurements(found)
    _done("measure")
    cubes, vettings = Cubes.of(found.search), vet(found.search)
    _done("vet")
    choices = {
        "method": found.method,
        "templates": ", ".join(found.templates),
        "separations": "{:.1f} to {:.1f} px".format(*scene.separations),
        "resolution element": f"{found.fwhm:.2f} px",
    }
    if settings.version != __version__:
        doubts.append(f"The settings are from s4hci {settings.version}, whose numbers may have differed.")
    if settings.templates is None:  # named, so that the file does not lean on a default
        settings = replace(settings, templates=found.templates)
    return Result(
        detection=found,
        limits=depth,
        measurements=tuple(measurements),
        vettings=vettings,
        cubes=cubes,
        quality=Quality.of(scene),
        facts=(*stated, *(Fact(name, value, "") for name, value in choices.items())),
        centring=centring,
        warnings=(*extended_light(found.search), *doubts),
        settings=settings.toml(),
        version=__version__,
        picture=found.search.sky and Picture.of(found.search.sky),
    )


def _measurements(found: Detection) -> tuple[list[Measurement], list[str]]:
    """Those of the detections, or the reason why there are none: the search is still worth reporting."""
    assert found.search is not None
    if not len(found.detections):
        return [], []
    try:
        return measured(found.search.scene, found.search, found.detections), []
    except InputError as error:
        return [], [f"The detections could not be measured. {error}"]


def _described(obs: Observation, scene: Scene) -> tuple[list[Fact], bytes]:
    """In words and a picture: the frames as they were read, with what the preparation learnt of them."""
    learnt = {name: getattr(scene.obs, name) for name in ("psf", "mask_radius", "relative", "provenance")}
    obs = centred(obs).replace(**learnt)
    return facts(obs), png(draw({"centring": maps.centring}, obs=obs), 100)


def _done(step: str) -> None:
    if progress := current().progress:
        progress("The whole job", _DONE[step], _DONE["write"])
