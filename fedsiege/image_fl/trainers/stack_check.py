"""Whether a stack of clients gets the gradients that each would get alone."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedsiege.core.devices import seeded
from fedsiege.core.module_code import hooks_gradients, is_plain_lookup
from fedsiege.image_fl.modules import duplicate
from fedsiege.image_fl.network import Network
from fedsiege.image_fl.trainers.autograd import backward, or_zeros
from fedsiege.image_fl.trainers.mapped import Mapped, as_stacked

_CLIENTS, _TRIES = 3, 2
# Rounding can tip a ReLU, which changes one image's gradient a little.
_TOLERANCE = 1e-2


def stacks_exactly(network: Network, device: torch.device) -> bool:
    """Not where vmap fails, as it does on draws that would depend on who else trains."""
    if network.keeps_state or any(map(hooks_gradients, network.module.modules())):
        return False
    try:
        with seeded(0, device), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            # vmap says so of an operation that it can only run in a loop.
            warnings.filterwarnings("error", "There is a performance drop")
            # A fault shows with any weights, and an unlucky rounding with one set alone.
            tries = network.nearby_weights(_TRIES * _CLIENTS).split(_CLIENTS)
            return any(_passes(network, weights.to(device)) for weights in tries)
    except Exception:  # The model is known to work alone, so the fault is vmap's.
        return False


def _passes(network: Network, weights: Tensor) -> bool:
    images = network.examples.unflatten(0, (_CLIENTS, -1)).to(weights.device)
    seeds = torch.arange(_CLIENTS, dtype=torch.int32, device=weights.device)
    mapped = Mapped(network, weights.device)
    # Twice, since the first pass may damage the module.
    _together(mapped, weights, images, seeds)
    together = _together(mapped, weights, images, seeds)
    return all(
        agree([t[k] for t in together], _alone(network, weights[k], images[k], seeds[k]))
        for k in range(_CLIENTS)
    )


def _together(mapped: Mapped, weights: Tensor, images: Tensor, seeds: Tensor) -> list[Tensor]:
    buffers = [torch.stack([buffer] * _CLIENTS) for buffer in mapped.module.buffers()]
    scores, parameters = mapped.scores([weights.clone(), *buffers], images.clone(), seeds)
    return _outcome(scores, parameters, buffers)


def _alone(network: Network, weights: Tensor, images: Tensor, seed: Tensor) -> list[Tensor]:
    module = duplicate(network.module).to(weights.device)
    network.load(module, weights)
    frozen = [p for name, p in module.named_parameters() if name not in network.shapes]
    before = [p.clone() for p in frozen]
    with as_stacked(images, seed), _RefuseWhatMayHide():
        scores = network.logits(module, module(images.clone()))
    if not all(map(torch.equal, frozen, before)):
        raise NotImplementedError("clients of a stack share their frozen parameters")
    return _outcome(scores, network.parameters(module), list(module.buffers()))


def _outcome(scores: Tensor, parameters: list[Tensor], buffers: list[Tensor]) -> list[Tensor]:
    loss = -scores.log_softmax(-1).diagonal(0, -2, -1).sum()
    found = or_zeros(backward(loss, parameters), parameters)
    return [tensor.detach().double() for tensor in (*found, *parameters, *buffers)]


def agree(found: list[Tensor], expected: list[Tensor], rounding: float = 1e-5) -> bool:
    # The true gradient of a bias before a norm is zero, and what is found is rounding.
    floor = rounding * max(float(tensor.norm()) for tensor in expected)
    pairs = zip(found, expected, strict=True)
    return all((a - b).norm() <= _TOLERANCE * b.norm() + floor for a, b in pairs)


class _RefuseWhatMayHide(TorchFunctionMode):
    """Calls that vmap gets wrong on some inputs only, so that a few examples may not show it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        special = func is functional.embedding and not is_plain_lookup(kwargs)
        if special or func in (torch.embedding, Tensor.register_hook):
            raise NotImplementedError(f"{func} differs under vmap")
        return func(*args, **kwargs)
