"""Make and copy a user's torch module, and find what it does beyond its layers."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from fedsiege.core.errors import InputError
from fedsiege.core.module_code import gradient_hooks
from fedsiege.image_fl.models import MODELS, Shape
from fedsiege.plugins.models import make_model


def instantiate(model: Any, shape: Shape, classes: int) -> nn.Module:
    """Our own float32 copy, on the CPU, of a named model, a module, or what a factory returns."""
    model = make_model(model, MODELS, {"shape": shape, "classes": classes})
    if not isinstance(model, nn.Module):
        raise InputError(
            f"a model is a torch.nn.Module or a function that returns one, not {model!r:.60}"
        )
    _require_real_and_separate(model)
    try:
        # Even a factory may hand out a module that its owner still uses.
        return duplicate(model).to("cpu", torch.float32)
    except (TypeError, RuntimeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"each client needs a copy of the model, which fails: {cause}") from error


def duplicate(module: nn.Module) -> nn.Module:
    """A deep copy that keeps gradients' hooks, and whose lambdas and hooks refer to the copy."""
    parameters = [p for p in module.parameters() if not is_lazy(p)]
    held = [*_held(module), *(hook for p in parameters for _, hook in gradient_hooks(p))]
    # weight_norm keeps a weight that is part of a graph, which torch refuses to copy.
    copies: dict[int, Any] = {
        id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf
    }
    copies |= {id(b): nn.UninitializedBuffer() for b in module.buffers() if is_lazy(b)}
    functions = [f for f in held if isinstance(f, FunctionType)]
    copies |= {id(f): _with_empty_cells(f) for f in functions}
    with torch.no_grad():
        copy = deepcopy(module, copies)
    for function in functions:
        _fill_cells(function, copies)
    for p in parameters:
        if (twin := copies.get(id(p))) is not None:
            vars(twin).update(vars(p))
            for register, hook in gradient_hooks(p):
                register(twin, deepcopy(hook, copies))
    # A scripted module's copy forgets which parameters are trained.
    for p, twin in zip(module.parameters(), copy.parameters(), strict=True):
        twin.requires_grad = p.requires_grad
    return copy


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


class Attributes:
    """What a module holds now, apart from the values in its parameters and buffers."""

    def __init__(self, module: nn.Module) -> None:
        registered = set(map(id, (*module.parameters(), *module.buffers())))
        # Holding the values keeps their ids from being used again.
        self._values = list(_held(module))
        self.marks = [
            (
                id(value),
                isinstance(value, Tensor) and id(value) not in registered and value._version,
            )
            for value in self._values
        ]


def _held(module: nn.Module) -> Iterator[Any]:
    """Every attribute of every layer, and what its lists and dicts contain."""
    waiting: list[Iterable[Any]] = [vars(layer).values() for layer in module.modules()]
    opened = set()
    while waiting:
        for value in waiting.pop():
            yield value
            if isinstance(value, dict | list | tuple | set) and id(value) not in opened:
                opened.add(id(value))
                waiting.append(value.values() if isinstance(value, dict) else value)


def _with_empty_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _fill_cells(function: FunctionType, copies: dict[int, Any]) -> None:
    """Give the function's twin the copy of each variable that is a part of the model."""
    twin = copies[id(function)]
    twin.__defaults__ = tuple(copies.get(id(v), v) for v in function.__defaults__ or ()) or None
    for cell, new in zip(function.__closure__ or (), twin.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that has no value.
            new.cell_contents = copies.get(id(cell.cell_contents), cell.cell_contents)


def _require_real_and_separate(module: nn.Module) -> None:
    first_at: dict[int, str] = {}
    for name, p in module.named_parameters():
        if p.is_complex():
            raise InputError(f"the model's {name} is complex; keep it as torch.view_as_real does")
        start = 0 if is_lazy(p) else p.data_ptr()
        if start and (first := first_at.setdefault(start, name)) != name:
            raise InputError(
                f"the model's {first} and {name} are two parameters in the same memory; "
                "to tie them, give both layers one nn.Parameter"
            )
