"""Everything that decides a result's numbers, and its file."""

import glob
import hashlib
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, field, fields, is_dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from astropy import units as u

import s4hci
from s4hci.companion import Region, Template
from s4hci.compute import each
from s4hci.errors import InputError
from s4hci.io import read_if, read_spectrum
from s4hci.io.reader import OF_THE_INSTRUMENT
from s4hci.models.protocol import Model
from s4hci.observation import Observation
from s4hci.star import Star
from s4hci.text import FORMAT, FORMATS, printable

Admit = Callable[[Observation], object]

METHODS = {"whitened": "WhitenedS4", "s4": "S4", "klip": "KLIP", "loci": "LOCI", "pca": "PCA"}
_WORDS = (
    "name",
    "instrument",
    "axes",
    "order",
    "hdu",
    "notes",
    "band",
    "trust",
    "exposures",
    "channels",
)  # keywords whose text is never a path
_MOST_NUMBERS = 100_000  # in one array of a settings file
_KINDS: dict[str, Any] = {"files": str | list | dict, "references": list, "templates": str | list | dict}
_IN_MEMORY = {"in_memory": True}  # stands for what a settings file cannot hold


@dataclass(frozen=True, eq=False)
class Settings:
    """Attributes:
    source: What `read` takes, or an `Observation`.
    overrides: Keywords of `read`.
    method, separations, sector, near: As for `detect`.
    star, grid: As for `run`.
    templates: As for `detect`, or paths of spectra.
    references: Other stars, each like `source`.
    checksums: The SHA-256 that each input file had, by path.
    version: Of the s4hci that saved them.
    """

    source: Any = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    method: Model | None = None
    templates: Any = None
    separations: tuple[Any, Any] | None = None
    references: tuple[Any, ...] = ()
    checksums: Mapping[str, str] = field(default_factory=dict)
    version: str = s4hci.__version__
    sector: tuple[Any, Any] | None = None
    near: Region | None = None
    star: Any = None
    grid: Any = None

    @classmethod
    def of(cls, given: "Settings | str | PathLike[str] | None") -> "Settings":
        """Those given, those of a file, or the defaults."""
        if isinstance(given, Settings):
            return given
        return cls() if given is None else cls.load(given)

    def updated(self, overrides: Mapping[str, Any], **changes: Any) -> "Settings":
        """With whatever is not None changed. Other inputs are not held to the checksums."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if (stars := changes.get("references")) is not None:
            changes["references"] = (stars,) if isinstance(stars, str | PathLike | Observation) else (*stars,)
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if overrides or changes.keys() & {"source", "templates", "references", "grid"}:
            changes["checksums"] = {}
        return replace(self, overrides={**self.overrides, **overrides}, **changes)

    def observation(self, admit: Admit = lambda blank: None) -> Observation:
        """`admit` is shown its shape before its cubes are loaded, and may refuse."""
        if self.source is None:
            raise InputError("No input was given; give a file, a folder or a glob, or a settings file.")
        return _observation(self.source, self.overrides, admit)

    def search(self, admit: Admit = lambda blank: None) -> dict[str, Any]:
        """The keywords of `detect`, with the spectra and the reference stars read."""
        bank = self._bank()
        shared = {name: value for name, value in self.overrides.items() if name in OF_THE_INSTRUMENT}
        stars = [
            _observation(s, {} if isinstance(s, Observation) else shared, admit) for s in self.references
        ]
        return {
            "method": self.method,
            "separations": self.separations,
            "sector": self.sector,
            "near": self.near,
            "templates": bank,
            "references": stars,
        }

    def inputs(self, obs: Observation, references: Iterable[Observation] = ()) -> list[str]:
        """Every file behind these observations and the templates."""
        spectra = [spectrum for spectrum in self._spectra().values() if _is_file(spectrum)]
        paths = [
            *obs.files,
            *(path for star in (*obs.references, *references) for path in star.files),
            *spectra,
            *([self.grid] if self.grid and Path(self.grid).expanduser().is_file() else []),
        ]
        return list(dict.fromkeys(str(Path(path).expanduser().resolve()) for path in paths))

    def verified(self, inputs: list[str]) -> "Settings":
        """With the checksums of these files, which must agree with any that were recorded."""
        now = checksums(inputs)
        for path in (*self.checksums, *now) if self.checksums else ():
            if now.get(path) != self.checksums.get(path):
                fate = "gone" if path not in now else "changed" if path in self.checksums else "been added"
                raise InputError(
                    f"{path} has {fate} since the settings were saved, so the numbers would differ; undo "
                    "that, or name the input files as well to use these settings on them as they are."
                )
        return replace(self, checksums=now)

    def absolute(self) -> "Settings":
        """With paths that hold in any working directory."""
        spectra = {name: _absolute(s) if _is_file(s) else s for name, s in self._spectra().items()}
        return replace(
            self,
            source=_absolute(self.source),
            star=self.star and Star.of(self.star),
            grid=_absolute(self.grid),
            overrides={name: v if name in _WORDS else _absolute(v) for name, v in self.overrides.items()},
            templates=None if self.templates is None else spectra,
            references=tuple(_absolute(star) for star in self.references),
        )

    def toml(self) -> str:
        """The settings file, with absolute paths."""
        absolute = self.absolute()
        content = {
            "format_version": FORMAT,
            "s4hci_version": s4hci.__version__,
            "files": absolute.source,
            "references": absolute.references,
            "separations": self.separations,
            "sector": self.sector,
            "near": self.near and astuple(self.near),
            "grid": absolute.grid,
            "star": absolute.star and absolute.star.stated(),
            "templates": absolute.templates or {},
            "method": _described(self.method),
            "read": absolute.overrides,
            "checksums": self.checksums,
        }
        return tomli_w.dumps(_plain(content))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Settings":
        """From a settings file, or from the result's folder that holds one."""
        path = Path(path).expanduser()
        path = path / "settings.toml" if path.is_dir() else path
        try:
            content = tomllib.loads(path.read_text("utf-8-sig"))
            if (version := content.pop("format_version", None)) not in FORMATS:
                raise ValueError(f"its format_version is {version}, and this s4hci reads {FORMAT}")
            content = _restored(content)
            for key, kinds in _KINDS.items():
                if key in content and not isinstance(content[key], kinds):
                    raise ValueError(f"its {key} is {content[key]!r}")
            if version == 1 and (read := content.get("read", {})).get("mirror") and "north_offset" in read:
                read["north_offset"] = -read["north_offset"]  # it was added before the mirror, not on the sky
            method = content.pop("method", {})
            settings = cls(
                content.pop("files", None),
                dict(content.pop("read", {})),
                method_named(method.pop("name", "whitened"), method),
                content.pop("templates", None) or None,
                content.pop("separations", None),
                tuple(content.pop("references", ())),
                dict(content.pop("checksums", {})),
                str(content.pop("s4hci_version", s4hci.__version__)),
                content.pop("sector", None),
                Region(*content.pop("near")) if "near" in content else None,
                Star.of(content.pop("star")) if "star" in content else None,
                content.pop("grid", None),
            )
            if content:
                raise ValueError(f"it has the unknown key {next(iter(content))!r}")
        except (OSError, ValueError, TypeError, AttributeError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise InputError(
                f"{path} is unusable as settings ({cause}); give one from `s4hci run`."
            ) from error
        return settings

    def _spectra(self) -> dict[str, Any]:
        """The templates by name. A file's name is its stem."""
        given = self.templates
        if given is None or isinstance(given, Mapping):
            return dict(given or {})
        spectra: dict[str, Any] = {}
        several = not isinstance(given, str | PathLike | Template | np.ndarray)
        for number, spectrum in enumerate(given if several else [given], 1):
            name = spectrum if isinstance(spectrum, str) else getattr(spectrum, "name", f"user {number}")
            name = Path(spectrum).stem if _is_file(spectrum) else name
            spectra[f"{name} ({number})" if name in spectra else name] = spectrum
        return spectra

    def _bank(self) -> dict[str, Any] | None:
        if self.templates is None:
            return None
        return {name: read_spectrum(s) if _is_file(s) else s for name, s in self._spectra().items()}


def method_named(name: str, settings: Mapping[str, Any]) -> Model:
    """One of `METHODS`, with these of its settings."""
    if name.lower() not in METHODS:
        raise InputError(f"The method {name!r} is unknown; give one of {', '.join(METHODS)}.")
    model = getattr(s4hci, METHODS[name.lower()])
    known = [setting.name for setting in fields(model)]
    for setting in settings.keys() - known:
        others = f"it has {', '.join(known) or 'none'}"
        raise InputError(f"The method {name} has no setting {setting} ({others}); give a method that has.")
    return model(**settings)


def checksums(paths: list[str]) -> dict[str, str]:
    def digest(path: str) -> str:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    paths = [path for path in paths if Path(path).is_file()]  # an Observation may outlive its files
    return dict(zip(paths, each(digest, paths), strict=True))


def _observation(source: Any, overrides: Mapping[str, Any], admit: Admit) -> Observation:
    for name, value in {"input": source, **overrides}.items():
        if isinstance(value, dict) and value == _IN_MEMORY:
            raise InputError(f"The settings' {name} was given in memory, not as a file; give it again.")
    if not isinstance(source, Observation):
        return read_if(admit, source, overrides)
    if others := [name for name in overrides if name not in ("band", "trust")]:
        raise InputError(f"{', '.join(others)} can only override files; use the Observation's `replace`.")
    return source.replace(**overrides) if overrides else source


def _is_file(spectrum: Any) -> bool:
    """Names of templates, such as L5.5, have no slash and no letters after a dot."""
    if not isinstance(spectrum, str):
        return isinstance(spectrum, PathLike)
    return Path(spectrum).name != spectrum or Path(spectrum).suffix[1:2].isalpha()


def _described(method: Any) -> dict[str, Any]:
    kind = "WhitenedS4" if method is None else type(method).__name__
    name = next((name for name, known in METHODS.items() if known == kind), kind)
    return {"name": name, **(asdict(method) if is_dataclass(method) else {})}  # type: ignore[arg-type]


def _absolute(value: Any) -> Any:
    """Text that names files, as a path that holds in any working directory."""
    if isinstance(value, list | tuple):
        return [_absolute(item) for item in value]
    if not isinstance(value, str | PathLike):
        return value
    path = Path(value).expanduser()
    if path.exists():
        return str(path.absolute())
    return str(glob.escape(str(Path.cwd())) / path) if glob.glob(str(path), recursive=True) else value  # noqa: PTH207


def _plain(value: Any) -> Any:
    """In the types that TOML has."""
    if isinstance(value, Mapping):
        return {_plain(name): _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, Template):
        return _plain(value.contrast)
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_NUMBERS:
        numbers = np.asarray(value).tolist()
        return {"value": numbers, "unit": str(value.unit)} if isinstance(value, u.Quantity) else numbers
    if isinstance(value, str | PathLike):  # TOML cannot hold bytes of a file name that are no text
        return "".join(printable(c) if "\ud800" <= c <= "\udfff" else c for c in str(value))
    return value if isinstance(value, int | float) else getattr(value, "mjd", _IN_MEMORY)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"value", "unit"}:
        return u.Quantity(value["value"], value["unit"])
    return {name: _restored(item) for name, item in value.items()}
