"""Python's changeable objects, each seen as slots that can be read, compared and set."""

import pickle
import random
import sys
from collections import deque
from contextlib import suppress
from operator import is_
from types import CellType, FunctionType, ModuleType
from typing import Any

PLAIN_TYPES = type(None), bool, int, float, complex, str, bytes
"""Values of these types hold nothing, and never change."""
Slots = dict[Any, Any]
NOTHING = object()
"""What an empty slot holds."""
_WHOLE = "content"


def is_holder(value: Any) -> bool:
    return isinstance(value, dict | CellType | list | deque | set) or bool(_numeric_kind(value))


def slots_of(holder: Any) -> Slots:
    """A mapping's entries, or a copy of the whole content. Python's own entries are left out."""
    if isinstance(holder, dict | type):
        entries = list((holder if isinstance(holder, dict) else vars(holder)).items())
        return {
            key: value
            for key, value in entries
            if not (isinstance(key, str) and key.startswith(("__", "_abc_")))
            and not isinstance(value, ModuleType)
        }
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return {_WHOLE: holder.cell_contents}
        return {}
    match _numeric_kind(holder):
        case "tensor":
            return {_WHOLE: holder.detach().clone()}
        case "array":
            return {_WHOLE: holder.copy()}
        case "numpy generator":
            return {_WHOLE: holder.bit_generator.state}
        case "generator":
            return {_WHOLE: holder.get_state()}
        case "python generator":
            return {_WHOLE: holder.getstate()}
    return {_WHOLE: list(holder)}


def captured_by(function: FunctionType) -> list[Any]:
    """What the cells of its closure hold."""
    return [value for cell in function.__closure__ or () for value in slots_of(cell).values()]


def put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict):
        if value is NOTHING:
            holder.pop(key, None)
        else:
            holder[key] = value
    elif isinstance(holder, type | CellType):
        name = key if isinstance(holder, type) else "cell_contents"
        with suppress(AttributeError):
            delattr(holder, name) if value is NOTHING else setattr(holder, name, value)
    elif isinstance(holder, list | deque | set):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(value)
    else:
        match _numeric_kind(holder):
            case "tensor" if holder.shape == value.shape:
                holder.data.copy_(value)
            case "array" if holder.shape == value.shape:
                holder[...] = value
            case "numpy generator":
                holder.bit_generator.state = value
            case "generator":
                holder.set_state(value)
            case "python generator":
                holder.setstate(value)


def same(holder: Any, one: Any, other: Any) -> bool:
    """Whether two values of one of the holder's slots are alike."""
    if isinstance(holder, set):
        return set(map(id, one)) == set(map(id, other))
    if isinstance(holder, list | deque):
        return len(one) == len(other) and all(map(is_, one, other))
    return _as_bytes(one) == _as_bytes(other) if _numeric_kind(holder) else one is other


def _as_bytes(content: Any) -> bytes:
    """Unlike `==`, this finds NaN equal to itself."""
    if _numeric_kind(content) == "tensor":
        content = content.cpu().contiguous().view(-1).view(sys.modules["torch"].uint8).numpy()
    return content.tobytes() if hasattr(content, "tobytes") else pickle.dumps(content)


def _numeric_kind(value: Any) -> str:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        return "tensor" if value.layout is torch.strided and not value.is_meta else ""
    if numpy and type(value) is numpy.ndarray:
        return "array" if value.flags.writeable and not value.dtype.hasobject else ""
    if numpy and type(value) is numpy.random.Generator:
        return "numpy generator"
    if (torch and type(value) is torch.Generator) or (
        numpy and type(value) is numpy.random.RandomState
    ):
        return "generator"
    return "python generator" if type(value) is random.Random else ""
