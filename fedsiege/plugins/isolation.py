"""Keep one run's plug-ins apart from every other's.

A file is imported anew for each run, and for each use outside a run. Code that Python already
holds, such as a notebook's function or an entry point, has what earlier runs left in it set aside.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fedsiege.plugins.bundle import Bundle
from fedsiege.plugins.importer import Instance
from fedsiege.plugins.leftovers import Leftovers
from fedsiege.plugins.ownership import is_users
from fedsiege.plugins.reads import Files, Reads, listen, note_names, recording

T = TypeVar("T")


class Footprint:
    """The user's code that one run has used."""

    def __init__(self) -> None:
        self.instances: dict[str, Instance] = {}
        self.leftovers, self.reads = Leftovers(), Reads()
        self.made: dict[tuple[int, str], tuple[object, Any]] = {}
        """What `once_per_run` made, beside its owner, whose id must not be used again."""
        self.watched: list[Any] = []

    @property
    def places(self) -> Files:
        return places_of(instance.bundle for instance in self.instances.values())

    @property
    def files(self) -> Files:
        """What that code has read so far."""
        return self.reads.files(self.places)


_current: ContextVar[Footprint | None] = ContextVar("footprint", default=None)


@contextmanager
def isolated(plugins: Iterable[Any], keep: bool) -> Iterator[Footprint]:
    footprint = Footprint()
    token = _current.set(footprint)
    try:
        with recording(footprint.reads):
            for plugin in plugins:
                adopt(plugin)
            yield footprint
    finally:
        _current.reset(token)
        footprint.leftovers.close(keep)


def current() -> Footprint:
    """This run's footprint. Outside a run, each use has one of its own."""
    return _current.get() or Footprint()


def instance_of(bundle: Bundle) -> Instance:
    return current().instances.setdefault(bundle.package, Instance(bundle))


def load(bundle: Bundle) -> ModuleType:
    """This run's import of a user's file."""
    instance = instance_of(bundle)
    if main := instance.modules.get(f"{bundle.package}.{bundle.main}"):
        return main
    listen()
    note_names(bundle.texts, Path(bundle.path).parent)
    # Before, as its import may use them, and after, as it may be the first to import them.
    _adopt_imports(bundle)
    main = instance.load()
    _adopt_imports(bundle)
    return main


def adopt(thing: T, names: Iterable[str] = ()) -> T:
    """Make an object part of the current run, if there is one."""
    if (footprint := _current.get()) and footprint.leftovers.set_aside(thing, names):
        listen()
    return thing


def once_per_run(owner: object, key: str, make: Callable[[], T], latest: dict[str, Any]) -> T:
    """What `make` gives, anew in each run that shares `owner`. Outside a run, the `latest`."""
    if footprint := _current.get():
        if (id(owner), key) not in footprint.made:
            footprint.made[id(owner), key] = owner, make()
        latest[key] = made = footprint.made[id(owner), key][1]
        return made
    if key not in latest:
        latest[key] = make()
    return latest[key]


def watch(thing: T) -> T:
    """An object of the user's class that this run made: no checkpoint holds what it remembers."""
    if is_users(type(thing).__module__):
        current().watched.append(thing)
    return thing


def places_of(bundles: Iterable[Bundle]) -> Files:
    """Where each file is. Two copies of one may find different files beside them."""
    return {f"<{bundle.digest[:16]}>": bundle.path for bundle in bundles}


def _adopt_imports(bundle: Bundle) -> None:
    for name in bundle.outside:
        adopt(sys.modules.get(name), bundle.names)
