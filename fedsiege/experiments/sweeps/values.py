"""Turn what a grid wrote into what a worker needs: methods, and paths that hold anywhere."""

import os
from collections.abc import Mapping
from typing import Any

from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.paths import user_path
from fedsiege.core.settings import hyphenated, parse_parameters
from fedsiege.datasets.catalogue import CATALOGUE
from fedsiege.datasets.synthetic import Synthetic
from fedsiege.experiments.config import make_config
from fedsiege.experiments.sweeps.grid import WITH_PARAMETERS, Grid, Table
from fedsiege.plugins.catalogue import Catalogue
from fedsiege.plugins.files import file_exists
from fedsiege.plugins.references import Named, Reference, split_chain
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES

CATALOGUES: dict[str, Catalogue[Any]] = {"attack": ATTACKS, "defense": DEFENSES}


class Values:
    """Resolves a grid's points. Each distinct value is built once."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._built: dict[tuple[object, ...], tuple[Any, Any]] = {}
        self._accepted: dict[str, set[str]] = {option: set() for option in WITH_PARAMETERS}
        self.written: dict[str, str] = {}
        """Each data file's absolute path, and the path as the grid has it."""

    def resolve(self, point: Mapping[str, Any]) -> dict[str, Any]:
        options = {key: value for key, value in point.items() if "." not in key}
        for option in WITH_PARAMETERS:
            prefix = f"{option}."
            offered = {k.removeprefix(prefix): v for k, v in point.items() if k.startswith(prefix)}
            value = options.get(option)
            if value is None and offered and option == "dataset":
                value = make_config(str(options.get("task", "rec")), {}).dataset
            if value is None:
                continue
            key = option, id(value), repr(offered)
            if key not in self._built:
                # Holding the value keeps its id from being used again.
                self._built[key] = value, self._build(option, value, offered)
            options[option] = self._built[key][1]
        return options

    def require_parameters_used(self) -> None:
        """Refuse a key such as `defense.limit` that nothing in the grid takes."""
        for key in {key for block in self._grid.blocks for key in block if "." in key}:
            option, _, parameter = key.partition(".")
            if parameter not in self._accepted[option]:
                known = map(hyphenated, self._accepted[option])
                raise unknown_name(f"{option} parameter", hyphenated(parameter), known)

    def _build(self, option: str, value: Any, offered: dict[str, Any]) -> Any:
        table = value if isinstance(value, Table) else Table(value, {})
        if option == "dataset":
            return self._dataset(table, offered)
        return self._methods(option, table, offered)

    def _methods(self, option: str, table: Table, offered: dict[str, Any]) -> Any:
        if option == "attack" and table.name == "none" and not table.parameters:
            return "none"
        catalogue = CATALOGUES[option]
        links = _links(table.name)
        kinds = [
            catalogue.find(link) if isinstance(link, str) else type(catalogue.build(link))
            for link in links
        ]
        if option == "attack" and len(links) > 1:
            raise InputError(f"attacks do not chain; list them instead of {table.name!r}")
        known = [name for kind in kinds for name in kind.model_fields]
        self._accepted[option].update(known)
        added = table.parameters | {key: offered[key] for key in offered if key in known}
        for key in added:
            if key not in known:
                label = f"{method_name(table)} parameter"
                raise unknown_name(label, hyphenated(key), map(hyphenated, known))
            if known.count(key) > 1:
                raise InputError(
                    f"several parts of {method_name(table)} have a {hyphenated(key)}; "
                    "write it in the chain, as in first:key=value+second"
                )
        methods = tuple(
            _built(catalogue, link, {key: added[key] for key in added if key in kind.model_fields})
            for link, kind in zip(links, kinds, strict=True)
        )
        return methods[0] if option == "attack" else methods

    def _dataset(self, table: Table, offered: dict[str, Any]) -> Any:
        source = table.name
        name, _, text = source.partition(":") if isinstance(source, str) else (None, "", "")
        if name == "synthetic":
            self._accepted["dataset"].update(Synthetic.model_fields)
            return _with_parameters(name, text, table.parameters | offered)
        if table.parameters:
            raise InputError("of the data sets, only synthetic takes parameters")
        if name in CATALOGUE or not isinstance(source, str | os.PathLike) or source == "":
            return source
        path = self._grid.data_folder / user_path(source)
        if name and not set(name) & set("./\\") and not os.path.lexists(path):
            raise unknown_name("data set", name, CATALOGUE)
        self.written[str(path)] = os.fspath(source)
        return str(path)


def method_name(written: Any) -> str:
    """A method as the grid has it, for a message."""
    names = _links(written.name if isinstance(written, Table) else written)
    return "+".join(
        name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)
        for name in names
    )


def _links(chain: Any) -> list[Any]:
    if isinstance(chain, tuple) and chain:
        return [link for part in chain for link in _links(part)]
    if isinstance(chain, str | os.PathLike):
        return split_chain(os.fspath(chain), file_exists)
    return [chain]


def _built(catalogue: Catalogue[Any], link: Any, parameters: dict[str, Any]) -> Any:
    if isinstance(link, str):
        path, name, text = Reference.read(link)
        head = ":".join(filter(None, (path, name)))
        written = {key: value for key, value in parameters.items() if _fits_in_text(value)}
        further = {key: value for key, value in parameters.items() if key not in written}
        named = Named(_with_parameters(head, text, written), further)
        method = catalogue.build(named)
        # A file's method is built again in each run, from that run's import of the file.
        # So is a wrapper, whose class is made to fit what it wraps.
        return named if path or type(method) is not catalogue.find(name) else method
    method = catalogue.build(link)
    given = {key: getattr(method, key) for key in method.model_fields_set}
    kind = f"{catalogue.name_of(method)} parameter"
    return type(method).parse(given | parameters, kind=kind) if parameters else method


def _fits_in_text(value: Any) -> bool:
    return isinstance(value, int | float | str) and "," not in str(value)


def _with_parameters(name: str, text: str, added: dict[str, Any]) -> str:
    given = {key.replace("-", "_"): value for key, value in parse_parameters(text).items()}
    text = ",".join(f"{hyphenated(key)}={value}" for key, value in (given | added).items())
    return f"{name}:{text}" if text else name
