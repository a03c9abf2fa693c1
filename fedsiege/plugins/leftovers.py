"""Hide from a run what earlier runs left in the user's own objects.

A function may remember things in a global, a closure or an attribute. Each run must start from what
the user put there. Yet the user may be collecting values in the same way, so nothing is thrown
away: when the run ends, what was hidden is put back, beneath what this run left.
"""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from fedsiege.plugins.bundle import PREFIX
from fedsiege.plugins.bytecode import imports_in, names_in
from fedsiege.plugins.holders import (
    NOTHING,
    PLAIN_TYPES,
    Slots,
    captured_by,
    is_holder,
    put,
    same,
    slots_of,
)
from fedsiege.plugins.ownership import is_users

_CACHED: Any = type(cache(abs))


class _Change(NamedTuple):
    before: Any
    after: Any


_left: dict[int, tuple[Any, dict[Any, _Change]]] = {}
"""By id, each holder that runs have changed, and how."""


class Leftovers:
    """One run's view of the objects that its plug-ins can reach."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._holders: dict[int, tuple[Any, Slots, Slots]] = {}
        """Each holder, what it held as the run began, and what is hidden."""

    def set_aside(self, thing: Any, names: Iterable[str] = ()) -> bool:
        """Hide what runs left in all that `thing` reaches. Say whether any user's code is new."""
        waiting, known = list(self._through(thing, list(names))), len(self._holders)
        while waiting:
            value = waiting.pop()
            if type(value) not in PLAIN_TYPES and id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._reached_from(value)
        return len(self._holders) > known

    def close(self, keep: bool) -> None:
        """Put back what was hidden. Without `keep`, undo the run's own changes first."""
        for holder, began, hidden in self._holders.values():
            _left.pop(id(holder), None)
            ended, changes = slots_of(holder), {}
            for key in began | ended | hidden:
                before, after = began.get(key, NOTHING), ended.get(key, NOTHING)
                changed = not same(holder, before, after)
                if key in hidden:
                    own = keep and changed
                    after = _beneath(hidden[key], before, after) if own else hidden[key]
                    put(holder, key, after)
                elif changed and not keep:
                    put(holder, key, before)
                if key in hidden or (changed and keep):
                    changes[key] = _Change(before, after)
            if changes:
                _left[id(holder)] = holder, changes
        self._seen.clear()
        self._holders.clear()
        _forget_unused()

    def _hold(self, holder: Any) -> Slots:
        """What it holds, once what earlier runs left is hidden. The user's own changes stand."""
        if id(holder) not in self._holders:
            found, hidden = slots_of(holder), {}
            for key, change in _left.pop(id(holder), (None, {}))[1].items():
                if same(holder, found.get(key, NOTHING), change.after):
                    hidden[key] = change.after
                    put(holder, key, change.before)
            self._holders[id(holder)] = holder, slots_of(holder) if hidden else found, hidden
        return self._holders[id(holder)][1]

    def _reached_from(self, value: Any) -> Iterable[Any]:
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, type):
            return [*self._hold(value).values(), *value.__bases__] if _is_users(value) else ()
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, list | deque | set):
            self._hold(value)
            return value
        if is_holder(value):
            held = self._hold(value).values()
            return held if isinstance(value, dict | CellType) else ()
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__self__, value.__func__
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if type(value) is _CACHED and _is_users(str(value.__module__)):
            # It may hold a file's content, which each run must be seen to read.
            value.cache_clear()
            return [value.__wrapped__]
        if _is_plain_object(value):
            private = getattr(value, "__pydantic_private__", None) if _is_model(value) else None
            return type(value), getattr(value, "__dict__", None), private
        return ()

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        if not _is_users(function.__globals__.get("__name__", "__main__")):
            # A library's decorator holds the user's function in a cell.
            yield from (value for value in captured_by(function) if isinstance(value, FunctionType))
            return
        code, scope = function.__code__, function.__globals__
        names, held_globals = names_in(code), self._hold(scope)
        imported = map(sys.modules.get, imports_in(code, scope.get("__package__") or ""))
        used = [scope[name] for name in names if name in held_globals or _is_module(scope, name)]
        for value in (*used, *imported):
            yield from self._through(value, names)
        yield from function.__closure__ or ()
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))

    def _through(self, value: Any, names: list[str], above: tuple[str, ...] = ()) -> Iterator[Any]:
        """The value or, for a module of the user's, those of its members that the code names."""
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__ not in above and _is_users(value.__name__):
            self._hold(members := vars(value))
            for name in members.keys() & names:
                if not name.startswith("__"):
                    yield from self._through(members[name], names, (*above, value.__name__))


def _beneath(earlier: Any, before: Any, after: Any) -> Any:
    """What a run left, with the entries that earlier runs collected in the same place."""
    if type(earlier) is type(after) and earlier is not after:
        if isinstance(after, list):
            start = len(before) if isinstance(before, list) else 0
            after[start:start] = earlier[start:]
        elif isinstance(after, dict):
            for key, value in earlier.items():
                after[key] = _beneath(value, NOTHING, after.get(key, value))
    return after


def _forget_unused() -> None:
    for key, entry in list(_left.items()):
        # Lists and cells allow no weak reference. These two are the entry's and the argument.
        if sys.getrefcount(entry[0]) <= 2:
            _left.pop(key, None)


def _is_module(scope: dict[str, Any], name: str) -> bool:
    return isinstance(scope.get(name), ModuleType)


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "__pydantic_private__")


def _is_users(owner: type | str) -> bool:
    """A plug-in's file is left out, since it is imported anew."""
    module = owner if isinstance(owner, str) else str(owner.__module__)
    return not module.startswith((PREFIX, "fedsiege.")) and is_users(module)


def _is_plain_object(value: Any) -> bool:
    """A library's object may be a connection or a progress bar, which must not be wound back."""
    kind = type(value)
    of_torch = str(kind.__module__).startswith(("torch.nn.", "torch.optim."))
    return kind is SimpleNamespace or of_torch or _is_users(kind)
