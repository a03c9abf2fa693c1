"""The Python that a user's torch module runs, and whether one trace stands for every call."""

import builtins
import dis
from argparse import Namespace
from collections.abc import Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

_LIBRARIES = {"torch", "math", "operator", "_operator", "numpy"}
_BUILTINS = [
    *(abs, all, any, bool, dict, enumerate, float, getattr, hasattr, int, isinstance, len, list),
    *(max, min, range, reversed, round, str, sum, super, tuple, type, zip),
]
_CONSTANTS = Number, str, NoneType, range, Tensor, torch.dtype, torch.device
_WRITES = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "IMPORT_NAME"}
# Parts of the trusted libraries that draw or remember numbers where a trace cannot see it.
_UNSEEN = {"random", "seed", "initial_seed", "manual_seed", "default_generator", "backends"}
_CHANGES = {"append", "extend", "insert", "pop", "remove", "reverse", "setdefault", "update"}
_GRADIENT_HOOKS = {
    "_backward_hooks": Tensor.register_hook,
    "_post_accumulate_grad_hooks": Tensor.register_post_accumulate_grad_hook,
}


def is_hooked(layer: nn.Module) -> bool:
    """Whether it runs code that is not its class's."""
    shared = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
    own = layer._forward_hooks, layer._forward_pre_hooks, "forward" in vars(layer)
    return any((*shared, *own)) or hooks_gradients(layer)


def hooks_gradients(layer: nn.Module) -> bool:
    """Whether a hook may change its backward pass."""
    shared = nn.modules.module._global_backward_hooks, nn.modules.module._global_backward_pre_hooks
    on_parameters = map(gradient_hooks, layer.parameters(recurse=False))
    return any((*shared, layer._backward_hooks, layer._backward_pre_hooks, *on_parameters))


def gradient_hooks(parameter: Tensor) -> list[tuple[Any, Any]]:
    kinds = _GRADIENT_HOOKS.items()
    return [
        (add, hook) for kind, add in kinds for hook in (getattr(parameter, kind) or {}).values()
    ]


def is_plain_lookup(settings: dict[str, Any]) -> bool:
    """Whether an embedding with these settings just picks rows."""
    special = "max_norm", "scale_grad_by_freq", "sparse"
    return settings["padding_idx"] is None and not any(map(settings.get, special))


def is_pure(module: nn.Module, *methods: str) -> bool:
    """Its methods may read constants and layers, and call torch or code that passes this test.

    A trace sees what is done to tensors, but not a counter, a clock or another library's draws.
    """
    if any(isinstance(m, torch.jit.ScriptModule) or is_hooked(m) for m in module.modules()):
        return False
    reader = _Reader(module)
    harmless = reader.attribute(*methods, "forward", "__call__", "__getattr__")
    return harmless and not (reader.reads_lists and reader.names & _CHANGES)


class _Reader:
    def __init__(self, module: nn.Module) -> None:
        self._layers = list(module.modules())
        classes = {kind for layer in self._layers for kind in type(layer).__mro__}
        own = [kind for kind in classes if _library(kind) not in ("torch", "builtins")]
        self._spaces = [vars(holder) for holder in (*self._layers, *own)]
        self.names: set[str] = set()
        self.reads_lists = False
        self._functions: set[FunctionType] = set()

    def attribute(self, *names: str) -> bool:
        """Whatever any layer holds under these names."""
        new = set(names) - self.names
        self.names |= new
        held = [space[name] for space in self._spaces for name in new if name in space]
        return not new & _UNSEEN and all(map(self._value, held))

    def _value(self, value: Any) -> bool:
        if isinstance(value, Namespace | SimpleNamespace):
            return self._value(tuple(vars(value).values()))
        if isinstance(value, tuple | list | dict):
            self.reads_lists |= not isinstance(value, tuple)
            items = value.values() if isinstance(value, dict) else value
            return all(map(self._value, items))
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
