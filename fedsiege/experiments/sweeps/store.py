"""A folder of results, as docs/reference/stored-formats.md describes it. Nothing heavy is imported.

`cells/ID.json` is one run, named by the hash of all that decides it. `sweeps/NAME-HASH.json` says
which cells one sweep consists of. Read results through a sweep: `cells/` also keeps the results of
earlier parameters, data and code.
"""

import hashlib
import json
import os
import re
from dataclasses import fields, replace
from math import nan
from pathlib import Path
from typing import Any
from zlib import crc32

from pydantic_core import from_json, to_json

from fedsiege.core.errors import InputError
from fedsiege.core.paths import user_path
from fedsiege.experiments.result import Result
from fedsiege.experiments.sweeps.atomic import write_atomically
from fedsiege.experiments.sweeps.cells import Cell, Sweep
from fedsiege.experiments.sweeps.current import joined, without_superseded
from fedsiege.plugins.reads import first_changed

FORMAT = 2
_LISTED = ("id", "clean", "told_grid_share", "config", "identity", "sources", "places")


def results_folder(out: str | os.PathLike[str], *, writing: bool = True) -> Path:
    """The whole path of `out`, unless no result could be stored there. Nothing is made yet."""
    if out == "":
        raise InputError("--out is empty; name a folder")
    folder = user_path(out).absolute()
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if nearest.is_file():
        raise InputError(f"cannot write to the folder {out}: {nearest} is a file")
    if writing and not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to the folder {out}: no permission to change {nearest}")
    return folder


def read_sweeps(folder: str | os.PathLike[str], *, replaced: bool = False) -> list[Sweep]:
    """The current results, as a sweep per name, newest first. `replaced` gives every run as is."""
    folder = user_path(folder)
    # macOS leaves ._NAME beside each file on a foreign disk.
    manifests = [_read_manifest(path) for path in sorted(folder.glob("sweeps/[!.]*.json"))]
    if not manifests:
        raise InputError(f"{folder} holds no sweep; make one with `fedsiege sweep GRID --out DIR`")
    manifests.sort(key=lambda sweep: sweep.started, reverse=True)
    sweeps = [
        sweep.with_cells([read_cell(folder, cell, sweep.working_directory) for cell in sweep.cells])
        for sweep in manifests
    ]
    return sweeps if replaced else joined(without_superseded(sweeps))


def read_cell(folder: Path, planned: Cell, working_directory: str = "") -> Cell:
    """`planned`, with whatever the folder holds for it."""
    cell = _stored(folder, planned)
    if not cell.done and planned.identity["plugins"]:
        # A run that read files counts as long as they are as it found them.
        for path in sorted((folder / "cells" / planned.id).glob("[!.]*.json")):
            other = _stored(folder, replace(planned, id=f"{planned.id}-{path.stem}"))
            if other.done and not first_changed(other.files, planned.places, working_directory):
                return other
    return cell


def write_cell(folder: Path, cell: Cell) -> None:
    head = {key: getattr(cell, key) for key in ("id", "status", "config", "identity", "files")}
    body = vars(cell.result) if cell.result else {"error": cell.error, "traceback": cell.traceback}
    content = from_json(_as_json(head | body))
    write_atomically(_cell_path(folder, cell), _as_json(content | {"checksum": _checksum(content)}))


def write_sweep(folder: Path, sweep: Sweep) -> None:
    """Record which cells the sweep has. Their results are not touched."""
    cells = [{key: getattr(cell, key) for key in _LISTED} for cell in sweep.cells]
    ids = sorted(cell.planned_id for cell in sweep.cells)
    # From another place, the same plug-in may read other files.
    places = {path for cell in sweep.cells for path in cell.places.values()}
    if any(cell.identity["plugins"] for cell in sweep.cells):
        places.add(sweep.working_directory)
    digest = hashlib.sha256(to_json([sweep.name, ids, *sorted(places)])).hexdigest()[:12]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", sweep.name)[:60]
    path = folder / "sweeps" / f"{stem}-{digest}.json"
    write_atomically(path, _as_json(vars(sweep) | {"cells": cells}))


def _stored(folder: Path, planned: Cell) -> Cell:
    """A file that is damaged counts as absent."""
    try:
        stored = _read(_cell_path(folder, planned))
        has_checksum = stored["format"] > 1
        if stored["id"] != planned.id or (
            has_checksum and stored.pop("checksum") != _checksum(stored)
        ):
            return planned
        if stored["status"] == "failed":
            failure = {key: stored[key] for key in ("status", "error", "traceback")}
            return replace(planned, **failure)
        result = Result(**{f.name: stored[f.name] for f in fields(Result) if f.name in stored})
        metrics = {key: nan if value is None else value for key, value in result.metrics.items()}
        if not _is_whole(result, planned):
            return planned
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return planned
    # The same data may have had another path when the cell ran.
    result = replace(result, config=planned.config, metrics=metrics)
    return replace(planned, status=result.status, result=result, files=stored.get("files", {}))


def _is_whole(result: Result, planned: Cell) -> bool:
    ended = result.records[-1]["round"] == planned.config["rounds"] and result.status == "ok"
    return bool(result.metrics) and (ended or result.status == "diverged")


def _checksum(content: dict[str, Any]) -> int:
    return crc32(json.dumps(content, sort_keys=True).encode())


def _cell_path(folder: Path, cell: Cell) -> Path:
    return folder / "cells" / f"{cell.id.replace('-', '/')}.json"


def _read_manifest(path: Path) -> Sweep:
    try:
        stored = _read(path)
        cells = [
            Cell(
                cell["id"],
                cell["config"],
                cell["identity"],
                clean=cell["clean"],
                told_grid_share=cell.get("told_grid_share", False),
                sources=cell.get("sources", {}),
                places=cell.get("places", {}),
            )
            for cell in stored["cells"]
        ]
        name, started = str(stored["name"]), str(stored["started"])
        where = stored.get("folder", ""), stored.get("working_directory", "")
        names = dict(stored.get("names", {}))
        return Sweep(name, started, stored["axes"], cells, stored["skipped"], *where, names)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged; delete it and run its sweep again") from None


def _read(path: Path) -> dict[str, Any]:
    stored = from_json(path.read_bytes())
    if stored["format"] > FORMAT:
        raise InputError(f"{path} has format {stored['format']}; upgrade fedsiege to read it")
    return stored


def _as_json(content: dict[str, Any]) -> bytes:
    # JSON has no NaN. The fallback turns the NumPy numbers in a plug-in's notes into plain ones.
    text = to_json({"format": FORMAT} | content, inf_nan_mode="null", fallback=lambda x: x.tolist())
    return text + b"\n"
