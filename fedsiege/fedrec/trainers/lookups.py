"""Move whole rows of tables on the CPU, where torch pays for a call or a division for each."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.func import vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedsiege.core.module_code import is_plain_lookup
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import lanes, load, prefetch, store


def copy_rows(source: Tensor, chosen: ndarray, target: Tensor, places: ndarray) -> None:
    """`target[places] = source[chosen]`."""
    if source.is_cpu:
        _copy_rows(source.contiguous().numpy(), chosen, target.numpy(), places)
    else:
        rows, lines = (torch.from_numpy(a).to(source.device, torch.long) for a in (chosen, places))
        target.index_copy_(0, lines, source.index_select(0, rows))


class QuickLookups(TorchFunctionMode):
    """Within this, the gradient of a plain embedding is the same sum, taken by a kernel."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        plain = func is functional.embedding and is_plain_lookup(kwargs)
        return _Lookup.apply(*args) if plain else func(*args, **kwargs)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(items: Tensor, table: Tensor) -> Tensor:
        return torch.embedding(table, items)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.items, context.lines = inputs[0], len(inputs[1])

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[None, Tensor]:
        items, lines = context.items, context.lines
        # A gradient that is itself differentiated has to stay in torch.
        if torch.is_grad_enabled() or slopes.dtype != torch.float32:
            return None, torch.ops.aten.embedding_dense_backward(slopes, items, lines, -1, False)
        sums = slopes.new_zeros(lines, slopes.shape[-1])
        rows = slopes.contiguous().view(-1, slopes.shape[-1])
        _add_rows(rows.numpy(), items.flatten().numpy(), sums.numpy())
        return None, sums

    @staticmethod
    def vmap(info: Any, axes: Any, items: Tensor, tables: Tensor) -> tuple[Tensor, int]:
        """Clients' tables are laid end to end."""
        if axes != (0, 0):
            return vmap(torch.embedding, axes[::-1])(tables, items), 0
        firsts = torch.arange(len(items)).view(-1, *[1] * (items.ndim - 1)) * tables.shape[1]
        return _Lookup.apply(items + firsts, tables.flatten(0, 1)), 0


@kernel
def _add_rows(rows: ndarray, places: ndarray, sums: ndarray) -> None:
    for k in range(len(places)):
        for c in range(0, rows.shape[1], lanes(rows)):
            store(sums, places[k], c, load(sums, places[k], c) + load(rows, k, c))


@kernel
def _copy_rows(source: ndarray, chosen: ndarray, target: ndarray, places: ndarray) -> None:
    for k in range(len(places)):
        for c in range(0, source.shape[1], lanes(source)):
            prefetch(target, places[min(k + 8, len(places) - 1)], c)
            store(target, places[k], c, load(source, chosen[k], c))
