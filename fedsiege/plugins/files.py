"""Load what `path/file.py:Name` names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.paths import user_path
from fedsiege.plugins.bundle import Bundle
from fedsiege.plugins.isolation import Footprint, isolated, load
from fedsiege.plugins.references import Reference


class _Reading(NamedTuple):
    folder: Path
    bundles: dict[str, Bundle]


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)


@contextmanager
def reading_once(
    folder: str | os.PathLike[str] = ".", known: dict[str, Bundle] | None = None
) -> Iterator[None]:
    """Within this block a file is read once, so that an edit cannot part a digest from its code.

    A relative path is looked for in `folder`, and then in the working directory.
    """
    token = _reading.set(_Reading(Path(folder), dict(known or {})))
    try:
        yield
    finally:
        _reading.reset(token)


@contextmanager
def fresh(*plugins: Any, keep: bool = True) -> Iterator[Footprint]:
    """The block of one run: its plug-ins find nothing that another run left.

    `plugins` are those given as objects. Without `keep`, what the run leaves in them is undone.
    """
    with nullcontext() if _reading.get() else reading_once(), isolated(plugins, keep) as footprint:
        yield footprint


def load_object(text: str) -> Any:
    """The object that `file.py:Name` names; `file.py` alone must define just one."""
    path, name, parameters = Reference.read(text)
    if not path or parameters:
        raise InputError(f"cannot read {text!r}; write path/file.py:Name")
    return pick(path, name, "function or class", callable)[1]


def pick(path: str, name: str, kind: str, *tests: Callable[[Any], bool]) -> tuple[str, Any]:
    """A file's object, and its name. With no name, the one that passes the first test any does."""
    module = load(read_bundle(path))
    if name in vars(module):
        return name, vars(module)[name]
    passing = [[key for key, value in _defined(module).items() if test(value)] for test in tests]
    if name:
        names = [key for keys in passing for key in keys]
        for spelling in (name, name.lower(), name.title()):
            if nearest := get_close_matches(spelling, names, n=1):
                raise InputError(f"{path} has no {name!r}; did you mean {nearest[0]!r}?")
        raise InputError(f"{path}: {unknown_name(kind, name, names)}")
    names = next(filter(None, passing), [])
    if not names:
        raise InputError(f"{path} defines no {kind}")
    if len(names) > 1:
        raise InputError(f"{path} defines {', '.join(names)}; name one, as in {path}:{names[-1]}")
    return names[0], vars(module)[names[0]]


def read_bundle(written: str) -> Bundle:
    reading = _reading.get()
    bundles = reading.bundles if reading else {}
    if written not in bundles:
        path = _locate(written)
        try:
            bundles[written] = Bundle.read(written, path.resolve())
        except FileNotFoundError:
            beside = [file.name for file in path.parent.glob("*.py")]
            nearest = get_close_matches(path.name, beside, n=1)
            hint = (
                f"; did you mean {written.removesuffix(path.name)}{nearest[0]}?" if nearest else ""
            )
            raise InputError(f"there is no file {written}{hint}") from None
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return bundles[written]


def file_exists(written: str) -> bool:
    reading = _reading.get()
    return bool(reading and written in reading.bundles) or _is_file(_locate(written))


def _locate(written: str) -> Path:
    reading, path = _reading.get(), user_path(written)
    if reading and (_is_file(reading.folder / path) or not _is_file(path)):
        return reading.folder / path
    return path


# Unlike Path.is_file, this does not raise on a name that is too long.
_is_file = os.path.isfile


def _defined(module: ModuleType) -> dict[str, Any]:
    """Its public functions and classes, without those that it imported."""
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and getattr(value, "__module__", None) == module.__name__
        and hasattr(value, "__name__")
    }
