"""Whether a module's own Python does the same at every call, so that one trace stands for all."""

import builtins
import dis
from argparse import Namespace
from collections.abc import Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import torch
from torch import nn

_LIBRARIES = {"torch", "math", "operator", "_operator", "numpy"}
_BUILTINS = [
    *(abs, all, any, bool, dict, enumerate, float, getattr, hasattr, int, isinstance, len, list),
    *(max, min, range, reversed, round, str, sum, super, tuple, type, zip),
]
_CONSTANTS = Number, str, NoneType, range, torch.Tensor, torch.dtype, torch.device
_WRITES = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "IMPORT_NAME"}
# Parts of the trusted libraries that draw or remember numbers where a trace cannot see it.
_UNSEEN = {"random", "seed", "initial_seed", "manual_seed", "default_generator", "backends"}


def is_pure(module: nn.Module) -> bool:
    """Its code may read constants and layers, and call torch or code that passes this test.

    A trace sees what is done to tensors, but not a counter, a clock or another library's draws.
    """
    return _Reader(module).attribute("forward", "__call__", "__getattr__")


class _Reader:
    def __init__(self, module: nn.Module) -> None:
        self._layers = list(module.modules())
        classes = {kind for layer in self._layers for kind in type(layer).__mro__}
        own = [kind for kind in classes if _library(kind) not in ("torch", "builtins")]
        self._spaces = [vars(holder) for holder in (*self._layers, *own)]
        self._names: set[str] = set()
        self._functions: set[FunctionType] = set()

    def attribute(self, *names: str) -> bool:
        """Whatever any layer holds under these names. `Network` notices if its lists change."""
        new = set(names) - self._names
        self._names |= new
        held = [space[name] for space in self._spaces for name in new if name in space]
        return not new & _UNSEEN and all(self._value(v, tuple | list | dict) for v in held)

    def _value(self, value: Any, containers: Any = tuple) -> bool:
        if isinstance(value, Namespace | SimpleNamespace):
            return self._value(tuple(vars(value).values()))
        if isinstance(value, containers):
            items = value.values() if isinstance(value, dict) else value
            return all(self._value(item, containers) for item in items)
        if isinstance(value, staticmethod | classmethod):
            return self._value(value.__func__)
        if isinstance(value, property):
            return self._value(value.fget)
        if isinstance(value, nn.Module):
            return any(value is layer for layer in self._layers)
        if isinstance(value, _CONSTANTS) or any(value is known for known in _BUILTINS):
            return True
        if isinstance(value, FunctionType) and _library(value) not in _LIBRARIES:
            return self._function(value)
        if isinstance(value, type) and issubclass(value, nn.Module | Exception | tuple):
            return True
        is_code = isinstance(value, ModuleType | type) or callable(value)
        return is_code and _library(value) in _LIBRARIES

    def _function(self, function: FunctionType) -> bool:
        if function in self._functions:
            return True
        self._functions.add(function)
        try:
            values = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # A variable that has no value.
            return False
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        known, outer, names = vars(builtins) | function.__globals__, function.__code__, []
        for step in _instructions(outer):
            rebinds = step.opname == "STORE_DEREF" and step.argval in outer.co_freevars
            if rebinds or step.opname in _WRITES:
                return False
            if step.opname == "LOAD_GLOBAL":
                values.append(known.get(step.argval))
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                names.append(step.argval)
        return self._value(tuple(values)) and self.attribute(*names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _library(thing: Any) -> str:
    """The package that it comes from. Nothing is trusted from a package's `random`."""
    if isinstance(thing, FunctionType):
        # A decorator may have copied the name of another module.
        home = thing.__globals__.get("__name__")
    else:
        home = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    parts = str(home).split(".")
    return "" if "random" in parts else parts[0]
