"""Notice that a plug-in remembers something where no checkpoint would hold it."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from fedsiege.plugins.digest import Survey, source_digest
from fedsiege.plugins.importer import Instance
from fedsiege.plugins.isolation import current


def watch_state(things: list[Any]) -> Callable[[], bool]:
    """A test of whether these objects, and this run's files, still hold what they hold now."""
    things = [*things, *current().watched]
    live = source_digest(things)
    known = {name: Survey().of(module) for _, name, module in _imported_files()}

    def unchanged() -> bool:
        for instance, name, module in _imported_files():
            if name not in known:
                # Imported during the run, so compare it with an import that has not run.
                known[name] = Survey().of(Instance(instance.bundle).load(name))
                instance.register()
            if Survey().of(module) != known[name]:
                return False
        return source_digest(things) == live

    return unchanged


def _imported_files() -> Iterator[tuple[Instance, str, ModuleType]]:
    for instance in list(current().instances.values()):
        for name, module in list(instance.modules.items()):
            if getattr(module, "__file__", None):
                yield instance, name, module
