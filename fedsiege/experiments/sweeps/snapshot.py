"""A simulation's state as one safetensors file, whose tensor `notes` holds JSON. No pickle."""

import json
import warnings
from collections.abc import Callable
from typing import Any
from zlib import crc32

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from fedsiege.core.errors import FedsiegeError
from fedsiege.experiments.simulation import Simulation
from fedsiege.plugins import source_digest
from fedsiege.plugins.hidden_state import watch_state
from fedsiege.plugins.isolation import current
from fedsiege.plugins.reads import first_changed

FORMAT = 2


class _UnsavableError(FedsiegeError):
    """A method keeps something in its state that a checkpoint cannot hold."""


def snapshots(simulation: Simulation) -> Callable[[], bytes | None]:
    """A function for the state as it then is, or None where resuming would change the result."""
    methods = [simulation.attack, *simulation.server.stages]
    unchanged = watch_state([*methods, getattr(simulation.config, "model", None)])
    generators = _global_generators() if source_digest(methods) else None

    def take() -> bytes | None:
        try:
            if not unchanged():
                raise _UnsavableError("a plug-in remembers something outside `context.state`")
            if generators and generators != _global_generators():
                raise _UnsavableError("a plug-in draws from a global generator, not from its `rng`")
            return _snapshot(simulation)
        except _UnsavableError as error:
            warnings.warn(f"no checkpoint: {error}", stacklevel=1)
            return None

    return take


def _snapshot(simulation: Simulation) -> bytes:
    tensors = {f"run/{name}": _packed(tensor) for name, tensor in simulation.tensors().items()}
    states: list[dict[str, Any]] = []
    for place, state in enumerate(simulation.method_states()):
        states.append({})
        for key, value in state.items():
            states[place][key], tensor = state_entry(key, value)
            if tensor is not None:
                tensors[f"method{place}/{key}"] = _packed(tensor)
    notes = {
        "format": FORMAT,
        "diverged": simulation.diverged,
        "records": simulation.records,
        "states": states,
        "files": current().files,
    }
    text = json.dumps(notes, default=lambda number: number.tolist())
    tensors["notes"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    return save(tensors | {"checksum": torch.tensor([_checksum(tensors)])})


def restore(simulation: Simulation, content: bytes) -> bool:
    """Continue from `content`. If it is damaged or does not fit, change nothing and say so."""
    live = simulation.tensors()
    try:
        tensors = load(content)
        if tensors.pop("checksum").tolist() != [_checksum(tensors)]:
            return False
        notes = json.loads(tensors["notes"].numpy().tobytes())
        saved = {name: tensors[f"run/{name}"] for name in live}
        states = [
            {
                key: state_value(entry, tensors.get(f"method{n}/{key}"))
                for key, entry in state.items()
            }
            for n, state in enumerate(notes["states"])
        ]
        fits = (
            notes["format"] == FORMAT
            and len(notes["records"]) <= simulation.config.rounds
            and len(states) == len(simulation.method_states())
            and all(saved[name].shape == live[name].shape for name in live)
            and not first_changed(notes["files"], current().places)
        )
    except (SafetensorError, ValueError, KeyError):
        return False
    if fits:
        with torch.no_grad():
            for name, tensor in live.items():
                tensor.copy_(saved[name])
        for state, values in zip(simulation.method_states(), states, strict=True):
            state.clear()
            state.update(values)
        simulation.records[:], simulation.diverged = notes["records"], notes["diverged"]
        current().reads.add(notes["files"])
    return fits


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _global_generators() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()
    return np.asarray(words).tobytes(), position, torch.get_rng_state().numpy().tobytes()


def state_entry(key: object, value: Any) -> tuple[dict[str, Any], Tensor | None]:
    """How to bring `value` back as its own kind, and its numbers."""
    if isinstance(key, str):
        if isinstance(value, Tensor) and not value.is_sparse:
            return {"kind": "tensor", "device": str(value.device)}, value
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {"kind": kind}, torch.from_numpy(np.array(value))
        if value is None or isinstance(value, int | float | str):
            return {"kind": "plain", "value": value}, None
    raise _UnsavableError(
        f"it cannot hold state[{key!r}], a {type(value).__name__}; "
        "keep tensors, arrays and numbers under text keys"
    )


def state_value(entry: dict[str, Any], tensor: Any) -> Any:
    return {
        "tensor": lambda: tensor.to(entry["device"], copy=True),
        "array": lambda: tensor.numpy().copy(),
        "scalar": lambda: tensor.numpy()[()],
        "plain": lambda: entry["value"],
    }[entry["kind"]]()


def _packed(tensor: Tensor) -> Tensor:
    # safetensors refuses views, and tensors that share memory.
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
