"""Read a grid, and expand it into the options of each run."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.paths import user_path
from fedsiege.core.settings import hyphenated
from fedsiege.datasets.files import reading
from fedsiege.experiments.config import CONFIGS
from fedsiege.experiments.sweeps.names import NAMED, read_names

MAX_CELLS = 50_000
"""Of all blocks together, before baselines are added and equal cells merged."""
MAX_BYTES = 1_000_000
WITH_PARAMETERS = ("attack", "defense", "dataset")
# Where a tuple is one value: a chain of defenses, or images and their labels.
_TAKE_TUPLES = ("defense", "dataset")
_STRUCTURE = ("grid", "quick", "baselines", "names")
# tomllib's time and memory grow with the square of a key's parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")
_OPTIONS = {"task", *(name for config in CONFIGS.values() for name in config.model_fields)}

GridSource = str | os.PathLike[str] | Mapping[str, Any]
Axes = dict[str, list[Any]]
"""Each key's values. A key is an option, or `option.parameter`."""


@dataclass(frozen=True)
class Table:
    """A value written as `{name = "norm", limit = 0.5}`. Before expansion, parameters are lists."""

    name: Any
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Grid:
    """Blocks of axes. Each block stands for its cross product."""

    name: str
    path: Path | None
    blocks: list[Axes]
    baselines: bool
    data_folder: Path
    """Where a relative path to data starts."""
    names: dict[str, str]

    def points(self) -> Iterator[tuple[dict[str, Any], bool]]:
        """Each run's options, and whether its share of attackers is that of an attack."""
        attacked = [any(map(_is_attack, block.get("attack", ()))) for block in self.blocks]
        for block, own in zip(self.blocks, attacked, strict=True):
            expects = own or ("malicious" in block and any(attacked))
            for point in _cross({key: list(_expanded(values)) for key, values in block.items()}):
                yield point, expects


def load_grid(
    source: GridSource, *, quick: bool = False, overrides: Mapping[str, Any] | None = None
) -> Grid:
    """From a TOML file or a dict. `overrides` replace their keys everywhere, after `[quick]`."""
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"a grid is a TOML file or a dict, not a {type(source).__name__}")
    path = None if isinstance(source, Mapping) else user_path(source).absolute()
    written: Mapping[str, Any] = _read(path) if path else source  # type: ignore[assignment]
    baselines, blocks = written.get("baselines", True), written.get("grid", [{}])
    if not isinstance(baselines, bool):
        raise InputError(f"baselines is true or false, not {baselines!r}")
    if quick and "quick" not in written:
        raise InputError("the grid has no [quick] table")
    shared = _axes({key: value for key, value in written.items() if key not in _STRUCTURE}, "")
    shorter, given = _axes(written.get("quick", {}), "[quick]"), _axes(overrides or {}, "")
    own = [_axes(block, "[[grid]]") for block in (blocks if isinstance(blocks, list) else [blocks])]
    if not own or not (shared or any(own)):
        raise InputError("the grid is empty; give it options, such as seed = [0, 1]")
    merged = [shared | block | (shorter if quick else {}) | given for block in own]
    cells = sum(prod(sum(map(_size, values)) for values in block.values()) for block in merged)
    if cells > MAX_CELLS:
        raise InputError(f"the grid has more than the limit of {MAX_CELLS:,} cells; split it up")
    name = (path.stem if path else "sweep") + ("-quick" if quick else "")
    data_folder = path.parent if path and "dataset" not in given else Path.cwd()
    named = [v for axes in (shared, *own, shorter, given) for k in NAMED for v in axes.get(k, ())]
    named = [value.name if isinstance(value, Table) else value for value in named]
    names = read_names(written.get("names", {}), named)
    return Grid(name, path, merged, baselines, data_folder, names)


def _read(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES / 1e6:g} MB for a grid file")
    try:
        text = content.decode("utf-8-sig")
        if deep := _DEEP_KEY.search(text):
            number = text.count("\n", 0, deep.start()) + 1
            raise InputError(f"line {number} of {path} is past the limit of 16 parts in a key")
        # With a last line end, an error in the last line has a line number.
        return tomllib.loads(f"{text}\n")
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:120] if place else ""
        raise InputError(f"{path} is not valid TOML: {error}{_advice(line)}") from None


def _advice(line: str) -> str:
    if re.match(rf"({'|'.join(WITH_PARAMETERS)})\.", line):
        return f': {line!r}; put the key in quotes, as in "defense.limit"'
    if "\\" in line:
        return f": {line!r}; write a path with forward slashes or in 'single quotes'"
    return f": {line!r}" if line else ""


def _axes(options: Any, where: str) -> Axes:
    if not isinstance(options, Mapping):
        raise InputError(f"{where} must be a table of options, not {options!r}")
    axes: Axes = {}
    for written, value in _flattened(options):
        key = written.replace("-", "_")
        option, dot, _ = key.partition(".")
        if option in _STRUCTURE:
            raise InputError(f"{option} belongs at the top of the grid, not in {where}")
        if option not in _OPTIONS:
            known = map(hyphenated, (*_OPTIONS, *_STRUCTURE))
            raise unknown_name("option", written.partition(".")[0], known)
        if dot and option not in WITH_PARAMETERS:
            raise InputError(f"cannot set {written!r}: {hyphenated(option)} has no parameters")
        if key in axes:
            raise InputError(f"option {hyphenated(key)!r} is given twice")
        axes[key] = [_value(key, item) for item in _values(key, value)]
    return axes


def _flattened(options: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `defense.limit = 1` as a table with no name."""
    for key, value in options.items():
        if key in WITH_PARAMETERS and _is_table(value) and value and "name" not in value:
            yield from ((f"{key}.{parameter}", item) for parameter, item in value.items())
        else:
            yield str(key), value


def _values(key: str, value: Any) -> list[Any]:
    if key not in _TAKE_TUPLES:
        # A NumPy array or number, a tuple or a range.
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, tuple | range):
            value = list(value[: MAX_CELLS + 1])
    if not isinstance(value, list):
        return [value]
    if not value:
        raise InputError(f"{hyphenated(key)} is an empty list, which leaves no cell")
    if any(isinstance(item, list) for item in value):
        raise InputError(f"{hyphenated(key)} has a list within a list; an axis is one flat list")
    return value


def _value(key: str, value: Any) -> Any:
    if not _is_table(value):
        return value
    if key not in WITH_PARAMETERS:
        raise InputError(f"{hyphenated(key)} takes a value or a list of values, not a table")
    if "name" not in value:
        raise InputError(f'a table under {key} needs a name, as in {{name = "norm", limit = 1}}')
    axes = {str(k).replace("-", "_"): _values(f"{key}.{k}", item) for k, item in value.items()}
    if len(axes) < len(value):
        raise InputError(f"a table under {key} gives a parameter twice")
    return Table(axes.pop("name"), axes)


def _is_table(value: Any) -> bool:
    """A mapping can also be a data set, as arrays by name."""
    return isinstance(value, Mapping) and (
        "name" in value or not any(getattr(item, "ndim", 0) > 1 for item in value.values())
    )


def _is_attack(value: Any) -> bool:
    return value is not None and value != "none"


def _size(value: Any) -> int:
    is_table = isinstance(value, Table)
    return len(value.name) * prod(map(len, value.parameters.values())) if is_table else 1


def _expanded(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Table):
            yield from (Table(name, own) for name in value.name for own in _cross(value.parameters))
        else:
            yield value


def _cross(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
