"""A digest of a user's code and of the values that it captured.

A file is digested by its text. A live object is digested by its bytecode and all that it can
reach, since its file may have changed since it was imported, and a notebook has none.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from types import CodeType, FunctionType, GeneratorType, MappingProxyType, ModuleType
from typing import Any

from pydantic import BaseModel

from fedsiege.plugins.bundle import Bundle
from fedsiege.plugins.bytecode import globals_in, imports_in, names_in
from fedsiege.plugins.edits import require_unedited
from fedsiege.plugins.files import file_exists, read_bundle
from fedsiege.plugins.holders import PLAIN_TYPES, captured_by
from fedsiege.plugins.importer import bundle_of
from fedsiege.plugins.isolation import adopt, load
from fedsiege.plugins.ownership import is_users
from fedsiege.plugins.parameters import IMPORTABLE, imported, is_dotted
from fedsiege.plugins.references import GROUPS, Named, Reference, installed, split_chain


def source_digest(thing: Any) -> str:
    """Changes with the user's code in an attack, defense, chain or model; "" for built-ins."""
    survey = Survey()
    parts = list(survey.parts(thing))
    # A worker imports these from the disk, so what this process holds must be what is there.
    if survey.imports:
        require_unedited(survey.modules)
    return _hash(*parts) if parts else ""


def bundles_in(thing: Any) -> list[Bundle]:
    """The files that an attack, defense, chain or model names."""
    survey = Survey()
    list(survey.parts(thing))
    return list(survey.files.values())


def module_digest(name: str, members: list[str]) -> str:
    """Of an entry of `Survey.imports`, as this process imports it."""
    return Survey()._module(import_module(name), members)


class Survey:
    """Digests things, and notes the user's files and modules that it meets."""

    def __init__(self) -> None:
        self.files: dict[str, Bundle] = {}
        self.modules: set[str] = set()
        self.imports: dict[str, set[str]] = {}
        """The modules that a worker must import by itself, and the members that may be used."""
        self._bundles: dict[str, str] = {}
        self._seen: dict[int, tuple[Any, str]] = {}

    def parts(self, thing: Any) -> Iterator[str]:
        """A digest for each piece of `thing` that is not ours."""
        if isinstance(thing, str | os.PathLike):
            for link in split_chain(os.fspath(thing), file_exists):
                yield from self._named(Reference.read(link))
        elif isinstance(thing, Named):
            yield from self.parts([thing.text, *thing.parameters.values()])
        elif isinstance(thing, tuple | list):
            for link in thing:
                yield from self.parts(link)
        elif isinstance(thing, BaseModel) and _is_built_in(type(thing)):
            for key, value in thing:
                yield from self.parts(value)
                yield from self._importable(key, value)
        elif not isinstance(thing, PLAIN_TYPES) and not _is_built_in(thing):
            yield self.of(adopt(thing))

    def _named(self, reference: Reference) -> Iterator[str]:
        if reference.path:
            self.files[reference.path] = bundle = read_bundle(reference.path)
            yield _hash(self._bundle(bundle), reference.name)
        else:
            for points in map(installed, GROUPS):
                if reference.name in points:
                    yield self.of(adopt(points[reference.name].load()))
        for parameter in reference.parameters.split(","):
            key, _, text = parameter.partition("=")
            value = Reference.read(text)
            if value.path and file_exists(value.path):
                yield from self._named(value)
            elif not reference.path:
                yield from self._importable(key.strip(), text)

    def _importable(self, key: str, value: Any) -> Iterator[str]:
        """What a parameter such as `solver=package.Class` names. A worker imports it by itself."""
        if key in IMPORTABLE and isinstance(value, str):
            path, name, _ = Reference.read(value)
            if not path and is_dotted(name):
                module, _, member = name.rpartition(".")
                yield _hash(self.of(adopt(imported(name))), *self._imported([module], [member]))

    def _bundle(self, bundle: Bundle) -> str:
        if bundle.package not in self._bundles:
            # Loaded first, as it may add to the search path.
            load(bundle)
            self._bundles[bundle.package] = bundle.digest
            outside = self._imported(bundle.outside, bundle.names)
            self._bundles[bundle.package] = _hash(bundle.digest, *outside)
        return self._bundles[bundle.package]

    def of(self, value: Any) -> str:
        """The digest of any value, and of all that it reaches."""
        if type(value) in PLAIN_TYPES:
            return _hash(type(value).__name__, value if type(value) is bytes else repr(value))
        if id(value) not in self._seen:
            # The value is kept so that its id is not reused. A cycle meets the placeholder.
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, _hash(*self._contents(value))
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *map(self.of, value)]
        if kind in (dict, MappingProxyType):
            return ["dict", *map(self.of, value.items())]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.of, value))]
        if isinstance(value, CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_names
            return [value.co_code, value.co_exceptiontable, shape, self.of(value.co_consts)]
        if isinstance(value, ModuleType):
            return [self._module(value, sorted(vars(value)))]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return [self.of(kind), self.of(_state(value))]

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        names, home = names_in(code), scope.get("__name__", "__main__")
        # A library's decorator holds the user's function in a cell.
        captured = captured_by(function)
        if not self._note(home):
            return [_library_name(home, code.co_qualname), self.of(captured)]
        captured += [scope[name] for name in globals_in(code) if name in scope]
        imports = imports_in(code, scope.get("__package__") or "")
        bundle = bundle_of(home)
        return [
            self.of((code, function.__defaults__, function.__kwdefaults__, vars(function))),
            *(self._member(value, names) for value in captured),
            *([self._bundle(bundle)] if bundle else self._imported(imports, names)),
        ]

    def _class(self, kind: type) -> list[Any]:
        if not self._note(kind.__module__):
            return [_library_name(kind.__module__, kind.__qualname__)]
        members = {
            name: value
            for name, value in sorted(vars(kind).items())
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        if issubclass(kind, BaseModel):
            fields = kind.model_fields.items()
            members["<fields>"] = {name: (f.default, f.default_factory) for name, f in fields}
            private = kind.__private_attributes__.items()
            members["<private>"] = {name: (f.default, f.default_factory) for name, f in private}
        return [kind.__name__, self.of(kind.__bases__), self.of(members)]

    def _member(self, value: Any, names: list[str], above: tuple[str, ...] = ()) -> str:
        if isinstance(value, ModuleType):
            return self._module(value, names, above)
        return self.of(value)

    def _module(self, module: ModuleType, names: list[str], above: tuple[str, ...] = ()) -> str:
        """Only the members that the code can name, as the rest may be anything."""
        if module.__name__ in above:
            return "cycle"
        if not self._note(module.__name__):
            return _library_name(module.__name__, "")
        used = [name for name in names if name in vars(module) and not name.startswith("__")]
        above = (*above, module.__name__)
        return _hash(*(self._member(vars(module)[name], names, above) for name in used))

    def _imported(self, imports: Any, names: list[str]) -> list[str]:
        modules = []
        for name in filter(is_users, imports):
            # Some of these names are members, and some imports are optional.
            with suppress(ImportError):
                modules.append(import_module(name))
                self.imports.setdefault(name, set()).update(names)
        return [self._module(module, names) for module in modules]

    def _note(self, module: str) -> bool:
        if users := is_users(module):
            self.modules.add(module)
        return users


def _state(value: Any) -> Any:
    """What decides an object's behaviour, besides its class."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        dense = value.detach().cpu().to_dense().contiguous()
        return str(dense.dtype), tuple(dense.shape), dense.view(-1).view(torch.uint8).numpy()
    if numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, BaseModel):
        return dict(value), value.__pydantic_private__
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return value.gi_code, frame and (frame.f_lasti, dict(frame.f_locals))
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    with suppress(Exception):
        # As staticmethod, functools.cache and numba.njit leave it.
        return object.__getattribute__(value, "__wrapped__")
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        # A lock, an open file or a connection.
        return getattr(value, "__dict__", None)
    if isinstance(recipe, str):
        return recipe
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _is_built_in(thing: Any) -> bool:
    return isinstance(thing, type) and thing.__module__.startswith("fedsiege.")


def _library_name(module: str, name: str) -> str:
    top = sys.modules.get(module.partition(".")[0])
    return f"{module}:{name} {getattr(top, '__dict__', {}).get('__version__', '')}"


def _hash(*parts: Any) -> str:
    total = sha256()
    for part in parts:
        total.update(sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return total.hexdigest()
