"""Results in one file that holds no code: NumPy's zip of arrays, with a JSON tree that refers to them."""

import json
from dataclasses import fields, is_dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable

from s4hci.errors import InputError
from s4hci.inference.cubes import Cubes, Quality
from s4hci.inference.vetting import Check, Vetting
from s4hci.prepare.findings import Finding
from s4hci.results.detection import Detection
from s4hci.results.facts import Fact
from s4hci.results.limits import Limits
from s4hci.results.measurement import Measurement
from s4hci.results.picture import Picture
from s4hci.results.result import Result
from s4hci.star import Star
from s4hci.text import FORMAT, FORMATS

ARCHIVE = "result.npz"
_TYPES = {
    kind.__name__: kind
    for kind in (
        Result,
        Detection,
        Limits,
        Measurement,
        Vetting,
        Check,
        Cubes,
        Quality,
        Fact,
        Finding,
        Picture,
        Star,
    )
}


def write_archive(result: Result | Detection, path: Path) -> None:
    arrays: dict[str, Any] = {}

    def stored(array: np.ndarray) -> str:
        arrays[name := f"array_{len(arrays)}"] = array
        return name

    def encoded(value: Any) -> Any:
        if is_dataclass(value):
            names = [field.name for field in fields(value) if field.name not in ("search", "sky")]
            return {type(value).__name__: {name: encoded(getattr(value, name)) for name in names}}
        if isinstance(value, QTable):  # ECSV for what describes the columns; arrays keep their text exact
            value[:0].write(header := StringIO(), format="ascii.ecsv")
            return {"table": [header.getvalue(), [stored(np.asarray(c)) for c in value.itercols()]]}
        if isinstance(value, np.ndarray):
            return {"array": stored(value)}
        if isinstance(value, bytes):
            return {"bytes": stored(np.frombuffer(value, "u1"))}
        if isinstance(value, dict):
            return {"dict": {name: encoded(item) for name, item in value.items()}}
        if isinstance(value, tuple | list):
            return [encoded(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    tree = json.dumps(encoded(result)).encode()
    np.savez(path, format_version=FORMAT, tree=np.frombuffer(tree, "u1"), **arrays)


def read_archive(path: Path, *subclasses: type) -> Result | Detection:
    """The `subclasses` stand in for the stored types of their names."""
    types = _TYPES | {kind.__name__: kind for kind in subclasses}

    def decoded(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(decoded, node))
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "table":
            return _table(content[0], [arrays[name] for name in content[1]])
        if kind in ("array", "bytes"):
            return arrays[content] if kind == "array" else arrays[content].tobytes()
        values = {name: decoded(item) for name, item in content.items()}
        return values if kind == "dict" else types[kind](**values)

    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            if (version := arrays["format_version"].item()) in FORMATS:
                return decoded(json.loads(arrays["tree"].tobytes()))
    except (
        Exception
    ) as error:  # a damaged byte can surface in zipfile, NumPy, JSON or YAML, as almost anything
        raise InputError(
            f"{path} is damaged, or is no result of s4hci; copy it again, or run again."
        ) from error
    raise InputError(f"{path} has format {version}, and this s4hci reads {FORMAT}; upgrade it.")


def _table(header: str, columns: list[np.ndarray]) -> QTable:
    empty = QTable.read(header, format="ascii.ecsv")
    table = QTable(columns, names=empty.colnames, meta=empty.meta, units=[c.unit for c in empty.itercols()])
    for column, like in zip(table.itercols(), empty.itercols(), strict=True):
        column.info.format, column.info.description = like.info.format, like.info.description
    return table
