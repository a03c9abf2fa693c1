"""A sweep and its cells, as plain values."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

from fedsiege.core.settings import hyphenated
from fedsiege.experiments.result import Result

Status = Literal["ok", "diverged", "failed", "missing"]
OF_ATTACKERS = (
    "malicious",
    "attackers",
    "attack_start",
    "attack_stop",
    "attack_every",
    "row_budget",
)
"""The options that mean nothing without attackers."""
OF_PROMOTION = ("targets", "target_count")


@dataclass(frozen=True)
class Cell:
    """One run of a sweep. It is `missing` until it has run, or if its file is damaged."""

    id: str
    config: dict[str, Any]
    """Every option, as in `Result.config`. Options that cannot matter are at their defaults."""
    identity: dict[str, Any]
    """What the id is a hash of: `config` with every parameter, `data`, `plugins` and `code`."""
    status: Status = "missing"
    result: Result | None = None
    """Present when the status is `ok` or `diverged`."""
    error: str = ""
    """Why the cell failed, in one line."""
    traceback: str = field(default="", repr=False)
    in_defense: bool = field(default=False, repr=False)
    """Whether it was the defense that raised. Only a cell that has just failed knows."""
    clean: str | None = None
    """The id of the same run without its attack, where the sweep has one."""
    told_grid_share: bool = field(default=False, repr=False)
    """Whether it is a clean run that took its `assumed_malicious` from the attacked ones."""
    sources: dict[str, str] = field(default_factory=dict, repr=False)
    """The hash of its data and of each plug-in, apart from parameters, by path or name."""
    places: dict[str, str] = field(default_factory=dict, repr=False)
    """Where its plug-ins' files are."""
    files: dict[str, str] = field(default_factory=dict, repr=False)
    """The hash of each file that its plug-ins read, which only running it can tell."""

    @property
    def contents(self) -> dict[str, str]:
        """The hash behind each option that holds data or a plug-in."""
        plugins = dict(self.identity["plugins"])
        if "trigger" in self.config and "attack" in plugins:
            plugins["trigger"] = plugins.pop("attack")
        return {"dataset": self.identity["data"], **plugins}

    @property
    def planned_id(self) -> str:
        """Its id before it ran."""
        return self.id.partition("-")[0]

    def having_read(self, files: dict[str, str]) -> "Cell":
        """Under an id of its own, so that it never replaces a run that read something else."""
        digest = sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]
        return replace(self, id=f"{self.planned_id}-{digest}", files=files) if files else self

    @property
    def done(self) -> bool:
        return self.result is not None

    def label(self, axes: list[str]) -> str:
        """Its place in a grid with these axes."""
        keys = [key for key in axes or ("attack", "defense") if self.config.get(key) is not None]
        return " ".join(f"{hyphenated(key)}={self.config[key]}" for key in keys)


@dataclass(frozen=True)
class Sweep:
    """What was run under one name. Its cells are distinct."""

    name: str
    started: str
    """ISO 8601, in UTC."""
    axes: list[str]
    """The keys of `Cell.config` that the grid varies."""
    cells: list[Cell] = field(repr=False)
    skipped: list[dict[str, str]] = field(default_factory=list, repr=False)
    """Pairings without a meaning, each with `task`, `attack`, `defense` and `reason`."""
    folder: str = field(default="", repr=False)
    """Where the results were when it ran."""
    working_directory: str = field(default="", repr=False)
    names: dict[str, str] = field(default_factory=dict, repr=False)
    """What reports call its methods, models and data sets."""

    @property
    def code(self) -> str:
        """The version of fedsiege that made its results."""
        return self.cells[0].identity["code"] if self.cells else ""

    def with_cells(self, cells: list[Cell]) -> "Sweep":
        """With these forms of its cells, each pointing to the id that its baseline now has."""
        ids = {cell.planned_id: cell.id for cell in cells}
        linked = [replace(c, clean=ids.get(c.clean, c.clean)) if c.clean else c for c in cells]
        return replace(self, cells=linked)


def labelled_apart(cells: list[Cell]) -> list[Cell]:
    """Two data sets or plug-ins of one name must not look like one in a table.

    Nor may two runs of one plug-in that found different content in the same file.
    """
    meanings: dict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
    labelled = []
    for cell in cells:
        config = dict(cell.config)
        for key, digest in cell.contents.items():
            name = re.sub(r" #\d+$", "", config[key])
            meaning = {"": digest} | ({} if key == "dataset" else cell.files)
            place = _place_among(meanings[key, name], meaning)
            config[key] = f"{name} #{place}" if place > 1 else name
        result = cell.result and replace(cell.result, config=config)
        labelled.append(replace(cell, config=config, result=result))
    return labelled


def _place_among(seen: list[dict[str, str]], meaning: dict[str, str]) -> int:
    """Join the first that it does not contradict. Places count from 1."""
    for place, other in enumerate(seen, 1):
        if all(other.get(key, value) == value for key, value in meaning.items()):
            other.update(meaning)
            return place
    seen.append(meaning)
    return len(seen)
